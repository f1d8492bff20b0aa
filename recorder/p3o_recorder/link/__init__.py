"""A window's whole view of a trainer and of the pilot. Only `close` ever waits."""

from p3o_recorder.link.link import Link
from p3o_recorder.link.opening import open_link, open_watch
from p3o_recorder.link.pilot import Pilot

__all__ = ["Link", "Pilot", "open_link", "open_watch"]
