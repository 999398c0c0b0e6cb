"""The Ascend profiler's per-launch CSVs: kernel_details.csv, op_summary_*.csv and OpBasicInfo.csv."""

import os
import re
from pathlib import Path

import pandas as pd

from analysis.errors import AnalysisError
from analysis.readers.assembly import NO_INTERVALS, ImportOptions, imported_results
from analysis.readers.columns import named_columns
from analysis.readers.headers import UNIT_EXPONENTS, UNITS, key, unit_exponent, words
from analysis.readers.numbers import read_numbers
from analysis.readers.sheet import Sheet, read_sheets
from analysis.readers.switches import read_cell_names
from analysis.readers.text import read_texts
from analysis.readers.wording import field_error, listed, naming, quoted
from analysis.results import BASELINE, Results

# Each quantity's headers, without their unit, in the profiler's several files and releases.
_HEADERS = {
    "name": ("op name", "name", "kernel name"),
    "duration": ("task duration", "duration"),
    "start": ("task start time", "start time"),
    "block_count": ("block num", "block dim"),
    "core": ("aiv time",),
    "vector_us": ("aiv vec time", "vec time"),
    "scalar_us": ("aiv scalar time", "scalar time"),
    "load_us": ("aiv mte 2 time", "mte 2 time"),
    "store_us": ("aiv mte 3 time", "mte 3 time"),
    "mark": ("accelerator core", "task type", "op type", "core type", "stream id", "task id"),
}
_WORKLOAD_HEADERS = ("input shapes", "input data types", "device id")
_PIPES = ("vector_us", "scalar_us", "load_us", "store_us")
# Counters come from cycles at a nominal clock and are rounded up to whole waves, so they may pass the
# task's duration a little. Corrupt ones pass it hundreds of times.
_CORRUPT_RATIO = 2.0
_CORE_SUFFIX = re.compile(r"(_mix)?[_ ]ai[vc]$")
_NUMBER_SUFFIX = re.compile(r"_\d+$")
_HASHED = re.compile(r".+__0x[0-9a-f]{8}")
_GENERATED = re.compile(r"(?P<family>[A-Za-z_]\w*?)__(?P<cell>[A-Za-z]\w*)")
_USE_RUN_FOLDER = (
    "A name over 49 characters, or not an ASCII identifier, becomes a hash that cannot be decoded from the "
    "profile alone. Pass the run folder, which knows each kernel's cell."
)
_WIDE_SPREAD = 1.25  # upper quartile over lower


def read_launches(path: str | os.PathLike[str]) -> pd.DataFrame:
    """One row per launch of any kernel, in launch order.

    The columns are `name`, `duration_us` (NaN where the profiler gave none), `block_count` (0 where it gave
    none) and those of `vector_us`, `scalar_us`, `load_us` and `store_us` that the file has. Pipe times are
    NaN for a launch whose counters are absent or contradict its duration.
    """
    with naming(Path(path)):
        return launches_in(read_sheets(read_texts(Path(path)))).reset_index(drop=True)


def is_profile(sheet: Sheet) -> bool:
    found = _find_columns(sheet)
    if not {"name", "duration"} <= found.keys():
        return "mark" in found
    only_launches = len(found) == sheet.fields.shape[1] or "input shapes" in map(key, sheet.fields)
    generated = only_launches and sheet.fields[found["name"]].str.contains("__").any()
    return "mark" in found or "start" in found or generated


