from contextlib import closing

import pytest
import torch
from msgspec.structs import replace

from p3o_teleop.errors import BadInputError
from p3o_teleop.variants import BUILT_IN
from p3o_trainer.config import RunConfig
from p3o_trainer.methods import describe_stages, method_of
from p3o_trainer.runner import devices
from p3o_trainer.runner.checkpoint import create_run
from p3o_trainer.runner.runner import Runner


def batch_sizes(on_gpu, **options):
    stage = method_of(RunConfig("p3o", **options), on_gpu=on_gpu).stages[-1]
    return stage.num_envs, stage.minibatch_size


def test_a_gpu_gets_larger_batches_unless_frames_are_limited_or_the_size_is_set():
    assert batch_sizes(True) == batch_sizes(True, settings={"rate": 1e-4}) == (128, 1024)
    assert batch_sizes(True, settings={"num_envs": 8}) == (8, 1024)
    assert batch_sizes(True, frames=100_000) == batch_sizes(False) == (32, 256)


def test_a_run_from_a_gpu_resumes_on_the_cpu_with_its_own_batch_size(tmp_path):
    run, config = create_run(tmp_path, BUILT_IN["env6"], RunConfig()), RunConfig(device="cuda")
    stages = describe_stages(method_of(config, on_gpu=True))
    run.write(replace(run.record, config=config, stages=stages))
    with closing(Runner.resume(tmp_path, device="cpu")) as runner:
        assert runner.method.stages[-1].num_envs == 128


@pytest.mark.skipif(torch.cuda.is_available(), reason="the device must fail")
def test_a_device_that_is_present_but_cannot_train_is_passed_over(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.mps, "is_available", lambda: False)
    choose = devices.choose_device.__wrapped__
    assert choose("auto").type == "cpu"
    with pytest.raises(BadInputError, match=r"cuda device cannot train.*--device cpu"):
        choose("cuda")


def test_an_update_needs_no_foreach_kernels_which_mps_lacks(monkeypatch):
    for name in ("_has_foreach_support", "_device_has_foreach_support"):
        monkeypatch.setattr(torch.nn.utils.clip_grad, name, lambda *_: False)
    assert devices.seconds_per_update("cpu") > 0
