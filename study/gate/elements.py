"""Reads tensors of any type, on any device. It works in pieces, since one tensor may fill the device."""

from collections.abc import Iterator

import torch

_INTEGER_OF_SIZE = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_MOST_SAMPLED = 1 << 16
_SHORTEST_ROW = 16


def bits(tensor: torch.Tensor) -> torch.Tensor:
    """The same memory as integers, which compare exactly and which every device can handle."""
    return tensor.view(_INTEGER_OF_SIZE[tensor.element_size()])


def on_nvidia(tensor: torch.Tensor) -> bool:
    """Not `is_cuda`, which torch_npu's `transfer_to_npu` makes true on an Ascend card too."""
    return tensor.device.type == "cuda"


def chunk_size(tensor: torch.Tensor) -> int:
    """Elements per piece: few enough for a CPU's cache, and more on a card, to save launches."""
    return 1 << 18 if tensor.device.type == "cpu" else 1 << 22


def dense(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor as contiguous real numbers. A complex one gets a last axis of length 2."""
    tensor = tensor.detach()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    return bits(tensor.resolve_neg()).contiguous().view(tensor.dtype)


def in_rows(*tensors: torch.Tensor) -> Iterator[tuple[int, list[torch.Tensor]]]:
    """Cuts dense tensors of one size into matching 2-D pieces, and yields each set with its first index.

    A row is the last axis, or the last few if that is short. A piece holds whole rows, or part of a long one.
    """
    first, width = tensors[0], 1
    if not first.numel():
        return
    for size in reversed(first.shape):
        if width < _SHORTEST_ROW:
            width *= size
    most = chunk_size(first)
    tables, height = [each.view(-1, width) for each in tensors], max(1, most // width)
    for row in range(0, len(tables[0]), height):
        for column in range(0, width, most):
            yield row * width + column, [each[row : row + height, column : column + most] for each in tables]


def numbers(*pieces: torch.Tensor) -> list[torch.Tensor]:
    """The pieces in a float type that holds all their values, on a device that can compute in it."""
    wide = any(each.element_size() > (4 if each.is_floating_point() else 2) for each in pieces)
    device = pieces[0].device if on_nvidia(pieces[0]) else "cpu"  # an Ascend card has no float64
    return [each.to(device).to(torch.float64 if wide else torch.float32) for each in pieces]


def same_bits(one: torch.Tensor, other: torch.Tensor) -> bool:
    return one.dtype == other.dtype and torch.equal(bits(one).flatten(), bits(other).flatten().to(one.device))


def gaps(one: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    """The absolute difference of each pair of elements. That of a NaN is 0 to a NaN, and else infinite."""
    a, b = numbers(one, other)
    gap = (a - b).abs().nan_to_num(torch.inf, torch.inf).masked_fill((a == b) | (a.isnan() & b.isnan()), 0)
    if {one.dtype, other.dtype} <= {torch.int64, torch.uint64}:  # these may differ, yet be equal in float64
        return gap.maximum((bits(one).to(gap.device) != bits(other).to(gap.device)).double())
    return gap


def last_place(values: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """The distance from each value to the next one in this type (one ulp). For integers it is 1."""
    if not dtype.is_floating_point:
        return torch.ones_like(values)
    limits = torch.finfo(dtype)
    size = values.abs().nan_to_num(0, 0).clamp(min=limits.tiny)
    return size / size.frexp().mantissa * (limits.eps / 2)


def sample(tensor: torch.Tensor) -> torch.Tensor:
    """Evenly spaced elements, in float64 on the CPU. An odd stride keeps them out of a single column."""
    return bits(tensor).view(-1)[:: tensor.numel() // _MOST_SAMPLED | 1].cpu().view(tensor.dtype).double()


def all_whole(tensor: torch.Tensor) -> bool:
    """Whether it holds only whole numbers.

    Large floats are always whole, so a float tensor must also have a value small enough for a fraction.
    """
    if not tensor.is_floating_point():
        return True
    small, bound = False, 1 / 8 / torch.finfo(tensor.dtype).eps
    for _, piece in in_rows(tensor):
        [values] = numbers(*piece)
        if (values.frac().abs() > 0).any():
            return False
        small = small or bool((values.abs() <= bound).any())
    return small


def largest(tensor: torch.Tensor, ignored: torch.Tensor | None = None) -> float:
    """The largest finite magnitude."""
    found = 0.0
    for _, pieces in in_rows(tensor) if ignored is None else in_rows(tensor, ignored):
        values, *masks = numbers(*pieces)
        if masks:
            values = values.where(masks[0] == 0, 0)
        found = max(found, float(values.abs().nan_to_num(0, 0).max()))
    return found
