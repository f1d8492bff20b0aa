"""What passes between a window, the trainer service and their child processes."""

from p3o_teleop.messages.feed import Plan, Preview, Sight, State, Status

__all__ = ["Plan", "Preview", "Sight", "State", "Status"]
