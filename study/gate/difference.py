"""How one result differs from the right one, and the message that says so."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from study.gate.elements import gaps, in_rows, largest, numbers, same_bits
from study.gate.family import mismatch_message
from study.gate.observation import like_leftovers


@dataclass(frozen=True, eq=False)
class TensorPair:
    """A result and the right one, both dense and of the same shape."""

    name: str
    got: torch.Tensor
    want: torch.Tensor
    undefined: torch.Tensor | None  # where the right one depends on what torch.empty held

    def unequal_pieces(
        self, moves: torch.Tensor | None
    ) -> Iterator[tuple[int, torch.Tensor, torch.Tensor, torch.Tensor]]:
        """Yields each piece from `in_rows` in which the two differ.

        An item has the piece's first index, the absolute differences, the right values and their moves.
        """
        nothing = self.got.new_zeros(1, dtype=torch.bool).expand(self.got.numel())
        extras = [nothing if each is None else each for each in (moves, self.undefined)]
        for start, (got, want, move, undefined) in in_rows(self.got, self.want, *extras):
            if not same_bits(got, want):
                gap, (ours, theirs, move) = gaps(got, want), numbers(got, want, move)
                if self.undefined is not None:  # a cell may leave such elements unwritten too, or clear them
                    gap[undefined.to(gap.device) & (like_leftovers(ours, got.dtype) | (ours == 0))] = 0
                yield start, gap, theirs, move

    def beyond(self, tolerance: float) -> Difference | None:
        """The elements that `--tolerance` does not admit, or None.

        The tolerance is a share of the largest magnitude, on top of the type's own rounding.
        """
        found, slack = Difference(self), tolerance * largest(self.want, self.undefined)
        share = torch.finfo(self.got.dtype).eps if self.got.is_floating_point() else 0.0
        for start, gap, want, _ in self.unequal_pieces(None):
            found.add(start, gap, slack + share * want.abs().nan_to_num(0, 0))
        if found.gap < math.inf:
            found.size = f", by up to {found.share():.2g} of the largest value"
        return found if found.count else None


@dataclass
class Difference:
    """A tally of the elements of a result that differ by more than is allowed."""

    pair: TensorPair
    count: int = 0  # of elements beyond what is allowed
    first: int = 0  # the index of the first of them, in row-major order
    excess: float = 0.0  # the largest ratio of a difference to its allowance
    gap: float = 0.0  # the largest difference among those elements
    bias: float = 0.0  # the mean relative difference, if that fails the result and no single element does
    size: str = ""  # how large the difference is, as the end of a message

    def add(self, start: int, gap: torch.Tensor, allowed: torch.Tensor) -> None:
        if count := int((beyond := gap > allowed).sum()):
            self.first = self.first if self.count else start + int(beyond.flatten().byte().argmax())
            self.count += count
            self.excess = max(self.excess, float((gap / allowed).where(beyond, 0).max()))
            self.gap = max(self.gap, float(gap.where(beyond, 0).max()))

    def share(self) -> float:
        """The `--tolerance` that would just admit it."""
        return self.gap / (largest(self.pair.want, self.pair.undefined) or 1.0)

    def at_first(self, tensor: torch.Tensor) -> torch.Tensor:
        """The element of `tensor` at the index of the first difference."""
        return tensor.view(-1)[self.first : self.first + 1].cpu()

    def text(self, source: str) -> str:
        pair, way = self.pair, "larger" if self.bias > 0 else "smaller"
        if self.count:
            return mismatch_message(
                pair.name, self.count, self.first, pair.got, pair.want, f"differ from {source}"
            )
        return (
            f"{pair.name}: its values are typically {100 * abs(self.bias):.2g}% {way} than those of {source}"
        )


def from_leftovers(one: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    """Marks the elements that come from leftovers, given the results under both patterns of leftovers.

    Such an element is huge or NaN, and differs between the two by more than atomics could explain.
    """
    found = torch.zeros_like(one, dtype=torch.bool)
    for _, (first, second, here) in in_rows(one, other, found):
        a, b = numbers(first, second)
        large = like_leftovers(a, one.dtype) | like_leftovers(b, one.dtype)
        here.copy_(large & (gaps(first, second) > a.abs().minimum(b.abs()).nan_to_num(0, 0) / 2))
    return found
