"""Numbers and times as people write them: either decimal mark, grouped digits, a unit after the value."""

import math
import re
from collections.abc import Iterable
from decimal import Decimal

import pandas as pd

from analysis.readers.headers import UNIT_EXPONENTS, UNITS, fold
from analysis.readers.wording import field_error, quoted

NO_VALUE = frozenset({"", "-", "--", "—", "–", "n/a", "#n/a", "na", "n.a.", "<na>", "nan", "null", "none"})
FAILURE = re.compile(
    r"^\W*\w*error\b(?! ?[<=≤:]? ?\d)"  # `RuntimeError`, but not `max error` or `error < 1e-3`
    r"|(?<!no )\b(fail(ed|ure|s)?|crash(ed|es)?|oom|out ?of ?(memory|resources)|timeout|timed out|wrong|^bad"
    r"|garbage|corrupt(ed)?"
    r"|incorrect|invalid|mismatch(e[ds])?|differs?|diverge[ds]|segfault|not (ok|close|equal)|no match|^ng)\b"
    r"|失败|(?<!无)(错误|异常)|超差|[不未](通过|一致|正确|达标|合格)|^[❌✗✘❎🔴] ?\w|\d ?[❌✗✘❎🔴]"
)
NOT_RUN = re.compile(r"skip(ped)?|missing|not run|unsupported")
# A number and its unit, then optionally a spread such as `± 0.2`, and a ratio such as `(1.5x)`.
_NUMBER = re.compile(
    r"(?P<sign>[-+−]?)(?P<digits>[.,]?\d(?:[\d.,'’ ]*\d)?\.?)(?P<power>e[-+−]?\d{1,3})? ?(?P<unit>[^\W\d_]*)"
    r"(?: ?\(?(?:±|\+/?-) ?[\d.,]+(?:e[-+]?\d+)? ?(?:%|(?P<spread_unit>[^\W\d_]*))\)?)?"
    r"(?: ?\([-+−]?[\d.,]+ ?[x×%]\))?"
)
_PLAIN = re.compile(r"\d+(\.\d+)?")
_EITHER_MARK = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")  # `1,234` and `1.234` may be grouped or decimal
_WITH_MARK = {
    ".": re.compile(r"(\d*|[1-9]\d{0,2}((,\d\d)*[,'’ ]\d{3})+)(\.\d*)?"),
    ",": re.compile(r"(\d*|[1-9]\d{0,2}([.'’ ]\d{3})+)(,\d+)?"),
}
# Sums and ratios of anything outside this range overflow, and no clock gives such a time.
_SHORTEST_US, _LONGEST_US = 1e-30, 1e30


def is_number(text: str) -> bool:
    """Whether the text is a number, bare or with a word, a spread or a ratio after it."""
    return _NUMBER.fullmatch(fold(text)) is not None


def value_unit(text: str) -> str:
    """The word after a number, such as `ms`, if there is one."""
    match = _NUMBER.fullmatch(fold(text))
    return (match["unit"] or match["spread_unit"] or "") if match else ""


def read_numbers(column: pd.Series, delimiter: str) -> pd.Series:
    """Bare numbers, with NaN where the column says that it has none."""
    parsed = _parse(column, delimiter)
    if worded := [text for text, (_, unit) in parsed.items() if unit]:
        raise _error(column, worded[0], "is not a number.")
    return column.map({text: float(value) for text, (value, _) in parsed.items()}).astype(float)


def read_times_us(column: pd.Series, exponent: int | None, delimiter: str) -> pd.Series:
    """Positive times, with NaN where a time is absent. A value's own unit comes before the header's."""
    if delimiter == "," and exponent is not None and all(map(_PLAIN.fullmatch, filter(None, column))):
        # What programs write needs none of the care below, which takes ten times as long.
        times_us = pd.Series(
            [float(f"{text}e{exponent}" if text else "nan") for text in column], column.index
        )
        if times_us.dropna().between(_SHORTEST_US, _LONGEST_US).all():
            return times_us
    values, parsed = {}, _parse(column, delimiter)
    signed = [text for text in parsed if fold(text).lstrip("'").startswith("+")]
    if 0 < len(signed) < len(parsed):
        raise _error(column, signed[0], "seems to be a difference from another time. Write the time itself.")
    for text, (value, unit) in parsed.items():
        if unit and unit not in UNIT_EXPONENTS:
            raise _error(column, text, f"has the unknown unit {quoted(unit)}. Use {UNITS}.")
        scale = UNIT_EXPONENTS.get(unit, exponent)
        if scale is None:
            problem = "has no unit, and the header's unit is absent or unknown."
            raise _error(column, text, f"{problem} Give it with --unit: {UNITS}.")
        if value <= 0:
            raise _error(column, text, "is not a positive time. If the cell failed, leave the time empty.")
        values[text] = float(value.scaleb(scale))
        if not _SHORTEST_US < values[text] < _LONGEST_US:
            raise _error(column, text, "is not a possible time.")
    return column.map(values).astype(float) if values else pd.Series(math.nan, index=column.index)


