"""How one result differs from the right one, and the words for it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from study.targets.elements import gaps, in_rows, largest, numbers, same_bits
from study.targets.observation import like_leftovers
from study.targets.rounding import Rounding, lean

# So many elements may pass only by their row's swing.
_MOST_HELPED, _FEWEST_HELPED = 0.02, 16
_LEAST_LEAN = 1e-4
_RARE = 0.002


@dataclass(frozen=True, eq=False)
class Pair:
    """A result and the right one, both dense and of the same shape."""

    name: str
    got: torch.Tensor
    want: torch.Tensor
    undefined: torch.Tensor | None = None  # where the right one depends on what torch.empty held


@dataclass
class Difference:
    pair: Pair
    count: int = 0  # of elements beyond what is allowed
    first: int = 0
    excess: float = 0.0  # the worst difference over what is allowed
    gap: float = 0.0  # the largest difference among those elements
    lean: float = 0.0

    @property
    def rare(self) -> bool:
        """Whether more nudges might yet explain it."""
        return 0 < self.count <= max(4, _RARE * self.pair.got.numel()) and self.gap < torch.inf

    def add(self, start: int, gap: torch.Tensor, allowed: torch.Tensor) -> None:
        if count := int((beyond := gap > allowed).sum()):
            self.first = self.first if self.count else start + int(beyond.flatten().byte().argmax())
            self.count += count
            self.excess = max(self.excess, float((gap / allowed).where(beyond, 0).max()))
            self.gap = max(self.gap, float(gap.where(beyond, 0).max()))

    def at_first(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.view(-1)[self.first : self.first + 1].cpu()

    def text(self, source: str) -> str:
        name, got, want = self.pair.name, self.pair.got, self.pair.want
        if not self.count:
            return (
                f"{name}: its values are typically {100 * abs(self.lean):.2g}% "
                f"{'larger' if self.lean > 0 else 'smaller'} than those of {source}"
            )
        place = [int(each) for each in np.unravel_index(self.first, got.shape)]
        return (
            f"{name}: {self.count:,} of {got.numel():,} elements differ from {source}, first at {place} "
            f"({number(self.at_first(got))}, expected {number(self.at_first(want))})"
        )


def number(element: torch.Tensor) -> str:
    return f"{element.item():.9g}" if element.is_floating_point() else str(element.item())


def beyond_rounding(pair: Pair, rounding: Rounding, moves: torch.Tensor | None) -> Difference | None:
    strays, helped = Difference(pair), Difference(pair)
    for start, gap, want, move in _unequal_pieces(pair, moves):
        most, usual = rounding.allowed(want, move)
        strays.add(start, gap, most)
        helped.add(start, gap, usual)
    if helped.count > max(_FEWEST_HELPED, _MOST_HELPED * pair.got.numel()):
        return strays if strays.count else helped
    if strays.count:
        return strays
    share, allowed = lean(pair.got, pair.want, pair.undefined), max(2 * rounding.unit, _LEAST_LEAN)
    if abs(share) > allowed and not rounding.whole:
        return Difference(
            pair, excess=abs(share) / allowed, gap=abs(share) * largest(pair.want, pair.undefined), lean=share
        )
    return None


def beyond_tolerance(pair: Pair, tolerance: float) -> Difference | None:
    """The tolerance is a share of the largest magnitude, on top of the type's own rounding."""
    found, slack = Difference(pair), tolerance * largest(pair.want, pair.undefined)
    share = torch.finfo(pair.got.dtype).eps if pair.got.is_floating_point() else 0.0
    for start, gap, want, _ in _unequal_pieces(pair, None):
        found.add(start, gap, slack + share * want.abs().nan_to_num(0, 0))
    return found if found.count else None


def _unequal_pieces(
    pair: Pair, moves: torch.Tensor | None
) -> Iterator[tuple[int, torch.Tensor, torch.Tensor, torch.Tensor]]:
    """The start of each, its gaps, its right values and their moves."""
    nothing = torch.zeros(1, dtype=torch.bool, device=pair.got.device).expand(pair.got.numel())
    extras = [nothing if each is None else each for each in (moves, pair.undefined)]
    for start, (got, want, move, undefined) in in_rows(pair.got, pair.want, *extras):
        if same_bits(got, want):
            continue
        gap = gaps(got, want)
        ours, theirs, move = numbers(got, want, move)
        if pair.undefined is not None:  # a cell may leave such elements unwritten too, or clear them
            gap.masked_fill_(undefined.to(gap.device) & (like_leftovers(ours, got.dtype) | (ours == 0)), 0)
        yield start, gap, theirs, move


def from_leftovers(one: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    """Where a result differs between calls with other leftovers, by more than atomics could make it."""
    found = torch.zeros_like(one, dtype=torch.bool)
    for _, (first, second, here) in in_rows(one, other, found):
        if not same_bits(first, second):
            a, b = numbers(first, second)
            large = like_leftovers(a, one.dtype) | like_leftovers(b, one.dtype)
            here.copy_(large & (gaps(first, second) > a.abs().minimum(b.abs()).nan_to_num(0, 0) / 2))
    return found
