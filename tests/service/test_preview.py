"""The previews of a run whose policy keeps changing."""

from itertools import count

from p3o_teleop.protocol.messages import PreviewRequest
from p3o_teleop.utils.files import write_atomically
from p3o_teleop.variants import BUILT_IN
from p3o_trainer import load_policy
from p3o_trainer.config import RunConfig
from p3o_trainer.envs.source import painter_for
from p3o_trainer.policy_files import encode_policy
from p3o_trainer.runner.checkpoint import create_run
from p3o_trainer.service import preview


def test_new_weights_do_not_make_the_prompt_start_its_episode_again(tmp_path, monkeypatch):
    run = create_run(tmp_path / "run", BUILT_IN["env0"], RunConfig())
    agent = load_policy(run.best).agent
    agent.road.fitted.fill_(True)
    agent.road.use_painter(painter_for(run.variant, agent.config))
    write_atomically(run.best, encode_policy(agent, run.variant))
    monkeypatch.setattr(preview, "TRAINING_SEEDS", [20_000])

    def previews():
        rollout, request = (
            preview.PreviewRollout(str(run.path), ""),
            PreviewRequest(str(run.path), str(run.best)),
        )
        return [rollout.advance(request) for _ in range(60)]

    steady, versions = previews(), count()
    monkeypatch.setattr(preview, "file_version", lambda _: str(next(versions)))
    assert previews() == steady
    assert next(versions) > 2
