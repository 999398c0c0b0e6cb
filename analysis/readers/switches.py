"""Which toggles are on in each row, from on/off columns or from cell names such as `fuse+unroll`."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

import pandas as pd

from analysis.errors import AnalysisError
from analysis.formats import grouped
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
_ALL_OFF = re.compile(r"baseline( ?\(.*\))?|base|none|all[ _-]off|基线|基准|无优化")
_ALL_ON = re.compile(
    r"\+? ?((all|both|everything|the two)([ _-](on|three|four|opt\w+|of .*))?"
    r"|combined|.*together|(两者|全部).*)"
    r"( ?\((ours|final|full|best|new|proposed|this \w+)\))?"  # but not `all (no fuse)`
)
_TWO_ON = re.compile(r"\+? ?(both\b|the two\b|两者)")
# A header under which `fuse` names the cell that lacks it.
_TAKEN_OUT = re.compile(r"\b(removed?|disabled?|dropped|without|w/o|(left|taken) out|turned off)\b|去[掉除]")
# These name the baseline only where nothing else does.
_BEFORE = re.compile(
    r"before|old|original|main|master|naive|vanilla|ref(erence)?|(py)?torch|eager|..前|原始"
    r"|(before |without |pre[ -])(this |the )?(pr|patch|change|commit)"
)
_FULL = r"(all|full|ours|everything|完整|全部)( model| kernel| version|版|优化)?( ?\([^()]*\))?"
# A cell named by what it lacks: `w/o fuse`, `full - fuse`, `ours (no fuse)`.
_LACKS = re.compile(
    rf"(?i)({_FULL} |all(?=-))?\(?'?([-−–]|w/o |without |but |minus |no[ _-]|去掉|去除|无) ?(?P<names>.+?)\)?"
)
_BOTH = re.compile(r" ?(?:[&,]| and ) ?")


def _token(text: str) -> str:
    """The folded text, without what spreadsheets add: `1.00` and `1E+00` are `1`, and `'+1` is `+1`."""
    return re.sub(r"^([-+]?[01])([.,]0*)?(e[-+]?0+)?$", r"\1", re.sub("[−–—]", "-", fold(text).lstrip("'")))


def _states(column: pd.Series) -> dict[str, int | None]:
    tokens = {text: _token(text) for text in column.unique()}
    written = set(tokens.values()) - {""}
    if len(written) == 1 and written <= _TICKS:
        return {text: int(bool(token)) for text, token in tokens.items()}
    return {text: 1 if token in _ON else 0 if token in _OFF else None for text, token in tokens.items()}


def is_switch(column: pd.Series) -> bool:
    """Whether the column is on/off. A few other values are allowed here, and `read_switch` reports them."""
    states = column[column != ""].map(_states(column))
    if states.notna().all():
        return not states.empty and set(map(_token, column.unique())) - {""} != {"-"}
    return states.nunique() == 2 and states.notna().mean() > 0.5


def is_on(text: str) -> bool:
    return _token(text) in _ON


def is_off(text: str) -> bool:
    return _token(text) in _OFF


def is_baseline(text: str) -> bool:
    return bool(_ALL_OFF.fullmatch(fold(text).rstrip(".")))


def is_all_on(text: str) -> bool:
    return bool(_ALL_ON.fullmatch(fold(text).rstrip(".")))


def baseline_among(names: Collection[str]) -> str | None:
    before = [name for name in names if _BEFORE.fullmatch(fold(name))]
    return next(iter([*filter(is_baseline, names), *before]), None)


def read_switch(column: pd.Series) -> pd.Series:
    states = column.map(_states(column))
    for row, text in column[states.isna()].items():
        problem = f"{quoted(text) if text else 'an empty field'} is neither on nor off."
        raise field_error(
            row, column.name, f"{problem} Use {_SPELLINGS}, or list the toggles with --toggles."
        )
    if {"-1", "0"} <= set(map(_token, column.unique())):
        raise AnalysisError(f"The column {quoted(column.name)} holds both -1 and 0. Use {_SPELLINGS}.")
    return states.astype("int64")


def has_cell_names(column: pd.Series) -> bool:
    """Whether the texts show by themselves that they name cells."""
    names = [fold(text) for text in column.unique() if text]
    combined = any(re.fullmatch(r"([^\W\d][^+]*)?\+ ?[^\W\d].*|w/o .+", name) for name in names)
    ends = any(map(is_baseline, names)) or ALL_ON in names or "both" in names
    return len(names) > 1 and (combined or ends or bool(left_out(names)))


def toggles_named(texts: Iterable[str]) -> set[str]:
    """The folded names of the toggles in some cell names."""
    return {fold(part) for text in set(texts) for part in _parts(text) if part}


def ladder_steps(column: pd.Series) -> list[str]:
    """The texts in order, if they are a start and then `+ coalesce`, `+ prefetch`, each added to the last."""
    texts = list(dict.fromkeys(map(_step, column.unique())))
    if not (added := _added_steps(texts)):
        return []
    if not is_ladder(texts):
        raise AnalysisError(
            f"The column {quoted(column.name)} has steps such as {quoted(added[0])}, but is no ladder, where "
            "each row after the first adds a toggle with '+'. Spell out each cell: 'fuse', 'fuse+unroll'."
        )
    return texts


def is_step(text: str) -> bool:
    return _step(text).startswith("+")


def is_ladder(names: Sequence[str]) -> bool:
    texts = list(dict.fromkeys(map(_step, names)))
    added = _added_steps(texts)
    return bool(added) and added == texts[1:] and not any(map(is_all_on, added))


def _added_steps(texts: list[str]) -> list[str]:
    """The texts that start with `+`. Empty if a row such as `+a+b` shows that each adds to the baseline."""
    added = list(filter(is_step, texts))
    parts = [part for text in added for part in _BOTH.sub("+", text).split("+")[1:]]
    both = len(texts) == 4 and any(map(_TWO_ON.match, texts))
    return [] if both or len(set(map(str.strip, parts))) < len(parts) else added


def _step(text: str) -> str:
    return re.sub(r"^'?\+ ?", "+", fold(text)).rstrip(".")


def left_out(texts: Collection[str], known: Collection[str] = ()) -> dict[str, list[str]]:
    """What each cell lacks, if the cells are `full`, `w/o fuse`, `w/o unroll` and so on."""
    found = {text: _LACKS.fullmatch(text) for text in texts if not (is_baseline(text) or is_all_on(text))}
    lacks = {text: _parts(_BOTH.sub("+", match["names"])) for text, match in found.items() if match}
    lacks = {text: names for text, names in lacks.items() if fold(text) not in map(fold, known)}
    full = [text for text in texts if text not in lacks and re.fullmatch(_FULL, fold(text))]
    # Beside `all`, `no_mask` may well be a toggle.
    unsure = not known and ALL_ON in map(fold, full) and any(re.match("no[_-]", text) for text in lacks)
    if not lacks or not full or unsure:
        return {}
    every = [name for names in lacks.values() for name in names]
    return {text: names or every for text, names in lacks.items()} | {text: [] for text in full}


def read_cell_names(column: pd.Series, known: Sequence[str] = ()) -> pd.DataFrame:
    """One 0/1 column per toggle: the `known` ones, or else all that are named, in order of appearance."""
    if steps := ladder_steps(column):
        height = {text: steps.index(_step(text)) for text in column.unique()}
        names = {up: " and ".join(_parts(text)) for text, up in height.items() if up}
        return pd.DataFrame({name: (column.map(height) >= up).astype("int64") for up, name in names.items()})
    parts = {text: _parts(text) for text in column.unique()}
    if start := baseline_among([text for text in parts if fold(text) not in map(fold, known)]):
        parts[start] = []
    if lacks := left_out(list(parts), known):
        known = known or list(dict.fromkeys(name for names in lacks.values() for name in names))
        known = [*known, "the rest"] if len(known) == 1 and start else known
        for text, lacking in lacks.items():
            parts[text] = [name for name in known if fold(name) not in map(fold, lacking)]
    elif _TAKEN_OUT.search(fold(str(column.name)).replace("_", " ")):
        raise AnalysisError(
            f"The column {quoted(column.name)} seems to list what is off. Name the cells 'full', 'w/o fuse' "
            "and so on. If it lists what is on, call it 'cell'."
        )
    spelling = common_spellings(known or [part for named in parts.values() for part in named])
    check_toggles(list(spelling.values()))
    on = {text: set(map(fold, named)) for text, named in parts.items()}
    uses = Counter(name for names in set(map(frozenset, on.values())) for name in names)
    for text in on:
        if text not in lacks and (problem := _doubt(text, on, uses, set(map(fold, known)))):
            raise field_error(column.index[column == text][0], column.name, f"{quoted(text)} {problem}")
    on.update({text: set(spelling) for text in on if is_all_on(text)})
    return pd.DataFrame(
        {name: column.map({text: int(one in on[text]) for text in on}) for one, name in spelling.items()},
        index=column.index,
    )


def _doubt(text: str, on: dict[str, set[str]], uses: Counter[str], known: set[str]) -> str:
    """Why a name may not be what it seems: `fuse_pad` for `fuse+pad`, `slow` for `baseline`, or prose."""
    names = on[text]
    if known and names <= known:
        return ""
    if known:
        return f"names {listed(sorted(names - known))}, which is not among the toggles. See --toggles."
    if "" in names or any(_LACKS.fullmatch(name) and not re.match("no[_-]|无", name) for name in names):
        return "is no cell name. List the toggles that are on, as in 'fuse+unroll', or add a row 'full'."
    if len(names) > 1 and (" " not in text or min(uses[name] for name in names) > 1):
        return ""
    others = [other for other in on.values() if other and other != names]
    elsewhere = set().union(*others)
    negated = all(re.match("no[_-]", name) for name in uses or "-")
    two_of_more = _TWO_ON.match(fold(text)) and len(elsewhere) > 2
    if is_all_on(text) and (elsewhere in others or negated or two_of_more):
        return "could stand for more than one cell. Write out the toggles that it stands for."
    if len(names) > 1 and not any(other < names for other in others):
        return (
            "could be several toggles or a sentence. If it is toggles, list them all with --toggles. If each "
            "row adds a change to the row above, start each with '+'. Otherwise name it without '+'."
        )
    if len(names) != 1 or names <= elsewhere:
        return ""
    pieces = set(re.split(r"[\W_]+", fold(text))) - {"and", ""}
    if len(pieces) > 1 and pieces <= elsewhere:
        return "could be one toggle or several. Join toggles with '+', or list them all with --toggles."
    if any(len(other) > 1 for other in others) and all(on[one] or is_all_on(one) for one in on):
        return f"is combined with no other toggle. If it has them all off, name it '{BASELINE}'."
    return ""


def _parts(text: str) -> list[str]:
    """The toggles that a name lists."""
    bare = re.sub(r"(?i)^('?\+|only |with |w/ |仅)| only$", "", text.rstrip("."))
    parts = [" ".join(part.split()) for part in re.split("[+\uff0b]", bare)]
    return [part for part in parts if not (is_baseline(part) or is_all_on(text))]


def common_spellings(texts: Iterable[str]) -> dict[str, str]:
    """For each folded text, its commonest spelling, and among equals the one with fewest capitals."""
    counts = Counter(texts)
    spellings = grouped(counts, fold)
    return {one: max(group, key=lambda text: (counts[text], text)) for one, group in spellings.items()}


def check_toggles(names: Sequence[str]) -> None:
    if len(names) > MAX_TOGGLES:
        raise AnalysisError(
            f"There are {len(names)} toggles ({listed(names)}), and the limit is {MAX_TOGGLES}. "
            "Keep the rows in which some of them stay on or off."
        )
    if reserved := [name for name in names if fold(name) in RESERVED_NAMES]:
        raise AnalysisError(f"A toggle cannot be named {quoted(reserved[0])}. Rename it, or see --by.")


def cell_names(switches: pd.DataFrame) -> pd.Series:
    """Each row's cell: `baseline`, or the toggles that are on, joined by `+`."""
    bits = [1 << place for place in range(switches.shape[1])]
    codes = switches.dot(bits)
    names = {
        code: "+".join(name for name, bit in zip(switches.columns, bits, strict=True) if code & bit)
        for code in codes.unique()
    }
    return codes.map(names).replace("", BASELINE)
