"""How sentences and tables write a speedup, a time, and the name of a cell, a factor or a workload."""

from collections.abc import Sequence
from math import isfinite

from analysis.formats import UNKNOWN, as_given, ranged, span
from analysis.report.captions import interval_heading
from analysis.stats.records import Attribution, CellResult, Factor, Gain, Ratio, Verdict

_NO_WIDTH = 1 + 1e-9  # the ends of a range that differ only by rounding


def workload_names(series: Sequence[Attribution]) -> list[str]:
    """Short names. A workload that is named by its fields keeps only those that vary in the series."""
    varying = [k for k in series[0].workload_fields if len({a.workload_fields.get(k) for a in series}) > 1]
    return [
        ",".join(f"{k}={a.workload_fields.get(k)}" for k in varying)
        if varying and "=" in a.workload
        else a.workload or a.label
        for a in series
    ]


def end_name(series: Sequence[Attribution]) -> str:
    """What a sentence calls the cell that each workload's total runs to."""
    if series[0].levels:
        return "the fastest cell"
    return " or ".join(dict.fromkeys(spoken(found, found.end) for found in series))


def spoken(found: Attribution, cell: str) -> str:
    """What a sentence calls a cell. A diff's ends are "the old version" and "the new version"."""
    if not found.diffs:
        return cell
    return {found.cells[0].name: "the old version", found.cells[-1].name: "the new version"}.get(cell, cell)


def factor_name(name: str, credit: Factor | Gain) -> str:
    """With the level that it moves to, if it has levels."""
    return f"{name}={credit.level}" if isinstance(credit, Factor) and credit.level is not None else name


def speedup(value: Ratio) -> str:
    """'13×': its digits follow its range."""
    point = ranged(value.speedup, value.low, value.high, of_ratio=True)[0]
    return f"{point}×" if isfinite(value.speedup) else UNKNOWN


def bounds(value: Ratio) -> str:
    return span(*ranged(value.speedup, value.low, value.high, of_ratio=True)[1:])


def with_range(value: Ratio) -> str:
    """'13× (8 to 18)'."""
    return f"{speedup(value)} ({bounds(value)})" if value.high > _NO_WIDTH * value.low else speedup(value)


def quoted(value: Ratio, found: Attribution) -> str:
    """A speedup for a place with no column of ranges. The range is added if the model is unsure."""
    return with_range(value) if found.unsure_cells else speedup(value)


def stated_range(value: Ratio, found: Attribution) -> str:
    """' (90% range 8 to 18)', or nothing."""
    return f" ({interval_heading(found)} {bounds(value)})" if value.high > _NO_WIDTH * value.low else ""


def change(value: Ratio, found: Attribution | None = None) -> str:
    """'1.34× slower'. With the grid, also its range."""
    word = "faster"
    if value.speedup < 1:
        word, value = "slower", value.inverse
    return f"{speedup(value)} {word}{stated_range(value, found) if found else ''}"


def no_sure_change(value: Ratio, found: Attribution, estimated: str = "") -> str:
    """Words for an unresolved speedup. If its interval excludes 1, they blame the noise floor."""
    said = f"not surely faster or slower, at {estimated}{speedup(value)}{stated_range(value, found)}"
    return f"{said}, since identical cells differ as much" if value.low > 1 or value.high < 1 else said


def time_and_bounds(cell: CellResult) -> tuple[str, str]:
    point, low, high = ranged(cell.us, cell.low, cell.high)
    return point, span(low, high)


def cell_time(cell: CellResult) -> str:
    return f"{time_and_bounds(cell)[0]} µs"


def shown_time(found: Attribution, name: str) -> str:
    """A cell's time in µs, without the unit. An anchor's time keeps the digits that it was given with."""
    cell = found.cell(name)
    return as_given(round(cell.us, 6)) if found.is_given(name) else time_and_bounds(cell)[0]


def from_and_to(found: Attribution) -> str:
    """'140 → 51.3 µs', if both ends have times."""
    if not isfinite(found.speedup):
        return ""
    return f"{shown_time(found, found.start)} → {shown_time(found, found.end)} µs"


def remark(verdict: Verdict) -> str:
    """The verdict, unless it is the plain gain that the number already shows."""
    return "" if verdict == "faster" else verdict
