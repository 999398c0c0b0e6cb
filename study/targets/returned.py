"""The gate's standard for a launcher: returned tensors by value, whatever their types and layouts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from study.targets.gate import Launched, Tensors, any_of, bits, changed, described, in_chunks
from variants.plan import Plan, Returned

# Sums of float32 in another order differ by more than their last place.
_LEAST_SHARE = 1e-4
# In units of the coarsest type's last place. Between types the inputs are rounded too, and errors grow.
_UNITS_WITHIN_TYPES, _UNITS_ACROSS_TYPES = 2, 8
_MOST_SHARE = 0.25
_NEAR_MISS = 0.05
_FEWEST_THAT_LEAN, _MOST_SAMPLED = 16, 1 << 16
_FILLER = 1e9  # values from here on stand for infinity


@dataclass(frozen=True, eq=False)
class Observed:
    """What the baseline did with its tensors."""

    results: Sequence[torch.Tensor]
    unwritten: Sequence[torch.Tensor]  # for each result, where it still held what it held before
    float_types: frozenset[torch.dtype]
    kept: frozenset[object]  # the marks of tensors that it left alone, outside its results
    scratch: frozenset[object]  # and of those that it wrote there
    unchecked: tuple[str, ...]  # the names of the latter


def observe(plan: Plan, before: Tensors, after: Tensors) -> Observed:
    kept: set[object] = set()
    scratch: set[object] = set()
    unchecked = []
    for name, tensor in before.items():
        others = _beside_results(plan, name, tensor)
        if (changed(tensor, after[name]) & others).any():
            scratch |= _marks(plan, name, tensor)
            unchecked.append(name)
        elif others.any():
            kept |= _marks(plan, name, tensor)
    return Observed(
        [_view(each, after).clone() for each in plan.returned],
        [~changed(_view(each, before), _view(each, after)) for each in plan.returned],
        _float_types(before),
        frozenset(kept),
        frozenset(scratch),
        tuple(unchecked),
    )


@dataclass(frozen=True, eq=False)
class ByValue:
    """Without a `reference`, the baseline's results are the reference."""

    baseline: Observed
    source: str = "the baseline"  # of the right values
    tolerance: float | None = None  # a share of the largest magnitude, in place of our own choice
    reference: Sequence[torch.Tensor] | None = None

    def faults(self, plan: Plan, before: Tensors, launched: Launched) -> Iterator[str]:
        wanted = self.baseline.results if self.reference is None else self.reference
        if len(wanted) != len(plan.returned):
            yield f"it returns {len(plan.returned)} tensors, and {self.source} returns {len(wanted)}"
            return
        for place, want in enumerate(wanted):
            yield self._mismatch(place, plan.returned[place], want, before, launched)
        for name, tensor in before.items():
            after = launched.tensors[name]
            strays = changed(tensor, after) & _beside_results(plan, name, tensor)
            marks = _marks(plan, name, tensor) if any_of(strays) else set()
            if marks & self.baseline.kept and not marks & self.baseline.scratch:
                yield described(name, strays, after, tensor, "changed, but the baseline leaves it alone")

    def _mismatch(
        self, place: int, result: Returned, want: torch.Tensor, before: Tensors, launched: Launched
    ) -> str:
        got, name = _view(result, launched.tensors), result.buffer
        if got.numel() != want.numel():
            return f"{name}: its shape is {list(got.shape)}, and that of {self.source} is {list(want.shape)}"
        want = want.reshape(got.shape)
        share = self._share(_float_types(before), want.dtype)
        wrong = self._differs(got, want, share)
        if name in launched.unstored and any_of(unstored := _view(result, launched.unstored)):
            wrong |= unstored & changed(want.to(got.dtype), got) & (bits(got) != 0)
        if name in launched.unjudged:
            wrong &= ~_view(result, launched.unjudged)
        if not any_of(wrong):
            return self._leaning(result, want, before, launched, share)
        unwritten = ~changed(_view(result, before), got)
        if self.reference is None:  # what neither cell writes is no result, such as a padded row
            wrong &= ~(unwritten & self.baseline.unwritten[place].reshape(got.shape))
        if not (text := described(name, wrong, got, want, f"differ from {self.source}")):
            return self._leaning(result, want, before, launched, share)
        if self.reference is None and self.baseline.unwritten[place].reshape(got.shape)[wrong].all():
            return f"{text}, where {self.source} writes nothing. Check which is right with --reference"
        if unwritten.all():
            return f"{text}, as the kernel did not write it. Return the tensor that it writes"
        pieces = in_chunks(got, want, wrong)
        gap = float(
            torch.stack([(a.double() - b.double()).abs().where(at, 0).max() for a, b, at in pieces]).max()
        )
        if got.is_floating_point() and gap < _NEAR_MISS * (largest := _scales(want)[0]):
            text += f", by up to {gap / largest:.2g} of the largest value. For rounding, set --tolerance"
        return text

    def _leaning(
        self, result: Returned, want: torch.Tensor, before: Tensors, launched: Launched, share: float
    ) -> str:
        """Rounding errs both ways. A wrong scale does not, so it shows well within the tolerance."""
        got, old, want = map(_sample, (_view(result, launched.tensors), _view(result, before), want))
        judged = (got != old) & (want != 0) & (want.abs() < _FILLER)
        if result.buffer in launched.unjudged:
            judged &= _sample(_view(result, launched.unjudged)) == 0
        if self.tolerance is not None or judged.sum() < _FEWEST_THAT_LEAN:
            return ""
        judged &= want.abs() >= want[judged].abs().median()  # the small ones may be noise around zero
        lean = float((got[judged] / want[judged]).median()) - 1
        if abs(lean) <= max(share / 2, _LEAST_SHARE):
            return ""
        return (
            f"{result.buffer}: its values are typically {100 * abs(lean):.2g}% "
            f"{'larger' if lean > 0 else 'smaller'} than those of {self.source}, which rounding does not "
            "explain. If that is intended, set --tolerance"
        )

    def _share(self, float_types: frozenset[torch.dtype], wanted: torch.dtype) -> float:
        theirs = self.baseline.float_types if self.reference is None else float_types
        units = _UNITS_WITHIN_TYPES if theirs == float_types else _UNITS_ACROSS_TYPES
        coarsest = max(map(_last_place, (*float_types, *theirs, wanted)))
        return min(max(units * coarsest, _LEAST_SHARE), _MOST_SHARE)

    def _differs(self, got: torch.Tensor, want: torch.Tensor, share: float) -> torch.Tensor:
        if not got.is_floating_point() and not want.is_floating_point() and self.tolerance is None:
            return got.long() != want.long()
        if got.dtype == want.dtype and not any_of(changed(want, got)):
            return torch.zeros(got.shape, dtype=torch.bool)
        largest, typical = _scales(want)
        if self.tolerance is None:
            slack = share * typical
        else:
            share, slack = _last_place(got.dtype), self.tolerance * largest
        close = [torch.isclose(a.double(), b.double(), share, slack, True) for a, b in in_chunks(got, want)]
        return ~torch.cat(close).view(got.shape)


