"""From a file to its text, however it was saved."""

import io
import re
import unicodedata
import warnings
import zipfile
from pathlib import Path

import pandas as pd
from charset_normalizer import from_bytes

from analysis.errors import AnalysisError
from analysis.results import MAX_FILE_BYTES

_EXPORT = 'Save the sheet with the times as CSV (in Excel: File > Save As > "CSV UTF-8") and pass that.'
_TOO_LARGE = f"larger than the limit of {MAX_FILE_BYTES // 1_000_000} MB"
_BINARY_FORMATS = {
    b"\xd0\xcf\x11\xe0": f"an old Excel or WPS workbook, or has a password. {_EXPORT}",
    b"\x1f\x8b": "compressed with gzip. Unpack it and pass the CSV or JSON file inside.",
    b"PAR1": "a Parquet file. Export it with DataFrame.to_csv and pass that.",
    b"SQLite format 3": "an SQLite database. From a profile, pass kernel_details.csv or op_summary_*.csv.",
    b"%PDF": "a PDF. Copy the table into a spreadsheet, save it as CSV and pass that.",
}
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "gb18030", "cp1252"]
# One sign in a short table is too little to tell the encoding by, so its garbled forms are spellings too.
_GARBLED = {
    sign.encode(saved_as).decode(read_as): sign
    for saved_as, read_as, signs in [("gb18030", "cp1252", "μs √ × ±"), ("cp1252", "gb18030", "µs")]
    for sign in signs.split()
}
_INVISIBLE = re.compile("[\ufeff\u200b\u200e\u200f\u2060\ufe0f\x1a]")
_CONTROL = re.compile("[\x00-\x08\x0e-\x19\x1c-\x1f]")
_NUL_PADDING = re.compile('(?<!\0)\0+(?=[,;\t"\r\n])')
_CODE_FENCE = re.compile(r"^```\w*$", re.MULTILINE)


def read_texts(path: Path) -> dict[str, str]:
    """A workbook's sheets by name, each as CSV, or any other file's text under no name."""
    data = _read_bytes(path)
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
            sheets = pd.read_excel(
                io.BytesIO(data), None, header=None, dtype=object, na_filter=False, engine="openpyxl"
            )
    except Exception as error:  # a damaged workbook fails in any of several parsers
        raise AnalysisError(f"The file cannot be read as an .xlsx workbook ({error}). {_EXPORT}") from None
    return {str(name): rows.to_csv(header=False, index=False) for name, rows in sheets.items()}


def decoded(data: bytes) -> str:
    for signature, advice in _BINARY_FORMATS.items():
        if data.startswith(signature):
            raise AnalysisError(f"The file is {advice}")
    # Tables of signs and digits look like noise, so noise rules out no encoding, and UTF-8 comes first.
    found = from_bytes(data, steps=1, threshold=10, cp_isolation=_ENCODINGS, preemptive_behaviour=False)
    best = max(found, key=lambda match: match.encoding == "utf_8" and match.chaos < 2, default=None)
    text = re.sub("|".join(_GARBLED), lambda match: _GARBLED[match[0]], _NUL_PADDING.sub("", str(best)))
    if best is None or _CONTROL.search(text):
        raise AnalysisError(f"The file is binary or damaged, not text. {_EXPORT}")
    return text


def _plain(text: str) -> str:
    text = re.sub("\r\r?\n|\r", "\n", _INVISIBLE.sub("", text))
    return unicodedata.normalize("NFC", _CODE_FENCE.sub("", text))


def _read_bytes(path: Path) -> bytes:
    too_large = AnalysisError(f"The file is {_TOO_LARGE}. Keep one row per cell and block, or split it.")
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise too_large
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)  # a pipe states no size
    except OSError as error:
        raise AnalysisError(f"The file cannot be read: {error.strerror}.") from None
    if len(data) > MAX_FILE_BYTES:
        raise too_large
    return data
