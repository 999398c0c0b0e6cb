"""One fresh call of a launcher: how the gate may disturb it, and what the gate then sees."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import torch

from study.gate.elements import all_whole, bits, chunk_size, dense, in_rows, largest, numbers
from study.targets.memory import whole_storage
from variants.launcher.returned import Returned

# A value this large may come from leftovers. `like_leftovers` uses a lower threshold for narrow types.
_LARGE = 1000.0

InputEdit = Callable[[Sequence[torch.Tensor]], None]


@dataclass(frozen=True)
class Disturbance:
    """How one call differs from a plain one. `Disturbance()` changes nothing."""

    leftovers: int = 0  # which of the two patterns of `fill_leftovers` fills the empty tensors
    inputs: InputEdit | None = None  # edits the work's input tensors in place, just before it runs
    primed: bool = False  # launch on halved inputs first, so that the empty tensors hold what that left
    wider_than: frozenset[torch.dtype] = frozenset()  # if given, run in a type wider than these input types


@dataclass(frozen=True)
class Observation:
    """What one call of the work returned and changed."""

    returned: Mapping[str, torch.Tensor]  # in the order of `structure`, and then any gradients
    changed: Mapping[str, torch.Tensor]  # the launcher's other tensors that the work changed, matched by name
    unchanged: frozenset[str] = frozenset()  # the names of the launcher's tensors that it left alone
    scratch: frozenset[str] = frozenset()  # those of `changed` that are results only if nothing is returned
    input_types: frozenset[torch.dtype] = frozenset()
    multiplies_matrices: bool = False
    is_random: bool = False  # the work itself draws random numbers
    reads_leftovers: bool = True  # false only if the work is known to read no unwritten memory
    structure: Returned = field(default_factory=Returned)  # of what it returned, without the tensors
    # For a name in `changed` whose storage has several views: the names of the views that changed.
    changed_views: Mapping[str, str] = field(default_factory=dict)
    inputs: Sequence[torch.Tensor] = ()  # the unchanged inputs, if a result may hold indices into them

    def shown(self, name: str) -> str:
        """What messages call one of `changed`."""
        return self.changed_views.get(name, name)


Observe = Callable[[Disturbance], Observation]


def fill_leftovers(tensor: torch.Tensor, which: int) -> None:
    """Fills it with values that spoil any sum, maximum or minimum.

    `which` is 0 or 1, and chooses between two patterns that differ in every element.
    """
    flat = _flat(tensor)
    if flat.is_floating_point():
        large = torch.finfo(flat.dtype).max / 4
        pattern = bits(
            torch.tensor([large, torch.nan, -large], dtype=torch.float64, device="cpu").to(flat.dtype)
        )
    elif flat.dtype == torch.bool:
        pattern = torch.tensor([1, 0], device="cpu")
    else:
        pattern = torch.tensor([[0x5B] * 8, [0xA4] * 8], dtype=torch.uint8, device="cpu")
        pattern = pattern.view(bits(flat).dtype)[:, 0]
    for start, value in enumerate(pattern.roll(which).tolist()):
        bits(flat)[start :: len(pattern)].fill_(value)


def like_leftovers(values: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Marks the values that are NaN, or large enough to have come from leftovers of this type."""
    if dtype == torch.bool:
        return torch.ones_like(values, dtype=torch.bool)
    limits = torch.finfo(dtype) if dtype.is_floating_point else torch.iinfo(dtype)
    return ~(values.abs() < min(limits.max / 16, _LARGE))


def has_leftovers(tensor: torch.Tensor) -> bool:
    return any(like_leftovers(numbers(piece)[0], tensor.dtype).any() for _, [piece] in in_rows(tensor))


@dataclass(frozen=True)
class Nudge:
    """Moves each float input up or down, at random, by `distance` steps: -1, 1 or 2.

    Nudges with one seed move each value in the same direction, by exact multiples of one step. No value
    passes a power of two, so signs are kept and a probability stays at most 1. Tensors of whole numbers, such
    as masks or indices, are left alone.
    """

    step: float  # relative to the power of two below the value. At least one last place is used.
    wide_step: float  # the same for float32 and float64
    seed: int
    distance: int
    cross_powers_of_two: bool = False  # lets values pass a power of two, to break ties there too

    def __call__(self, tensors: Sequence[torch.Tensor]) -> None:
        generator = torch.Generator().manual_seed(self.seed)
        for flat in _movable(tensors):
            limits = torch.finfo(flat.dtype)
            step = self.wide_step if flat.element_size() > 2 else self.step
            places, mask = max(1, round(step / limits.eps)), round(1 / limits.eps) - 1
            highest = bits(torch.tensor(limits.max, dtype=flat.dtype, device="cpu")).item()
            magnitude = (1 << 8 * flat.element_size() - 1) - 1
            size = min(chunk_size(flat), len(flat))
            # Random signs are generated once, and each piece reads them from a random offset.
            signs = torch.randint(2, (2 * size,), generator=generator, dtype=torch.bool, device="cpu")
            signs = signs.to(flat.device)
            for piece in bits(flat).split(size):
                start = int(torch.randint(size, (), generator=generator, device="cpu"))
                fraction = piece & mask  # the mantissa. A value near a power of two moves away from it.
                up = (signs[start:][: len(piece)] | (fraction < 2 * places)) & (fraction <= mask - 2 * places)
                free = (fraction >= places) & (fraction <= mask - places) & (piece & magnitude != highest)
                if self.cross_powers_of_two:
                    up = signs[start:][: len(piece)]
                    free = (piece & magnitude > places) & (piece & magnitude < highest - places)
                piece += ((free & up).to(piece.dtype) - (free & ~up).to(piece.dtype)) * places * self.distance


def change_values(tensors: Sequence[torch.Tensor]) -> bool:
    """Gives the float tensors clearly different values. Returns whether there was any to change.

    Each is rotated by one element, halved and nudged.
    """
    for flat in (flats := _movable(tensors)):
        for piece in flat.split(chunk_size(flat)):
            piece.copy_(numbers(piece)[0].roll(1) / 2)
    Nudge(1 / 8, 1 / 8, seed=0, distance=1)(flats)
    return bool(flats)


def scale(tensors: Sequence[torch.Tensor], factor: float) -> None:
    """Multiplies the float tensors in place, except those that would overflow."""
    for flat in _movable(tensors):
        if largest(flat) * factor <= torch.finfo(flat.dtype).max:
            for piece in flat.split(chunk_size(flat)):
                piece.copy_(numbers(piece)[0] * factor)


def _movable(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """The whole storage of each tensor that holds fractions. The others may be indices or masks."""
    return [flat for flat in map(_flat, tensors) if len(flat) and not all_whole(flat)]


def _flat(tensor: torch.Tensor) -> torch.Tensor:
    return dense(whole_storage(tensor.detach())).view(-1)
