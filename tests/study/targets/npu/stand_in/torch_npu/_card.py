"""Device memory, a clock and a task queue."""

import functools
import json
import os
import threading
import time

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from tests.study.targets.npu.profiles import CHIP, COLD_EXTRA_US, CORES, Task, made_up_us
from tests.study.targets.npu.releases import RELEASES

SCENE = json.loads(os.environ.get("STAND_IN_SCENE", "{}"))
RELEASE = RELEASES[os.environ["STAND_IN_RELEASE"]]
L2_BYTES = 1 << 20
IDLE_SLOWDOWN = 1800 / 800

thread = threading.local()
finished = []
launches = []  # the card of each
profiled_launches = 0
idle = True
_queued = []
_unexecuted = []  # interpreting is slow, so only launches whose results are read back are carried out
_flushed = False


def card_of(tensor):
    """Card memory is host memory whose storage is marked, so that views and aliases stay on the card."""
    with torch._C.DisableTorchFunction():
        return getattr(tensor.untyped_storage(), "card", None)


class CardMemory(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        source = next((card for card in map(card_of, tensors) if card is not None), None)
        if name == "__get__" and source is not None:
            # `is_cuda` is as torch_npu.contrib.transfer_to_npu leaves it.
            known = {"device": torch.device("npu", source), "is_cpu": False, "is_cuda": True}
            if function.__self__.__name__ in known:
                return known[function.__self__.__name__]
        if name == "to" and isinstance(args[-1], str | torch.device):
            args, kwargs["device"] = args[:-1], args[-1]
        wanted = "cpu" if name == "cpu" else kwargs.get("device")
        card = source if wanted is None else _index(torch.device(wanted))
        if source is None and card is None:
            return function(*args, **kwargs)
        assert name not in ("numpy", "tolist"), f"{name} of a tensor on a card"
        assert name == "copy_" or len({card_of(each) for each in tensors if each.dim()}) <= 1, "two devices"
        if name == "matmul":
            return _multiply()
        if name == "sum":
            _read_through_l2(tensors[0])
        if kwargs.get("device") is not None:
            kwargs["device"] = "cpu"
        if card is None:
            _execute_for(tensors[0])
        result = function(*args, **kwargs)
        if tensors and card != source:
            result = result.clone()
        for tensor in tree_leaves(result) if name != "copy_" else ():
            if isinstance(tensor, torch.Tensor):
                tensor.untyped_storage().card = card
        return result


def _index(device):
    if device.type != "npu":
        return None
    return thread.device if device.index is None else device.index


def _multiply():
    global idle
    idle = False
    _queued.append(Task("aclnnMatmul_MatMulCommon_MatMulV2", 500.0, CORES // 2))
    time.sleep(0.01)


def _read_through_l2(tensor):
    global _flushed
    _flushed = tensor.nbytes > L2_BYTES
    _queued.append(Task("aclnnReduceSum_ReduceSumOpAiCore_ReduceSum", 150.0, CORES))


def enqueue(plan, tensors, name, reported_name, blocks):
    global _flushed, profiled_launches
    assert {card_of(tensor) for tensor in tensors.values()} == {thread.device}, "another device's pointer"
    _unexecuted[:] = [*_unexecuted[-3:], (plan, tensors)]
    duration_us = made_up_us(name) + COLD_EXTRA_US * _flushed + 100 * (profiled_launches < 5)
    _queued.append(Task(reported_name, duration_us * (IDLE_SLOWDOWN if idle else 1), blocks))
    _flushed, profiled_launches = False, profiled_launches + 1
    launches.append(thread.device)


def finish_tasks():
    finished.extend(_queued)
    _queued.clear()


@functools.cache
def _compiler():
    from study.targets.ascend_model.toolchain.compiler import Compiler

    return Compiler(CHIP)


def _execute_for(tensor):
    from study.targets.ascend_model.ttir import schedule

    storage = tensor.untyped_storage().data_ptr()
    for plan, tensors in _unexecuted:
        if any(view.untyped_storage().data_ptr() == storage for view in tensors.values()):
            schedule.interpret(*_compiler().triton_ir(plan), plan, tensors)
    _unexecuted.clear()
