"""A user's own environment: running it, recording in it, training on it and scoring in it."""

import json
import re
import runpy
import shlex
import shutil
from contextlib import closing
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from benchmarks.faults.rig import wait_for
from p3o_datasets import Setup, Writer, create_store, make_episode, open_store
from p3o_datasets.store.simulation import redraw
from p3o_datasets.store.verification import verify
from p3o_recorder.recording.session import Session
from p3o_teleop.cli import main
from p3o_teleop.envs import external
from p3o_teleop.envs.frames import convert_frame
from p3o_teleop.envs.target import load_target, play, replay
from p3o_teleop.errors import BadInputError, P3OError
from p3o_teleop.variants import BUILT_IN, Variant
from p3o_trainer import evaluate, load_policy, transfer
from p3o_trainer.config import RunConfig
from p3o_trainer.envs.vector import BatchResult, score_batch
from p3o_trainer.experiments.grid import plan_grids
from p3o_trainer.experiments.laps import scripted_lap
from p3o_trainer.experiments.results import ResultsFolder
from p3o_trainer.experiments.tables import score_table
from p3o_trainer.methods import METHODS
from p3o_trainer.runner.budget import Budget
from p3o_trainer.runner.runner import Runner
from p3o_trainer.runs import Run
from tests import toy_environment
from tests.trainer.test_figures import rows_of

TOY = Path(toy_environment.__file__)
EXAMPLE = Path(__file__).parents[1] / "examples" / "own_environment.py"
PAGE = EXAMPLE.parents[1] / "docs" / "own-environment.md"
GAS = np.float32([0, 0.5, 0])


def toy_episode(name="short"):
    setup = Setup(variant=load_target(f"{TOY}:{name}").variant, driver="human")
    frames = np.zeros((21, 96, 96, 3), np.uint8)
    return make_episode(setup, "kept", observations=frames, actions=np.tile(GAS, (20, 1)))


