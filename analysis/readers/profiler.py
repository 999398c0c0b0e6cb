"""A profiler's list of launches, and the cells that generated kernels' names stand for."""

import re

import pandas as pd

from analysis.errors import AnalysisError
from analysis.readers.assembly import NO_INTERVALS, ImportOptions, imported_results
from analysis.readers.columns import named_columns
from analysis.readers.headers import key, unit_exponent
from analysis.readers.numbers import read_times_us
from analysis.readers.sheet import Sheet
from analysis.readers.switches import read_cell_names
from analysis.readers.wording import field_error, listed, quoted
from analysis.results import BASELINE, Results

# Headers as `key` spells them, in the profilers' several files and releases.
_NAME, _DURATION = "(op |kernel )?name", r"(task )?duration \w+"
_OF_PROFILES = r"accelerator core|(task|op|core) type|(stream|task) id"
_WORKLOAD = "input shapes|input data types|device id"
_CORE_SUFFIX = re.compile(r"(_mix)?[_ ]ai[vc]$")
_NUMBER_SUFFIX = re.compile(r"_\d+$")
_HASHED = re.compile(r".+__0x[0-9a-f]{8}")
_GENERATED = re.compile(r"(void )?(?P<family>[A-Za-z_]\w*?)__(?P<cell>[A-Za-z]\w*)($|[(<])")
_USE_RUN_FOLDER = (
    "A name over 49 characters, or not an ASCII identifier, becomes a hash that cannot be decoded from the "
    "profile alone. Pass the run folder, which knows each kernel's cell."
)
_WIDE_SPREAD = 1.25  # upper quartile over lower


def _headers(sheet: Sheet, pattern: str) -> list[str]:
    return [header for header in sheet.fields if re.fullmatch(pattern, key(header))]


def is_profile(sheet: Sheet) -> bool:
    names, marks = _headers(sheet, _NAME), _headers(sheet, _OF_PROFILES)
    if not (names and _headers(sheet, _DURATION)):
        return bool(marks) and not any(generated_cells(list(sheet.fields[one].unique()))[1] for one in names)
    only_launches = sheet.fields.shape[1] == 2 or _headers(sheet, "input shapes|block (num|dim)")
    generated = only_launches and sheet.fields[names[0]].str.contains("__").any()
    return bool(marks or _headers(sheet, r"(task )?start( time)? \w+") or generated)


