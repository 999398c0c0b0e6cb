"""A file's own word that its times are not measurements."""

import re
from collections.abc import Sequence

from analysis.readers.headers import fold, words

ESTIMATED = "estimated"
_MEASURED = frozenset({"measured", "measurement", "imported", "实测"})
_ESTIMATE = re.compile(
    r"(?<![a-z])(?<!not )(estimate[ds]?|predicted|predictions?|simulated|modell?ed)(?![a-z])"
    "|估计|估算|预测|仿真"
)


def stated_kind(text: str) -> str:
    """Nothing for a measurement, `estimated` for any word that means so, and otherwise the text itself."""
    folded = fold(text)
    return ESTIMATED if _ESTIMATE.match(folded) else "" if folded in _MEASURED else folded


def is_kind(text: str) -> bool:
    return bool(text) and stated_kind(text) in ("", ESTIMATED, "published")


def says_estimated(remarks: str, time_headers: Sequence[str]) -> bool:
    """In a title `EST` is a time zone, so that short form counts only in a header."""
    abbreviated = any(not {"est", "pred", "sim"}.isdisjoint(words(header)) for header in time_headers)
    return abbreviated or _ESTIMATE.search(fold(" ".join([remarks, *time_headers]))) is not None