def _last_place(dtype: torch.dtype) -> float:
    return torch.finfo(dtype).eps if dtype.is_floating_point else 0.0


def _sample(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.reshape(-1)[:: tensor.numel() // _MOST_SAMPLED | 1].double()


def _scales(tensor: torch.Tensor) -> tuple[float, float]:
    """The largest finite magnitude, and a typical one: that which nine in ten of those above 0 stay within.

    A few huge values, such as a mask's -1e30, must not hide errors in the others.
    """
    largest, tops = 0.0, []
    for [chunk] in in_chunks(tensor):
        sizes = chunk.double().abs().nan_to_num(0, 0).numpy()
        largest = max(largest, sizes.max())
        if len(sizes := sizes[(sizes > 0) & (sizes < _FILLER)]):
            tops.append(np.quantile(sizes[:: len(sizes) // 4096 | 1], 0.9, method="lower"))
    return float(largest), float(np.median(tops)) if tops else 0.0


def _view(result: Returned, tensors: Tensors) -> torch.Tensor:
    buffer = tensors[result.buffer]
    return buffer.as_strided(result.shape, result.strides, int(buffer.storage_offset()) + result.offset)


def _beside_results(plan: Plan, name: str, buffer: torch.Tensor) -> torch.Tensor:
    """Which of a buffer's elements are in no result."""
    others = torch.empty_strided(buffer.shape, buffer.stride(), dtype=torch.bool).fill_(True)
    for result in plan.returned:
        if result.buffer == name:
            _view(result, {name: others}).fill_(False)
    return others


def _marks(plan: Plan, name: str, buffer: torch.Tensor) -> set[object]:
    """How a tensor is known in another cell: by a parameter's name, or by its values in any order."""
    marks: set[object] = {parameter for parameter, address in plan.pointers.items() if address.buffer == name}
    if all(result.buffer != name for result in plan.returned) and (total := int(bits(buffer).sum())):
        marks.add((buffer.numel(), total))
    return marks


def _float_types(tensors: Tensors) -> frozenset[torch.dtype]:
    return frozenset(tensor.dtype for tensor in tensors.values() if tensor.is_floating_point())
