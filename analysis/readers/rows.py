"""Which rows of a user's table hold cells' times: not totals, other kernels or other quantities."""

import re
from dataclasses import replace

import pandas as pd

from analysis.errors import AnalysisError
from analysis.readers.assembly import ImportOptions
from analysis.readers.headers import UNIT_EXPONENTS, UNIT_NAMES, fold, key, names_time, unit_exponent
from analysis.readers.jobs import UNIT, column_job, is_toggle, states_unit
from analysis.readers.numbers import is_number, value_unit
from analysis.readers.profiler import generated_cells
from analysis.readers.quantities import holds_time, is_other_quantity, is_time
from analysis.readers.rivals import beside_ladder
from analysis.readers.sheet import Sheet
from analysis.readers.switches import (
    baseline_among,
    has_cell_names,
    is_all_on,
    is_switch,
    left_out,
    toggles_named,
)
from analysis.readers.time_columns import has_cells_in_rows
from analysis.readers.versions import versions_by_stem
from analysis.readers.wording import field_error, listed, quoted
from analysis.results import BASELINE

_SUMMARY = re.compile("(grand )?total|sum|(geo)?mean|average|avg|median|合计|总计|平均")
_SPREAD = re.compile(r".+[_/](stddev|cv)")
_PROSE = re.compile(r"(?!\d+ )(?=.*([ :]|[^\x00-\x7f]{4}))[^+]*")  # words, and no cell name or time
_METRIC = re.compile("metric|measure|quantity|指标")
_VERSION = "version in the name"
_MOST_VERSIONED_NAMES = 200  # each is compared with every other
_SETTING = re.compile(r"([^\W\d]\w*)(?:=|: ?)([\d.]+(?![^\W_])|[\w.]+)")  # `fuse:1`, `dtype=fp16`


def without_footers(sheet: Sheet) -> tuple[Sheet, list[str]]:
    """Drops summary rows, and titles or sentences that stand alone in a row. Also returns their names."""
    fields = sheet.fields
    filled = (fields != "").sum(axis=1)
    first = pd.Series([next(filter(None, row), "") for row in fields.to_numpy()], fields.index, dtype=object)
    # `sum` is also a fair name for a workload, which has several rows, or for a toggle.
    once, toggles = first.drop_duplicates(keep=False), toggles_named(first[first.str.contains(r"\+")])
    totals = [row for row, text in once.items() if _SUMMARY.fullmatch(key(text)) and key(text) not in toggles]
    averaged = once.str.extract("(.+)_(?:mean|median)$")[0].isin(first[first.duplicated()])
    totals += list(once.index[averaged | once.str.fullmatch(_SPREAD)])
    lone = first[filled == 1].items()
    asides = {row: text for row, text in lone if _PROSE.fullmatch(text) or row + 1 in sheet.header_rows}
    dropped = first.index.isin([*totals, *asides])
    if (kept := fields[~dropped & (filled > 0)]).empty:
        raise AnalysisError("The table has no rows with toggles and times.")
    return replace(sheet, fields=kept, asides={**sheet.asides, **asides}), list(first[dropped])


def timed_rows(fields: pd.DataFrame, options: ImportOptions) -> tuple[pd.DataFrame, list[str]]:
    """The cells' rows, with their names and units in one form, and what the other rows hold."""
    fields, other_quantities = _without_other_quantities(fields, options)
    fields, other_units = _with_units(fields)
    dropped = other_quantities + other_units
    asked = set(map(fold, options.toggles)) - set(map(fold, fields))
    for header in fields:
        has_cells = not is_number(fields[header].iloc[0]) and has_cell_names(fields[header])
        if has_cells and (asked or not _has_toggle_columns(fields)):
            beside = beside_ladder(list(fields[header].unique()), asked)
            dropped += beside
            fields = fields[~fields[header].isin(beside)]
        names = list(fields[header].unique())
        if cells := generated_cells(names)[1] or _asked_cells(names, asked):
            dropped += [name for name in names if name not in cells]
            fields = fields.assign(**{header: fields[header].map(cells)}).dropna()
        elif not is_number(names[0]):
            fields = _with_settings(fields, header)
    return fields if options.toggles else _with_versions(fields), dropped


def _has_toggle_columns(fields: pd.DataFrame) -> bool:
    """If a table has on/off columns, a column with `+ fuse` in it only describes the rows."""
    return any(is_toggle(column, column_job(column, {})) for _, column in fields.items())


def _without_other_quantities(fields: pd.DataFrame, options: ImportOptions) -> tuple[pd.DataFrame, list[str]]:
    """Where values carry their units, a row of `700 GB/s` or `12 MB` stands among the rows of times."""
    timed = [header for header in fields if any(map(is_time, fields[header].unique()[:100]))]
    if len(timed) < 2 or any(unit_exponent(header) is not None for header in fields):
        return fields, []
    values = fields[timed]
    other = values.map(is_other_quantity).all(axis=1)
    labels = fields.drop(columns=timed)
    metrics = [header for header in labels if _METRIC.search(key(header))]
    if metrics and not options.unit:  # among metrics, a bare number is a count
        counts = values.map(lambda text: is_number(text) and not value_unit(text)).all(axis=1)
        other |= counts & ~fields[metrics[0]].map(names_time)
    names = fields[[*metrics, *labels, *timed][0]]
    return fields[~other], list(names[other].unique())