def profile_results(sheet: Sheet, options: ImportOptions) -> Results:
    if not (_headers(sheet, _NAME) and _headers(sheet, _DURATION)):
        raise AnalysisError(
            "A profile needs one row per launch, with its name and duration, but this file has "
            f"{listed(sheet.fields)}. Pass kernel_details.csv or op_summary_*.csv from the same profile."
        )
    if sheet.short_rows:
        raise AnalysisError(f"The profile is cut short in row {sheet.short_rows[0]}. Export it again.")
    names, duration = sheet.fields[_headers(sheet, _NAME)[0]], _headers(sheet, _DURATION)[0]
    family, cells = generated_cells(list(names.unique()))
    hashed = list(filter(_HASHED.match, names.unique()))
    if hashed and len(set(cells.values())) < 2:
        raise AnalysisError(f"The cells of {listed(hashed, 3)} are unknown. {_USE_RUN_FOLDER}")
    if not cells:
        raise AnalysisError(
            f"This profile is no grid: none of its kernels ({listed(names.unique(), 4)}) is named like "
            f"'FAMILY__{BASELINE}' or 'FAMILY__fuse__unroll'. Profile the kernels that 'ablate show' prints, "
            "under their own names, or put the times in a table with one column per toggle."
        )
    cell = names.map(cells).dropna()
    fields = sheet.fields.loc[cell.index].apply(lambda column: column.str.strip('"'))
    by = named_columns(fields, "--by", options.by)
    # A toggle may change the layout, so shapes separate workloads only if one cell has several.
    described = [name for name in _headers(sheet, _WORKLOAD) if name not in by]
    by += [name for name in described if fields[name].groupby(cell).nunique().max() > 1]
    groups = [cell, *(fields[name] for name in by)]
    for name in _headers(sheet, "block (num|dim)|grd[xyz]"):
        if fields[name].groupby(groups).nunique().max() > 1:
            raise AnalysisError(f"A cell's {quoted(name)} varies, so the profile mixes workloads. See --by.")
    times_us = read_times_us(fields[duration], unit_exponent(duration), sheet.delimiter)
    if times_us.isna().any():
        raise field_error(times_us.isna().idxmax(), duration, "the launch has no duration.")
    warnings = [f"{NO_INTERVALS} One profile gives no confidence intervals."]
    ratios = times_us.groupby(groups).agg(lambda us: us.quantile(0.75) / us.quantile(0.25))
    if ratios.max() > _WIDE_SPREAD:
        warnings.append(
            f"The launches of {quoted(ratios.groupby(level=0).max().idxmax())} differ widely: the upper "
            f"quartile is {ratios.max():.2f} times the lower. They may mix workloads, or cold with warm."
        )
    if unlike := [name for name in described if name not in by and fields[name].nunique() > 1]:
        warnings.append(f"The cells differ in {listed(unlike)}. If no toggle causes that, pass it to --by.")
    if hashed:
        warnings.append(f"{listed(hashed, 3)} were left out. {_USE_RUN_FOLDER}")
    counts = cell.value_counts()
    # The longest name shows the family's own order of toggles, whatever the order of the launches.
    longest_first = sorted(set(cell) - {BASELINE}, key=lambda name: (-name.count("+"), name))
    toggles = dict.fromkeys(part for name in longest_first for part in name.split("+"))
    return imported_results(
        read_cell_names(cell, list(toggles)),
        pd.DataFrame({"time_us": times_us}),
        fields[by] if by else pd.DataFrame({"workload": family}, cell.index),
        time=f"{quoted(duration)}, of the kernels of {quoted(family)}",
        repeats="a kernel's launches, which give one median",
        method="Each time is the median of a kernel's per-launch durations in one profile, which does "
        "not say what the workload and the cache policy were, or whether the results were checked.",
        warnings=warnings,
        provenance={"launches per cell": " to ".join(map(str, sorted({counts.min(), counts.max()})))},
    )


def generated_cells(names: list[str]) -> tuple[str, dict[str, str]]:
    """The family whose generated kernels are among the names, and each one's cell."""
    families: dict[str, dict[str, str]] = {}
    for name in names:
        if (
            "__" in name
            and not _HASHED.match(name)
            and (match := _GENERATED.match(_CORE_SUFFIX.sub("", name)))
        ):
            families.setdefault(match["family"], {})[name] = match["cell"]
    ours = [  # a library's kernel may have two underscores in its name too
        family
        for family, tails in families.items()
        if any(tail.startswith(BASELINE) or (len(tails) > 1 and "__" in tail) for tail in tails.values())
    ]
    if len(ours) > 1:
        raise AnalysisError(f"The file holds the kernels of {listed(ours)}. Report one family at a time.")
    tails = _without_suffixes(families[ours[0]]) if ours else {}
    return "".join(ours), {name: tail.replace("__", "+") for name, tail in tails.items()}


def _without_suffixes(tails: dict[str, str]) -> dict[str, str]:
    """Removes the suffix that the profiler adds to each kernel's name.

    The baseline's name shows what that suffix is, so that a toggle named `unroll_4` keeps its number.
    """
    added = [tail.removeprefix(BASELINE) for tail in tails.values() if tail.startswith(BASELINE)]
    suffix = min(added, key=len, default="")
    numbered = all(map(_NUMBER_SUFFIX.search, tails.values()))
    if _NUMBER_SUFFIX.fullmatch(suffix) or (numbered and not added):
        return {name: _NUMBER_SUFFIX.sub("", tail) for name, tail in tails.items()}
    return {name: tail.removesuffix(suffix) for name, tail in tails.items()}
