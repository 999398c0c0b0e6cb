"""The finding in sentences, made from the data. None claims more than is firm."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby, pairwise
from math import isfinite

from analysis.formats import as_given, listed, micros, number, plural, times
from analysis.report.answer_tables import comparable_published
from analysis.report.captions import factor_name, setting, with_interval, with_share, workload_names
from analysis.stats.records import Attribution, Factor, Gain, Ordering, caveat

_SWING_WORTH_SAYING = 1.2
_LEAD_WORTH_SAYING = 1.05  # where no interval says whether it is sure
_MOST_NAMED = 5
_NEARLY_ALL = 0.95
_NO_NUMBER = {
    "unresolved": ("is unresolved", "are unresolved"),
    "either way": ("could go either way", "could go either way"),
    "depends": ("depends on the others", "depend on the others"),
    "no change": ("changes nothing", "change nothing"),
    "kept": ("stays as in the baseline", "stay as in the baseline"),
    "no effect": ("has no effect", "have no effect"),
    "not identifiable": ("is not identifiable", "are not identifiable"),
    "unknown": ("has no known factor", "have no known factor"),
}


def finding(found: Attribution) -> list[str]:
    """A few sentences about one grid, which stand alone: the first starts with the setting."""
    first, *rest = sentences(found)
    return [f"{setting(found)}. {first}", *rest]


def sentences(found: Attribution) -> list[str]:
    answer = found.answer
    if len(found.lacking) == len(found.cells):
        said = ["No cell has a time."]
    elif found.is_ladder:
        said = [_total(found), _steps(found), _lacking(found)]
    elif found.anchored:
        said = [_anchored(answer), firm_order(answer), _blind(found), _lacking(found), _best(answer)]
    else:
        action = " ".join(filter(None, (_lacking(found), _best(found))))
        said = [_total(found), _credits(found), firm_order(found), action or _removal(found)]
    return list(filter(None, said))


def brief_sentences(found: Attribution) -> list[str]:
    """For a grid that stands beside others, with its factors and times in a table."""
    if not found.anchored:
        return list(filter(None, (_total(found), _lacking(found), _best(found))))
    costs = listed([f"{times(f.left_out.speedup)} for {name}" for name, f in ranked(found.anchored)])
    first, *rest = sentences(found)
    return [first, f"Removing one from {found.end} costs {costs}.", *rest]


def sweep_sentences(series: Sequence[Attribution]) -> list[str]:
    """About several workloads of one setting."""
    names = workload_names(series)
    known = sorted((a.speedup, name) for a, name in zip(series, names, strict=True) if isfinite(a.speedup))
    first = series[0]
    said = ["No total is known."]
    if known:
        (least, at_least), (most, at_most) = known[0], known[-1]
        extent = f"runs from {times(least)} ({at_least}) to {times(most)} ({at_most})"
        said = [
            f"Over {plural(len(known), 'workload')}, the speedup from {first.start} to "
            f"{'the fastest cell' if first.levels else first.end} "
            f"{f'is {times(most)}' if times(least) == times(most) else extent}."
        ]
    leaders = [leader(found) if len(ranked(found)) > 1 else "" for found in series]
    if all(leaders):
        said.append(f"The largest factor {_by_workload(leaders, names)}.")
    elif any(leaders):
        wins = listed([f"{name} in {count}" for name, count in Counter(filter(None, leaders)).most_common()])
        said.append(f"The largest factor is {wins} of them.")
    said.append(_best_by_workload(series, names))
    said += [f"At {a.workload}: {_anchored(a.anchored)} {_blind(a)}" for a in series if a.anchored]
    return list(filter(None, [*said, _for_any_order(first) if first.is_ladder else ""]))


def ranked(found: Attribution) -> list[tuple[str, Factor]]:
    """The toggles that have a factor, the largest first."""
    known = [(n, f) for n, f in found.factors.items() if isfinite(f.speedup) and not caveat(f)]
    return sorted(known, key=lambda item: -item[1].speedup)


def leader(found: Attribution) -> str:
    """The toggle with the largest factor, if it is a gain and its lead is firm."""
    if not ranked(found) or ranked(found)[0][1].verdict != "faster":
        return ""
    (name, factor), *others = ranked(found)
    if found.interval == "none" and found.design != "draws":
        clear = all(factor.speedup > _LEAD_WORTH_SAYING * other.speedup for _, other in others)
    else:
        clear = sum(o.firm and o.larger == name for o in found.firmness.orderings) == len(others)
    return name if clear else ""


def firm_order(found: Attribution) -> str:
    """What is certain of the factors' order, and why the first doubtful pair is not."""
    orderings = found.firmness.orderings
    names = [name for name, _ in ranked(found)]
    if not any(factor.verdict in ("faster", "slower") for factor in found.factors.values()) or not orderings:
        return ""
    firm = {(o.larger, o.smaller) for o in orderings if o.firm}
    tiers = [names[:1]]
    for place in range(1, len(names)):
        if all((above, below) in firm for above in names[:place] for below in names[place:]):
            tiers.append([])
        tiers[-1].append(names[place])
    if len(tiers) == len(names):
        return f"The order {' > '.join(names)} is firm."
    steps = list(pairwise(tiers)) or [([o.larger], [o.smaller]) for o in orderings if o.firm]
    certain = ", and ".join(
        f"{listed(above, 3)} {'each buy' if len(above) > 1 else 'buys'} more than {listed(below, 3)}"
        for above, below in steps[:2]
    )
    doubt = _doubt(found, next(o for o in orderings if not o.firm))
    return f"{certain}; whether {doubt}." if certain else f"Whether {doubt}."


