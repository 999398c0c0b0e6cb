"""Device memory, a task queue, and the driver that triton-ascend talks to."""

import dataclasses
import functools
import json
import math
import os
import sys
import threading
import time
import types
from pathlib import Path

import torch

from study.targets.ascend_model.toolchain.compiler import Compiler
from study.targets.ascend_model.ttir import schedule
from tests.study.targets.npu.profiles import CHIP, COLD_EXTRA_US, CORES, Task, made_up_us
from variants.plan import Buffer, Plan

SCENE = json.loads(os.environ.get("STAND_IN_SCENE", "{}"))
L2_BYTES = 1 << 20

thread = threading.local()
finished = []
profiled_launches = 0
_queued = []
_unexecuted = []  # interpreting is slow, so only launches whose results are read back are carried out
_flushed = False


class CardTensor(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        global _flushed
        name, tensor = function.__name__, args[0]
        with torch._C.DisableTorchFunctionSubclass():
            if name == "cpu":
                _execute_for(tensor)
                return tensor.as_subclass(torch.Tensor).clone()
            if name == "sum":
                _flushed = tensor.nbytes > L2_BYTES
                return _queued.append(Task("aclnnReduceSum_ReduceSumOpAiCore_ReduceSum", 150.0, CORES))
        assert name in ("as_strided", "data_ptr", "__get__"), f"the stand-in has no {name} on the card"
        return super().__torch_function__(function, types, args, kwargs)


def finish_tasks():
    finished.extend(_queued)
    _queued.clear()


@functools.cache
def _compiler():
    return Compiler(CHIP)


def _execute_for(tensor):
    storage = tensor.untyped_storage().data_ptr()
    for plan, tensors in _unexecuted:
        if any(view.untyped_storage().data_ptr() == storage for view in tensors.values()):
            plain = {k: v.as_subclass(torch.Tensor) for k, v in tensors.items()}
            schedule.interpret(*_compiler().triton_ir(plan), plan, plain)
    _unexecuted.clear()


class _Launcher:
    def __init__(self, source, metadata):
        self._source = source
        self._text = Path(source.fn.fn.__code__.co_filename).read_text(encoding="utf-8")

    def __call__(self, x, y, z, stream, function, packed, launch_metadata, on_enter, on_exit, *values):
        global _flushed, profiled_launches
        given = dict(zip(self._source.signature, values, strict=True))
        tensors = {k.removesuffix("_ptr"): v for k, v in given.items() if isinstance(v, torch.Tensor)}
        assert all(isinstance(tensor, CardTensor) for tensor in tensors.values()), "a host pointer"
        buffers = tuple(Buffer(k, str(v.dtype).removeprefix("torch."), (), ()) for k, v in tensors.items())
        scalars = {k: v for k, v in given.items() if not isinstance(v, torch.Tensor)}
        plan = Plan(self._source.name, self._text, (x, y, z), buffers, scalars, self._source.constants)
        _unexecuted[:] = [*_unexecuted[-3:], (plan, tensors)]

        name = packed["kernel_name"]
        duration_us = made_up_us(name) + COLD_EXTRA_US * _flushed + 100 * (profiled_launches < 5)
        capped = SCENE.get("block_mapping") or os.environ.get("TRITON_ALL_BLOCKS_PARALLEL") == "1"
        _queued.append(Task(name, duration_us, min(x * y * z, CORES if capped else math.inf)))
        _flushed, profiled_launches = False, profiled_launches + 1
        time.sleep(0.0005)


class _Utilities:
    def get_arch(self):
        return CHIP

    def get_device_properties(self, device):
        return {"max_shared_mem": 1, "num_aicore": CORES // 2, "num_vectorcore": CORES}

    def load_binary(self, name, kernel, shared, device):
        return 1, 1, 0, 0


def _placing_on_card(function):
    @functools.wraps(function)
    def wrapped(*args, **kwargs):
        device = kwargs.get("device", args[1] if len(args) > 1 else None)
        if not str(device).startswith("npu"):
            return function(*args, **kwargs)
        assert device == f"npu:{thread.device}", "a tensor on another card than the current one"
        return function(args[0]).clone().as_subclass(CardTensor)

    return wrapped


def plug_in():
    torch.Tensor.to, torch.zeros = _placing_on_card(torch.Tensor.to), _placing_on_card(torch.zeros)
    try:
        import triton.language as tl
        from triton.backends import backends
        from triton.backends.ascend import utils
    except ImportError:
        return
    # Triton loads a backend's files under other names than their import paths.
    driver, backend = backends["ascend"].driver, backends["ascend"].compiler
    driver.__init__.__globals__.update(NPUUtils=_Utilities, NPULauncher=_Launcher)
    driver.is_active = classmethod(lambda cls: True)
    driver.get_current_stream = lambda self, device: 0
    compiler = backend.parse_options.__globals__
    compiler.update(NPUUtils=_Utilities, _check_bishengir_api_change=lambda: True)
    compiler["_check_bishengir_is_regbased"] = lambda: False

    # What later releases do, as read in their source.
    if SCENE.get("block_mapping") == "declared":
        utils._is_auto_map_parallel_blocks_enabled = lambda: True
    if SCENE.get("select_analysis"):
        fields = [("enable_select_analysis", bool, True)]
        options = dataclasses.make_dataclass("Options", fields, bases=(compiler["NPUOptions"],), frozen=True)
        compiler["NPUOptions"] = options
    if SCENE.get("select_analysis") == "forced":
        lower = compiler["ttir_to_linalg"]
        compiler["ttir_to_linalg"] = lambda code, metadata, *rest, **named: lower(
            code, {**metadata, "enable_select_analysis": True}, *rest, **named
        )
    if SCENE.get("slices_moved"):
        for name in ("cann", "cann.extension"):
            home = sys.modules[f"triton.language.extra.{name}"] = types.ModuleType(name)
        for name in ("extract_slice", "insert_slice", "get_element"):
            setattr(home, name, vars(tl).pop(name))
