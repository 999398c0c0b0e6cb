"""Two runs side by side in the terminal."""

from collections.abc import Sequence
from math import isfinite

from analysis.formats import listed, plural, ranged, span, times
from analysis.report.as_json import to_json
from analysis.report.captions import interval_heading, setting
from analysis.report.printing import Table, open_console, print_lines, print_table, table
from analysis.stats.comparison import ComparedValue, Reading, RunComparison


def print_comparisons(comparisons: Sequence[RunComparison], warnings: Sequence[str]) -> None:
    console = open_console()
    for comparison in comparisons:
        first, second = map(setting, comparison.sides)
        print_lines(console, [f"First:  {first}", f"Second: {second}"], "bold")
        print_lines(console, [f"warning: {warning}" for warning in comparison.warnings], "yellow")
        print_table(console, _table(comparison, "cell"))
        print_table(console, _table(comparison, "toggle"))
        print_lines(console, [summary(comparison)], "bold")
    print_lines(console, [f"warning: {warning}" for warning in warnings], "yellow")


def comparisons_json(comparisons: Sequence[RunComparison], warnings: Sequence[str]) -> str:
    entries = [
        {
            **{key: value for key, value in vars(comparison).items() if key != "sides"},
            "settings": list(map(setting, comparison.sides)),
            "kinds": comparison.kinds,
            "intervals": list(map(interval_heading, comparison.sides)),
        }
        for comparison in comparisons
    ]
    return to_json({"comparisons": entries, "warnings": warnings})


def summary(comparison: RunComparison) -> str:
    changes = (*comparison.cells, *comparison.factors)
    known = [cell for cell in comparison.cells if isfinite(cell.ratio)]
    if not known:
        return "No cell has a time in both runs."
    if comparison.other_hardware:
        return "The estimate is for other hardware, so these ratios are not its error."
    if comparison.is_an_estimates_error:
        worst = max(known, key=lambda cell: max(cell.ratio, 1 / cell.ratio))
        inside = sum(cell.verdict == "inside its range" for cell in known)
        return (
            f"The estimate is off by {times(comparison.median_error)} in the median cell and by "
            f"{times(comparison.worst_error)} at worst ({worst.name}). Its range holds the "
            f"{_other_kind(comparison)} time in {inside} of {plural(len(known), 'cell')}."
        )
    parts = [
        f"{noun} {listed(names, 6)}"
        for noun, group in (("the time of", comparison.cells), ("the factor of", comparison.factors))
        if (names := [change.name for change in group if change.verdict == "changed"])
    ]
    unsure = sum(change.verdict == "cannot tell" for change in changes)
    rest = f" For {plural(unsure, 'row')}, there are too few repeats to tell." if unsure else ""
    if parts:
        return f"Changed: {'; '.join(parts)}.{rest}"
    noise = "sampling error of the draws" if "estimated" in comparison.kinds else "noise"
    return rest.strip() or f"Unchanged: all that can be compared agrees within the {noise}."


def _other_kind(comparison: RunComparison) -> str:
    return next(kind for kind in comparison.kinds if kind != "estimated")


def _table(comparison: RunComparison, subject: str) -> Table:
    changes, unit = (comparison.cells, "µs") if subject == "cell" else (comparison.factors, "factor")

    def shown(reading: Reading) -> list[str]:
        value, low, high = ranged(reading.value, reading.low, reading.high, of_ratio=subject != "cell")
        return [reading.absent or (value if subject == "cell" else f"{value}×"), span(low, high)]

    def row(change: ComparedValue) -> list[str]:
        return [change.name, *shown(change.first), *shown(change.second), times(change.ratio), change.verdict]

    header = [subject]
    for which, side in zip(("first", "second"), comparison.sides, strict=True):
        header += [f"{which}: {side.kind} {unit}", interval_heading(side)]
    estimate = comparison.is_an_estimates_error
    header += [f"estimated ÷ {_other_kind(comparison)}" if estimate else "second ÷ first", "verdict"]
    return table(subject, "", "", header, map(row, changes), words=[6])