def _doubt(found: Attribution, ordering: Ordering) -> str:
    why = "is within the model's error" if found.design == "draws" else "is within the noise"
    if ordering.fails_in and ordering.fraction >= _NEARLY_ALL:
        why = f"depends on how {found.firmness.variations[ordering.fails_in[0]].toggle} is written"
    return f"{ordering.larger} or {ordering.smaller} buys more {why}"


def _anchored(anchored: Attribution) -> str:
    start, end = (as_given(anchored.cell(name).us) for name in (anchored.start, anchored.end))
    parts = listed([f"{name} {with_share(factor)}" for name, factor in ranked(anchored)])
    return (
        f"Anchored to the published {start} and {end} µs, the {times(anchored.speedup)} splits into {parts}."
    )


def _blind(found: Attribution) -> str:
    def miss(over: float) -> str:
        return f"{times(max(over, 1 / over))} too {'slow' if over > 1 else 'fast'}"

    ends, published = (found.start, found.end), comparable_published(found)
    return (
        f"Blind to those times, the model gives {listed([number(found.cell(end).us) for end in ends])} µs: "
        f"{listed([miss(published[end].ours_over_published) for end in ends])}."
    )


def _total(found: Attribution) -> str:
    start, end = found.cell(found.start), found.cell(found.end)
    if start.name == end.name and start.status == "ok":
        why = (
            "no cell is faster"
            if found.levels and found.best == start.name
            else "there is no speedup to share"
        )
        return f"{start.name} takes {micros(start.us)}, and {why}."
    if not isfinite(found.speedup):
        fastest = f" The fastest cell is {end.name}, at {micros(end.us)}." * bool(found.levels and found.best)
        return f"The speedup from {start.name} to {end.name} is unknown.{fastest}"
    outcome = {
        "faster": "a speedup of",
        "slower": "a slowdown, with a speedup of only",
        "unresolved": "no resolved change at",
        "either way": "no sure change at",
    }.get(found.verdict, "no change at")
    published, marks = "", comparable_published(found)
    if start.name in marks and end.name in marks:
        us = listed([as_given(marks[cell.name].us) for cell in (start, end)])
        published = f" The published times are {us} µs, {times(found.published_speedup)}."
    subject = f"the fastest cell, {end.name}," if found.levels and found.best == end.name else end.name
    return (
        f"{start.name} takes {micros(start.us)} and {subject} takes {micros(end.us)}, "
        f"{outcome} {with_interval(found.total, found)}.{published}"
    )


