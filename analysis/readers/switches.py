"""Which toggles are on in each row, from on/off columns or from cell names such as `fuse+unroll`."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import pandas as pd

from analysis.errors import AnalysisError
from analysis.readers.headers import fold
from analysis.readers.wording import field_error, listed, quoted
from analysis.results import ALL_ON, BASELINE, MAX_TOGGLES, RESERVED_NAMES

_ON = frozenset(
    {"1", "+1", "+", "true", "t", "yes", "y", "on", "enabled", "wahr", "ja", "vrai", "oui", "是", "开"}
    | {"✓", "✔", "√", "✅", "☑", ":white_check_mark:", ":heavy_check_mark:"}
)
_OFF = frozenset(
    {"0", "-1", "-", "false", "f", "no", "n", "off", "disabled", "falsch", "nein", "faux", "non", "否", "关"}
    | {"✗", "✘", "×", "✕", "✖", "❌", "❎", "☐", ":x:"}
)
_TICKS = frozenset({"x", "✓", "✔", "√", "✅", ":white_check_mark:", ":heavy_check_mark:"})
_SPELLINGS = "0/1, -1/+1, true/false, yes/no or on/off"
_ALL_OFF_NAMES = frozenset({BASELINE, "base", "none", "all off", "all-off", "all_off"})
_ALL_ON_NAMES = frozenset({ALL_ON, "both", "all on", "all-on", "all_on"})
# Forms that name a cell by what it lacks, which would otherwise pass for a toggle's name.
_LEFT_OUT = re.compile(r"(-|all ?-|all but |w/o |without |no )")


def _token(text: str) -> str:
    """As typed, less what spreadsheets add: `1.00`, `1E+00`, `'+1`, `−1`."""
    return re.sub(r"^([-+]?[01])([.,]0*)?(e[-+]?0+)?$", r"\1", re.sub("[−–—]", "-", fold(text).lstrip("'")))


def _states(column: pd.Series) -> dict[str, int | None]:
    tokens = {text: _token(text) for text in column.unique()}
    written = set(tokens.values()) - {""}
    if len(written) == 1 and written <= _TICKS:
        return {text: int(bool(token)) for text, token in tokens.items()}
    return {text: 1 if token in _ON else 0 if token in _OFF else None for text, token in tokens.items()}


def is_switch(column: pd.Series) -> bool:
    """Whether the column is on/off, give or take slips that `read_switch` will name."""
    states = column[column != ""].map(_states(column))
    if states.notna().all():
        return not states.empty and set(map(_token, column.unique())) - {""} != {"-"}
    return states.nunique() == 2 and states.notna().mean() > 0.5


def is_on(text: str) -> bool:
    return _token(text) in _ON


def is_off(text: str) -> bool:
    return _token(text) in _OFF


def is_baseline(text: str) -> bool:
    return fold(text).rstrip(".") in _ALL_OFF_NAMES


def read_switch(column: pd.Series) -> pd.Series:
    states = column.map(_states(column))
    if states.isna().any():
        row = column.index[states.isna()][0]
        found = quoted(text) if (text := column[states.isna()].iloc[0]) else "an empty field"
        raise field_error(
            row,
            column.name,
            f"{found} is neither on nor off. Use {_SPELLINGS}, or list the toggles with --toggles.",
        )
    if {"-1", "0"} <= set(map(_token, column.unique())):
        raise AnalysisError(
            f"The column {quoted(column.name)} holds both -1 and 0, but a toggle has only two states. "
            f"Use {_SPELLINGS}."
        )
    return states.astype("int64")


def has_cell_names(column: pd.Series) -> bool:
    """Whether the texts show by themselves that they name cells."""
    names = [fold(text) for text in column.unique() if text]
    combined = any(re.fullmatch(r"([^\W\d][^+]*)?\+ ?[^\W\d].*", name) for name in names)
    return len(names) > 1 and (combined or not {*_ALL_OFF_NAMES, *_ALL_ON_NAMES}.isdisjoint(names))


def toggles_named(texts: Iterable[str]) -> set[str]:
    """The folded names of the toggles in some cell names."""
    parts = {fold(part) for text in set(texts) for part in _split(text)}
    return parts - _ALL_OFF_NAMES - _ALL_ON_NAMES - {""}


def ladder_steps(column: pd.Series) -> list[str]:
    """The texts in order, if they are a start and then `+ coalesce`, `+ prefetch`, each added to the last."""
    texts = list(dict.fromkeys(map(_step, column.unique())))
    added = [text for text in texts if text.startswith("+")]
    parts = [part for text in added for part in _split(text)[1:]]
    if not added or len(set(parts)) < len(parts):  # beside `+a+b`, `+a` and `+b` each add to the baseline
        return []
    if added != texts[1:]:
        raise AnalysisError(
            f"The column {quoted(column.name)} has steps such as {quoted(added[0])}, but is no ladder: only "
            "its first row, the baseline, may lack a '+'. Or spell out each cell, as in 'fuse+unroll'."
        )
    return texts


def _step(text: str) -> str:
    return re.sub(r"^'?\+ ?", "+", fold(text)).rstrip(".")


def read_cell_names(column: pd.Series, known: Sequence[str] = ()) -> pd.DataFrame:
    """One 0/1 column per toggle: the `known` ones, or else all that are named, in order of appearance."""
    if steps := ladder_steps(column):
        height = {text: steps.index(_step(text)) for text in column.unique()}
        names = {up: " and ".join(_split(text)[1:]) for text, up in height.items() if up}
        return pd.DataFrame({name: (column.map(height) >= up).astype("int64") for up, name in names.items()})
    parts = {text: _parts(column, text) for text in column.unique()}
    spelling = common_spellings(known or [part for named in parts.values() for part in named])
    check_toggles(list(spelling.values()))
    on = {text: set(map(fold, named)) for text, named in parts.items()}
    uses = Counter(name for names in set(map(frozenset, on.values())) for name in names)
    for text in on:
        if problem := _doubt(text, on, uses, set(map(fold, known))):
            raise field_error(column.index[column == text][0], column.name, f"{quoted(text)} {problem}")
    on.update({text: set(spelling) for text in on if _is_all_on(text)})
    return pd.DataFrame(
        {name: column.map({text: int(one in on[text]) for text in on}) for one, name in spelling.items()},
        index=column.index,
    )


def _doubt(text: str, on: dict[str, set[str]], uses: Counter[str], known: set[str]) -> str:
    """Why a name may not be what it seems: `fuse_pad` for `fuse+pad`, `naive` for `baseline`, or prose."""
    names = on[text]
    if known:
        return f"names {listed(sorted(names - known))}, which is not among the toggles." * bool(names - known)
    if len(names) > 1 and (" " not in text or min(uses[name] for name in names) > 1):
        return ""
    others = [other for other in on.values() if other and other != names]
    elsewhere = set().union(*others)
    if _is_all_on(text) and elsewhere in others:
        return "stands beside a cell that names every toggle. Write out the toggles that it stands for."
    if len(names) > 1 and not any(other < names for other in others):
        return (
            "could be several toggles or a sentence. If it is toggles, list them all with --toggles. If each "
            "row adds a change to the row above, start each with '+'. Otherwise name it without '+'."
        )
    if len(names) != 1 or names <= elsewhere:
        return ""
    pieces = set(re.split(r"[\W_]+", fold(text))) - {"and"}
    if len(pieces) > 1 and pieces <= elsewhere:
        return "could be one toggle or several. Join toggles with '+', or list them all with --toggles."
    if any(len(other) > 1 for other in others) and not any(map(is_baseline, on)):
        return f"is combined with no other toggle. If it has them all off, name it '{BASELINE}'."
    return ""


def _split(text: str) -> list[str]:
    return [" ".join(part.split()) for part in re.split("[+\uff0b]", text.rstrip("."))]


def _is_all_on(text: str) -> bool:
    return fold(text).rstrip(".") in _ALL_ON_NAMES


def _parts(column: pd.Series, text: str) -> list[str]:
    if _is_all_on(text):
        return []
    parts = _split(re.sub(r"^'?\+", "", text))
    if fold(text) not in _ALL_OFF_NAMES and any(not part or _LEFT_OUT.match(fold(part)) for part in parts):
        raise field_error(
            column.index[column == text][0],
            column.name,
            f"{quoted(text)} is no cell name. List every toggle that is on, as in 'fuse+unroll', "
            f"or write '{BASELINE}' or '{ALL_ON}'.",
        )
    return [part for part in parts if fold(part) not in _ALL_OFF_NAMES]


def common_spellings(texts: Iterable[str]) -> dict[str, str]:
    """For each folded text, its commonest spelling, and among equals the one with fewest capitals."""
    counts = Counter(texts)
    spellings: dict[str, list[str]] = {}
    for text in counts:
        spellings.setdefault(fold(text), []).append(text)
    return {one: max(group, key=lambda text: (counts[text], text)) for one, group in spellings.items()}


def check_toggles(names: Sequence[str]) -> None:
    if len(names) > MAX_TOGGLES:
        raise AnalysisError(
            f"There are {len(names)} toggles ({listed(names)}), and the limit is {MAX_TOGGLES}. "
            "Keep the rows in which some of them stay on or off."
        )
    for name in names:
        if fold(name) in RESERVED_NAMES:
            raise AnalysisError(
                f"A toggle cannot be named {quoted(name)}, which is reserved. Rename it, or see --by."
            )


def cell_names(switches: pd.DataFrame) -> pd.Series:
    """Each row's cell: `baseline`, or the toggles that are on, joined by `+`."""
    bits = [1 << place for place in range(switches.shape[1])]
    codes = switches.dot(bits)
    names = {
        code: "+".join(name for name, bit in zip(switches.columns, bits, strict=True) if code & bit)
        for code in codes.unique()
    }
    return codes.map(names).replace("", BASELINE)
