"""From a file to its text, however it was saved."""

import io
import re
import unicodedata
import warnings
import zipfile
from pathlib import Path

import openpyxl
import pandas as pd
from charset_normalizer import from_bytes

from analysis.errors import AnalysisError
from analysis.results import MAX_FILE_BYTES

_EXPORT = 'Save the sheet with the times as CSV (in Excel: File > Save As > "CSV UTF-8") and pass that.'
_TOO_LARGE = f"larger than the limit of {MAX_FILE_BYTES // 1_000_000} MB"
# Formats that we cannot read, by how their first bytes look, with the advice for each.
_OTHER_FORMATS = {
    rb"\xd0\xcf\x11\xe0": f"an old Excel or WPS workbook, or has a password. {_EXPORT}",
    rb"\x1f\x8b": "compressed with gzip. Unpack it and pass the CSV or JSON file inside.",
    rb"PAR1": "a Parquet file. Export it with DataFrame.to_csv and pass that.",
    rb"SQLite format 3": "an SQLite database. Pass kernel_details.csv, or save 'nsys stats --format csv'.",
    rb"%PDF": "a PDF. Copy the table into a spreadsheet, save it as CSV and pass that.",
    rb"(?i)\W*<(\?xml|!doctype|html|table|div)": "HTML or XML. Save its table as CSV and pass that.",
    rb"(?s).*\\(begin\{(tabu|longtable)|[tm]\w+rule|hline)": "LaTeX. Save its table as CSV or Markdown.",
    rb"(?s).*\n +Section: ": "Nsight Compute's report, with a table for each launch. Save it with --csv.",
}
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "gb18030", "cp1252"]
# Characters of no width, and a terminal's colour codes.
_INVISIBLE = re.compile("[\ufeff\u200b\u200e\u200f\u2060\ufe0f\x1a]|\x1b\\[[0-9;]*m")
_CONTROL = re.compile("[\x00-\x08\x0e-\x19\x1c-\x1f]")
_CODE_FENCE = re.compile(r"^```\w*$", re.MULTILINE)


def read_texts(path: Path) -> dict[str, str]:
    """A workbook's sheets by name, each as CSV, or any other file's text under no name."""
    data = _read_bytes(path)
    for signature, advice in _OTHER_FORMATS.items():
        if re.match(signature, data[:10_000]):
            raise AnalysisError(f"The file is {advice}")
    texts = _sheets(data) if data.startswith(b"PK\x03\x04") else {"": decoded(data)}
    texts = {name: _plain(text) for name, text in texts.items()}
    if not any(map(str.strip, texts.values())):
        raise AnalysisError("The file is empty.")
    return texts


def _sheets(data: bytes) -> dict[str, str]:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive, warnings.catch_warnings():
            if sum(member.file_size for member in archive.infolist()) > MAX_FILE_BYTES:
                raise AnalysisError(f"unpacked, it is {_TOO_LARGE}")
            warnings.simplefilter("ignore")  # about styles and other things that hold no values
            book = openpyxl.load_workbook(io.BytesIO(data), data_only=True)
            sheets = pd.read_excel(book, None, header=None, dtype=object, na_filter=False, engine="openpyxl")
        for name, rows in sheets.items():
            for column, top, _, bottom in (area.bounds for area in book[name].merged_cells.ranges):
                rows.iloc[top:bottom, column - 1 : column] = book[name].cell(top, column).value
    except Exception as error:  # a damaged workbook fails in any of several parsers
        raise AnalysisError(f"The file cannot be read as an .xlsx workbook ({error}). {_EXPORT}") from None
    return {str(name): rows.to_csv(header=False, index=False) for name, rows in sheets.items()}


def decoded(data: bytes) -> str:
    """The text, in the likeliest encoding.

    charset_normalizer ranks encodings by how much the text looks like prose, and a table does not. So its
    threshold is set too high to rule any out. And valid UTF-8 is taken first, since the library's own `best`
    reads a table with ✓ or ± as Windows-1252.
    """
    found = from_bytes(data, steps=1, threshold=10, cp_isolation=_ENCODINGS, preemptive_behaviour=False)
    best = max(found, key=lambda match: match.encoding == "utf_8" and match.chaos < 2, default=None)
    if best is None or _CONTROL.search(str(best)):
        raise AnalysisError("The file is binary or damaged, not text. Export its times as CSV and pass that.")
    return str(best)


def _plain(text: str) -> str:
    """With plain line ends and column bars, and without invisible characters or Markdown's code fences."""
    text = re.sub("\r\r?\n|\r", "\n", _INVISIBLE.sub("", re.sub("[│┃║]", "|", text)))
    return unicodedata.normalize("NFC", _CODE_FENCE.sub("", text))


def _read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)  # a pipe states no size
    except OSError as error:
        raise AnalysisError(f"The file cannot be read: {error.strerror}.") from None
    if len(data) > MAX_FILE_BYTES:
        raise AnalysisError(f"The file is {_TOO_LARGE}. Keep one row per cell and block, or split it.")
    return data
