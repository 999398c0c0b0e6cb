"""Which columns of a user's table hold the times: one, several repeats, or one for each cell."""

import re
from collections.abc import Sequence

import pandas as pd

from analysis.errors import AnalysisError
from analysis.readers import headers, switches
from analysis.readers.assembly import ImportOptions
from analysis.readers.headers import (
    TIME_WORDS,
    UNIT_EXPONENTS,
    fold,
    key,
    names_time,
    subject,
    unit_exponent,
    words,
)
from analysis.readers.jobs import EXTREME, UNIT, is_toggle, job_of, measured_columns, states_unit
from analysis.readers.rivals import beside_ladder
from analysis.readers.switches import baseline_among, has_cell_names, toggles_named
from analysis.readers.versions import versions_by_stem
from analysis.readers.wording import listed, quoted
from analysis.results import BASELINE

_OVERHEAD = re.compile("compil|build|setup|warm ?up|tun(e|ing)|jit|init|编译")
_REPEAT_WORDS = {"t", "r", "run", "rep", "repeat", "replicate", "trial", "block"}
SAMPLE_WORDS = frozenset({"sample", "iter", "iteration", "round", "launch"})


def cells_as_columns(fields: pd.DataFrame, toggles: Sequence[str]) -> dict[str, str]:
    """As in `N, baseline, fuse, fuse+unroll` or `rows, before, after`: each column's cell, or nothing."""
    measures = measured_columns(fields)
    names = {header: subject(header) for header in measures if subject(header)}
    asked = {fold(subject(name)) for name in toggles}
    timed = [name for header, name in names.items() if states_unit(fields[header])]
    beside = beside_ladder(timed, asked)
    names = {header: name for header, name in names.items() if name not in beside}
    first = baseline_among([name for name in names.values() if fold(name) not in asked])
    start = [header for header in names if names[header] == first]
    if len(start) > 1:
        raise AnalysisError(f"The columns {listed(start)} could each be the baseline's time. Keep one.")
    # Where `baseline` has a `baseline_mem` beside it, `fused_mem` is no cell either.
    for name in [key(name) for name in names.values() if first and name != first and "+" not in name]:
        shape = re.sub(rf"\b{re.escape(key(str(first)))}\b", ".+", name)
        alike = [header for header in names if re.fullmatch(shape, key(names[header]))]
        names = {one: names[one] for one in names if one not in alike or len(alike) < 2 or ".+" not in shape}
    lacks = switches.left_out(list(names.values()), toggles)
    known = asked or toggles_named(name for name in names.values() if "+" in name)
    sure = [one for one in names if names[one] in (first, *lacks) or toggles_named([names[one]]) <= known]
    if not sure or (not known and has_cells_in_rows(fields)):
        return {}
    if toggles:  # the one other column of times, whatever its name, is the baseline
        rest = [header for header in names if header not in sure and header != fields.columns[0]]
        rest = [one for one in rest if not fields[one].str.fullmatch(r"\d+(\.0*)?").all()] or rest
        if states_unit(fields[sure[0]]) and len(rest) > 1:
            rest = [one for one in rest if states_unit(fields[one]) and not _OVERHEAD.search(key(one))]
        start = start or rest[:1] * (len(rest) == 1)
        cells = [*start, *sure]
    else:
        if states_unit(fields[sure[0]]):
            cells = [header for header in names if header in sure or states_unit(fields[header])]
            doubtful = [header for header in cells if header not in sure and _OVERHEAD.search(key(header))]
        else:
            cells = list(names)[list(names).index(sure[0]) :]
            doubtful = cells[cells.index(sure[-1]) + 1 :]
        if len(cells) > 2 and doubtful:
            raise AnalysisError(
                f"Cells seem to be columns, but {listed(doubtful)} could hold their times or something else. "
                "Pass the toggles, or the one column to compare with the baseline, to --toggles."
            )
    found = {header: BASELINE if header in start else names[header] for header in cells}
    return found if len(found) > 1 else {}


