"""Rows that a table compares but never combines: alternative toggles, and others' kernels beside a ladder."""

import re
from collections.abc import Collection, Sequence
from math import prod

import pandas as pd

from analysis.errors import AnalysisError
from analysis.readers.headers import fold
from analysis.readers.switches import (
    baseline_among,
    is_all_on,
    is_baseline,
    is_ladder,
    is_step,
    toggles_named,
)
from analysis.readers.wording import listed, quoted

# Somebody else's kernel, or a bound.
_RIVAL = re.compile(
    r"vendor|library|\bref(erence)?\b|official|sota|roofline|theoretical|\bpeak\b|speed of light|官方|厂商"
    r"|blas|dnn|cutlass|\bcub\b|cufft|cusparse|thrust|nccl|mkl|aclnn|torch|numpy|\bxla\b|tensorrt|flash.?att"
)
_OWN = re.compile(r"\b(ours?|my|mine|final|full|all|this)\b")


def alternatives(switches: pd.DataFrame) -> list[list[str]]:
    """Groups of toggles that are never on together, if the table has every other combination."""
    cells = switches.drop_duplicates()
    together = cells.T.dot(cells)
    groups = {
        tuple(other for other in cells if other == name or not together.at[name, other]): None
        for name in cells
    }
    overlap = sum(map(len, groups)) > cells.shape[1]
    if overlap or len(cells) < prod(len(group) + 1 for group in groups):
        return []
    return [list(group) for group in groups if len(group) > 1]


def beside_ladder(names: Sequence[str], asked: Collection[str]) -> list[str]:
    """The names that stand beside a ladder and are no part of it. `asked` holds the folded `--toggles`.

    Without `--toggles`, it refuses a name that is not plainly somebody else's kernel. That name could be all
    the steps together, in a table where each step was added to the baseline alone.
    """
    steps = list(filter(is_step, names))
    if not steps or names[0] == steps[0] or "" in names:
        return []
    above = names[: names.index(steps[0])]
    start = _start(above)
    others = [name for name in names if name != start and name not in steps]
    combined = any(is_all_on(name) or toggles_named([name]) & toggles_named(steps) for name in others)
    if combined or not is_ladder([start or above[0], *steps]) or not set(asked) <= toggles_named(steps):
        return []
    if not start:
        raise AnalysisError(
            f"The step {quoted(steps[0])} could add to any of {listed(above)}. Name that one 'baseline'."
        )
    if asked:
        return others + _steps_not_asked(steps, asked)
    # A step below a rival could add to the rival.
    between = names[names.index(steps[0]) : names.index(steps[-1])]
    if unsure := [name for name in others if name in between or not _is_rival(name)]:
        toggles = ",".join(step.lstrip("'+ ") for step in steps)
        raise AnalysisError(
            f"{listed(unsure)} has no '+', unlike the steps of the ladder. If it is a step, start it with "
            f"'+'. To leave it out, pass --toggles \"{toggles}\". If the steps do not add to each other, "
            "spell out each cell: 'fuse', 'fuse+unroll'."
        )
    return others


def _is_rival(name: str) -> bool:
    return bool(_RIVAL.search(fold(name)) and not _OWN.search(fold(name)))


def _start(above: Sequence[str]) -> str | None:
    """Which of the names above the first step that step adds to."""
    own = [name for name in above if not _is_rival(name)] or above
    return own[0] if len(own) == 1 else next(filter(is_baseline, own), None) or baseline_among(own[-1:])


def _steps_not_asked(steps: Sequence[str], asked: Collection[str]) -> list[str]:
    wanted = [step for step in steps if not toggles_named([step]).isdisjoint(asked)]
    if skipped := [step for step in steps[: steps.index(wanted[-1])] if step not in wanted]:
        raise AnalysisError(
            f"--toggles leaves out {listed(skipped)}, whose gain would be credited to the step below. "
            f"List every step down to {quoted(wanted[-1])}."
        )
    return [step for step in steps if step not in wanted]
