"""Whether two tensors of indices pick the same values, as the top k, a sort or an argmax may at a tie."""

from collections.abc import Iterator, Sequence

import torch

from study.gate.difference import TensorPair

_INDEX_TYPES = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)
_MOST_ELEMENTS = 1 << 28  # of an input that is sorted for this


def differs_only_at_ties(pair: TensorPair, inputs: Sequence[torch.Tensor]) -> bool:
    """Whether the results are indices into an input, and differ only in their choice among equal values.

    The baseline's must pick the largest or the smallest values, and the cell's must repeat no index.
    """
    if (
        pair.got.dtype not in _INDEX_TYPES
        or pair.want.dtype not in _INDEX_TYPES
        or pair.undefined is not None
    ):
        return False
    for values in inputs:
        if 0 < values.numel() <= _MOST_ELEMENTS and (
            values.is_floating_point() or values.dtype in _INDEX_TYPES
        ):
            for rows, got, want in _along_each_axis(values, pair):
                if _pick_alike(rows, got.to(rows.device).long(), want.to(rows.device).long()):
                    return True
    return False


def _along_each_axis(values: torch.Tensor, pair: TensorPair) -> Iterator[tuple[torch.Tensor, ...]]:
    """For each axis that the indices may refer to: the values and both index tensors, with that axis last."""
    yield values.flatten(), pair.got.flatten(), pair.want.flatten()
    for axis in range(values.dim()):
        others = values.shape[:axis] + values.shape[axis + 1 :]
        if pair.want.shape == others:
            yield values.movedim(axis, -1), pair.got[..., None], pair.want[..., None]
        elif pair.want.dim() == values.dim() and pair.want.movedim(axis, -1).shape[:-1] == others:
            yield tuple(each.movedim(axis, -1) for each in (values, pair.got, pair.want))


def _pick_alike(rows: torch.Tensor, got: torch.Tensor, want: torch.Tensor) -> bool:
    """Whether both pick equal values, each row's largest or smallest, and `got` repeats no index."""
    count, width = want.shape[-1], rows.shape[-1]
    if count > width or any(each.min() < 0 or each.max() >= width for each in (got, want)):
        return False
    rows = rows.float() if rows.element_size() <= 2 else rows
    picked = rows.gather(-1, want)
    if not torch.equal(rows.gather(-1, got), picked) or (got.sort().values.diff() == 0).any():
        return False
    if (rows == rows[..., :1]).all():  # in constant rows any indices would pass
        return False
    return any(
        torch.equal(picked.sort(descending=largest).values, rows.topk(count, largest=largest).values)
        and (count < width or torch.equal(picked, picked.sort(descending=largest).values))
        for largest in (True, False)
    )
