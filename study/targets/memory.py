"""Tensors laid out as a plan says, between *guard bands*: known bytes that reveal a stray write."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import torch

from variants.plan import Buffer

# A multiple of 512, so that a buffer keeps the alignment that the allocator gave its storage.
GUARD_BYTES = 4096
# Read as any of the float types, this byte gives a finite value that no input holds.
_GUARD_BYTE = 0x5A
_CHUNK_WORDS = {"cpu": 1 << 18}
_CARDS_CHUNK_WORDS = 1 << 22


def guard_byte(dtype: torch.dtype) -> int:
    return 1 if dtype == torch.bool else _GUARD_BYTE  # torch copies any other byte of a bool as 1


def place(buffer: Buffer, values: torch.Tensor) -> torch.Tensor:
    """Copy values into a new storage in the buffer's layout. Gaps between strided rows are guards too."""
    size = values.element_size()
    storage = torch.full((buffer.span * size + 2 * GUARD_BYTES,), guard_byte(values.dtype), dtype=torch.uint8)
    view = storage.view(values.dtype).as_strided(buffer.shape, buffer.strides, GUARD_BYTES // size)
    # torch refuses to copy into an axis of stride 0, so only its first element is written.
    once = tuple(slice(None if stride else 1) for stride in buffer.strides)
    view[once].copy_(values[once])
    return view


def span(view: torch.Tensor) -> int:
    """Elements from the view's first to its last, gaps included."""
    return 1 + sum((size - 1) * stride for size, stride in zip(view.shape, view.stride(), strict=True))


def whole_storage(view: torch.Tensor) -> torch.Tensor:
    """A flat tensor over all of the view's storage, guard bands included."""
    return view.as_strided((view.untyped_storage().nbytes() // view.element_size(),), (1,), 0)


def copy_to(view: torch.Tensor, device: torch.device | str) -> torch.Tensor:
    """The same view of a copy of the whole storage."""
    return same_view(view, whole_storage(view).to(device, copy=True))


def same_view(view: torch.Tensor, storage: torch.Tensor) -> torch.Tensor:
    """A view of the flat tensor `storage`, with the shape, strides and offset of `view`."""
    return storage.as_strided(view.shape, view.stride(), view.storage_offset())


def as_bytes(view: torch.Tensor) -> torch.Tensor:
    """All of the view's storage. Autograd does not notice a write to this."""
    return torch.empty(0, dtype=torch.uint8, device=view.device).set_(view.untyped_storage())


def fingerprint(view: torch.Tensor) -> int:
    """A checksum of the view's storage, computed on its device. It detects a change without a copy."""
    data, weights = as_bytes(view), _weights(view.device)
    whole_words = len(data) // 4 * 4
    pieces = [*data[:whole_words].view(torch.int32).split(len(weights)), data[whole_words:]]
    return hash(tuple(torch.stack([(piece * weights[: len(piece)]).sum() for piece in pieces]).tolist()))


@functools.cache
def _weights(device: torch.device) -> torch.Tensor:
    """The checksum's multipliers. They are odd and random, so that a change or a swap does not cancel out."""
    size, seeded = _CHUNK_WORDS.get(device.type, _CARDS_CHUNK_WORDS), torch.Generator().manual_seed(0)
    return (torch.randint(1 << 62, (size,), generator=seeded, device="cpu") | 1).to(device)


def allocated_by(call: Callable[[], object], device_module: Any) -> int:
    """The peak of torch's allocated bytes during the call, less what was allocated before it."""
    before = device_module.memory_allocated()
    device_module.reset_peak_memory_stats()
    call()
    return device_module.max_memory_allocated() - before


def is_out_of_memory(error: BaseException) -> bool:
    """Whether the device was full. torch_npu 2.7.1.post2 raises a plain RuntimeError for that."""
    if isinstance(error, torch.OutOfMemoryError):
        return True
    return isinstance(error, RuntimeError) and "NPU out of memory" in str(error)


def held_bytes(tensors: Iterable[torch.Tensor]) -> int:
    """The total size of the tensors' storages. A shared storage counts once."""
    storages = (each.untyped_storage() for each in tensors)
    return sum({each.data_ptr(): each.nbytes() for each in storages}.values())
