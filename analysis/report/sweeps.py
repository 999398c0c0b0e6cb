"""The finding about several workloads of one setting."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from math import isfinite

from analysis.formats import listed, plural
from analysis.report.diff_sentences import advice_to_split, no_time_bought
from analysis.report.finding import dependence_claims
from analysis.report.host import host_sentences_of_sweep
from analysis.report.notes import once_each
from analysis.report.phrases import bounds, change, end_name, spoken, workload_names
from analysis.report.ranking import leader, ranked
from analysis.report.reasons import cost_sentences
from analysis.stats.records import Attribution, Ratio

_MOST_NAMED = 5


def sweep_sentences(series: Sequence[Attribution]) -> list[str]:
    names = workload_names(series)
    coupled = once_each(series, dependence_claims)
    said = [
        advice_to_split(series),
        _totals(series, names),
        host_sentences_of_sweep(series, names),
        *once_each(series, lambda found: [no_time_bought(found)])[:2],
        *coupled[:2],
    ]
    leaders = [leader(found) if len(ranked(found)) > 1 else "" for found in series]
    if all(leaders):
        said.append(f"The largest factor {_by_workload(leaders, names)}.")
    elif any(leaders):
        wins = listed([f"{name} in {count}" for name, count in Counter(filter(None, leaders)).most_common()])
        said.append(f"The largest factor is {wins} of them.")
    if len(series[0].cells) > 2:  # of two, the totals say which is faster
        said.append(_best_by_workload(series, names))
    return list(filter(None, [*said, *cost_sentences(series)]))


def _totals(series: Sequence[Attribution], names: Sequence[str]) -> str:
    known = [
        (found.total, name) for found, name in zip(series, names, strict=True) if isfinite(found.speedup)
    ]
    if not known:
        return "No total is known."
    known.sort(key=lambda item: item[0].speedup)
    first = series[0]
    (least, at_least), (most, at_most) = ((change(total), name) for total, name in (known[0], known[-1]))
    extent = most if least == most else f"from {least} ({at_least}) to {most} ({at_most})"
    estimated = any(
        found.design == "draws" and not found.is_given(found.start, found.end) for found in series
    )
    verb = "is estimated to be" if estimated else "is"
    if first.kind == "anchored" and not estimated:
        verb = f"is, by the {first.anchor_word} times,"
    start = spoken(first, first.start)
    some = f"{len(known):,} of the " if len(known) < len(series) else ""
    said = f"Over {some}{plural(len(series), 'workload')}, {end_name(series)} {verb} {extent} than {start}"
    unsure = [
        n for found, n in zip(series, names, strict=True) if found.verdict in ("unresolved", "either way")
    ]
    if unsure:
        said += ", but that is not sure " + (
            "anywhere" if len(unsure) == len(series) else f"at {listed(unsure, 3)}"
        )
    if any(found.unsure_cells for found in series):
        lows, highs = zip(*((total.low, total.high) for total, _ in known), strict=True)
        widest = Ratio(known[0][0].speedup, min(lows), max(highs))
        said += f": the speedup may be anything from {bounds(widest)}"
    return f"{said}."


def steady_bests(series: Sequence[Attribution]) -> list[str]:
    """Each workload's fastest cell, or one cell for all if it is within the noise of the fastest in each."""
    bests = [found.best for found in series]
    always = set.intersection(*({c.name for c in found.cells if c.near_best} for found in series))
    if always and series[0].design != "draws":
        return [max(sorted(always), key=bests.count)] * len(bests)
    return bests


def _best_by_workload(series: Sequence[Attribution], names: Sequence[str]) -> str:
    timed = [(found, name) for found, name in zip(series, names, strict=True) if found.best]
    if not timed:
        return ""
    bests = steady_bests([found for found, _ in timed])
    if bests != [found.best for found, _ in timed]:
        return f"{bests[0]} is the fastest cell throughout, or within the noise of it."
    tied = any(sum(cell.near_best for cell in found.cells) > 1 for found, _ in timed)
    doubt = ", though in places another may be as fast" if tied else ""
    return f"The fastest cell {_by_workload(bests, [name for _, name in timed])}{doubt}."


def _by_workload(winners: Sequence[str], workloads: Sequence[str]) -> str:
    """'is a at n=1 to n=8, then b at n=16'."""
    pairs = groupby(zip(winners, workloads, strict=True), key=lambda pair: pair[0])
    stretches = [(winner, [name for _, name in same]) for winner, same in pairs]
    if len(stretches) == 1:
        return f"is {winners[0]} throughout"
    if len(stretches) > _MOST_NAMED:
        return f"changes {len(stretches) - 1} times"
    parts = (f"{won} at {listed(at) if len(at) < 3 else f'{at[0]} to {at[-1]}'}" for won, at in stretches)
    return f"is {', then '.join(parts)}"
