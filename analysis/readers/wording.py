"""Users' text inside messages."""

from collections.abc import Iterable

from analysis.errors import AnalysisError

_LONGEST_QUOTE = 60


def quoted(text: object) -> str:
    plain = str(text)
    return repr(plain if len(plain) <= _LONGEST_QUOTE else plain[:_LONGEST_QUOTE] + "...")


def listed(names: Iterable[object], most: int = 8) -> str:
    names = list(names)
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(quoted(name) for name in names[:most]) + more


def field_error(row: object, column: object, problem: str) -> AnalysisError:
    return AnalysisError(f"In row {row}, column {quoted(column)}: {problem}")
