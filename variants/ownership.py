"""Who owns a part of a cell when several offer one."""

from collections.abc import Sequence
from typing import TypeVar

from variants.errors import DefinitionError
from variants.family import Family
from variants.toggle import Toggle, Variation

Layer = Family | Toggle | Variation
_Value = TypeVar("_Value")


def owner_of(part: str, offers: Sequence[tuple[Layer, _Value]]) -> tuple[Layer, _Value]:
    """The offer that beats every other one that differs from it."""
    for layer, value in offers:
        if all(theirs == value or _beats(layer, other) for other, theirs in offers if other is not layer):
            return layer, value
    *_, first, last = (layer for layer, _ in offers if not isinstance(layer, Family))
    rivals = [layer for layer, _ in offers if isinstance(layer, Toggle) and layer is not last]
    first = next((rival for rival in rivals if not _beats(last, rival)), first)
    raise DefinitionError(
        f"{last.origin}: {last.name} and {first.name} ({first.origin}) both replace {part}. "
        f'Say which wins, in one of them only: wins_over=["{first.name}"] in {last.name}. '
        f'Or keep them apart: excludes=["{first.name}"].'
    )


def ranked(part: str, offers: Sequence[tuple[Layer, _Value]]) -> list[_Value]:
    """The owner's offer, then the one that it replaced, and so on for as long as the order is stated."""
    owner, value = owner_of(part, offers)
    rest = [offer for offer in offers if offer[0] is not owner]
    try:
        return [value, *ranked(part, rest)] if rest else [value]
    except DefinitionError:
        return [value]


def _beats(layer: Layer, other: Layer) -> bool:
    if isinstance(layer, Family) or isinstance(other, Family):
        return isinstance(other, Family)
    if isinstance(layer, Variation):
        return isinstance(other, Toggle) and layer in other.variations
    if isinstance(other, Variation):
        return other not in layer.variations
    return other.name in layer.wins_over and layer.name not in other.wins_over
