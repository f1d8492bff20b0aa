import json
import os
from inspect import signature

import gymnasium
import pytest
from msgspec.structs import replace

from p3o_datasets import Episode, create_store
from p3o_teleop.cli import main
from p3o_teleop.errors import BadInputError, P3OError
from p3o_teleop.variants import BUILT_IN, Variant
from p3o_trainer import api, cli, evaluate, load_policy, transfer
from p3o_trainer.config import RunConfig
from p3o_trainer.experiments.laps import scripted_lap
from p3o_trainer.policy_files import SHIPPED_SOURCE
from p3o_trainer.runner.checkpoint import create_run
from tests.commands import p3o_json

OWN_POLICY = """
from my_pedals import ACTION

class Straight:
    def reset(self):
        print("chatter")

    def __call__(self, frame):
        return ACTION
"""


def test_eval_gives_the_scores_of_a_plain_loop_over_stock_carracing(tmp_path):
    create_store(tmp_path / "laps").add(scripted_lap(BUILT_IN["env1"], 0, 0, "quarter"))
    run = tmp_path / "run"
    options = "--frames", 8000, "--settings", "FitRoad.updates", 30
    trained = p3o_json("transfer", tmp_path / "laps", "--out", run, *options)
    assert trained["target_frames"] <= 8000
    result = p3o_json("eval", run, "--tracks", 2, "--first-seed", 6)
    assert result["mean"] == pytest.approx(sum(result["scores"]) / 2)

    policy, environment = load_policy(run), gymnasium.make("CarRacing-v3")
    frame, _ = environment.reset(seed=7)
    score, ended = 0.0, False
    while not ended:
        frame, reward, terminated, truncated, _ = environment.step(policy(frame))
        score, ended = score + reward, terminated or truncated
    assert result["scores"][1] == score > 850


def test_the_source_laps_on_both_engines_alike():
    box2d, fast = (evaluate("source", "env0", 4, engine=name) for name in ("gymnasium", "fast"))
    assert box2d.mean > 910
    assert fast.mean == pytest.approx(box2d.mean, abs=10)


def test_a_users_policy_scores_the_same_in_any_number_of_processes(tmp_path):
    (tmp_path / "mine.py").write_text(OWN_POLICY)
    (tmp_path / "my_pedals.py").write_text("ACTION = [0, 1, 0]")
    (tmp_path / "numpy.py").write_text("raise ImportError('this must not hide the real one')")
    name, options = f"{tmp_path / 'mine.py'}:Straight", "--variant env1 --tracks 16 --engine fast"
    shared = p3o_json("eval", name, *options.split(), cwd=tmp_path)
    assert tuple(shared["scores"]) == evaluate(name, "env1", 16, engine="fast", cores=1).scores
    assert len(set(shared["scores"])) > 10


def test_a_scoring_process_that_dies_fails_the_evaluation(tmp_path):
    dies_in_a_child = f"import os\nif os.getpid() != {os.getpid()}: os._exit(3)\n"
    own = OWN_POLICY.replace("from my_pedals import ACTION", "ACTION = [0, 1, 0]")
    (tmp_path / "mine.py").write_text(dies_in_a_child + own)
    with pytest.raises(P3OError, match="status 3"):
        evaluate(f"{tmp_path / 'mine.py'}:Straight", "env1", 16, engine="fast", cores=2)


@pytest.mark.parametrize("name", ["transfer", "pretrain"])
def test_the_function_takes_the_options_of_its_command(name):
    command, function = (
        {each.name: each.default for each in signature(getattr(module, name)).parameters.values()}
        for module in (cli, api)
    )
    assert command | {"started": None} == function | {"json": False}


def test_resuming_refuses_each_option_that_it_cannot_change(store, tmp_path):
    same = {"method": "zero-shot", "frames": 5000, "seed": 3, "variant": "env6", "source": "source"}
    run = transfer(store, tmp_path / "run", **same)
    assert transfer(store, run, resume=True, device="cpu", **same).run == run.run
    changed = {
        "method": "p3o-repaint",
        "frames": 9000,
        "seconds": 5,
        "seed": 0,
        "variant": "env1",
        "source": run,
        "only": "wet",
        "settings": {"rate": 1},
    }
    for name, value in changed.items():
        with pytest.raises(BadInputError, match=f"--{name} differs"):
            transfer(store, run, resume=True, **{name: value})
    with pytest.raises(BadInputError, match="a run of p3o transfer"):
        api.pretrain(run, resume=True)

    source = create_run(tmp_path / "source", BUILT_IN["env0"], RunConfig("pretrain")).path
    for name, value in {"size": 96, "actions": "gaussian", "variant": "env1"}.items():
        with pytest.raises(BadInputError, match=f"--{name} differs"):
            api.pretrain(source, resume=True, **{name: value})


