"""Each toggle's reason and its costs, in a few words."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import isfinite, log
from textwrap import shorten

from analysis.formats import (
    bytes_text,
    count,
    listed,
    micros,
    number,
    percent,
    printable,
    rough_count,
    tiny,
)
from analysis.report.phrases import factor_name
from analysis.report.printing import Table, table
from analysis.stats.causes import credits_by_name, direction
from analysis.stats.records import Attribution, Cause, LadderStep

NONE_FOUND = "no reason found"
_MOST_NAMED, _MOST_OF_ONE_TOGGLE = 4, 2
_MOST_OF_IT = 0.6  # a reason that explains less says so
_LONGEST_CODE = 48
_Format = Callable[[float], str]
# Each fact's words, whether those are plural, and how its values are written.
_FACTS: dict[str, tuple[str, bool, _Format]] = {
    "launches": ("launches", True, count),
    "spills": ("spills", True, count),
    "busy_cores": ("busy cores", True, count),
    "tensor_cores": ("the tensor cores' use", False, percent),
    "matrix_instructions": ("tensor-core instructions", True, count),
    "asynchronous_loads": ("pipelined loads", True, count),
    "bank_conflicts": ("bank conflicts", True, rough_count),
    "atomics": ("atomic updates", True, rough_count),
    "coalescing": ("coalescing", False, percent),
    "active_threads": ("a warp's active threads", True, number),
    "fp64_instructions": ("float64 instructions", True, rough_count),
    "special_instructions": ("special functions and conversions", True, rough_count),
    "programs": ("programs", True, count),
    "dram_bytes": ("bytes to and from memory", True, bytes_text),
    "l2_bytes": ("bytes through L2", True, bytes_text),
    "busy.tensor": ("the tensor cores' work", False, micros),
    "access_size": ("a thread's bytes per access", True, count),
    "occupancy": ("occupancy", False, percent),
    "active_warps": ("achieved occupancy", False, percent),
    "instructions": ("instructions", True, rough_count),
    "l1_cycles": ("cycles of L1 and shared memory", True, rough_count),
}


def fact_words(fact: str) -> tuple[str, bool, _Format]:
    """A fact's entry in `_FACTS`. Any other is a time: of an Ascend pipe, or of one of the model's causes."""
    if fact.startswith("busy.") and fact not in _FACTS:
        return f"the {fact.removeprefix('busy.')} pipe's work", False, micros
    return _FACTS.get(fact, (f"time for {fact}", False, micros))


def reason(found: Attribution, name: str) -> str:
    """Empty for a toggle that changes nothing clearly, or where nothing is known of the kernels."""
    credit = credits_by_name(found).get(name)
    if found.causes is None or credit is None:
        return ""
    if causes := found.causes.get(name):
        return _said(causes[0], found)
    return NONE_FOUND if direction(credit) else ""


def _said(cause: Cause, found: Attribution) -> str:
    """A cause in words. For a generated kernel, the line is given without the kernel's name."""
    words, is_plural, shown = fact_words(cause.fact)
    verb = ("fall" if cause.on < cause.off else "rise") + ("" if is_plural else "s")
    kernel = f" in `{cause.kernel}`" if cause.kernel and (cause.file or not cause.line) else ""
    parts = [f"{words}{kernel} {verb} from {shown(cause.off)} to {shown(cause.on)}"]
    if cause.programs:
        parts.append(f"as programs go from {cause.programs[0]:,} to {cause.programs[1]:,}")
    if cause.line:
        parts.append(f"most {_place(cause, found)}" + (f" ({cause.operation})" if cause.operation else ""))
    if cause.explains < _MOST_OF_IT:
        parts.append(f"which explains {percent(cause.explains)}")
    return ", ".join(parts)


def _place(cause: Cause, found: Attribution) -> str:
    """Where the line is, in the slower cell.

    For a cell between a diff's two versions it quotes the code, since the user has no such file to open.
    """
    slower = cause.off_cell if cause.on < cause.off else cause.on_cell
    if not cause.file:
        return f"at line {cause.line} of {slower}"
    if not found.diffs or slower == found.cells[-1].name:
        return f"at {cause.file}:{cause.line}"
    if slower == found.cells[0].name:
        return f"at the old {cause.file}:{cause.line}"
    return f"in `{shorten(str(cause.code).replace('`', ''), _LONGEST_CODE, placeholder=' ...')}`"


