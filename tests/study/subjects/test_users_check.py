import pytest
import torch

from study.subjects.users_functions import users_check
from study.targets.protocol import OutOfMemory, WrongResult


@pytest.mark.parametrize(
    ("error", "verdict"),
    [
        (torch.OutOfMemoryError("CUDA out of memory."), OutOfMemory),
        (RuntimeError("NPU out of memory. Tried to allocate 2.00 GiB"), OutOfMemory),
        (RuntimeError("The sizes differ"), WrongResult),
    ],
)
def test_a_check_that_fills_the_device_does_not_call_the_result_wrong(error, verdict):
    def check(got, expected):
        raise error

    with pytest.raises(verdict):
        users_check(check)(1, 1)
