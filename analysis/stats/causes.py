"""Why each toggle gains or loses, and what it costs, from every pair of cells that differ only in it."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf, log

from analysis.formats import grouped
from analysis.results import Cost
from analysis.stats.evidence import leads
from analysis.stats.kernel_rules import FACTS, Lead
from analysis.stats.records import Attribution, Cause, Cell, Factor, Gain, Step

_CLEAR = 1.03  # a smaller speedup or slowdown gets no reason
_CLEAR_ESTIMATE = 1.15  # from here on the model says why it expects it, also where its range is wide
_ENOUGH = 0.5  # of a toggle's gain, for a fact to be named
_ENOUGH_OF_A_COST = 1 / 3  # the model's costs add up to the time, so a large part is no coincidence
_AS_GOOD = 0.75  # of the best fact's share. Among such facts, the more particular comes first.
_MOST_CAUSES = 3
# A fact that should have bought this much elsewhere, and bought under this share of that, moved in vain.
_LARGE_CHANGE, _IN_VAIN = 1.5, 0.15
_MORE_MEMORY, _MORE_BYTES = 1.1, 1 << 20
_MORE_ERROR = 2


@dataclass(frozen=True, eq=False)
class _Pair:
    """Two cells that differ in one toggle."""

    toggle: str
    off: Cell
    on: Cell

    @property
    def gain(self) -> float:
        return log(self.off.us / self.on.us)

    @functools.cached_property
    def leads(self) -> list[Lead]:
        slow, fast = (self.off, self.on) if self.gain > 0 else (self.on, self.off)
        return leads(slow.kernels, fast.kernels)


def share_of_gap(lead: Lead, slow: Cell, fast: Cell) -> float:
    """What lies between kernels, such as a gap or an overlap, is left unexplained."""
    by_kernels_us = sum(each.us for each in slow.kernels) - sum(each.us for each in fast.kernels)
    return min(1.0, lead.saved_us / max(by_kernels_us, slow.us - fast.us))


def best_lead(slow: Cell, fast: Cell) -> Lead | None:
    found = leads(slow.kernels, fast.kernels) if slow.us > fast.us else []
    return next(iter(_ranked([(each, share_of_gap(each, slow, fast)) for each in found])), (None,))[0]


def with_causes(found: Attribution, cells: Sequence[Cell] = ()) -> Attribution:
    """A toggle that is not clearly faster or slower has neither causes nor costs. `cells` replace its own."""
    shown, cells = found.leading, cells or found.cells
    if not any(cell.kernels for cell in cells):
        return found
    pairs = list(_pairs(cells))
    of_toggle = grouped(pairs, lambda pair: pair.toggle)
    causes, costs = {}, {}
    for name, credit in credits_by_name(shown).items():
        toggle = f"{name}={credit.level}" if name in found.levels and isinstance(credit, Factor) else name
        sign = direction(credit)
        own = [pair for pair in of_toggle.get(toggle, ()) if sign * pair.gain > log(_CLEAR) / 2]
        causes[name] = _causes(own, pairs)
        costs[name] = tuple(_costs(own)) if sign > 0 else ()
    return replace(found, causes=causes, costs=costs)


def credits_by_name(found: Attribution) -> Mapping[str, Factor | Gain | Step]:
    return {step.name: step for step in found.steps} if found.is_ladder else found.credits


def direction(credit: Factor | Gain | Step) -> int:
    """1 for a clear gain, also one that comes only with other toggles, and -1 for a clear loss."""
    least = {"faster": _CLEAR, "slower": _CLEAR, "either way": _CLEAR_ESTIMATE}.get(credit.verdict, inf)
    if credit.verdict == "depends" or credit.speedup >= least:
        return 1
    return -1 if credit.speedup <= 1 / least else 0


def _pairs(cells: Sequence[Cell]) -> Iterator[_Pair]:
    timed = {frozenset(cell.on): cell for cell in cells if cell.status == "ok"}
    for toggles, cell in timed.items():
        for toggle in cell.on:
            if without := timed.get(toggles - {toggle}):
                yield _Pair(toggle, without, cell)


def _causes(own: Sequence[_Pair], every_pair: Sequence[_Pair]) -> tuple[Cause, ...]:
    """A pair weighs as much as the toggle gains in it. Values are from where a fact explains most."""
    explained: dict[tuple[str, str], list[tuple[float, Lead, _Pair]]] = defaultdict(list)
    for pair in own:
        slow, fast = (pair.off, pair.on) if pair.gain > 0 else (pair.on, pair.off)
        # Two rules may name one fact, and the larger counts.
        for lead in {
            (each.fact, each.kernel): each for each in sorted(pair.leads, key=lambda each: each.saved_us)
        }.values():
            kernel = lead.kernel if max(len(slow.kernels), len(fast.kernels)) > 1 else "the only one"
            explained[lead.fact, kernel].append((share_of_gap(lead, slow, fast) * abs(pair.gain), lead, pair))
    whole = sum(abs(pair.gain) for pair in own)
    shares, shown_in = [], {}
    for parts in explained.values():
        _, lead, pair = max(parts, key=lambda part: part[0])
        shares.append((lead, sum(part[0] for part in parts) / whole))
        shown_in[id(lead)] = pair
    firm = [
        (lead, share) for lead, share in shares if share >= _ENOUGH_OF_A_COST and _holds(lead, every_pair)
    ]
    return tuple(_cause(lead, shown_in[id(lead)], share) for lead, share in _ranked(firm))


def _holds(lead: Lead, pairs: Sequence[_Pair]) -> bool:
    """Whether the time follows this fact at least as often as not, whichever toggle moves it."""
    followed = in_vain = 0
    for pair in pairs if lead.allows > 1 else ():
        backwards = leads(*(each.kernels for each in sorted((pair.off, pair.on), key=lambda each: each.us)))
        for other in (*pair.leads, *backwards):
            if (other.fact, other.kernel) == (lead.fact, lead.kernel) and other.allows >= _LARGE_CHANGE:
                moved = log(other.gave) >= _IN_VAIN * log(min(other.allows, _LARGE_CHANGE))
                followed, in_vain = followed + moved, in_vain + (not moved)
    return followed >= in_vain


def _ranked(shares: Sequence[tuple[Lead, float]]) -> list[tuple[Lead, float]]:
    """Those that explain enough, each fact once, and for one kernel rather than for all."""
    enough = [
        (lead, share) for lead, share in shares if share >= (_ENOUGH_OF_A_COST if lead.cost else _ENOUGH)
    ]
    best = max((share for _, share in enough), default=0)

    def place(item: tuple[Lead, float]) -> tuple[bool, int, bool, float]:
        lead, share = item
        rank = FACTS.index(lead.fact) if lead.fact in FACTS else len(FACTS)
        return share < _AS_GOOD * best, rank, not lead.kernel, -share

    by_fact = grouped(sorted(enough, key=place), lambda item: item[0].fact)
    return [own[0] for own in by_fact.values()][:_MOST_CAUSES]


def _cause(lead: Lead, pair: _Pair, share: float) -> Cause:
    off, on = (lead.slow, lead.fast) if pair.gain > 0 else (lead.fast, lead.slow)
    place = lead.cost or Cost("", 0)
    return Cause(
        fact=lead.fact,
        kernel=lead.kernel or None,
        file=place.file or None,
        line=place.line or None,
        operation=place.operation or None,
        off=off,
        on=on,
        off_cell=pair.off.name,
        on_cell=pair.on.name,
        explains=round(share, 2),
    )


def _costs(own: Sequence[_Pair]) -> Iterator[Cause]:
    """In the pair with fewest toggles, since another toggle's cost may hide this one's."""
    tests: dict[str, Callable[[Cell, Cell], bool]] = {"peak_bytes": _takes_memory, "error": _loses_accuracy}
    for fact, costs_it in tests.items():
        if paying := [pair for pair in own if costs_it(pair.off, pair.on)]:
            pair = min(paying, key=lambda each: len(each.on.on))
            off, on = pair.off.facts[fact], pair.on.facts[fact]
            yield Cause(fact=fact, off=off, on=on, off_cell=pair.off.name, on_cell=pair.on.name)


def _takes_memory(off: Cell, on: Cell) -> bool:
    return on.peak_bytes > max(_MORE_MEMORY * off.peak_bytes, off.peak_bytes + _MORE_BYTES)


def _loses_accuracy(off: Cell, on: Cell) -> bool:
    return on.error > _MORE_ERROR * off.error and on.error > on.facts.get("rounding", 0)