def test_the_manual_learns_a_mirrored_environment_from_one_lap(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    page = PAGE.read_text("utf-8")
    environment, commands, scoring = re.findall(r"```\w+\n(.*?)```", page, re.DOTALL)
    Path("my_env.py").write_text(environment, "utf-8")
    for line in commands.splitlines():
        main(shlex.split(line)[1:])
    assert float(re.findall(r"^(\S+) ± ", capsys.readouterr().out, re.M)[0]) > 880
    exec(environment + scoring, names := {})
    assert names["result"].mean > 880


def test_the_manual_has_the_committed_scores():
    rows = "".join(map(score_table, rows_of("own-environment")))
    scores = re.findall(r"\d+ ± \d+", rows)
    assert sorted(scores) == sorted(re.findall(r"\d+ ± \d+", PAGE.read_text("utf-8")))


@pytest.mark.parametrize("name", ["mirrored", "rotated", "grey", "blurred", "cropped"])
def test_each_example_wrapper_changes_the_frame_and_fits_its_space(name):
    examples = runpy.run_path(str(EXAMPLE))
    env, plain = examples[name](), gymnasium.make(examples["BASE"])
    frame, original = env.reset(seed=0)[0], plain.reset(seed=0)[0]
    assert frame in env.observation_space
    assert (convert_frame(frame)[0] != original).mean() > 0.05


def test_stock_carracing_gives_the_frames_rewards_and_track_that_it_gives_directly():
    env = load_target(f"{EXAMPLE}:randomized").make_env()
    plain = gymnasium.make("CarRacing-v3", domain_randomize=True)
    env.reset(7)
    assert (env.observe() == plain.reset(seed=7)[0]).all()
    for step in replay(env, [GAS] * 10):
        frame, reward, *_ = plain.step(GAS)
        assert (step.reward, env.observe().tobytes()) == (reward, frame.tobytes())
    assert np.array_equal(env.track.centres, np.array(plain.unwrapped.track)[:, 2:])
    assert env.pose[:2] == tuple(plain.unwrapped.car.hull.position)
    assert env.visited.sum() == plain.unwrapped.tile_visited_count


def test_a_scripted_lap_outlasts_the_time_limit_and_can_be_redrawn_in_a_variant():
    def limited():
        return gymnasium.make("p3o_teleop:P3O/CarRacing-v0", max_episode_steps=20)

    lap = scripted_lap(limited, 0, 0, frames=90)
    assert (lap.frames, lap.poses) == (90, None)
    assert np.array_equal(redraw(lap, BUILT_IN["env1"]).observations, lap.observations)


def test_a_frame_skip_is_refused_and_the_wet_road_has_other_physics():
    env = load_target(
        lambda: gymnasium.wrappers.MaxAndSkipObservation(gymnasium.make("CarRacing-v3"))
    ).make_env()
    env.reset(0)
    with pytest.raises(BadInputError, match="each step takes 4 frames"):
        env.advance(GAS)
    speeds = []
    for env in runpy.run_path(str(EXAMPLE))["wet"](), gymnasium.make("P3O/CarRacing-v0"):
        env.reset(seed=0)
        for _ in range(30):
            env.step(np.float32([0, 1, 0]))
        speeds.append(env.unwrapped.pose.speed)
    assert speeds[0] < 0.95 * speeds[1]


def test_other_frames_are_converted_and_the_episode_says_so(tmp_path):
    with Writer(create_store(tmp_path / "laps")) as writer:
        session = Session(load_target(toy_environment.short), writer, 1_000_005)
        assert session.env.picture().shape == (48, 64, 3)
        assert (session.progress, session.env.pose) == (None, None)
        session.start(countdown=False)
        while not session.kept:
            session.tick(GAS)
    (episode,) = store = open_store(tmp_path / "laps")
    assert episode.variant == load_target(f"{TOY}:short").variant
    assert (episode.info.conversion, episode.ending) == ("64×48 grey", "time-limit")
    assert (episode.score, episode.poses) == (42 * -2, None)
    assert episode.observations[:, 0, 0, 0].tolist() == list(range(43))
    assert [each.status for each in verify(store)] == ["ok"]


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("raises", r"toy_environment.py:raises raised ZeroDivisionError at line \d+ of toy_env"),
        ("hangs", r"hung: step\(\) did not return"),
        ("crashes", r"crashed in step\(\): its process ended with status 3"),
        ("stacked", r"shape \(4, 96, 96, 3\)"),
        ("old_api", r"step\(\) must return \(observation, reward, terminated, truncated, info\)"),
        ("nan_reward", "returned the reward nan"),
    ],
)
def test_a_broken_step_gets_one_line_and_the_episode_is_kept(tmp_path, monkeypatch, name, line):
    with Writer(create_store(tmp_path / "laps")) as writer:
        session = Session(load_target(f"{TOY}:{name}"), writer, 1_000_000)
        session.start(countdown=False)
        for _ in range(29):
            session.tick(GAS)
        if name == "hangs":
            monkeypatch.setattr(external, "STEP_SECONDS", 0.2)
        with pytest.raises(P3OError, match=line):
            session.tick(GAS)
    (episode,) = open_store(tmp_path / "laps")
    assert (episode.frames, episode.ending) == (29, "interrupted")


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("discrete", "action space is Discrete(5)"),
        ("rescaled", "gas and brake from 0 to 1"),
        ("nothing", "returned a NoneType"),
        ("shrot", 'did you mean "short"'),
    ],
)
def test_an_unsuitable_environment_is_refused_before_anything_is_imported(
    tmp_path, capsys, name, line
):
    np.savez(tmp_path / "a.npz", **toy_episode().arrays())
    store = tmp_path / "laps"
    with pytest.raises(SystemExit, match="2"):
        main(
            [
                "data",
                "import",
                str(tmp_path / "a.npz"),
                f"--store={store}",
                f"--variant={TOY}:{name}",
            ]
        )
    (said,) = capsys.readouterr().err.splitlines()
    assert line in said
    assert not store.exists()


def test_a_trainer_refuses_to_start_with_an_environment_that_cannot_be_made(tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["serve", f"--variant={TOY}:shrot", f"--workspace={tmp_path}", "--bind=127.0.0.1:0"])
    assert 'did you mean "short"' in capsys.readouterr().err


def test_a_slow_environment_slows_the_ticks_and_says_so(tmp_path):
    with Writer(create_store(tmp_path / "laps")) as writer:
        session = Session(load_target(f"{TOY}:slow"), writer, 1_000_000)
        assert not session.slowness
        session.start(countdown=False)
        for _ in range(50):
            session.tick(GAS)
    assert session.period > 0.04
    assert "of 50 frames a second" in session.slowness


def test_a_crash_loses_at_most_a_few_frames_and_recovery_runs_no_code(tmp_path):
    variant = Variant("gone:make", environment="gone.py:make")
    frames = np.arange(44, dtype=np.uint8)[:, None, None, None] * np.ones((96, 96, 3), np.uint8)
    with Writer(create_store(tmp_path / "laps")) as writer:
        writer.begin(Setup(variant=variant, seed=1_000_000), frames[0], None)
        for frame in frames[1:]:
            writer.append(GAS, 1.0, frame, None, "human")

        def recovered():
            """Open a copy of the files as they are now, which is what a kill would leave."""
            shutil.rmtree(tmp_path / "copy", ignore_errors=True)
            shutil.copytree(tmp_path / "laps", tmp_path / "copy")
            return [each for each in open_store(tmp_path / "copy") if each.frames >= 39]

        (episode,) = wait_for(recovered, "the frames to reach the disk", 30)
    assert np.array_equal(episode.observations, frames[:40])


