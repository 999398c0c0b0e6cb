"""A launcher that returns tensors has one launch timed, so its cells must agree in all other work."""

from collections import Counter
from pathlib import Path

from study.subjects.messages import CellReport


def untimed_difference(report: CellReport, baseline: CellReport) -> str:
    """Describes untimed work that only the cell or only the baseline does, with the fix. Else empty."""
    if report.operation and baseline.operation:
        return ""
    if report.operation != baseline.operation:
        return (
            "One returns a function, and all its work is timed. The other returns tensors, and only its "
            "launch is. Return a function in every cell, as in `return lambda: op(x)`."
        )
    own, theirs = (Counter(step[:2] for step in each.untimed) for each in (report, baseline))
    extra = [step for step in report.untimed if step[:2] in own - theirs]
    extra += [step for step in baseline.untimed if step[:2] in theirs - own]
    if not extra:
        return ""
    name, _, where = extra[-1]
    line = f" at {Path(where.file).name}:{where.line}" if where else ""
    return (
        f"They differ in work that would not be timed: torch's {name.strip('_')}{line}. Return a function "
        "that does all that should count, as in `return lambda: op(x)`. What only prepares the inputs stays "
        "outside it."
    )