def versions_as_columns(fields: pd.DataFrame, options: ImportOptions) -> dict[str, str]:
    """As in `kernel_us_before, kernel_us_after`: each column's cell, or nothing. `--time` picks a stem."""
    timed = [name for name in measured_columns(fields) if names_time(name) or states_unit(fields[name])]
    header_of = {subject(header): header for header in timed}
    stems = versions_by_stem(header_of)
    if options.time:
        stems = {stem: own for stem, own in stems.items() if key(stem) == key(subject(options.time))}
    if not stems or len(header_of) < len(timed) or has_cells_in_rows(fields):
        return {}
    stem, own = next(iter(stems.items()))
    if not options.time and (len(stems) > 1 or _OVERHEAD.search(key(stem))):
        raise AnalysisError(
            f"The columns hold versions of {listed(stems)}. Pass the one that is the kernel's time to --time."
        )
    start = baseline_among(list(own.values()))
    asked = set(map(fold, options.toggles))
    others = [part for part in own.values() if part != start and not EXTREME.search(key(part))]
    others = [part for part in others if not asked or toggles_named([part]) <= asked]
    cells = {part: part for part in others} | {start: BASELINE}
    return {header_of[name]: cells[part] for name, part in own.items() if others and part in cells}


def has_cells_in_rows(fields: pd.DataFrame) -> bool:
    return any(is_toggle(column, job_of(name)) or has_cell_names(column) for name, column in fields.items())


def time_columns(fields: pd.DataFrame, options: ImportOptions) -> list[str]:
    measures = measured_columns(fields)
    with_unit = [header for header in measures if states_unit(fields[header])]
    named = [header for header in measures if not TIME_WORDS.isdisjoint(words(header))]
    found = [header for header in measures if header in (*with_unit, *named)]
    if any(header in named and headers.names_kernel_time(header) for header in with_unit):
        found = with_unit
    if UNIT in fields or (options.unit and not any(map(headers.is_rate, fields))):
        found = found or [header for header in measures if fields[header].nunique() > 1] or measures
    # `min_us` and `max_us` describe `mean_us`, but `min_us` alone does not describe `compile_s`.
    central = [header for header in found if not EXTREME.search(key(header))]
    bracketed = len(found) > 2 and len(set(map(unit_exponent, found))) == 1
    if len(central) == 1 and (headers.names_kernel_time(central[0]) or bracketed):
        found = central
    if len(found) > 1 and not _are_replicates(found):
        raise AnalysisError(
            f"The columns {listed(found)} could each be the time. Choose one with --time. If they are cells, "
            "list all but the baseline with --toggles, and any that describe the workload with --by. "
            "If they are repeats, name them 'run1_us', 'run2_us' and so on."
        )
    if found and not _is_doubtful(found[0]):
        return found
    if not measures and (stated := [header for header in fields if unit_exponent(header) is not None]):
        raise AnalysisError(f"The column {quoted(stated[0])} holds no times. Fill in a number for each row.")
    raise AnalysisError(
        (f"{quoted(found[0])} could be a rate or an overhead. " if found else "")
        + f"None of the columns {listed(fields)} clearly holds times with a known unit. Name the column with "
        f"--time and its unit with --unit: {headers.UNITS}. If cells are columns, list all but the baseline "
        "with --toggles. A rate, such as GB/s, has to be turned into a time first."
    )


def _is_doubtful(header: str) -> bool:
    """`events_sec` and `ops_ms` may count something in a unit of time, and `compile_ms` is no launch's."""
    counted = re.search(r"[^\W\d_][ _](s|secs?)$|[a-z]s[ _][nuμm]s$", fold(header))
    rate = counted and TIME_WORDS.isdisjoint(words(header)) and not headers.names_kernel_time(header)
    return bool(rate or _OVERHEAD.search(key(header)))


def _are_replicates(names: list[str]) -> bool:
    """`run1_us, run2_us`, but not `p50_us, p90_us`, `v1_us, v2_us` or `time_32_us, time_64_us`."""
    parts = [[word for word in words(header) if word not in UNIT_EXPONENTS] for header in names]
    stems = {frozenset(word for word in one if not word.isdecimal()) for one in parts}
    numbers = sorted([int(word) for word in one if word.isdecimal()] for one in parts)
    counted = any(numbers == [[first + step] for step in range(len(parts))] for first in (0, 1))
    return counted and len(stems) == 1 and stems.pop() <= {*TIME_WORDS, *_REPEAT_WORDS, *SAMPLE_WORDS}