@pytest.mark.parametrize("method", ["bc", "ppo"])
def test_a_run_that_cannot_drive_exits_with_1_also_when_resumed(store, tmp_path, capsys, method):
    command = ["transfer", str(store), "--out", str(tmp_path / "run")]
    for options in (f"--method {method} --frames 5000 --settings updates 1", "--resume"):
        with pytest.raises(SystemExit) as exited:
            main([*command, *options.split()])
        assert exited.value.code == 1
        assert "training failed" in capsys.readouterr().err


def test_eval_claims_no_interval_for_one_track_and_no_test_score_for_seen_tracks(capsys):
    def output(options):
        main(f"eval source --engine fast {options}".split())
        return capsys.readouterr().out

    line = output("--tracks 1")
    assert "±" not in line
    assert "not a test score" not in line
    assert "not a test score: it includes selection" in output("--tracks 2 --first-seed 9999")
    result = json.loads(output("--tracks 1 --first-seed 20000 --json"))
    assert (result["ci95"], result["unseen"], result["seed_ranges"]) == (None, False, ["training"])


def test_a_store_with_only_test_tracks_is_refused_with_that_cause(lap, tmp_path):
    create_store(tmp_path / "laps").add(Episode(replace(lap.info, seed=7), lap.labels, lap.read))
    with pytest.raises(BadInputError, match="1 episode on test tracks"):
        transfer(tmp_path / "laps", tmp_path / "run")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("transfer missing --out new", "missing"),
        ("transfer empty --out new", "no episodes"),
        ("transfer papers --out new", "papers"),
        ("transfer laps --out papers", "exists already"),
        ("transfer laps --out new --variant env7", "not a variant"),
        ("transfer laps --out new --variant env2", "no episode in env2"),
        ("transfer laps --out new --method p30", 'did you mean "p3o"'),
        ("transfer laps --out new --only nobody", "no frames"),
        ("transfer laps --out new --method ppo --only wet", "leave out --only"),
        ("transfer laps --out new --method zero-shot --settings rate 1", "leave out --settings"),
        ("transfer laps --out new --method p3o-step1 --settings patience 2", "score_every"),
        ("transfer laps --out new --method pretrain", "p3o pretrain"),
        ("transfer laps --out new --settings gamma nan", "finite"),
        ("eval source --method bc", "leave out --method"),
        ("transfer laps --out new --frames 100", "too few"),
        ("transfer laps --out new --seconds 0", "--seconds"),
        ("transfer laps --out new --settings rat 1", 'did you mean "rate"'),
        ("transfer laps --out new --settings num_envs 0", "num_envs"),
        ("transfer laps --out new --source papers", "not a run"),
        ("transfer laps --out new --resume", "not a run"),
        ("pretrain --out papers", "exists already"),
        ("eval papers/notes.txt", "not a p3o policy"),
        ("eval source --tracks 0", "tracks"),
        ("eval nothing.py:make --variant env1", "no such file"),
        ("evl", 'did you mean "eval"'),
    ],
)
def test_bad_input_gets_one_line_and_touches_nothing(
    store, monkeypatch, capsys, arguments, message
):
    monkeypatch.chdir(store.parent)
    create_store("empty")
    (store.parent / "papers").mkdir()
    (store.parent / "papers" / "notes.txt").write_text("mine")
    before = sorted(store.parent.rglob("*"))
    with pytest.raises(SystemExit) as exited:
        main(arguments.split())
    (line,) = capsys.readouterr().err.splitlines()
    assert exited.value.code == 2
    assert message in line
    assert sorted(store.parent.rglob("*")) == before


def test_a_store_of_two_variants_asks_which_and_takes_a_custom_ones_name(store, tmp_path):
    snow = Variant("snow", ground=(240, 240, 250))
    create_store(store).add(scripted_lap(snow, 0, 0, frames=100))
    with pytest.raises(BadInputError, match=r"mixes variants \(env6, snow\)"):
        transfer(store, tmp_path / "run")
    with pytest.raises(BadInputError, match='tag or driver "nobody"'):
        transfer(store, tmp_path / "run", only="nobody")
    run = transfer(store, tmp_path / "run", variant="snow", method="zero-shot", frames=5000)
    assert load_policy(run).variant == snow
    assert evaluate(run, "snow", 1, engine="fast") == evaluate(run, snow, 1, engine="fast")


def test_a_policy_of_a_newer_format_is_refused_by_name(tmp_path):
    newer = SHIPPED_SOURCE.read_bytes().replace(b'\\"format\\":1', b'\\"format\\":3')
    (tmp_path / "newer.safetensors").write_bytes(newer)
    with pytest.raises(BadInputError, match="has format 3"):
        load_policy(tmp_path / "newer.safetensors")


def test_a_flipped_bit_in_a_policys_weights_is_noticed(tmp_path):
    data = bytearray(SHIPPED_SOURCE.read_bytes())
    data[-1000] ^= 1
    (tmp_path / "flipped.safetensors").write_bytes(data)
    with pytest.raises(BadInputError, match="checksum"):
        load_policy(tmp_path / "flipped.safetensors")
