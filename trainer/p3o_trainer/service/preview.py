"""The process that drives a run's weights at real speed, for watchers."""

import time

from p3o_teleop.errors import P3OError
from p3o_teleop.protocol.messages import Failure
from p3o_teleop.spec import FPS
from p3o_teleop.utils.processes import Parent
from p3o_trainer.service.orders import Show

CATCH_UP_SECONDS = 0.2
"""Frames that are later than this are given up, instead of being sent in a burst."""


def main() -> None:
    parent = Parent(Show)
    from p3o_trainer.service.race import Race
    from p3o_trainer.threads import use_threads

    use_threads(1)
    show, race, due = Show(), None, 0.0
    while True:
        show = [show, *parent.receive(wait=not show.run)][-1]
        if not show.run:
            continue
        try:
            if race is None or race.run != show.run:
                race = Race(show.run)
            parent.send(race.advance(show))
        except (P3OError, OSError) as error:
            parent.send(Failure(str(error)))
            show, race = Show(), None
        due = max(due + 1 / FPS, time.monotonic() - CATCH_UP_SECONDS)
        time.sleep(max(due - time.monotonic(), 0))


if __name__ == "__main__":
    main()
