"""The columns of a user's table that say whether a row failed, whatever they are called."""

import re

import pandas as pd

from analysis.readers.headers import fold, key
from analysis.readers.numbers import FAILURE, NO_VALUE, NOT_RUN, is_number
from analysis.readers.switches import baseline_among, has_cell_names, is_off, is_on, is_switch

_PASS = re.compile(
    r"\W*(ok(ay)?|pass(ed|es)?|success(ful)?|done|correct|good|verified|match(e[ds])?|(all)?close"
    r"|成功|(精度)?(通过|达标|正常)|正确|一致|合格)\W*(\(.*\))?|[✅✓✔🟢] ?\(?[\d.e-]*\)?"
)
_CHECK = re.compile(r"\b(match|correct|accura|valid|verif|allclose|passe|ok\b)|^(pass|check)$|精度|正确|通过")
_STATUS = re.compile("status|ok|passed|correct(ness)?|success|allclose|verified|状态")
_FAULT = re.compile(
    r"((has|is|num|n) )?(fail(ed|ures?)|wrong|crashed|oom|errors?|exception|mismatch(es)?|nans?|skipped"
    r"|(exit|return) ?code)( occurred| message| count)?"
)
_DISTANCE = re.compile(r"\b(abs|rel|max|rms) ?(err|error|diff)\b")  # from a reference
_NOT_FINITE = frozenset({"nan", "inf"})
_TALLIED = re.compile(r"\b(pass|match|correct|tests?\b|checks?\b)")
_TALLY = re.compile(r"\d+ ?(/|of) ?\d+|[\d.]+ ?%")
_FULL_TALLY = re.compile(r"([1-9]\d*) ?(/|of) ?\1|100(\.0+)? ?%")  # `12/12`, `100%`


def check_job(column: pd.Series, wide: bool) -> str | None:
    """How a column reports failures, or None if it does not.

    `status` says which rows passed, `failure` which did not, and `distance` how far off each was. `notes` is
    text that may mention a failure, and `derived` is a number such as an error bar. `wide` says that the
    table has a column of times for each cell.
    """
    header, texts = key(str(column.name)), set(map(fold, column.unique())) - NO_VALUE
    numbers, switch = all(map(is_number, texts)), is_switch(column)
    if _DISTANCE.search(header) and is_number(column.iloc[0]) and _NOT_FINITE & {*map(fold, column.unique())}:
        return "distance"  # a NaN in the first row may only mark the reference itself
    if (
        _TALLIED.search(header)
        and all(map(_TALLY.fullmatch, texts))
        and any(map(_FULL_TALLY.fullmatch, texts))
    ):
        return "status"
    if _FAULT.fullmatch(header):  # or else an error bar, or the distance from a reference
        counts = "0" in texts and all(text.lstrip("-").isdecimal() for text in texts)
        return "failure" if switch or counts or not numbers else "derived"
    if switch:  # in the first row, usually the baseline's, a check is on and a toggle is off
        first_on = wide or is_on(column.iloc[0])
        return "status" if _STATUS.fullmatch(header) or (_CHECK.search(header) and first_on) else None
    if numbers or has_cell_names(column):
        return None
    if any(map(_PASS.fullmatch, texts)) or _STATUS.fullmatch(header):
        return "status"
    return "notes" if any(map(FAILURE.search, texts)) else None


def has_failed(text: str, job: str) -> bool:
    folded = fold(text)
    if job == "notes":
        return bool(FAILURE.search(folded) or NOT_RUN.fullmatch(folded))
    if job == "distance":
        return folded in _NOT_FINITE or bool(FAILURE.search(folded))
    if _TALLY.fullmatch(folded) and job == "status":
        return not _FULL_TALLY.fullmatch(folded)
    if job == "failure":
        return not (is_off(text) or folded in NO_VALUE or _PASS.fullmatch(folded))
    return not (folded in NO_VALUE or is_on(text) or _PASS.fullmatch(folded) or baseline_among([text]))
