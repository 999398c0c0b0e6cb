"""Running code that was written for a card on the CPU, with the stand-in for Triton."""

import contextlib
import copy
import functools
import importlib
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode

from variants.launcher.stand_in import Symbol, standing_in

# What a wrapper that was written for a GPU asks of `torch.cuda` around its launch.
_CUDA_FUNCTIONS = (
    "device",
    "current_device",
    "set_device",
    "get_device_properties",
    "synchronize",
    "is_current_stream_capturing",
)


class _RedirectToCpu(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = dict(kwargs or {})
        if func == torch.Tensor.is_cuda.__get__:  # type: ignore[attr-defined]
            return True
        if func is torch.Tensor.cuda:
            return args[0]
        if func in (torch.device, torch.Tensor.to, torch._C._nn._parse_to):
            args = list(map(_on_cpu, args))
        if "device" in kwargs:
            kwargs["device"] = _on_cpu(kwargs["device"])
        return func(*args, **kwargs)


def _on_cpu(device: Any) -> Any:
    is_card = isinstance(device, str | torch.device) and re.fullmatch(r"(npu|cuda)(:\d+)?", str(device))
    return "cpu" if is_card else device


@contextlib.contextmanager
def without_a_card(
    chip: str, cores: int, call_compiled: Callable[[Callable[[], Any]], Any] = lambda call: call()
) -> Iterator[None]:
    """Inside the block, tensors meant for a card live on the CPU, and Triton is the stand-in.

    torch.compile compiles nothing. Each call of a function that it was given goes through `call_compiled`, so
    that the model can price that call as fused.
    """

    def uncompiled(function: Any = None, backend: Any = "inductor", **_: Any) -> Any:
        if function is None:
            return functools.partial(uncompiled, backend=backend)
        if backend in ("eager", "aot_eager") or callable(backend):  # these fuse nothing, as in torch.cond
            return function
        if isinstance(function, torch.nn.Module):
            module = copy.copy(function)  # it shares the parameters
            module.forward = uncompiled(function.forward)
            return module
        return functools.wraps(function)(lambda *a, **k: call_compiled(lambda: function(*a, **k)))

    with (
        standing_in(chip, cores),
        mock.patch.object(torch, "npu", importlib.import_module("torch_npu").npu, create=True) as npu,
        mock.patch.object(torch.Tensor, "npu", lambda tensor, *_, **__: tensor, create=True),
        mock.patch.object(torch.Tensor, "is_npu", True, create=True),
        mock.patch.multiple(torch.cuda, **{name: getattr(npu, name) for name in _CUDA_FUNCTIONS}),
        mock.patch.multiple(torch.ops, npu=Symbol("torch.ops.npu"), _C_ascend=Symbol("torch.ops._C_ascend")),
        mock.patch.object(torch.library, "wrap_triton", lambda kernel: kernel, create=True),
        mock.patch.object(torch, "compile", uncompiled),
        _RedirectToCpu(),
    ):
        yield
