"""The finding in sentences, made from the data."""

from collections import Counter
from collections.abc import Sequence
from math import isfinite

from analysis.formats import as_given, listed, micros, plural, times
from analysis.report.captions import setting, with_interval, with_share
from analysis.stats.records import Attribution, Factor, Gain

SWING_WORTH_SAYING = 1.2
_MOST_SENTENCES = 3


def finding(found: Attribution) -> list[str]:
    """Two or three sentences about one grid."""
    sentences = (_total(found), _credits(found), _lacking(found) or _best(found) or _order(found))
    return [sentence for sentence in sentences if sentence]


def overall_finding(attributions: Sequence[Attribution]) -> list[str]:
    """Kinds and targets are never pooled: each series of workloads has sentences of its own."""
    if len(attributions) == 1:
        return finding(attributions[0])
    series: dict[tuple[str, tuple[str, ...]], list[Attribution]] = {}
    for found in attributions:
        series.setdefault((setting(found, workload=False), found.toggles), []).append(found)
    told = [_series(members) for members in series.values()]
    if len(told) == 1:
        return list(told[0])
    joined = [f"{total.removesuffix('.')}; {leader[0].lower()}{leader[1:]}" for total, leader in told]
    if len(joined) > _MOST_SENTENCES:
        joined[_MOST_SENTENCES - 1 :] = [f"{len(joined) - _MOST_SENTENCES + 1} more series follow below."]
    return joined


def ranked(found: Attribution) -> list[tuple[str, Factor]]:
    """The toggles that have a factor, the largest first."""
    known = [(n, f) for n, f in found.factors.items() if isfinite(f.speedup) and f.verdict != "no effect"]
    return sorted(known, key=lambda item: -item[1].speedup)


def leader(found: Attribution) -> str:
    return next((name for name, factor in ranked(found)[:1] if factor.verdict == "faster"), "")


def _series(members: list[Attribution]) -> tuple[str, str]:
    first = members[0]
    known = sorted((found for found in members if isfinite(found.speedup)), key=lambda found: found.speedup)
    total = f"{setting(first, workload=False)}: no total is known."
    if len(members) == 1:
        total = _total(first)
    elif known:
        total = (
            f"{setting(first, workload=False)}: over {plural(len(known), 'workload')}, going from "
            f"{first.start} to {first.end} gives a speedup between {times(known[0].speedup)} "
            f"({known[0].workload}) and {times(known[-1].speedup)} ({known[-1].workload})."
        )
    leaders = Counter(filter(None, map(leader, members))).most_common()
    if not leaders:
        return total, "No toggle is known to be a clear gain."
    if len(members) == 1:
        best = (
            f", and the fastest cell is {first.best}, at {micros(first.cell(first.best).us)}"
            * first.best_is_better
        )
        return total, f"The largest factor is {leaders[0][0]}, {times(ranked(first)[0][1].speedup)}{best}."
    wins = listed([f"{name} in {count}" for name, count in leaders])
    return total, f"The largest factor is {wins} of {plural(len(members), 'workload')}."


def _total(found: Attribution) -> str:
    start, end = found.cell(found.start), found.cell(found.end)
    if start == end:
        return f"{setting(found)}: {start.name} takes {micros(start.us)}, and there is no speedup to share."
    if not isfinite(found.speedup):
        return f"{setting(found)}: the speedup from {start.name} to {end.name} is unknown."
    outcome = {
        "faster": "a speedup of",
        "slower": "a slowdown, with a speedup of only",
        "unresolved": "no resolved change at",
        "either way": "no sure change at",
    }.get(found.verdict, "no change at")
    published = ""
    if isfinite(found.published_speedup):
        us = {time.cell: f"{as_given(time.us)} µs" for time in found.published}
        published = (
            f"; the published times are {us[start.name]} and {us[end.name]}, {times(found.published_speedup)}"
        )
    return (
        f"{setting(found)}: {start.name} takes {micros(start.us)} and {end.name} takes {micros(end.us)}, "
        f"{outcome} {with_interval(found.total, found)}{published}."
    )


def _credits(found: Attribution) -> str:
    def having(verdict: str) -> list[str]:
        return [name for name, factor in found.factors.items() if factor.verdict == verdict]

    clauses = []
    for verdict, one, several in (("faster", "gain is", "gains are"), ("slower", "loss is", "losses are")):
        if items := [
            f"{name} {with_share(factor)}" for name, factor in ranked(found) if factor.verdict == verdict
        ]:
            clauses.append(f"the {several if len(items) > 1 else one} {listed(items)}")
    for verdict, one, several in (
        ("unresolved", "is unresolved", "are unresolved"),
        ("either way", "could go either way", "could go either way"),
        ("no change", "changes nothing", "change nothing"),
        ("no effect", "has no effect", "have no effect"),
        ("not identifiable", "is not identifiable", "are not identifiable"),
        ("unknown", "has no known factor", "have no known factor"),
    ):
        if names := having(verdict):
            clauses.append(f"{listed(names)} {several if len(names) > 1 else one}")
    if on_top := [f"{name} {_gain(gain)}" for name, gain in found.gains.items()]:
        clauses.append(f"on top of those, {listed(on_top)}")
    shared = not found.shares_withheld
    return f"By Shapley factor{' (and share of log time)' if shared else ''}, {'; '.join(clauses)}."


def _gain(gain: Gain) -> str:
    if gain.verdict in ("faster", "slower"):
        return f"gives {times(gain.speedup)}"
    return {
        "no effect": "has no effect",
        "no change": "changes nothing",
        "either way": "could go either way",
    }.get(gain.verdict, f"is {gain.verdict}")


def _lacking(found: Attribution) -> str:
    names = [f"{cell.name} ({cell.status})" for cell in found.lacking]
    return f"There is no time for {listed(names, 5)}, and none is filled in." if names else ""


def _best(found: Attribution) -> str:
    if not found.best_is_better:
        return ""
    return (
        f"The fastest cell is {found.best}, at {micros(found.cell(found.best).us)}: "
        f"{with_interval(found.best_over_end, found)} as fast as {found.end}."
    )


def _order(found: Attribution) -> str:
    if len(ranked(found)) < 2:
        return ""
    name, factor = max(ranked(found), key=lambda item: item[1].order.swing)
    order = factor.order
    if order.swing < SWING_WORTH_SAYING:
        return f"The order of adding them moves no toggle's credit by more than {times(order.swing)}."
    return (
        f"Order matters: {name} gives {times(order.least)} when added to {order.least_from}, "
        f"but {times(order.most)} when added to {order.most_from}."
    )
