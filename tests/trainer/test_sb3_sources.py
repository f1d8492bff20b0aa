"""Checkpoints that the real Stable-Baselines3 wrote, as source policies."""

import base64
import io
import json
import pickle
import re
import shlex
import time
from contextlib import closing, suppress
from copy import deepcopy
from pathlib import Path
from zipfile import ZipFile

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import wrappers
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.torch_layers import NatureCNN
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from p3o_teleop.cli import main
from p3o_teleop.errors import BadInputError, TooLowError
from p3o_teleop.spec import DISCRETE_ACTIONS, HIGH, LOW
from p3o_trainer import evaluate, load_policy, transfer
from p3o_trainer.api import train
from p3o_trainer.config import RunConfig
from p3o_trainer.experiments.running import CellCounts, run_experiment
from p3o_trainer.policy_files import read_policy
from p3o_trainer.runner.runner import Runner

RL_ZOO = {
    "activation_fn": torch.nn.GELU,
    "net_arch": {"pi": [256], "vf": [256]},
    "log_std_init": -2,
    "ortho_init": False,
}
RL_ZOO_CONFIG = """
  - - env_wrapper
    - - rl_zoo3.wrappers.FrameSkip:
          skip: 2
      - gymnasium.wrappers.GrayscaleObservation:
          keep_dim: true
"""
SMALL = {"features_extractor_kwargs": {"features_dim": 16}, "net_arch": [8]}


def wrapped(size=(48, 48), grey=True, stack=2, rescale=False, continuous=True):
    env = gymnasium.make("p3o_teleop:P3O/CarRacingFast-v0", continuous=continuous)
    env = wrappers.ResizeObservation(env, size) if size else env
    env = wrappers.GrayscaleObservation(env, keep_dim=True) if grey else env
    env = wrappers.RescaleAction(env, np.float32(-1), np.float32(1)) if rescale else env
    return VecFrameStack(DummyVecEnv([lambda: env]), stack)


def saved(algorithm=PPO, env=None, policy="CnnPolicy", policy_kwargs=SMALL, **options):
    options |= {"n_steps": 64} if algorithm is PPO else {"buffer_size": 1}
    model = algorithm(
        policy, env or wrapped(), policy_kwargs=dict(policy_kwargs), seed=0, **options
    )
    model.save("model.zip")
    return model


def rewrite(member, content):
    with ZipFile("model.zip") as old:
        members = {name: old.read(name) for name in old.namelist()} | {member: content}
    with ZipFile("model.zip", "w") as new:
        for name, data in members.items():
            new.writestr(name, data)


SQUASHED = SMALL | {
    "squash_output": True,
    "full_std": False,
    "use_expln": True,
    "log_std_init": 0.5,
}
KINDS = {
    "rl-zoo": (PPO, {"size": (64, 64)}, {"policy_kwargs": RL_ZOO, "use_sde": True}, ""),
    "colour": (PPO, {"size": None, "grey": False}, {}, ""),
    "three greys": (PPO, {"size": (84, 60), "stack": 3}, {}, ":grey=gymnasium"),
    "discrete": (PPO, {"continuous": False}, {}, ""),
    "rescaled": (PPO, {"rescale": True}, {}, ""),
    "squashed": (PPO, {}, {"policy_kwargs": SQUASHED, "use_sde": True}, ""),
    "flat": (PPO, {}, {"policy": "MlpPolicy", "policy_kwargs": {}}, ""),
    "unshared": (PPO, {}, {"policy_kwargs": SMALL | {"share_features_extractor": False}}, ""),
    "sac": (SAC, {"stack": 4}, {}, ""),
    "sac-sde": (SAC, {}, {"use_sde": True}, ""),
}


