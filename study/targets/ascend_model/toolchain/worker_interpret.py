"""The worker's task of interpreting a plan. Like `worker.py`, it imports nothing of this project."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from worker import Pointer, load_kernel


def interpret_plan(request: dict[str, Any]) -> dict[str, Any]:
    """Each buffer's whole storage is a file, which the kernel changes in place."""
    storages = {name: np.memmap(name, np.uint8, "r+") for name in request["buffers"]}
    confine_accesses(storages)
    pointers = {
        name: Pointer(buffer["dtype"], storages[name].ctypes.data + buffer["offset_bytes"])
        for name, buffer in request["buffers"].items()
    }
    with np.errstate(all="ignore"):
        load_kernel(request["kernel"])[tuple(request["launch_grid"])](**pointers, **request["arguments"])
    return {}


def confine_accesses(storages: dict[str, Any]) -> None:
    """The interpreter follows raw addresses. Past the guard bands, an access could go unnoticed."""
    from triton.runtime.interpreter import interpreter_builder as builder

    spans = [(storage.ctypes.data, storage.ctypes.data + storage.size) for storage in storages.values()]

    def checked(access: Callable[..., Any], mask_at: int, *arguments: Any) -> Any:
        addresses = arguments[0].data
        addresses = addresses[np.broadcast_to(arguments[mask_at].data, addresses.shape).astype(bool)]
        if addresses.size:
            low, high = int(addresses.min()), int(addresses.max())
            if not any(start <= low and high < end for start, end in spans):
                raise IndexError(f"program {builder.grid_idx} accesses memory far outside its buffers")
        return access(*arguments)

    builder.create_masked_load = functools.partial(checked, builder.create_masked_load, 1)
    builder.create_masked_store = functools.partial(checked, builder.create_masked_store, 2)


def add_ascend_operations() -> None:
    """The interpreter of 3.2.0 lacks these."""
    import triton.language as tl
    from triton.runtime import interpreter
    from triton.runtime.interpreter import TensorHandle

    def integer(value: Any) -> int:
        return int(value.handle.data.item() if isinstance(value, tl.tensor) else value)

    def window(ful: Any, offsets: Any, sizes: Any, strides: Any) -> Any:
        axes = []
        for length, *numbers in zip(ful.handle.data.shape, offsets, sizes, strides, strict=True):
            offset, size, stride = map(integer, numbers)
            if offset < 0 or offset + (size - 1) * stride >= length:
                raise IndexError(f"a slice of {size} from {offset} leaves an axis of {length}")
            axes.append(offset + np.arange(size) * stride)
        return np.ix_(*axes)

    def block(data: Any, dtype: Any) -> Any:
        return tl.tensor(TensorHandle(data, dtype), tl.block_type(dtype, list(data.shape)))

    def extract_slice(ful: Any, offsets: Any, sizes: Any, strides: Any) -> Any:
        return block(ful.handle.data[window(ful, offsets, sizes, strides)], ful.dtype)

    def insert_slice(ful: Any, sub: Any, offsets: Any, sizes: Any, strides: Any) -> Any:
        data = ful.handle.data.copy()
        data[window(ful, offsets, sizes, strides)] = sub.handle.data
        return block(data, ful.dtype)

    def get_element(src: Any, indice: Any) -> Any:
        ones = [1] * len(indice)
        data = src.handle.data[window(src, indice, ones, ones)]
        return tl.tensor(TensorHandle(data.reshape(1), src.dtype), src.dtype)

    def gather(src: Any, index: Any, axis: Any) -> Any:
        return block(np.take_along_axis(src.handle.data, index.handle.data, integer(axis)), src.dtype)

    def patch_tensor(tensor: Any, plain: Any = interpreter._patch_lang_tensor) -> None:
        plain(tensor)
        tensor.__index__ = integer  # its own fails on numpy 2.4 and later

    interpreter._patch_lang_tensor = patch_tensor
    for operation in (extract_slice, insert_slice, get_element, gather):
        setattr(tl, operation.__name__, operation)
        setattr(tl.tensor, operation.__name__, operation)
    tl.compile_hint = tl.multibuffer = lambda *_, **__: None
    tl.parallel = lambda *bounds, **_: range(*map(integer, bounds))


def add_bfloat16_arithmetic() -> None:
    """The interpreter would compute on the bits as integers, and truncate where hardware rounds."""
    import triton.language as tl
    from triton.runtime.interpreter import TensorHandle
    from triton.runtime.interpreter import interpreter_builder as builder

    def widen(bits: Any) -> Any:
        return (bits.astype(np.uint32) << 16).view(np.float32)

    def narrow(values: Any) -> Any:
        bits = values.astype(np.float32).view(np.uint32)
        rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16  # to nearest, ties to even
        return np.where(np.isnan(values), 0x7FC0, rounded).astype(np.uint16)

    plain_cast, plain_binary = builder.cast_impl, builder.binary_op

    def cast(source: Any, to: Any) -> Any:
        if source.dtype.scalar.is_bf16():
            source = TensorHandle(widen(source.data), tl.float32)
        if to.scalar.is_bf16():
            return TensorHandle(narrow(source.data), tl.bfloat16)
        return plain_cast(source, to)

    def binary(left: Any, right: Any, operation: Any) -> Any:
        if not left.dtype.scalar.is_bf16():
            return plain_binary(left, right, operation)
        result = operation(widen(left.data), widen(right.data))
        return TensorHandle(result if result.dtype == bool else narrow(result), tl.bfloat16)

    builder.cast_impl, builder.binary_op = cast, binary
    builder.get_bf16 = lambda value: TensorHandle(narrow(np.array([value])), tl.bfloat16)


def start() -> Callable[[dict[str, Any]], dict[str, Any]]:
    add_ascend_operations()
    add_bfloat16_arithmetic()
    return interpret_plan
