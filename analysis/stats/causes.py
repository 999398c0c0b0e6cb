"""Why each toggle gains or loses, and what it costs, from every pair of cells that differ only in it."""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf, log

from analysis.formats import grouped
from analysis.results import Cost
from analysis.stats.evidence import leads
from analysis.stats.kernel_rules import FACTS, Lead
from analysis.stats.records import Attribution, Cause, CellResult, Factor, Gain, LadderStep

_CLEAR = 1.03  # a smaller speedup or slowdown gets no reason
_CLEAR_ESTIMATE = 1.15  # an estimate this large gets a reason even if its range includes 1
_ENOUGH = 0.5  # of a toggle's gain, for a fact to be named
_ENOUGH_OF_A_COST = 1 / 3  # the model's costs add up to the time, so a large part is no coincidence
_AS_GOOD = 0.75  # of the best fact's share. Facts above this are ranked in the order of `FACTS`.
_MOST_CAUSES = 3
_LARGE_CHANGE, _FOLLOWED = 1.5, 1.06  # a fact that allows the first speedup should give at least the second
_MORE_MEMORY, _MORE_BYTES = 1.1, 1 << 20
_MORE_ERROR = 2


@dataclass(frozen=True, eq=False)
class _Pair:
    """Two cells that differ in one toggle."""

    toggle: str
    off: CellResult
    on: CellResult

    @property
    def gain(self) -> float:
        return log(self.off.us / self.on.us)

    @property
    def slow(self) -> CellResult:
        return self.off if self.gain > 0 else self.on

    @property
    def fast(self) -> CellResult:
        return self.on if self.gain > 0 else self.off

    @functools.cached_property
    def leads(self) -> list[Lead]:
        return leads(self.slow.kernels, self.fast.kernels)

    def share(self, lead: Lead) -> float:
        """The part of this pair's time difference that the lead explains.

        Time between kernels, such as a gap or an overlap, stays unexplained.
        """
        slow_us, fast_us = (sum(each.us for each in cell.kernels) for cell in (self.slow, self.fast))
        return min(1.0, lead.saved_us / max(slow_us - fast_us, self.slow.us - self.fast.us))


@dataclass(frozen=True)
class _Candidate:
    """A fact, its share of a toggle's gain, and the pair that shows it best."""

    lead: Lead
    share: float
    pair: _Pair


def best_lead(slow: CellResult, fast: CellResult) -> Lead | None:
    """The fact that best explains why one cell is slower than the other, if any explains enough."""
    pair = _Pair("", slow, fast)
    ranked = _ranked(
        [_Candidate(each, pair.share(each), pair) for each in pair.leads] if pair.gain > 0 else []
    )
    return ranked[0].lead if ranked else None


def with_causes(found: Attribution, cells: Sequence[CellResult] = ()) -> Attribution:
    """Adds each toggle's causes and costs. One that is not clearly faster or slower gets no causes.

    If `cells` are given, the kernels and times come from them, and not from `found.cells`.
    """
    shown, cells = found.leading, cells or found.cells
    if not any(cell.kernels for cell in cells):
        return found
    pairs = list(_pairs(cells))
    of_toggle, misleading = grouped(pairs, lambda pair: pair.toggle), _misleading_facts(pairs)
    causes, costs = {}, {}
    for name, credit in credits_by_name(shown).items():
        toggle = f"{name}={credit.level}" if name in found.levels and isinstance(credit, Factor) else name
        sign = direction(credit)
        own = [pair for pair in of_toggle.get(toggle, ()) if sign * pair.gain > log(_CLEAR) / 2]
        causes[name] = _causes(own, misleading)
        costs[name] = tuple(_costs(of_toggle.get(toggle, ())))
    return replace(found, causes=causes, costs=costs)


def credits_by_name(found: Attribution) -> Mapping[str, Factor | Gain | LadderStep]:
    return {step.name: step for step in found.steps} if found.is_ladder else found.credits


def direction(credit: Factor | Gain | LadderStep) -> int:
    """1 for a clear gain, also one that comes only with other toggles, and -1 for a clear loss."""
    least = {"faster": _CLEAR, "slower": _CLEAR, "either way": _CLEAR_ESTIMATE}.get(credit.verdict, inf)
    if credit.verdict == "depends" or credit.speedup >= least:
        return 1
    return -1 if credit.speedup <= 1 / least else 0


def _pairs(cells: Sequence[CellResult]) -> Iterator[_Pair]:
    timed = {frozenset(cell.on): cell for cell in cells if cell.status == "ok"}
    for toggles, cell in timed.items():
        for toggle in cell.on:
            if without := timed.get(toggles - {toggle}):
                yield _Pair(toggle, without, cell)