@pytest.mark.parametrize(("algorithm", "wrapping", "options", "suffix"), KINDS.values(), ids=KINDS)
def test_a_checkpoint_acts_and_explores_as_it_does_in_stable_baselines(
    algorithm, wrapping, options, suffix
):
    env = wrapped(**wrapping)
    model = saved(algorithm, env, **options)
    actor = model.policy.actor if algorithm is SAC else model.policy
    # Untrained outputs hardly depend on the image, so they would agree whatever it is.
    for name, weight in actor.named_parameters():
        if name.endswith("weight"):
            torch.nn.init.kaiming_normal_(weight).data.mul_(0.1 if "action_net" in name else 1)
    model.save("model.zip")
    policy = load_policy(f"model.zip{suffix}")
    plain = gymnasium.make("p3o_teleop:P3O/CarRacingFast-v0")
    plain.reset(seed=20_000)
    env.seed(20_000)
    env.reset()
    is_discrete = isinstance(env.action_space, gymnasium.spaces.Discrete)
    gas = [3] if is_discrete else [[0, 1, -1 if wrapping.get("rescale") else 0]]

    ours, theirs = [], []
    for _ in range(70):
        observation = env.step(np.array(gas))[0]
        applied = DISCRETE_ACTIONS[3] if is_discrete else [0, 1, 0]
        ours.append(policy(plain.step(np.array(applied, np.float32))[0]))
        theirs.append(model.predict(observation, deterministic=True)[0][0])
    theirs = np.array(theirs)
    if wrapping.get("rescale"):
        theirs = LOW + (theirs + 1) / 2 * (HIGH - LOW)
    if is_discrete:
        assert (np.array(ours) == DISCRETE_ACTIONS[theirs])[4:].all(1).mean() > 0.95
        return
    assert np.abs(ours - theirs)[4:].mean() < 0.1 * theirs[4:].std(0).mean()
    their_std = actor.action_dist.distribution.stddev
    our_std = policy.agent.action_set.distribution(policy._last[1]).stddev
    assert torch.allclose(our_std, their_std, rtol=0.05)


def test_the_options_and_rl_zoos_config_give_the_frame_skip_and_variant(capsys):
    saved()
    assert load_policy("model.zip").agent.config.repeat == 1
    assert "model.zip:skip=N" in capsys.readouterr().err
    Path("CarRacing-v3").mkdir()
    Path("CarRacing-v3/config.yml").write_text(RL_ZOO_CONFIG)
    assert load_policy("model.zip").agent.config.repeat == 2
    policy = load_policy("model.zip:skip=3,variant=env0")
    assert (policy.agent.config.repeat, policy.variant.name) == (3, "env0")
    assert read_policy("model.zip") == read_policy("model.zip")


class Touches:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_no_pickle_in_a_checkpoint_is_run():
    saved()
    with ZipFile("model.zip") as archive:
        data = json.loads(archive.read("data"))
    for value in data.values():
        if isinstance(value, dict) and ":serialized:" in value:
            value[":serialized:"] = base64.b64encode(pickle.dumps(Touches())).decode()
    rewrite("data", json.dumps(data))
    load_policy("model.zip")
    torch.save({"log_std": Touches()}, weights := io.BytesIO())
    rewrite("policy.pth", weights.getvalue())
    with pytest.raises(BadInputError, match="not plain tensors"):
        load_policy("model.zip")
    assert not Path("ran").exists()

    with suppress(Exception):
        PPO.load("model.zip")
    assert Path("ran").exists()


class OwnCNN(NatureCNN):
    pass


@pytest.mark.parametrize(
    ("make", "name", "cause"),
    [
        (lambda: None, "model.zip", "no such file"),
        (lambda: Path("model.zip").write_text("text"), "model.zip", "damaged or not a Stable"),
        (lambda: ZipFile("model.zip", "w").close(), "model.zip", "damaged or not a Stable"),
        (lambda: (saved(), rewrite("data", "[]")), "model.zip", "damaged or not a Stable"),
        (lambda: (saved(), rewrite("policy.pth", "")), "model.zip", "damaged or not a Stable"),
        (saved, "model.zip:skp=2", 'did you mean "skip"'),
        (saved, "model.zip:skip=0", "write the options as in"),
        (saved, "model.zip:skip=1,variant=evn1", 'did you mean "env1"'),
        (lambda: saved(DQN, wrapped(continuous=False)), "model.zip", "not PPO's or SAC's"),
        (lambda: saved(PPO, "Pendulum-v1", "MlpPolicy", {}), "model.zip", r"shape \(3,\)"),
        (lambda: saved(PPO, VecNormalize(wrapped()), "MlpPolicy", {}), "model.zip", "VecNormalize"),
        (
            lambda: saved(policy_kwargs={"features_extractor_class": OwnCNN}),
            "model.zip",
            "own features extractor.*ForeignPolicy",
        ),
    ],
)
def test_a_file_that_cannot_be_used_is_refused_with_the_cause(make, name, cause):
    make()
    with pytest.raises(BadInputError, match=cause):
        load_policy(name)


