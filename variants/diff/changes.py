"""What the user reads and types: each change's name, its hunks in words, and `--change`."""

import ast
import builtins
import itertools
import keyword
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import PurePosixPath

from variants.diff.hunks import Hunk
from variants.diff.lines import LIBRARIES
from variants.diff.plain_text import WholeText
from variants.diff.ties import Hunks
from variants.errors import InputError

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,39}")
_MANY_LINES = 12
_SAY_NOTHING = {
    *LIBRARIES,
    *keyword.kwlist,
    *dir(builtins),
    "to",
    "os",
    "environ",
    "setdefault",
    "const",
    "void",
    "auto",
    "define",
}


def named_changes(
    flags: Sequence[str], hunks: Collection[int], reserved: Collection[str]
) -> dict[str, Hunks]:
    named: dict[str, Hunks] = {}
    for flag in flags:
        name, _, numbers = flag.partition("=")
        spans = [re.fullmatch(r"(\d{1,5})(-\d{1,5})?", part) for part in numbers.split(",")]  # 4 or 4-7
        if not _NAME.fullmatch(name) or not all(spans):
            raise InputError(
                f"--change {flag}: write a short name of letters, digits and _, then the numbers of its "
                "hunks, as in --change wide_tile=1,4,5."
            )
        ends = [sorted(map(int, span[0].split("-"))) for span in spans if span]
        chosen = frozenset(number for each in ends for number in range(each[0], each[-1] + 1))
        if name in named or name in reserved:
            raise InputError(f"--change {flag}: the name {name} is taken. Choose another.")
        if unknown := chosen.difference(hunks):
            raise InputError(
                f"--change {flag}: there is no hunk {min(unknown)}. `ablate toggles`, with the same launcher "
                f"and --since, lists all {len(hunks)}."
            )
        if twice := chosen & frozenset().union(*named.values()):
            raise InputError(f"--change {flag}: hunk {min(twice)} is in an earlier --change. Name it once.")
        named[name] = chosen
    return named


def names_of(
    changes: Sequence[Hunks], hunks: Mapping[int, Hunk], named: Mapping[str, Hunks], reserved: Collection[str]
) -> list[str]:
    names: list[str] = []
    for change in changes:
        given = "_and_".join(name for name, numbers in named.items() if numbers & change)[:40]
        own = [hunks[number] for number in sorted(change)]
        word = _telling_word(own)
        ideas = [word, f"{word}_in_{_word_for(own[0].place)}", f"{word}_{min(change)}", f"hunk_{min(change)}"]
        free = (idea for idea in ideas if _NAME.fullmatch(idea) and idea not in (*names, *named, *reserved))
        names.append(given or next(free, f"change_{len(names) + 1}_of_the_diff"))
    return names


def _telling_word(hunks: Sequence[Hunk]) -> str:
    """The function that they rewrite, a name that most of them add or drop, or what the largest sets."""
    largest = max(hunks, key=lambda hunk: len(hunk.pairs))
    if sum(len(hunk.pairs) for hunk in hunks) > _MANY_LINES or _is_a_file(largest):
        return _word_for(largest.place)
    counts = Counter(word for hunk in hunks for word in _differing(hunk))
    ideas = [word for word, count in counts.most_common(1) if count > max(1, len(hunks) / 2)]
    ideas += ["loop" for line in largest.lines if line.is_a(ast.For, ast.While)]
    line = largest.lines[-1]
    keywords = re.findall(r"(\w+)=(?!=)", line.text)
    ideas += [word for word in keywords if line.is_a(ast.keyword) or word in _differing(largest)]
    ideas += [*line.binds, *_differing(largest), *line.words, _word_for(largest.place)]
    return next((word.strip("._") for word in ideas if _is_name(word.strip("."))), "")


def _word_for(place: str) -> str:
    """A function's name, or a file's without its folder and suffix."""
    return re.sub(r"\W", "_", PurePosixPath(place).stem).strip("_")


def _is_a_file(hunk: Hunk) -> bool:
    """Whether it adds, removes or renames one, or replaces all of its text."""
    line = hunk.lines[0]
    return not line.parent or isinstance(line, WholeText)


def _differing(hunk: Hunk) -> list[str]:
    old = Counter(word for pair in hunk.pairs if pair.old for word in pair.old.words)
    new = Counter(word for pair in hunk.pairs if pair.new for word in pair.new.words)
    return list(filter(_is_name, (new - old) + (old - new)))


def _is_name(word: str) -> bool:
    return word.isidentifier() and word not in _SAY_NOTHING


def in_words(numbers: Iterable[int], hunks: Mapping[int, Hunk] | None = None) -> str:
    """Such as "hunks 1, 3-5", and with `hunks`, "in gate_kernel, gated" after that."""
    ordered = sorted(numbers)
    runs = [[n for _, n in run] for _, run in itertools.groupby(enumerate(ordered), lambda at: at[1] - at[0])]
    spans = ", ".join(_first_few([f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs], 12))
    places = ", ".join(_first_few(list(dict.fromkeys(hunks[n].place for n in ordered)), 6)) if hunks else ""
    return f"{'hunks' if ordered[1:] else 'hunk'} {spans}" + (f" in {places}" if places else "")


def signed_lines(hunk: Hunk) -> Sequence[str]:
    if _is_a_file(hunk):
        first = hunk.pairs[0]
        if first.old and first.new:
            return ["the whole file" if first.new.parent else "the file's name"]
        return ["+ the whole file" if first.new else "- the whole file"]
    signed = [*(("-", pair.old) for pair in hunk.pairs), *(("+", pair.new) for pair in hunk.pairs)]
    return _first_few([f"{sign} {' '.join(line.text.split())}" for sign, line in signed if line], _MANY_LINES)


def _first_few(items: Sequence[str], limit: int) -> Sequence[str]:
    return items if len(items) <= limit else [*items[:limit], f"and {len(items) - limit} more"]
