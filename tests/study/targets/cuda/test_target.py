import pytest
import torch

from study.targets.cuda.gpu import check_launch_grid, open_target
from study.targets.protocol import NotLaunchable, Request
from variants.errors import InputError, MissingRequirement


@pytest.mark.parametrize(
    ("choice", "option"), [({"chip": "Ascend910B3"}, "--chip"), ({"draws": 9}, "--draws")]
)
def test_options_of_estimates_are_refused(choice, option):
    with pytest.raises(InputError, match=option):
        open_target(Request(**choice))


@pytest.mark.parametrize(("cuda", "words"), [(None, "CUDA build of torch"), ("13.0", "nvidia-smi")])
def test_a_missing_gpu_is_told_from_a_torch_without_cuda(monkeypatch, cuda, words):
    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(MissingRequirement, match=words):
        open_target(Request())


@pytest.fixture
def two_gpus(monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setenv("TRITON_INTERPRET", "0")


@pytest.mark.parametrize("index", [-1, 2])
def test_a_device_that_is_not_there_is_refused(two_gpus, index):
    with pytest.raises(InputError, match="0 to 1"):
        open_target(Request(device=index))


def test_the_interpreter_is_never_timed(two_gpus, monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    with pytest.raises(MissingRequirement, match="TRITON_INTERPRET"):
        open_target(Request())


@pytest.mark.parametrize("launch_grid", [(), (0,), (1, 65536), (2**31,), (1, 1, 1, 1)])
def test_launch_grids_past_the_limits_are_refused(launch_grid):
    check_launch_grid((2**31 - 1, 65535, 65535))
    with pytest.raises(NotLaunchable):
        check_launch_grid(launch_grid)
