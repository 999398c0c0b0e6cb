"""A strict stand-in for torch_npu and for the card beneath the real triton-ascend.

It has only the names that the target uses, with the real signatures (see test_real_wheel.py). Kernels are
compiled by the real compiler and run by its interpreter. Their durations are made up.
"""

import torch

from . import _card, _operators, _triton, npu, profiler

__all__ = ["npu", "profiler"]
__version__ = _card.SCENE.get("torch_npu", _card.RELEASE.torch_npu)

if missing := _card.SCENE.get("missing_library"):
    raise ImportError(f"{missing}: cannot open shared object file: No such file or directory")
torch.utils.rename_privateuse1_backend("npu")
torch._register_device_module("npu", npu)
if _card.HOST_MEMORY:  # then the card's device is the CPU
    torch.cpu.synchronize = npu.synchronize
_card.CardMemory().__enter__()
_triton.plug_in()
_operators.define()