def _causes(own: Sequence[_Pair], misleading: Container[tuple[str, str]]) -> tuple[Cause, ...]:
    """The facts that explain one toggle's gain or loss, given its pairs.

    Each pair is weighted by the toggle's gain in it. A fact's values are from the pair where it explains
    most.
    """
    # If every cell has a single kernel, it counts as the same kernel whatever its name.
    by_name = any(cell.kernels[1:] for pair in own for cell in (pair.off, pair.on))
    explained: dict[tuple[str, str], dict[_Pair, tuple[float, Lead]]] = defaultdict(dict)
    for pair in own:
        # Of two leads for one fact, the larger comes last, and stays.
        for lead in sorted(pair.leads, key=lambda each: each.saved_us):
            if (lead.fact, lead.kernel) not in misleading:
                gain = pair.share(lead) * abs(pair.gain)
                explained[lead.fact, lead.kernel if by_name else ""][pair] = gain, lead
    whole, causes = sum(abs(pair.gain) for pair in own), []
    for parts in explained.values():
        pair, (_, lead) = max(parts.items(), key=lambda part: part[1][0])
        causes.append(_Candidate(lead, sum(gain for gain, _ in parts.values()) / whole, pair))
    return tuple(map(_cause, _ranked(causes)))


def _misleading_facts(pairs: Sequence[_Pair]) -> set[tuple[str, str]]:
    """Each fact and kernel for which a large change, under any toggle, more often than not buys no time."""
    balance: Counter[tuple[str, str]] = Counter()
    for pair in pairs:
        for lead in (*pair.leads, *leads(pair.fast.kernels, pair.slow.kernels)):
            if lead.allows >= _LARGE_CHANGE:
                balance[lead.fact, lead.kernel] += 1 if lead.gave >= _FOLLOWED else -1
    return {key for key, more_followed in balance.items() if more_followed < 0}


def _ranked(candidates: Sequence[_Candidate]) -> list[_Candidate]:
    """The candidates that explain enough, each fact once. One kernel's is preferred to all kernels'."""
    enough = [each for each in candidates if each.share >= (_ENOUGH_OF_A_COST if each.lead.cost else _ENOUGH)]
    best = max((each.share for each in enough), default=0)

    def place(each: _Candidate) -> tuple[bool, int, bool, float]:
        rank = FACTS.index(each.lead.fact) if each.lead.fact in FACTS else len(FACTS)
        return each.share < _AS_GOOD * best, rank, not each.lead.kernel, -each.share

    by_fact = grouped(sorted(enough, key=place), lambda each: each.lead.fact)
    return [own[0] for own in by_fact.values()][:_MOST_CAUSES]


def _cause(candidate: _Candidate) -> Cause:
    lead, pair = candidate.lead, candidate.pair
    off, on = (lead.slow, lead.fast) if pair.gain > 0 else (lead.fast, lead.slow)
    place = lead.cost or Cost("", 0)
    return Cause(
        fact=lead.fact,
        kernel=lead.kernel or None,
        file=place.file or None,
        line=place.line or None,
        code=place.code or None,
        programs=lead.programs and (lead.programs if pair.gain > 0 else (lead.programs[1], lead.programs[0])),
        operation=place.operation or None,
        off=off,
        on=on,
        off_cell=pair.off.name,
        on_cell=pair.on.name,
        explains=round(candidate.share, 2),
    )


def _costs(own: Sequence[_Pair]) -> Iterator[Cause]:
    """The memory and accuracy that a toggle costs.

    Each is from the pair with fewest toggles on, since another toggle's cost may hide this one's.
    """
    tests: dict[str, Callable[[CellResult, CellResult], bool]] = {
        "peak_bytes": _takes_memory,
        "error": _loses_accuracy,
    }
    for fact, costs_it in tests.items():
        if paying := [pair for pair in own if costs_it(pair.off, pair.on)]:
            pair = min(paying, key=lambda each: len(each.on.on))
            off, on = pair.off.facts[fact], pair.on.facts[fact]
            yield Cause(fact=fact, off=off, on=on, off_cell=pair.off.name, on_cell=pair.on.name)


def _takes_memory(off: CellResult, on: CellResult) -> bool:
    return on.peak_bytes > max(_MORE_MEMORY * off.peak_bytes, off.peak_bytes + _MORE_BYTES)


def _loses_accuracy(off: CellResult, on: CellResult) -> bool:
    return on.error > _MORE_ERROR * off.error and on.error > on.facts.get("rounding", 0)
