"""Which cells a set of toggles has: their factors and levels, and what `requires` and `excludes` allow."""

from collections.abc import Collection, Sequence
from itertools import combinations
from math import prod

from analysis.formats import grouped
from analysis.results import Level, ToggleInfo


def by_factor(toggles: Sequence[ToggleInfo]) -> dict[str, list[ToggleInfo]]:
    return grouped(toggles, lambda toggle: toggle.factor_name)


def levels_of(own: Sequence[ToggleInfo]) -> tuple[Level, ...]:
    if not own[0].factor:
        return False, True
    levels = (own[0].first_level, *(toggle.level for toggle in own))
    return tuple("None" if level is None else level for level in levels)


def cell_count(toggles: Sequence[ToggleInfo]) -> int:
    return prod(len(own) + 1 for own in by_factor(toggles).values())


def mask_offsets(toggles: Sequence[ToggleInfo]) -> dict[str, int]:
    """What turning each toggle on adds to a mask."""
    offsets: dict[str, int] = {}
    place = 1
    for own in by_factor(toggles).values():
        offsets |= {toggle.name: digit * place for digit, toggle in enumerate(own, 1)}
        place *= len(own) + 1
    return offsets


def requirements(name: str, toggles: Sequence[ToggleInfo]) -> set[str]:
    """Those of `toggles` that `name` needs, directly or not. A toggle that is held on does not count."""
    needs = {toggle.name: toggle.requires for toggle in toggles}
    found: set[str] = set()
    waiting = list(needs[name])
    while waiting:
        other = waiting.pop()
        if other in needs and other not in found:
            found.add(other)
            waiting += needs[other]
    return found - {name}


def _clash(first: ToggleInfo, second: ToggleInfo) -> bool:
    return first.name in second.excludes or second.name in first.excludes


def allowed(on: Collection[str], toggles: Sequence[ToggleInfo]) -> bool:
    off = {toggle.name for toggle in toggles}.difference(on)
    return all(
        off.isdisjoint(toggle.requires) and not any(other in on for other in toggle.excludes)
        for toggle in toggles
        if toggle.name not in off
    )


def separate_grids(toggles: Sequence[ToggleInfo]) -> list[tuple[ToggleInfo, ...]]:
    """Each largest set of independent toggles that can be on together, with the toggles that build on it."""
    needs = {toggle.name: requirements(toggle.name, toggles) for toggle in toggles}
    free = [toggle for toggle in toggles if not needs[toggle.name] and not toggle.factor]
    largest: list[set[ToggleInfo]] = []
    for count in range(len(free), -1, -1):
        for chosen in combinations(free, count):
            inside = any(other.issuperset(chosen) for other in largest)
            if not inside and not any(_clash(*pair) for pair in combinations(chosen, 2)):
                largest.append(set(chosen))
    grids = []
    for kept in largest:
        left_out = {toggle.name for toggle in free if toggle not in kept}
        grids.append(tuple(t for t in toggles if left_out.isdisjoint({t.name, *needs[t.name]})))
    return grids