def reasons_table(members: Sequence[Attribution], names: Sequence[str] = ()) -> Table:
    """A row for each distinct reason, from the grid where it matters most. `names` label the grids."""
    rows, heading, grids = [], why_heading(members[0]), [found.answer for found in members]
    for name in dict.fromkeys(name for found in grids for name in credits_by_name(found)):
        sizes = {place: _size(found, name) for place, found in enumerate(grids) if reason(found, name)}
        first_of_kind: dict[object, int] = {}
        for place in sorted(sizes, key=sizes.__getitem__, reverse=True):
            first_of_kind.setdefault(_kind_of_reason(grids[place], name), place)
        for place in list(first_of_kind.values())[:_MOST_OF_ONE_TOGGLE]:
            rows.append(
                [_toggle(grids[place], name), names[place] if grids[1:] else "", reason(grids[place], name)]
            )
    kind = "change" if members[0].diffs else "toggle"
    made = table("reasons", "Reasons", "", [kind, "where", heading], rows, words=[1, 2])
    return replace(made, unsplit=True, with_code=(heading,))


def _kind_of_reason(found: Attribution, name: str) -> tuple[str, str | None] | None:
    causes = (found.causes or {}).get(name)
    return (causes[0].fact, causes[0].kernel) if causes else None


def reasons_by_row(found: Attribution) -> dict[str, str]:
    """Each reason, keyed by the text in a table's first column: the toggle's name, or `+ name` for a step."""
    answer = found.answer
    said = {_toggle(answer, name): reason(answer, name) for name in credits_by_name(answer)}
    return said | {f"+ {name}": text for name, text in said.items()}


def with_reasons(plain: Table, found: Attribution) -> Table:
    """For a table with a row for each toggle."""
    said, heading = reasons_by_row(found), why_heading(found)
    if not any(said.get(row[0]) for row in plain.rows):
        return plain
    return replace(
        plain,
        header=(*plain.header, heading),
        rows=tuple((*row, printable(said.get(row[0], ""))) for row in plain.rows),
        numeric=(*plain.numeric, False),
        with_code=(*plain.with_code, heading),
    )


def why_heading(found: Attribution) -> str:
    """The heading of the column of reasons. An anchored split takes them from the unanchored estimate."""
    if found.answer.kind == "anchored":
        return "why (estimated, unanchored)"
    return "why (estimated)" if found.kind == "estimated" else "why"


def _toggle(found: Attribution, name: str) -> str:
    credit = credits_by_name(found)[name]
    return name if isinstance(credit, LadderStep) else factor_name(name, credit)


def _size(found: Attribution, name: str) -> float:
    speedup = credits_by_name(found)[name].speedup
    return abs(log(speedup)) if isfinite(speedup) else 0


def counters_may_help(grids: Sequence[Attribution]) -> bool:
    def is_counted(found: Attribution) -> bool:
        return any("instructions" in kernel.facts for cell in found.cells for kernel in cell.kernels)

    uncounted = (found for found in grids if found.target == "cuda" and not is_counted(found))
    return any(NONE_FOUND in reasons_by_row(found).values() for found in uncounted)


def cost_sentences(series: Sequence[Attribution]) -> list[str]:
    """For each toggle that takes more memory or loses accuracy, from the last workload where it does."""
    said = {}
    for found in (each.answer for each in series):
        where = f" at {found.label}" if series[1:] else ""
        for name, costs in (found.costs or {}).items():
            for cost in costs if name in credits_by_name(found) else ():
                said[name, cost.fact] = f"{_toggle(found, name)} {_cost(cost, found)}{where}."
    shown = list(said.values())[:_MOST_NAMED]
    rest = list(dict.fromkeys(name for name, _ in list(said)[_MOST_NAMED:]))
    return shown + ([f"attribution.json also has the costs of {listed(rest, 4)}."] if rest else [])


def _cost(cost: Cause, found: Attribution) -> str:
    if cost.fact == "peak_bytes":
        return f"costs memory: the peak rises from {bytes_text(cost.off)} to {bytes_text(cost.on)}"
    if found.fact_units.get("error") == "against the reference":
        return f"costs accuracy: the relative error rises from {tiny(cost.off)} to {tiny(cost.on)}"
    return f"may cost accuracy: results differ from the baseline's by {tiny(cost.on)} of their size"
