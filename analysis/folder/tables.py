"""Reading a run's CSV files, also after a spreadsheet has saved them."""

import contextlib
import csv
import io
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from analysis.errors import AnalysisError
from analysis.folder import files
from analysis.folder.files import DamagedRun, Place
from analysis.folder.manifest import LABELS, Manifest, labels_of
from analysis.folder.record import FACT_COLUMNS, timing_columns
from analysis.folder.target import Setup
from analysis.formats import listed
from analysis.readers.headers import fold
from analysis.readers.numbers import read_numbers, read_times_us
from analysis.readers.sheet import Sheet
from analysis.readers.switches import cell_names, read_switch
from analysis.readers.text import decoded
from analysis.readers.wording import field_error, quoted
from analysis.results import label_column
from analysis.saving import unguarded

REBUILD = "Restore it from a copy, or rebuild it with `ablate run --resume --out` on the run's machine."
_KINDS = ("measured", "estimated", "imported")
_IDENTITY = ["workload", "target", "kind", "cache", "cell", "role", "block", "draw"]


def read_table(data: bytes, columns: Sequence[str]) -> Sheet:
    """Any of a run's CSV files, also after a spreadsheet saved it. It must have these columns."""
    text = decoded(data)
    delimiter = next(iter(re.findall("[,;\t]", text[:1000])), ",")
    try:
        rows = pd.read_csv(io.StringIO(text), sep=delimiter, header=None, dtype=object, na_filter=False)
    except ValueError as error:
        raise AnalysisError(f"It is not a table ({str(error).strip()}).") from None
    header = [unguarded(title.strip()) for title in rows.iloc[0]]
    if wrong := [name for name in columns if header.count(name) != 1]:
        raise AnalysisError(f"It must have one column named {quoted(wrong[0])}.")
    # Excel may leave out empty fields at the end of a row, but it ends every row.
    if 0 < len(next(csv.reader([re.split("[\r\n]", text[-10_000:])[-1]], delimiter=delimiter))) < len(header):
        raise AnalysisError(f"It is cut short in row {len(rows)}.")
    fields = rows.set_axis(header, axis=1).set_axis(rows.index + 1).iloc[1:]
    return Sheet(fields.loc[(fields != "").any(axis=1), fields.columns != ""], delimiter)


def texts(column: pd.Series) -> pd.Series:
    return column.map({text: unguarded(text) for text in column.unique()})


def read_timing_table(sheet: Sheet, toggles: Sequence[str]) -> pd.DataFrame:
    """timings.csv with its types, and all its `LABELS`. Cells are named from the toggles' columns."""
    fields = sheet.fields
    switches = pd.DataFrame({name: read_switch(fields[name]) for name in toggles})
    timings = pd.DataFrame({name: texts(fields[name]) for name in ("workload", "target", "reason")})
    labels = [label_column(name, toggles) for name in LABELS]
    timings = timings.assign(**{name: texts(fields[name]) if name in fields else "" for name in labels})
    for name in ("kind", "cache", "role", "status"):
        timings[name] = fields[name].map({text: _keyword(text) for text in fields[name].unique()})
    timings["cell"] = cell_names(switches)
    for name in ("block", "draw"):
        counts = read_numbers(fields[name], sheet.delimiter)
        refuse(counts.notna() & ~counts.between(0, 2**31) | (counts % 1 > 0), name, "this is no count.")
        timings[name] = counts
    kinds, ok = timings["kind"], timings["status"] == "ok"
    timings["time_us"] = read_times_us(fields["time_us"].where(ok, ""), 0, sheet.delimiter)
    refuse(~kinds.isin(_KINDS), "kind", f"the kind must be one of {', '.join(map(quoted, _KINDS))}.")
    refuse(timings["status"] == "", "status", "the field is empty. Write 'ok' or why there is no time.")
    refuse(ok & timings["time_us"].isna(), "time_us", "the status is 'ok', but there is no time.")
    refuse((kinds != "estimated") & timings["draw"].notna(), "draw", "only an estimate has draws.")
    refuse(ok & (kinds == "estimated") & timings["draw"].isna(), "draw", "an estimate needs its draw.")
    refuse(
        ok & timings.duplicated([*_IDENTITY, *labels, "status"]),
        "cell",
        "this cell already has a time in the same block or draw. Report each run alone, "
        "or set two side by side with 'ablate compare'.",
    )
    return pd.concat([timings, switches], axis=1)[[*timing_columns(toggles), *labels]]


def refuse(wrong: pd.Series, column: str, problem: str) -> None:
    if wrong.any():
        raise field_error(wrong.idxmax(), column, problem)


def _keyword(text: str) -> str:
    word, colon, name = text.partition(":")
    return fold(word) + colon + name


@contextlib.contextmanager
def _table_at(path: Place) -> Iterator[None]:
    try:
        yield
    except DamagedRun:
        raise
    except AnalysisError as error:
        raise DamagedRun(path, f"is damaged. {str(error).rstrip('.')}", REBUILD) from None


def read_timings(folder: Place, manifest: Manifest, setup: Setup) -> list[pd.DataFrame]:
    """Each compiler's rows."""
    toggles = [toggle.name for toggle in manifest.toggles]
    columns = timing_columns(toggles)
    if not toggles or len(set(columns)) != len(columns):
        raise DamagedRun(folder / files.MANIFEST, f"is damaged: its toggles cannot be {toggles}")
    labels = [labels_of(manifest.background(part)) for part in manifest.parts]
    known: dict[str, list[str]] = {
        "workload": list(manifest.workloads),
        "target": [setup.target],
        "kind": [setup.kind],
        "cache": [setup.cache],
        "role": ["cell", "control", *(f"variation:{each.name}" for each in manifest.variations)],
    }
    if manifest.format > 1:
        known |= {label_column(name, toggles): [own[name] for own in labels] for name in LABELS}
    with _table_at(folder / files.TIMINGS):
        sheet = read_table(files.read_bytes(folder, files.TIMINGS), columns)
        if sheet.fields.empty:
            raise AnalysisError("It has no rows.")
        table = read_timing_table(sheet, toggles)
        for name, values in known.items():
            refuse(
                ~table[name].isin(values), name, f"{files.MANIFEST} has only {listed([*map(repr, values)])}."
            )
    kept = [name for name in columns if name != ("draw" if setup.kind == "measured" else "block")]
    compilers = table[label_column("compiler", toggles)]
    own = [table[compilers == each["compiler"]] for each in labels] if len(labels) > 1 else [table]
    return [rows[kept].reset_index(drop=True) for rows in own]


def read_facts(folder: Place) -> pd.DataFrame:
    with _table_at(folder / files.FACTS):
        sheet = read_table(files.read_bytes(folder, files.FACTS), FACT_COLUMNS)
        table = sheet.fields.reindex(columns=[*FACT_COLUMNS, "compiler"], fill_value="").apply(texts)
        return table.assign(value=read_numbers(sheet.fields["value"], sheet.delimiter))


def read_draws(folder: Place, name: str) -> pd.DataFrame:
    with _table_at(folder / name):
        text = read_table(files.read_bytes(folder, name), ["draw"]).fields
        table = text.apply(lambda column: pd.to_numeric(column.str.replace(",", "."), errors="coerce"))
        for title, column in table.items():
            refuse(~np.isfinite(column.astype(float)), str(title), "this is not a number.")
    return table.astype(float).astype({"draw": int}).reset_index(drop=True)