def _credits(found: Attribution) -> str:
    if len(found.credits) == 1 and (found.levels or ranked(found)):
        return ""  # the total says it all
    clauses = []
    for verdict, one, several in (("faster", "gain is", "gains are"), ("slower", "loss is", "losses are")):
        if items := [
            f"{factor_name(n, f)} {with_share(f)}" for n, f in ranked(found) if f.verdict == verdict
        ]:
            clauses.append(f"the {several if len(items) > 1 else one} {listed(items, _MOST_NAMED)}")
    for verdict, (one, several) in _NO_NUMBER.items():
        if names := [name for name, factor in found.factors.items() if factor.verdict == verdict]:
            clauses.append(f"{listed(names, _MOST_NAMED)} {several if len(names) > 1 else one}")
    if on_top := [f"{name} {_gain(gain)}" for name, gain in found.gains.items()]:
        clauses.append(f"on top of those, {listed(on_top, _MOST_NAMED)}")
    text = "; ".join(clauses)
    return f"{'T' + text[1:] if text.startswith('the ') else text}."


def _gain(gain: Gain) -> str:
    return _NO_NUMBER[gain.verdict][0] if gain.verdict in _NO_NUMBER else f"gives {times(gain.speedup)}"


def _steps(found: Attribution) -> str:
    gains = [
        f"{s.name} {times(s.speedup) if isfinite(s.speedup) else 'an unknown gain'}" for s in found.steps
    ]
    return f"The steps are {listed(gains)}. {_for_any_order(found)}"


def _for_any_order(found: Attribution) -> str:
    return (
        "The steps hold for this order only. For factors that hold in any order, "
        f"also time {listed(found.next_cells, 6)}."
    )


def _lacking(found: Attribution) -> str:
    names = [f"{cell.name} ({cell.status})" for cell in found.lacking]
    return f"There is no time for {listed(names, 3)}, and none is filled in." if names else ""


def _best(found: Attribution) -> str:
    """What a user would act on: that another cell than the last is the fastest, or as fast."""
    gap = bool(found.levels and found.lacking and not found.gains)
    if found.best_is_better or found.best_over_end.speedup > _LEAD_WORTH_SAYING:
        return (
            f"The fastest cell {'is' if found.best_is_better else 'may be'} {found.best}, at "
            f"{micros(found.cell(found.best).us)}: {with_interval(found.best_over_end, found)} "
            f"as fast as {found.end}."
        ) + " The factors stop short of it, as a cell on the way has no time." * gap
    close = [cell.name for cell in found.cells if cell.near_best and cell.name != found.best]
    return f"{listed(close, 3)} may be as fast as {found.best}." if close and found.levels else ""


def _removal(found: Attribution) -> str:
    """The toggle whose worth depends most on the others."""

    def swing(item: tuple[str, Factor]) -> float:
        gap = item[1].left_out.speedup / item[1].alone.speedup
        return max(gap, 1 / gap)

    if len(ranked(found)) < 2 or max(map(swing, ranked(found))) < _SWING_WORTH_SAYING:
        return ""
    name, factor = max(ranked(found), key=swing)
    return (
        f"{name} gives {times(factor.alone.speedup)} alone, but removing it from {found.end} "
        f"costs {times(factor.left_out.speedup)}."
    )


def steady_bests(series: Sequence[Attribution]) -> list[str]:
    """Each workload's fastest cell. A change that noise alone could make is none."""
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
    doubt = ", though in places another may be as fast" * tied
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
