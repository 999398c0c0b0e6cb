"""draws.csv: the value of each of the model's constants in each draw of an estimate."""

import io

import numpy as np
import pandas as pd

from analysis.errors import AnalysisError
from analysis.folder.exports import csv_bytes
from analysis.folder.files import DamagedRun, FolderOrZip, read_bytes
from analysis.folder.schema import rounded
from analysis.folder.target import Setup
from analysis.readers.text import decoded


def draws_table(setup: Setup) -> bytes:
    rows = zip(*setup.draws.values(), strict=True)
    numbered = ((draw, *(rounded(value) for value in row)) for draw, row in enumerate(rows, start=1))
    return csv_bytes([("draw", *setup.draws), *numbered])


def read_draws(folder: FolderOrZip, name: str, count: int | None) -> pd.DataFrame:
    """Checks the table's values and not its hash, since a spreadsheet may have saved it again."""
    data = read_bytes(folder, name)
    try:
        text = decoded(data)
        delimiter = max(",;\t", key=text.partition("\n")[0].count)
        fields = pd.read_csv(io.StringIO(text), sep=delimiter, dtype=str).dropna(how="all")
        table = fields.apply(lambda column: column.str.replace(",", ".")).astype(float)
        table = table.astype({"draw": int}).reset_index(drop=True)
    except (AnalysisError, ValueError, KeyError):
        raise DamagedRun(folder / name, "is not the table of numbers that the run wrote") from None
    whole_rows = np.isfinite(table).all(axis=1).sum()
    if not whole_rows == len(table) == count:
        raise DamagedRun(folder / name, f"has {whole_rows:,} draws, and the run made {count}")
    return table
