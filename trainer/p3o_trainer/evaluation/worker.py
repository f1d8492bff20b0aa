"""A child process that scores a share of an evaluation's tracks.

It is not one of `multiprocessing`'s, which would run the script that called `evaluate` again.
"""

import sys

from p3o_teleop.protocol.messages import Message
from p3o_teleop.utils.processes import Parent
from p3o_teleop.variants import Variant
from p3o_trainer.config import Engine


class Share(Message, frozen=True):
    weights: bytes | None
    """A policy file."""
    code: str | None
    """FILE.py:NAME of the policy or, with weights, of their source."""
    import_path: list[str]
    variant: Variant
    engine: Engine
    tracks: list[int]


class Scored(Message, frozen=True):
    track: int
    score: float


def main() -> None:
    parent = Parent(Share)
    from p3o_teleop.utils.plugins import load_plugin
    from p3o_trainer.evaluation.policy import LoadedPolicy
    from p3o_trainer.evaluation.scoring import Policy, score_tracks
    from p3o_trainer.policy_files import decode_policy
    from p3o_trainer.threads import use_threads

    use_threads(1)
    sys.stdout = sys.stderr  # so that what a user's policy prints is not held back
    while True:
        for share in parent.receive(wait=True):
            sys.path[:] = share.import_path
            policy = (
                LoadedPolicy(decode_policy(share.weights, source=share.code))
                if share.weights
                else load_plugin(share.code, Policy)  # type: ignore[type-abstract]
            )
            for track, score in score_tracks(policy, share.variant, share.engine, share.tracks):
                parent.send(Scored(track, float(score)))


if __name__ == "__main__":
    main()
