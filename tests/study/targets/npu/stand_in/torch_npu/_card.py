"""Device memory, a clock and a task queue."""

import json
import math
import os
import sys
import threading
import time

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from tests.study.targets.npu.profiles import COLD_EXTRA_US, CORES, Task, made_up_us
from tests.study.targets.npu.releases import RELEASES

SCENE = json.loads(os.environ.get("STAND_IN_SCENE", "{}"))
RELEASE = RELEASES[os.environ["STAND_IN_RELEASE"]]
L2_BYTES = 1 << 20
IDLE_SLOWDOWN = 1800 / 800
_KERNELS = ("add", "mul", "relu", "sum", "copy_", "npu_fast_gelu")

thread = threading.local()
finished = []
launches = []  # the card of each
racing_variables = set()  # changed while a task was queued, when the queue's thread may read the environment
profiled_launches = 0
idle = True
_queued = []
_flushed = False
_interpreted = {}  # interpreting is slow, and a timing repeats one launch on the same values
# A launcher's torch calls are watched below this stand-in's reach, so there the host's memory is the card's.
HOST_MEMORY = SCENE.get("host_memory", False)


def _note_race(event, details):
    if event in ("os.putenv", "os.unsetenv") and _queued:
        racing_variables.add(os.fsdecode(details[0]))


sys.addaudithook(_note_race)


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
        if source is None and card is None and not HOST_MEMORY:
            return function(*args, **kwargs)
        assert name != "numpy" or HOST_MEMORY, "numpy of a tensor on a card"
        assert name == "copy_" or len({card_of(each) for each in tensors if each.dim()}) <= 1, "two devices"
        if name == "matmul":
            return _multiply()
        if kwargs.get("device") is not None:
            kwargs["device"] = "cpu"
        if name in ("empty", "randint") and _elements_asked(args) > SCENE.get("most_elements", math.inf):
            raise RuntimeError("NPU out of memory. Tried to allocate more")  # as torch_npu 2.7.1.post2 does
        result = function(*args, **kwargs)
        if name in ("to", "double") and card is not None and result.dtype == torch.float64:
            result = result.float()  # the card has no float64
        if name in _KERNELS:
            _run_torch_kernel(name, tensors[0])
        if HOST_MEMORY:
            return result
        if tensors and card != source and isinstance(result, torch.Tensor) and name != "copy_":
            result = result.clone()
        for tensor in tree_leaves(result) if name != "copy_" else ():
            if isinstance(tensor, torch.Tensor):
                tensor.untyped_storage().card = card
        return result


def _elements_asked(args):
    return math.prod(next((each for each in args if isinstance(each, tuple)), ()))


def _index(device):
    if device.type != "npu":
        return None
    return thread.device if device.index is None else device.index


def _multiply():
    global idle
    idle = False
    _queued.append(Task("aclnnMatmul_MatMulCommon_MatMulV2", 500.0, CORES // 2))
    time.sleep(0.01)


def _run_torch_kernel(name, tensor):
    global _flushed
    _queued.append(Task(f"aclnn_{name}", made_up_us(name) + COLD_EXTRA_US * _flushed, CORES))
    _flushed = name == "sum" and tensor.nbytes > L2_BYTES


def enqueue(ttir, parameters, plan, tensors, name, reported_name, blocks):
    """The kernel that `skips_clean` names takes half its time if it finds nothing to change."""
    global _flushed, profiled_launches
    assert HOST_MEMORY or {card_of(each) for each in tensors.values()} == {thread.device}, "another device's"
    if name == "ablate_mark":
        _queued.append(Task(reported_name, 1.5, blocks))
        return
    with torch._C.DisableTorchFunction():
        changes = _interpret(ttir, parameters, plan, tensors)
    skips = name == SCENE.get("skips_clean") and not changes
    duration_us = made_up_us(name) / (2 if skips else 1) + COLD_EXTRA_US * _flushed
    duration_us += 100 * (profiled_launches < 5)
    _queued.append(Task(reported_name, duration_us * (IDLE_SLOWDOWN if idle else 1), blocks))
    _flushed, profiled_launches = False, profiled_launches + 1
    launches.append(thread.device)


def finish_tasks():
    finished.extend(_queued)
    _queued.clear()


def _interpret(ttir, parameters, plan, tensors):
    from study.targets.ascend_model.ttir import schedule
    from study.targets.memory import as_bytes

    memories = [as_bytes(each).numpy() for each in tensors.values()]
    before = [memory.tobytes() for memory in memories]
    key = ttir, plan.launch_grid, *plan.scalars.values(), *before
    if key not in _interpreted:
        schedule.interpret(ttir, parameters, plan, tensors)
        _interpreted[key] = [memory.copy() for memory in memories]
    for memory, after in zip(memories, _interpreted[key], strict=True):
        memory[:] = after
    return before != [memory.tobytes() for memory in memories]
