"""From a file's bytes to its text, however it was saved."""

import codecs
import re
import unicodedata
from pathlib import Path

from analysis.errors import AnalysisError
from analysis.results import MAX_FILE_BYTES

_EXPORT = 'Save the sheet with the times as CSV (in Excel: File > Save As > "CSV UTF-8") and pass that.'
_BINARY_FORMATS = {
    b"PK\x03\x04": f"an Excel or OpenDocument workbook, or a zip archive. {_EXPORT}",
    b"\xd0\xcf\x11\xe0": f"an Excel or WPS workbook. {_EXPORT}",
    b"\x1f\x8b": "compressed with gzip. Unpack it and pass the CSV or JSON file inside.",
    b"PAR1": "a Parquet file. Export it with DataFrame.to_csv and pass that.",
    b"SQLite format 3": "an SQLite database. From a profile, pass kernel_details.csv or op_summary_*.csv.",
    b"%PDF": "a PDF. Copy the table into a spreadsheet, save it as CSV and pass that.",
}
# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_INVISIBLE = re.compile("[\ufeff\u200b\u200e\u200f\u2060\x1a]")
_CONTROL = re.compile("[\x00-\x08\x0e-\x19\x1c-\x1f]")
_NUL_PADDING = re.compile('(?<!\0)\0+(?=[,;\t"\r\n])')
_CODE_FENCE = re.compile(r"^```\w*$", re.MULTILINE)
_SAMPLE_BYTES = 65_536


def read_text(path: Path) -> str:
    """The file's text, with newlines as `\\n` and without invisible marks."""
    data = _read_bytes(path)
    for signature, advice in _BINARY_FORMATS.items():
        if data.startswith(signature):
            raise AnalysisError(f"The file is {advice}")
    try:
        text = data.decode(_encoding(data))
    except UnicodeDecodeError as error:
        raise AnalysisError(
            f"The file is binary, damaged or in mixed encodings (at byte {error.start}). {_EXPORT}"
        ) from None
    text = _NUL_PADDING.sub("", text)
    if _CONTROL.search(text):
        raise AnalysisError(f"The file is binary or damaged, not text. {_EXPORT}")
    text = _INVISIBLE.sub("", text).replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    text = _CODE_FENCE.sub("", text)
    if not text.strip():
        raise AnalysisError("The file is empty.")
    return unicodedata.normalize("NFC", text)


def _read_bytes(path: Path) -> bytes:
    too_large = AnalysisError(
        f"The file is larger than the limit of {MAX_FILE_BYTES // 1_000_000} MB. "
        "Keep one row per cell and block, or split the file by workload."
    )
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


def _encoding(data: bytes) -> str:
    for mark, encoding in _MARKS.items():
        if data.startswith(mark):
            return encoding
    even, odd = data[0:_SAMPLE_BYTES:2], data[1:_SAMPLE_BYTES:2]
    if abs(odd.count(0) - even.count(0)) > len(even) / 3:
        return "utf-16-le" if odd.count(0) > even.count(0) else "utf-16-be"
    if _decodes(data, "utf-8"):
        return "utf-8"
    # Detectors fail on a short table with one such character: Windows-1252's "µs" is also valid GBK.
    # Western letters stand alone or in pairs inside a word; Chinese characters come in runs of byte pairs.
    sample = data[:_SAMPLE_BYTES]
    runs = len(re.findall(rb"[\x80-\xff]+", sample))
    western = len(re.findall(rb"(?<![\x80-\xff])[\x80-\xff](?![\x80-\xff])|[a-z][\xc0-\xff]{2}[a-z]", sample))
    if western > runs / 2:
        return "cp1252"
    if _decodes(data, "gb2312") or b"\0" in sample:
        return "gb18030"
    from charset_normalizer import from_bytes

    best = from_bytes(data, cp_isolation=["gb18030", "big5", "cp932", "cp1251", "cp1252"]).best()
    return best.encoding if best else "gb18030"


def _decodes(data: bytes, encoding: str) -> bool:
    try:
        data.decode(encoding)
    except UnicodeDecodeError:
        return False
    return True
