"""The process that answers a window's frames with actions, so that the window needs no torch."""

import numpy as np

from p3o_teleop.errors import P3OError
from p3o_teleop.messages.children import Parent
from p3o_teleop.messages.piped import Answer, Failure, Frame, Loaded
from p3o_teleop.messages.wire import Weights
from p3o_teleop.observation import FRAME_SHAPE


def main() -> None:
    parent = Parent(Weights | Frame)
    from p3o_trainer.driver import Driver, driver_from_bytes
    from p3o_trainer.service.sight import sight_of
    from p3o_trainer.threads import use_threads

    use_threads(1)
    driver: Driver | None = None
    while True:
        for message in parent.receive(wait=True):
            if isinstance(message, Weights):
                try:
                    driver = driver_from_bytes(message.policy)
                    parent.send(Loaded())
                except P3OError as error:
                    parent.send(Failure(str(error)))
            elif driver:
                if message.first:
                    driver.reset()
                frame = np.frombuffer(message.rgb, np.uint8).reshape(FRAME_SHAPE)
                action = tuple(driver(frame.copy()).tolist())
                parent.send(Answer(message.number, action, sight_of(driver)))


if __name__ == "__main__":
    main()
