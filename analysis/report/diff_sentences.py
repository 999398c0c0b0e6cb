"""The sentences of a finding that only a diff has."""

from collections.abc import Sequence
from math import isfinite, log

from analysis.formats import listed
from analysis.report.phrases import cell_time, with_range
from analysis.report.ranking import changes_buying_no_time
from analysis.stats.records import Attribution, caveat

_NEARLY_ALL_OF = 0.85  # of the total, in log time
_MOST_NAMED = 5
_TO_SPLIT = "To split it, name versions in between with --step, or take each commit as one with --commits."


def advice_to_split(grids: Sequence[Attribution]) -> str:
    """Advice for a diff whose gain comes from one change that could not be split any further."""
    first, moved = grids[0], [found for found in grids if found.verdict in ("faster", "slower")]
    if len(first.diffs) == 1 and first.about_diff.lumps:
        return f"This diff is one change: no part was found to buy time without the rest. {_TO_SPLIT}"
    for name in first.about_diff.lumps if moved else ():
        if all(name in found.diffs and _log_share(found, name) >= _NEARLY_ALL_OF for found in moved):
            return f"This diff's time hangs on one rewrite, {name}, that no hunks could part. {_TO_SPLIT}"
    return ""


def _log_share(found: Attribution, name: str) -> float:
    return log(found.credits[name].speedup) / log(found.speedup)


def new_version_sentence(found: Attribution) -> str:
    new = found.cells[-1]
    if found.diffs and new.status != "ok":
        return f"The new version itself has no time: its status is {new.status}."
    if found.diffs and isfinite(new.over_baseline.speedup) and not ends_at_the_new_version(found):
        outcome = f"{'an estimated ' if found.design == 'draws' else ''}{with_range(new.over_baseline)}"
        return (
            f"The new version's speedup is {outcome}: {cell_time(new)} against {cell_time(found.cells[0])}."
        )
    return ""


def ends_at_the_new_version(found: Attribution) -> bool:
    """Whether the total runs to the new version. It stops short if a cell on the only way has no time."""
    beyond = {*found.cells[-1].on} - {*found.cell(found.end).on}
    return all(caveat(found.credits[name]) for name in beyond)


def no_time_bought(found: Attribution) -> str:
    names, every = changes_buying_no_time(found), len(found.diffs)
    if not names:
        return ""
    if len(names) == every:
        return "This diff buys no time on this workload: the old version is as fast as any part of it."
    names = [name for name in names if found.credits[name].verdict != "slower"]  # that is said already
    verb = "buy" if names[1:] else "buys"
    return f"{listed(names, _MOST_NAMED)} {verb} no time on this workload." if names else ""