def _with_units(fields: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """A column that says `ms` and `MB`, or `latency (ms)` and `memory (MB)`, gives each row's unit."""
    stated = any(states_unit(fields[header]) for header in fields)
    texts = {name: set(fields[name]) for name in fields if not any(map(is_number, fields[name].unique()))}
    named = [name for name in texts if re.search(r"(\bunits?|单位)$", key(name))]
    within = [name for name in texts if any(unit_exponent(text) is not None for text in texts[name])]
    metrics = [name for name in texts if _METRIC.match(key(name)) and any(map(names_time, texts[name]))]
    found = [name for name in within if name in named] or ([] if stated else within or named or metrics)
    if not found:
        if mixed := [name for name in within if len(texts[name]) > 1 and all(map(_is_unit, texts[name]))]:
            raise AnalysisError(
                f"The column {listed(mixed)} holds units, but another states its own. If these are the "
                "times' units, call the column 'unit'. Otherwise remove it."
            )
        return fields, []
    column = fields[found[0]]
    for row, text in column[column.map(holds_time)].items():
        problem = "holds several numbers that could be the time. Keep one, or give each a column."
        raise field_error(row, found[0], f"{quoted(text)} {problem}")
    # `Latency`, alone in its rows, is the heading of those below.
    filled = set(column[(fields != "").sum(axis=1) > 1])
    timed = {
        text
        for text in filter(names_time, texts[found[0]])
        if text in filled or unit_exponent(text) is not None
    }
    if len(found) > 1 or not timed:
        raise AnalysisError(f"The units in {listed(found)} must be one column, and be units of time.")
    units = column.map({text: UNIT_NAMES.get(unit_exponent(text), "") for text in texts[found[0]]})
    bare = all(map(_is_unit, timed))
    fields = fields.drop(columns=found if bare else []).assign(**{UNIT: units})
    others = sorted(texts[found[0]] - timed - {""})
    return fields[column.isin(timed)] if others else fields, others


def _is_unit(text: str) -> bool:
    """`ms`, also as in `ms/iter`."""
    return re.sub(r" (/|per) (it|iter|iteration|op|call|launch)$", "", key(text)) in UNIT_EXPONENTS


def _asked_cells(names: list[str], asked: set[str]) -> dict[str, str]:
    """The names that are made of the toggles asked for. Of the others, one may be the baseline."""
    lacks = left_out(names, asked)
    if not asked or not asked <= toggles_named([*names, *(one for some in lacks.values() for one in some)]):
        return {}
    cells = [name for name in names if name in lacks or is_all_on(name) or asked & toggles_named([name])]
    rest = [name for name in names if name not in cells]
    if start := baseline_among(rest) or (rest[0] if len(rest) == 1 and not lacks else None):
        return {start: BASELINE} | {name: name for name in cells}
    return {name: name for name in (cells if lacks else names)}


def _with_versions(fields: pd.DataFrame) -> pd.DataFrame:
    """If the table is no grid otherwise, reads `norm_before` and `norm_after` as two cells of `norm`."""
    labels = [header for header in fields if not any(map(is_number, fields[header].unique()[:100]))]
    for header in labels:
        names = fields[header].unique()
        stems = versions_by_stem(names) if len(names) <= _MOST_VERSIONED_NAMES else {}
        stem_of = {name: stem for stem, own in stems.items() for name in own}
        if len(stem_of) < len(names) or _VERSION in fields or has_cells_in_rows(fields):
            continue
        has_baseline = any(baseline_among(fields[one].unique()) for one in labels)
        if not has_baseline and sum(states_unit(fields[one]) for one in fields) <= 1:
            version_of = {name: part for own in stems.values() for name, part in own.items()}
            parts = {header: fields[header].map(stem_of), _VERSION: fields[header].map(version_of)}
            return fields.assign(**parts)
    return fields


def _with_settings(fields: pd.DataFrame, header: str) -> pd.DataFrame:
    """Splits a column of names such as `scale/fuse:1/n:64` into a column for each setting."""
    found = {text: dict(_SETTING.findall(text)) for text in fields[header].unique()}
    settings = pd.DataFrame(list(map(found.get, fields[header])), fields.index, dtype=object).fillna("")
    if not any(is_switch(settings[name]) for name in settings) or settings.columns.isin(fields).any():
        return fields
    rest = fields[header].map(lambda text: re.sub(r"[\W_]{2,}", "/", _SETTING.sub("", text)).strip("/"))
    return fields.assign(**{header: rest}).join(settings)