def decimal_mark(texts: Iterable[str], delimiter: str) -> str | None:
    """The decimal mark that some numbers show, if they show one."""
    digits = [match["digits"] for text in texts if (match := _NUMBER.fullmatch(fold(text)))]
    marks = {one: {mark for mark, form in _WITH_MARK.items() if form.fullmatch(one)} for one in digits}
    return _column_mark(marks, delimiter)


def _parse(column: pd.Series, delimiter: str) -> dict[str, tuple[Decimal, str]]:
    """Each distinct text's value and unit."""
    written = {text: found for text in column.unique() if (found := _split(column, text))}
    shared_mark = _column_mark({match["digits"]: marks for match, marks in written.values()}, delimiter)
    parsed = {}
    for text, (match, marks) in written.items():
        digits = match["digits"]
        mark = shared_mark if _EITHER_MARK.fullmatch(digits) and len(marks) == 2 else min(marks)
        if mark is None and "," in digits and UNIT_EXPONENTS.get(match["unit"]) == UNIT_EXPONENTS["ns"]:
            mark = "."  # no clock resolves a thousandth of a nanosecond
        if mark is None:
            whole, decimal = re.sub("[.,]", "", digits), digits.replace(",", ".")
            problem = f"could be {whole} or {decimal}, and the other values do not tell."
            raise _error(column, text, f"{problem} Write {whole} or {decimal}0.")
        digits = re.sub(rf"[^\d{mark}]", "", digits).replace(",", ".")
        value = Decimal(f"{match['sign']}{digits}{match['power'] or ''}".replace("−", "-"))
        parsed[text] = value, match["unit"] or match["spread_unit"] or ""
    return parsed


def _split(column: pd.Series, text: str) -> tuple[re.Match[str], set[str]] | None:
    """A number's parts, and the decimal marks under which its digits are a number."""
    folded = text if _PLAIN.fullmatch(text) else fold(text).lstrip("'")
    if folded in NO_VALUE or FAILURE.search(folded) or NOT_RUN.fullmatch(folded):
        return None
    match = _NUMBER.fullmatch(folded)
    marks = {mark for mark, form in _WITH_MARK.items() if match and form.fullmatch(match["digits"])}
    if not match or not marks:
        raise _error(column, text, "is not a number. Keep one number in each field, and remarks in a column.")
    if match["power"]:  # nobody groups the digits before an exponent
        marks = marks & set(match["digits"]) or marks
    return match, marks


def _column_mark(marks: dict[str, set[str]], delimiter: str) -> str | None:
    """The decimal mark of values such as 1,234, where the rest of the column or the delimiter settles it."""
    if shown := {min(possible) for possible in marks.values() if len(possible) == 1}:
        return shown.pop() if len(shown) == 1 else None
    used = {mark for digits in marks for mark in ".," if mark in digits}
    # Values under 1,000 with no mark suggest grouped digits: with fixed decimals, every value has a mark.
    could_be_grouped = 0 < max((len(digits) for digits in marks if digits.isdigit()), default=0) <= 3
    if used == {"."} and (delimiter == "," or not could_be_grouped):
        return "."
    # Spreadsheets separate fields with semicolons exactly where the comma is the decimal mark.
    return "," if used == {","} and delimiter == ";" and not could_be_grouped else None


def _error(column: pd.Series, text: str, problem: str) -> Exception:
    return field_error(column.index[column == text][0], column.name, f"{quoted(text)} {problem}")
