"""A launcher's tensors: made alike in every cell, and described as a plan's buffers."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from variants.plan import Buffer

_EMPTY = {torch.empty, torch.empty_like, torch.empty_strided, torch.Tensor.new_empty}
_RANDOM_REALS = {torch.randn, torch.rand, torch.randn_like, torch.rand_like}
_RANDOM_IN_PLACE = {torch.Tensor.normal_, torch.Tensor.uniform_}
_RANDOM_INTEGERS = {torch.randint, torch.randperm}
_SIZED = {torch.empty, torch.zeros, torch.ones, torch.full, torch.randn, torch.rand, torch.randint}
_LONGEST_NAME = 60


class TooLarge(Exception):
    pass


class AlikeInEveryCell(TorchFunctionMode):
    """Random values do not depend on a tensor's type, and `empty` holds seeded ones, so a gap shows.

    With `on_cpu`, code that names its card stays on the CPU.
    """

    def __init__(self, seed: int, on_cpu: bool, max_bytes: float) -> None:
        super().__init__()
        self._seed, self._on_cpu, self._max_bytes = seed, on_cpu, max_bytes
        self.drawn: list[tuple[int, ...]] = []  # the shapes of the random tensors, in order

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = dict(kwargs or {})
        if self._on_cpu:
            if func == torch.Tensor.is_cuda.__get__:  # type: ignore[attr-defined]
                return True
            if func is torch.Tensor.cuda:
                return args[0]
            if func in (torch.device, torch.Tensor.to):
                args = list(map(_on_cpu, args))
            if "device" in kwargs:
                kwargs["device"] = _on_cpu(kwargs["device"])
        if func in _SIZED:
            self._check_size(args, kwargs)
        if func in _RANDOM_IN_PLACE:
            return args[0].copy_(
                func(args[0].new_empty(args[0].shape, dtype=torch.float32), *args[1:], **kwargs)
            )
        if func in _RANDOM_REALS | _RANDOM_INTEGERS and "out" not in kwargs:
            return self._random(func, args, kwargs)
        result = func(*args, **kwargs)
        if func in _EMPTY and result.numel() and not result.is_meta:
            result.detach().copy_(self._leftovers(result))
        return result

    def _random(self, func: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        dtype = kwargs.get("dtype") or (getattr(args[0], "dtype", None) if args else None)
        if isinstance(dtype, torch.dtype) and not dtype.is_complex:
            common = torch.float32 if func in _RANDOM_REALS else torch.int64
            tensor = func(*args, **{**kwargs, "dtype": common}).to(dtype)
        else:
            tensor = func(*args, **kwargs)
        self.drawn.append(tuple(tensor.shape))
        return tensor

    def _leftovers(self, tensor: torch.Tensor) -> torch.Tensor:
        generator = torch.Generator().manual_seed(self._seed + (1 << 31))
        if tensor.is_floating_point():
            return torch.randn(tensor.shape, generator=generator, device="cpu", dtype=torch.float32)
        most = 2 if tensor.dtype == torch.bool else 128
        return torch.randint(most, tensor.shape, generator=generator, device="cpu", dtype=torch.uint8)

    def _check_size(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        shape = kwargs.get("size") or next((each for each in args if isinstance(each, tuple | list)), args)
        if all(isinstance(size, int) for size in shape) and not _is_meta(kwargs.get("device")):
            size = math.prod(shape) * (kwargs.get("dtype") or torch.float32).itemsize
            if size > self._max_bytes:
                raise TooLarge(size)


def _is_meta(device: Any) -> bool:
    return str(device) == "meta"


def _on_cpu(device: Any) -> Any:
    is_card = isinstance(device, str | torch.device) and re.fullmatch(r"(npu|cuda)(:\d+)?", str(device))
    return "cpu" if is_card else device


def type_name(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def storage_key(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def storage_bytes(tensor: torch.Tensor) -> torch.Tensor:
    """A copy, on the CPU, of all the memory that the tensor is a view of."""
    whole = tensor.new_zeros(0, dtype=torch.uint8).set_(tensor.untyped_storage())
    return whole.to("cpu", copy=True)


@dataclass(frozen=True)
class Allocation:
    """One allocation at the moment of the launch. A kernel may reach all of it, so all of it is a buffer."""

    arguments: Mapping[str, torch.Tensor]
    contents: torch.Tensor

    @property
    def name(self) -> str:
        joined = "+".join(self.arguments)
        return joined if len(joined) <= _LONGEST_NAME else f"{next(iter(self.arguments))}+others"

    def as_buffer(self, like: torch.Tensor) -> tuple[Buffer, torch.Tensor]:
        """With its values, in the type of `like`, and in its shape if that covers the memory."""
        size = like.element_size()
        missing = -len(self.contents) % size if len(self.contents) else size
        padded = torch.cat([self.contents, self.contents.new_zeros(missing)]) if missing else self.contents
        flat = padded.view(like.dtype)
        order = sorted(range(like.dim()), key=lambda axis: -like.stride()[axis])
        if like.dim() and like.numel() == len(flat) and like.permute(order).is_contiguous():
            buffer = Buffer.dense(self.name, type_name(like), like.shape, order)
        else:
            buffer = Buffer.dense(self.name, type_name(like), flat.shape)
        return buffer, flat.as_strided(buffer.shape, buffer.strides)


def allocations(tensors: Mapping[str, torch.Tensor]) -> dict[int, Allocation]:
    shared: dict[int, dict[str, torch.Tensor]] = {}
    for name, tensor in tensors.items():
        shared.setdefault(storage_key(tensor), {})[name] = tensor
    return {
        key: Allocation(views, storage_bytes(next(iter(views.values())))) for key, views in shared.items()
    }


def tensors_in(value: Any) -> list[torch.Tensor]:
    """Those that a function returned, alone or in tuples, lists and dictionaries."""
    if isinstance(value, torch.Tensor):
        return [torch.view_as_real(value.detach()) if value.is_complex() else value.detach()]
    items = value.values() if isinstance(value, Mapping) else value if isinstance(value, tuple | list) else ()
    return [tensor for item in items for tensor in tensors_in(item)]
