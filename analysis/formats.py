"""Numbers and lists as they are printed."""

from collections.abc import Callable, Iterable, Sequence
from math import floor, isfinite, log10
from typing import TypeVar

UNKNOWN = "–"
COMPILER_PROGRAM = "bishengir-compile"  # a run's version line for this program gives the compiler's date
_Item = TypeVar("_Item")
_Key = TypeVar("_Key")


def number(value: float, digits: int = 3) -> str:
    if not isfinite(value):
        return UNKNOWN
    if abs(value) < 1e-9:
        return "0"
    rounded = float(f"{value:.{digits}g}")
    decimals = max(0, digits - 1 - floor(log10(abs(rounded))))
    return f"{value:,.{decimals}f}".replace("-", "−")


def count(value: float) -> str:
    return f"{value:,.0f}" if isfinite(value) and value == round(value) else number(value)


def rough_count(value: float) -> str:
    for size, word in ((1e9, "billion"), (1e6, "million")):
        if value >= size:
            return f"{number(value / size)} {word}"
    return count(round(value)) if isfinite(value) else UNKNOWN


def tiny(value: float) -> str:
    """Scientific notation, for a number such as a relative error."""
    if not isfinite(value):
        return UNKNOWN
    return f"{value:.1e}".replace("e-0", "e-") if value else "0"


def bytes_text(value: float) -> str:
    for size, unit in ((1e9, "GB"), (1e6, "MB"), (1e3, "kB")):
        if value >= size:
            return f"{number(value / size)} {unit}"
    return f"{count(value)} B" if isfinite(value) else UNKNOWN


def ratio(value: float) -> str:
    """Near 1, what matters is the distance from 1, so there is one more digit."""
    return f"{value:.3f}" if 0.9995 <= value < 1.0995 else number(value)


def times(value: float) -> str:
    return f"{ratio(value)}×" if isfinite(value) else UNKNOWN


def micros(value: float) -> str:
    return f"{number(value)} µs" if isfinite(value) else UNKNOWN


def percent(fraction: float, decimals: int = 0) -> str:
    if not isfinite(fraction):
        return UNKNOWN
    return f"{round(100 * fraction, decimals) + 0.0:.{decimals}f}%".replace("-", "−")


def span(low: str, high: str) -> str:
    return UNKNOWN if UNKNOWN in (low, high) else f"{low} to {high}"


def between(low: float, high: float) -> str:
    """With one more digit if the two ends would look the same."""
    digits = 4 if number(low) == number(high) and number(low, 4) != number(high, 4) else 3
    return span(number(low, digits), number(high, digits))


def ranged(point: float, low: float, high: float, *, of_ratio: bool = False) -> tuple[str, str, str]:
    """A positive number and its range, rounded to the precision that the range allows: 13, 8 and 18.

    The number keeps two significant digits, and no ratio is rounded to a bare 1.
    """
    if 0 < low < high and isfinite(high) and (needed := -_decade((high - low) / 2)) <= 2 - _decade(point):

        def rounded(value: float) -> str:
            decimals = max(needed, 1 - _decade(max(value, point)), -_decade(value))
            if of_ratio and round(value, decimals) == 1:
                decimals = max(decimals, 2)
            return f"{round(value, decimals):,.{max(0, decimals)}f}"

        return rounded(point), rounded(low), rounded(high)
    shown = ratio if of_ratio else number
    if shown(low) == shown(high) and number(low, 4) != number(high, 4):
        return shown(point), number(low, 4), number(high, 4)
    return shown(point), shown(low), shown(high)


def _decade(value: float) -> int:
    return floor(log10(value))


def as_given(value: float) -> str:
    """Somebody else's figure, with no digit added."""
    return f"{value:,.10g}"


def plural(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def listed(items: Sequence[str], most: int = 12) -> str:
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1:,} more"]
    return " and ".join(items) if len(items) < 3 else f"{', '.join(items[:-1])} and {items[-1]}"


def grouped(items: Iterable[_Item], key: Callable[[_Item], _Key]) -> dict[_Key, list[_Item]]:
    groups: dict[_Key, list[_Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def printable(text: str) -> str:
    """One line, with no control characters to steer a terminal or break a file."""
    return "".join(char if char.isprintable() else " " for char in text)


def distinct(names: Sequence[str], suffix: str) -> list[str]:
    """Adds a number to each repeated name. Letter case is ignored, as some file systems ignore it."""
    taken: set[str] = set()
    found = []
    for name in names:
        candidate, number = name, 1
        while candidate.casefold() in taken:
            number += 1
            candidate = name + suffix.format(number)
        taken.add(candidate.casefold())
        found.append(candidate)
    return found
