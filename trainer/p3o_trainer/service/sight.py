"""A driver's last decision, as it is sent to a window."""

from p3o_teleop.messages import Sight
from p3o_trainer.driver import Driver


def sight_of(driver: Driver) -> Sight:
    prompted = driver.prompted
    return Sight(driver.probabilities, b"" if prompted is None else prompted.tobytes())
