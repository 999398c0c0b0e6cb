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


def check_job(column: pd.Series, wide: bool) -> str | None:
    """`status` for a column that says which rows passed, `failure` for one that says which did not."""
    header, texts = key(str(column.name)), set(map(fold, column.unique())) - NO_VALUE
    numbers, switch = all(map(is_number, texts)), is_switch(column)
    if _FAULT.fullmatch(header):  # or else an error bar, or the distance from a reference
        counts = "0" in texts and all(text.lstrip("-").isdecimal() for text in texts)
        return "failure" if switch or counts or not numbers else "derived"
    if switch:  # the baseline passes, and has its toggles off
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
    if job == "failure":
        return not (is_off(text) or folded in NO_VALUE or _PASS.fullmatch(folded))
    return not (folded in NO_VALUE or is_on(text) or _PASS.fullmatch(folded) or baseline_among([text]))