def launches_in(sheet: Sheet) -> pd.DataFrame:
    """As `read_launches`, indexed by row in the file."""
    found = _find_columns(sheet)
    if not {"name", "duration"} <= found.keys():
        raise AnalysisError(
            "A profile needs one row per launch, with the columns 'Name' and 'Duration(us)' or 'Op Name' and "
            f"'Task Duration(us)'; this file has {listed(sheet.fields.columns)}. "
            "Pass kernel_details.csv or op_summary_*.csv from the same profile."
        )
    if sheet.short_rows:
        raise AnalysisError(
            f"The profile is cut short in row {sheet.short_rows[0]}, which has fewer fields than the header. "
            "Export or copy it again."
        )
    fields = sheet.fields
    launches = pd.DataFrame({"name": fields[found["name"]], "duration_us": _us(sheet, found["duration"])})
    counts = read_numbers(fields[found["block_count"]], ",") if "block_count" in found else 0
    launches["block_count"] = pd.Series(counts, index=fields.index).fillna(0).astype("int64")
    counters = pd.DataFrame(
        {name: _us(sheet, found[name]) for name in ("core", *_PIPES) if name in found}, index=fields.index
    )
    corrupt = counters.gt(_CORRUPT_RATIO * launches["duration_us"], axis=0).any(axis=1)
    for pipe in counters.columns.intersection(_PIPES):
        launches[pipe] = counters[pipe].mask(corrupt)
    if "start" not in found:
        return launches
    starts = read_numbers(fields[found["start"]], sheet.delimiter).ffill()
    return launches.loc[starts.sort_values(kind="stable", na_position="first").index]


def _find_columns(sheet: Sheet) -> dict[str, str]:
    bare = {
        " ".join(word for word in words(header) if word not in UNIT_EXPONENTS): header
        for header in sheet.fields.columns
    }
    present = {name: [bare[one] for one in headers if one in bare] for name, headers in _HEADERS.items()}
    return {name: headers[0] for name, headers in present.items() if headers}


def _us(sheet: Sheet, header: str) -> pd.Series:
    exponent = unit_exponent(header)
    if exponent is None:
        raise AnalysisError(f"The column {quoted(header)} states no known unit ({UNITS}).")
    return read_numbers(sheet.fields[header], sheet.delimiter) * 10.0**exponent


def profile_results(sheet: Sheet, options: ImportOptions) -> Results:
    launches = launches_in(sheet)
    names = list(launches["name"].unique())
    cells = _cells(names)
    hashed = [name for name in names if _HASHED.match(name)]
    if hashed and len(set(cells.values())) < 2:
        raise AnalysisError(f"The cells of {listed(hashed, 3)} are unknown. {_USE_RUN_FOLDER}")
    if not cells:
        raise AnalysisError(
            f"This profile is no grid: none of its kernels ({listed(names, 4)}) is named like "
            f"'FAMILY__{BASELINE}' or 'FAMILY__fuse__unroll'. Profile the kernels that 'ablate show' prints, "
            "under their own names, or put the times in a table with one column per toggle."
        )
    families = sorted({family for family, _ in cells.values()})
    if len(families) > 1:
        raise AnalysisError(
            f"The profile holds the kernels of {listed(families)}. Profile one family at a time."
        )
    ours = launches[launches["name"].isin(cells.keys())]
    cell = ours["name"].map({name: one for name, (_, one) in cells.items()}).rename("Name")
    fields = sheet.fields.loc[ours.index].apply(lambda column: column.str.strip('"'))
    by = named_columns(fields, "--by", options.by)
    # A toggle may change the layout, so shapes separate workloads only if one cell has several.
    described = [name for name in fields if key(name) in _WORKLOAD_HEADERS and name not in by]
    by += [name for name in described if fields[name].groupby(cell).nunique().max() > 1]
    groups = [cell, *(fields[name] for name in by)]
    _check(ours, groups)
    warnings = [f"{NO_INTERVALS} One profile gives no confidence intervals.", *_spread_warnings(ours, groups)]
    if unlike := [name for name in described if name not in by and fields[name].nunique() > 1]:
        warnings.append(f"The cells differ in {listed(unlike)}. If no toggle causes that, pass it to --by.")
    if hashed:
        warnings.append(f"{listed(hashed, 3)} were left out. {_USE_RUN_FOLDER}")
    counts = cell.value_counts()
    return imported_results(
        read_cell_names(cell, _toggle_order(list(counts.index))),
        pd.DataFrame({"time_us": ours["duration_us"]}),
        fields[by] if by else pd.DataFrame({"workload": families[0]}, ours.index),
        time=f"{quoted(_find_columns(sheet)['duration'])}, of the kernels of {quoted(families[0])}",
        repeats="a kernel's launches, which give one median",
        method="Each time is the median of a kernel's per-launch durations in one Ascend profile, which does "
        "not say what the workload and the cache policy were, or whether the results were checked.",
        warnings=warnings,
        provenance={"launches per cell": " to ".join(map(str, sorted({counts.min(), counts.max()})))},
    )


