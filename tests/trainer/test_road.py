"""Step 1 of the default method, which learns the road from a lap's frames and actions alone."""

from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch
from msgspec.structs import replace
from PIL import Image

from p3o_datasets import Setup, create_store, make_episode
from p3o_teleop.envs.target import load_target
from p3o_teleop.errors import TooLowError
from p3o_teleop.variants import BUILT_IN, Overlay
from p3o_teleop.variants.definition import SCREEN_SCALE, projection_of
from p3o_trainer import evaluate, transfer
from p3o_trainer.algos.camera import search_camera
from p3o_trainer.algos.path import BEARING_DISTANCES, bearings_ahead, recover_drives
from p3o_trainer.config import PolicyConfig, RunConfig
from p3o_trainer.data import DemonstrationLoader, select
from p3o_trainer.envs.source import open_loop, painter_for
from p3o_trainer.envs.vector import BatchResult, VecEnv
from p3o_trainer.experiments.laps import scripted_lap
from p3o_trainer.nets.images import scene_rows
from p3o_trainer.nets.painter import GAUGES
from p3o_trainer.nets.road import project
from p3o_trainer.policy_files import load_agent
from p3o_trainer.runner.runner import Runner

VARIANT = replace(BUILT_IN["mirror"], name="odd", rotation=-115.0, zoom=0.8, dashboard=False)


@pytest.fixture(scope="module")
def odd_lap():
    return scripted_lap(VARIANT, 0, 0, "short")


def bare_store(path, lap, actions, stride=1):
    """Store the frames and actions with no seed, poses or rewards, as an import has them."""
    setup = Setup(variant=lap.variant, stride=stride)
    frames = lap.observations[:-1:stride]
    create_store(path).add(
        make_episode(setup, "kept", observations=frames, actions=actions[::stride])
    )
    return path


@pytest.fixture(scope="module")
def result(odd_lap, tmp_path_factory):
    folder = tmp_path_factory.mktemp("road")
    store = bare_store(folder / "laps", odd_lap, odd_lap.actions)
    target = type(load_target(VARIANT))
    with pytest.MonkeyPatch.context() as patch:
        for maker in "make_env", "make_simulator":
            patch.setattr(target, maker, lambda *_, **__: pytest.fail("the target was stepped"))
        return transfer(store, folder / "run", offline=True, settings={"FitRoad.updates": 30})


def test_a_bare_lap_teaches_a_new_camera_offline(result):
    assert result.fit > 0.9
    assert result.target_frames <= 1000
    assert np.median(evaluate(result, tracks=8, engine="fast").scores) > 920
    assert Image.open(result.run / "fit.png").size == (192, 96)


def camera_error(camera, variant):
    """Return how far the camera misplaces the ground near the car. The road is 13 units wide."""
    scale = variant.zoom * SCREEN_SCALE
    centred = np.array([[2, 0, -1], [0, 2, -1], [0, 0, 1]])
    true = torch.tensor(centred @ projection_of(variant) * (scale, scale, 1)).float()
    points = torch.cartesian_prod(torch.linspace(-10, 10, 3), torch.linspace(0, 30, 3))
    return (project(true.inverse(), project(camera, points)) - points).norm(dim=1).mean()


def test_the_fitted_camera_is_the_true_one(result):
    assert camera_error(load_agent(result).agent.road.camera, VARIANT) < 0.5


def test_two_lines_in_the_dark_are_enough_to_find_the_camera(tmp_path):
    variant = replace(BUILT_IN["outline"], name="dark", darkness=0.8)
    lap = scripted_lap(variant, 0, 0, "short")
    store, settings = bare_store("laps", lap, lap.actions), {"FitRoad.needed_below_fit": 0.5}
    prompt = load_agent(transfer(store, "run", offline=True, settings=settings)).agent.road
    assert camera_error(prompt.camera, variant) < 0.5
    corner, beam = prompt.evenly_lit(torch.tensor(lap.observation(500)))[[75, 30], [5, 25]].mean(1)
    assert corner == pytest.approx(beam, rel=0.25)


def test_the_search_finds_a_tilted_camera_whose_far_view_is_covered():
    variant = replace(BUILT_IN["chase"], overlays=(Overlay(0, 0, 1, 0.33, (102, 204, 102)),))
    loader = DemonstrationLoader(PolicyConfig(), torch.device("cpu"))
    episodes = loader.load(select([scripted_lap(variant, 0, 0, "short")], ())).episodes
    torch.manual_seed(0)
    assert camera_error(search_camera(recover_drives(episodes, open_loop, 320)[0]), variant) < 4


