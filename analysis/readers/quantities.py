"""Fields that hold more than a number: a time beside a rate, a rough time, or two times and an arrow."""

import re

import pandas as pd

from analysis.readers.headers import UNIT_EXPONENTS, fold, key, names_time, unit_exponent
from analysis.readers.numbers import is_number, value_unit
from analysis.readers.wording import listed

# A rate, a size or a ratio. Not a count: `40 ms / 10 calls` is a total, which may be over unequal counts.
_OTHER_QUANTITY = re.compile(
    r"[-+−]?[\d.,]+ ?([kmgtp]i?(b|bps|f|flops?|ops)|[^\W\d]+/s(ec)?|[x×%])( faster| slower| of peak| mfu)?"
)
# A slash, bar, comma or bracket before a number, or just a space after the time's unit.
_BETWEEN = re.compile(r"(?: ?[/|;@(\[] ?|, |(?<=\ds) ?|(?<=\d[ nuµμm]s) ?|(?<=\d [nuµμm]s) ?)(?=[-+−~≈]?\d)")
_TWO_UNITS = re.compile(r"(?P<name>.*?) ?[(\[](?P<first>[^ ]+?)(?: / |, |/(?!s\b))(?P<second>[^ ]+)[)\]]")
_RATE = re.compile(r"[kmgtp]i?(b ?/ ?s|bps|f$|flop|ops)")
_ROUGHLY = "~≈ "
_ARROW = re.compile(r" ?(?:→|⟶|-+>|=>) ?")
_RANGE = re.compile(r"\b(range|min|max|spread|ci)\b")  # under these, an arrow joins its two ends
_SAMPLE = 100


def is_time(text: str) -> bool:
    """Whether the text is a number with a unit of time."""
    return value_unit(text) in UNIT_EXPONENTS


def is_other_quantity(text: str) -> bool:
    return bool(_OTHER_QUANTITY.fullmatch(fold(text)))


def holds_time(text: str) -> bool:
    """Whether the text is a time, alone or among other numbers."""
    return any(map(is_time, _numbers(text)))


def _numbers(text: str) -> list[str]:
    """The numbers that the text is made of, each with its unit. Empty if it has anything else."""
    parts = [part for side in _ARROW.split(text) for part in _BETWEEN.split(side.rstrip(")]"))]
    parts = [part.strip(_ROUGHLY).rstrip(")]") for part in parts]
    return parts if all(is_number(part) or is_other_quantity(part) for part in parts) else []


def with_one_number_each(fields: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """The table with nothing but a time in each field that holds one, and sentences that say so."""
    columns, reading, trimmed = {}, [], []
    for header, column in fields.items():
        sample = [text for text in column.unique()[:_SAMPLE] if text]
        has_unit = unit_exponent(header) is not None
        if paired := _by_header_units(header, column):
            columns[paired[0]] = paired[1]
            trimmed.append(header)
        elif all(map(is_number, sample)) or not (names_time(header) or any(map(holds_time, sample))):
            columns[header] = column
        elif all(_sides(text, has_unit) for text in sample) and not _RANGE.search(key(header)):
            sides = {text: _sides(text, has_unit) or [text, text] for text in column.unique()}
            columns[f"{header} before"] = column.map({text: pair[0] for text, pair in sides.items()})
            columns[f"{header} after"] = column.map({text: pair[1] for text, pair in sides.items()})
            reading.append(f"Each field of {listed([header])} is the time before, then the time after.")
        else:
            columns[header] = column.map({text: _time_in(text, has_unit) for text in column.unique()})
            trimmed += [header] if (columns[header] != column).any() else []
    if trimmed:
        reading.append(f"Of each field in {listed(trimmed)}, only the time is used.")
    return pd.DataFrame(columns, dtype=object), reading


def _by_header_units(header: str, column: pd.Series) -> tuple[str, pd.Series] | None:
    """`40 / 700` under `new (ms / TFLOPS)` is `40` under `new (ms)`."""
    match = _TWO_UNITS.fullmatch(header)
    units = [fold(match["first"]), fold(match["second"])] if match else []
    places = [place for place, unit in enumerate(units) if unit in UNIT_EXPONENTS]
    if not match or len(places) != 1 or not _RATE.match(units[1 - places[0]]):
        return None
    pairs = {text: _numbers(text) for text in column.unique()}
    if {len(pair) for pair in pairs.values()} - {0} != {2}:
        return None
    times = {text: pair[places[0]] if pair else text for text, pair in pairs.items()}
    return f"{match['name']} ({units[places[0]]})", column.map(times)


def _time_in(text: str, header_has_unit: bool) -> str:
    """`40 ms` for `40 ms / 700 TF`. A text with no time, or with two, stays as it is."""
    times = [part for part in _numbers(text) if not is_other_quantity(part)]
    if is_number(text) or _ARROW.search(text) or len(times) != 1:
        return text
    return times[0] if header_has_unit or is_time(times[0]) else text


def _sides(text: str, header_has_unit: bool) -> list[str]:
    """`120 us` and `40 us` for `120 → 40 us`."""
    sides = [_time_in(side, header_has_unit=True) for side in _ARROW.split(text)]
    if len(sides) != 2 or not all(map(is_number, sides)):
        return []
    before, after = sides
    if header_has_unit or value_unit(before):
        return sides
    return [f"{before} {value_unit(after)}".strip(), after]