def as_cell_names(column: pd.Series) -> pd.Series:
    """A column that holds one family's generated names as cell names, and any other column as it is."""
    names = list(column.unique())
    cells = _cells(names) if "__" in names[0] else {}
    if len(cells) < len(names) or len({family for family, _ in cells.values()}) > 1:
        return column
    return column.map({name: cell for name, (_, cell) in cells.items()})


def _cells(names: list[str]) -> dict[str, tuple[str, str]]:
    """The family and the cell of each name that is a generated kernel's."""
    families: dict[str, dict[str, str]] = {}
    for name in names:
        match = _GENERATED.fullmatch(_CORE_SUFFIX.sub("", name))
        if match and not _HASHED.match(name):
            families.setdefault(match["family"], {})[name] = match["cell"]
    return {
        name: (family, cell.replace("__", "+"))
        for family, tails in families.items()
        # A library's kernel may have two underscores in its name too.
        if any(tail.startswith(BASELINE) for tail in tails.values())
        or (len(tails) > 1 and any("__" in tail for tail in tails.values()))
        for name, cell in _without_suffixes(tails).items()
    }


def _without_suffixes(tails: dict[str, str]) -> dict[str, str]:
    """The baseline shows what the profiler adds, so that a toggle named `unroll_4` keeps its number."""
    added = [tail.removeprefix(BASELINE) for tail in tails.values() if tail.startswith(BASELINE)]
    suffix = min(added, key=len, default="")
    numbered = all(map(_NUMBER_SUFFIX.search, tails.values()))
    if _NUMBER_SUFFIX.fullmatch(suffix) or (numbered and not added):
        return {name: _NUMBER_SUFFIX.sub("", tail) for name, tail in tails.items()}
    return {name: tail.removesuffix(suffix) for name, tail in tails.items()}


def _toggle_order(cells: list[str]) -> list[str]:
    """The family's own order, which the longest name shows, whatever the order of the launches."""
    longest_first = sorted(cells, key=lambda cell: (-cell.count("+"), cell))
    return list(dict.fromkeys(part for cell in longest_first if cell != BASELINE for part in cell.split("+")))


def _check(launches: pd.DataFrame, groups: list[pd.Series]) -> None:
    unusable = ~(launches["duration_us"] > 0)
    if unusable.any():
        row = unusable.idxmax()
        raise field_error(row, "Duration", f"{quoted(launches.at[row, 'name'])} has no positive duration.")
    for (name, *_), group in launches.groupby(groups):
        if len(counts := group["block_count"].unique()) > 1:
            raise AnalysisError(
                f"The cell {quoted(name)} was launched with different block counts ({listed(counts)}), "
                "so the profile mixes workloads. Name the column that separates them with --by."
            )


def _spread_warnings(launches: pd.DataFrame, groups: list[pd.Series]) -> list[str]:
    durations = launches["duration_us"].groupby(groups)
    ratios = (durations.quantile(0.75) / durations.quantile(0.25)).groupby(level=0).max()
    if ratios.max() <= _WIDE_SPREAD:
        return []
    return [
        f"The launches of {quoted(ratios.idxmax())} differ widely: the upper quartile is {ratios.max():.2f} "
        "times the lower. The profile may mix workloads, or cold launches with warm ones."
    ]