def test_bearings_follow_a_circle_and_stop_at_unusable_frames():
    turned = torch.arange(101.0) / 50  # Anticlockwise, at a radius of 50 and a unit a frame.
    poses = torch.stack([50 * turned.cos(), 50 * turned.sin(), turned], 1)
    bearings = bearings_ahead(poses, torch.arange(100) != 40)
    assert bearings[0] == pytest.approx([-each / 100 for each in BEARING_DISTANCES], abs=0.011)
    assert bearings[[25, 40, 41, 90]].isfinite().sum(1).tolist() == [2, 0, 4, 1]


def test_the_prompt_undoes_a_zoom_that_its_lap_did_not_have(result):
    def painted_road(zoom):
        agent = load_agent(result).agent
        env = VecEnv(load_target(replace(VARIANT, zoom=zoom)), agent, 8, iter(range(8)))
        shares = []
        for _ in range(80):
            shares.append((env.observe()[:, 24:40, :, 0] < 160).float().mean())
            env.advance(agent.act(env.observe()), agent.config.repeat)
        return np.mean(shares[50:])

    assert painted_road(1.25 * VARIANT.zoom) == pytest.approx(painted_road(VARIANT.zoom), rel=0.1)


def test_actions_that_belong_to_other_frames_fail_with_the_likely_cause(odd_lap, tmp_path):
    store = bare_store(tmp_path / "laps", odd_lap, np.roll(odd_lap.actions, 500, axis=0))
    settings = {"FitRoad.updates": 15, "Align.updates": 100}
    with pytest.raises(TooLowError, match="each action belongs to its frame"):
        transfer(store, tmp_path / "run", offline=True, settings=settings)


def test_a_lap_of_every_tenth_frame_is_recoloured_instead(tmp_path):
    lap = scripted_lap("env6", 0, 0)
    store = bare_store(tmp_path / "laps", lap, lap.actions, stride=10)
    run = transfer(store, tmp_path / "run", offline=True)
    assert not load_agent(run).agent.road.fitted
    assert np.median(evaluate(run, tracks=8, engine="fast").scores) > 920


@pytest.mark.parametrize(("score", "is_kept"), [(900.0, True), (-99.0, False)])
def test_a_good_fit_drives_while_it_is_scored_and_stays_only_if_it_is_better(
    lap, tmp_path, monkeypatch, score, is_kept
):
    config = RunConfig(settings={"FitRoad.updates": 15})
    with closing(Runner.create(tmp_path / "run", "env6", config)) as runner:
        runner.set_demonstrations([lap])
        runner.step()
        assert -99 < runner.best_score < 0
        fitted = []

        def score_batch(*_, **__):
            fitted.append(bool(load_agent(runner.run.best).agent.road.fitted))
            return BatchResult(np.full(2, score), np.zeros(2, bool))

        monkeypatch.setattr("p3o_trainer.runner.selection.score_batch", score_batch)
        while not fitted:
            runner.step()
        assert fitted == [True]
        assert bool(load_agent(runner.run.best).agent.road.fitted) == is_kept


def test_the_actions_alone_give_the_speed_and_turning_of_a_real_lap(odd_lap):
    poses, true = open_loop(torch.tensor(odd_lap.actions)).numpy(), odd_lap.poses
    moves = [np.linalg.norm(each[50:, :2] - each[:-50, :2], axis=1) for each in (poses, true)]
    turns = [each[50:, 2] - each[:-50, 2] for each in (poses, true)]
    assert np.abs(moves[0] - moves[1]).mean() < 1
    assert np.abs(turns[0] - turns[1]).mean() < 0.03 < true[:, 2].std()


def test_the_painted_dashboard_is_the_simulators():
    source = load_agent("source")
    agent, variant = source.agent, source.header.variant
    env, painter = (
        VecEnv(load_target(variant), agent, 8, iter(range(8))),
        painter_for(variant, agent.config),
    )
    for _ in range(60):
        env.advance(agent.act(env.observe()), agent.config.repeat)
    gauges = torch.tensor([env.simulator.pose(car) for car in range(8)])[:, GAUGES].float()
    real = env.observe()[:, scene_rows(48) :].float()

    def error(shown):
        return (painter(torch.zeros(8, 48, 48), shown)[:, scene_rows(48) :] - real).abs().mean()

    assert error(gauges) < 0.15 * error(torch.zeros_like(gauges))


def test_a_policy_of_format_1_scores_what_it_scored_with_version_0_1_0():
    run = Path(__file__).parents[1] / "stored" / "format-1" / "run"
    assert evaluate(run, tracks=3).scores == pytest.approx([929.1, 942.3, 921.8], abs=0.05)