@pytest.mark.parametrize(
    ("method", "settings", "changed"),
    [
        ("ppo-ft", {}, {"foreign", "prompt"}),
        ("p3o-repaint", {"FitRoad.updates": 0, "Align.needed_below": -1e9}, {"prompt", "road"}),
    ],
)
def test_only_fine_tuning_changes_the_checkpoints_weights(
    lap, method, settings, changed, monkeypatch
):
    saved()
    config = RunConfig(method, frames=8000, settings={"updates": 1, "num_envs": 2} | settings)
    with closing(Runner.create(Path("run"), lap.variant, config, "model.zip:skip=8")) as runner:
        before, found = deepcopy(runner.agent.state_dict()), set()

        def note_changes(*_):
            now = runner.agent.state_dict()
            found.update(name.split(".")[0] for name in now if not now[name].equal(before[name]))
            return write(*_)

        write = runner.run.log
        monkeypatch.setattr(runner.run, "log", note_changes)
        with pytest.raises(TooLowError):  # The source cannot drive.
            train(runner, [lap], time.perf_counter())
    assert found == changed


def test_a_run_holds_its_checkpoint_and_refuses_another(store):
    saved()
    source, other = "model.zip:skip=8", "model.zip:skip=4"
    with pytest.raises(BadInputError, match="choose from p3o-repaint, ppo-ft, zero-shot"):
        transfer(store, "run", source=source, method="bc")
    transfer(store, "run", source=source, method="zero-shot", frames=5000)
    transfer(store, "run", source=source, resume=True)
    with pytest.raises(BadInputError, match="--source differs"):
        transfer(store, "run", source=other, resume=True)
    with pytest.raises(BadInputError, match="holds its own source"):
        load_policy("run", other)
    load_policy("run", "model.zip")

    own = evaluate(source, "env6", 1, engine="fast")
    Path("model.zip").unlink()
    assert evaluate("run", tracks=1, engine="fast") == own


def test_the_manuals_examples_run_and_the_exported_graph_acts_as_the_run(store, lap):
    saved(policy_kwargs=SMALL | {"ortho_init": False})
    page, variables = Path(__file__).parents[2] / "docs" / "own-policy.md", {}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        if code.startswith("# mine.py"):
            Path("mine.py").write_text(code)
        elif language == "python":
            exec(code, variables)
        elif language == "sh":
            for line in code.splitlines():
                quicker = ["--settings", "FitRoad.updates", "30"] * ("--offline" in line)
                main(shlex.split(line)[1:] + quicker + ["--tracks=1"] * line.startswith("p3o eval"))
    assert Path("run.mp4").exists()

    policy, state = load_policy("run"), 0 * variables["state"]
    ours, theirs = [], []
    for frame in lap.observations[:100]:
        action, state = variables["session"].run(None, {"frame": frame, "state": state})
        ours.append(action)
        theirs.append(policy(frame))
    assert np.abs(np.subtract(ours, theirs)).max() < 0.02 * np.std(theirs, 0).max()

    main(
        [
            "eval",
            "mine.py:Mine",
            "mine",
            "--source",
            "mine.py:Mine",
            "--tracks",
            "1",
            "--engine",
            "fast",
        ]
    )
    sources = 'source = ["model.zip:skip=8", "mine.py:Mine"]\n'
    grid = 'method = "zero-shot"\nvariant = "env2"\nframes = 5000\ntracks = 1\n'
    Path("grid.toml").write_text(sources + grid)
    assert run_experiment(Path("grid.toml"), Path("results"), workers=1) == CellCounts(finished=2)