def test_stores_and_runs_never_run_the_code_that_they_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("env.py").write_text("open('ran', 'w')\nfrom tests.toy_environment import short\n")
    episode = toy_episode()
    for variant in load_target("env.py:short").variant, Variant("env.py:short"):
        store = create_store(f"laps-{bool(variant.environment)}")
        store.add(make_episode(Setup(variant=variant), "kept", **episode.arrays()))
        transfer(store.path, f"run-{bool(variant.environment)}", method="zero-shot", offline=True)
        verify(store)
    evaluate("run-False", tracks=1, engine="fast")
    for use in lambda: transfer("laps-True", "other"), lambda: evaluate("run-True"):
        with pytest.raises(BadInputError, match=r"env\.py:short, .* give it with --variant"):
            use()
    assert not Path("ran").exists()
    assert not Path("other").exists()
    evaluate("run-True", "env.py:short", tracks=1)
    assert Path("ran").exists()


def test_scores_are_the_environments_own_in_a_batch_as_in_a_plain_loop(capsys):
    target, policy = load_target(toy_environment.short), load_policy()
    env, expected = target.make_env(), []
    for seed in range(3):
        env.reset(seed)
        policy.reset()
        expected.append(0.0)
        for step in play(env, lambda _: policy(env.observe())):
            expected[-1] += step.reward
    batch = score_batch(policy.agent, target, range(3), stall_frames=10)
    assert batch.scores == pytest.approx(expected)
    assert not batch.standard_reward
    main(["eval", "source", f"--variant={TOY}:short", "--tracks=3", "--json"])
    assert json.loads(capsys.readouterr().out)["scores"] == expected


def test_ppo_learns_from_the_environments_own_reward_however_low_it_is(tmp_path):
    create_store(tmp_path / "laps").add(toy_episode())
    settings = {"updates": 6, "num_envs": 4, "num_steps": 16, "minibatch_size": 32, "gamma": 0.0}
    options = {"variant": toy_environment.short, "method": "ppo", "settings": settings}
    result = transfer(tmp_path / "laps", tmp_path / "run", **options)
    assert result.selection_score == pytest.approx(42 * -1.2)  # It holds the brake at 0.8.
    assert Run.open(result).metrics()[0].score < result.selection_score


def test_a_gain_within_the_noise_of_a_few_tracks_does_not_replace_the_best_policy(
    tmp_path, monkeypatch
):
    first, lucky, better = [500, 900, 700, 300], [900, 600, 800, 200], [560, 930, 760, 380]
    results = (BatchResult(np.array(each, float), np.zeros(4)) for each in (first, lucky, better))
    monkeypatch.setattr("p3o_trainer.runner.selection.score_batch", lambda *_, **__: next(results))
    with closing(Runner.create(tmp_path / "run", f"{TOY}:short", RunConfig())) as runner:
        kept = [runner._score() and runner.best_score for _ in range(3)]
    assert kept == [600, 600, 657.5]


def test_the_default_budget_is_affordable_at_130_steps_a_second_on_two_cores():
    budget = Budget(RunConfig(), METHODS["p3o-repaint"], 4, external=True)
    assert budget.tracks * 1000 / 260 < budget.seconds / 10 <= 60
    assert Budget(RunConfig(seconds=60), METHODS["p3o-repaint"], 4, external=True).tracks == 1


def test_an_experiment_runs_in_an_environment_and_again_when_its_code_changes(tmp_path, capsys):
    shutil.copy(TOY, tmp_path / "toy.py")
    grid = 'methods = ["zero-shot"]\nvariants = ["toy.py:short"]\ntracks = 1\nseconds = 40\n'
    (tmp_path / "grid.toml").write_text(grid)
    main(["experiment", str(tmp_path / "grid.toml"), f"--out={tmp_path / 'out'}", "--workers=1"])
    (result,) = ResultsFolder(tmp_path / "out").read()[0]["grid"]
    assert -84 <= result.outcome.scores[0] <= -42
    (tmp_path / "toy.py").write_text(TOY.read_text("utf-8").replace("42", "43"), "utf-8")
    assert plan_grids(tmp_path / "grid.toml")["grid"][0].key != result.key
