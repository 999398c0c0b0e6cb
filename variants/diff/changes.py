"""What the user reads and types: each change's name, its hunks in words, and `--change`."""

import ast
import builtins
import itertools
import keyword
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import PurePosixPath

from variants.diff.files import Diff
from variants.diff.hunks import Hunk, LinePair
from variants.diff.lines import LIBRARIES
from variants.diff.ties import Hunks
from variants.diff.titles import MANY_LINES, authors_comment, file_name, is_large, main_hunk
from variants.errors import InputError

_SHORTEST_NAME, _LONGEST_PLACE, _LONGEST_NAME = 3, 22, 40
_NAME = re.compile(rf"[A-Za-z][A-Za-z0-9_]{{0,{_LONGEST_NAME - 1}}}")
_SMALL_WORDS = {"a", "an", "the", "to", "of", "in", "on", "for", "by", "with", "and", "at", "into"}
_SMALL_WORDS |= {"is", "it", "we", "this", "that", "which", "here"}
_COMMON_WORDS = {
    *LIBRARIES,
    *keyword.kwlist,
    *dir(builtins),
    "to",
    "self",
    "ctx",
    "args",
    "kwargs",
    "os",
    "environ",
    "setdefault",
    "const",
    "void",
    "auto",
    "define",
    "constexpr",
}


def named_changes(flags: Sequence[str], reserved: Collection[str]) -> dict[str, Hunks]:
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
        if twice := chosen & frozenset().union(*named.values()):
            raise InputError(f"--change {flag}: hunk {min(twice)} is in an earlier --change. Name it once.")
        named[name] = chosen
    return named


def check_numbers(named: Mapping[str, Hunks], hunks: Collection[int]) -> None:
    for name, chosen in named.items():
        if unknown := chosen.difference(hunks):
            raise InputError(
                f"--change {name}: there is no hunk {min(unknown)}. `ablate toggles`, with the same launcher "
                f"and --since, lists all {len(hunks)}."
            )


def names_of(
    changes: Sequence[Hunks], diff: Diff, named: Mapping[str, Hunks], reserved: Collection[str]
) -> list[str]:
    """A short name for each change: the user's, or words of its author's comment, or a word of its code."""
    names: list[str] = []
    for change in changes:
        given = "_and_".join(name for name, numbers in named.items() if numbers & change)[:_LONGEST_NAME]
        own = [diff.hunks[number] for number in sorted(change)]
        word, main = _telling_word(own), main_hunk(own)
        place = _word_for(main.place)
        placed = [f"{word}_in_{place}", f"{word}_line_{main.row}", f"line_{main.row}"]
        commented = authors_comment(own, diff)
        plain = [_name_from_comment(commented[1]), word] if commented else [word]
        candidates = [*(each for each in plain if len(each) >= _SHORTEST_NAME), *placed]
        names.append(given or first_free(candidates, [*names, *named, *reserved]))
    return names


def name_from(title: str) -> str:
    """The first words of a commit's title, without its tags."""
    return _first_words(re.sub(r"^(\[.*?\]\s*)+|^\S+: ", "", title))  # "[Perf] " or "fix: "


def _name_from_comment(comment: str) -> str:
    """Its heading, as in "Launch grid: …", or else its first words. Empty if it is not in English."""
    if not comment.removesuffix("…").isascii():
        return ""
    heading = comment.partition(": ")[0]
    return _first_words(heading if " " in heading else comment)


def _first_words(text: str) -> str:
    words = re.findall(r"[a-z][a-z0-9]*", text.lower().replace("'", ""))
    return "_".join([word for word in words if word not in _SMALL_WORDS][:3])


def first_free(candidates: Iterable[str], taken: Collection[str]) -> str:
    """The first that is a valid name and is not taken, or else `change_1` and so on."""
    numbered = (f"change_{number}" for number in itertools.count(1))
    return next(
        name for name in itertools.chain(candidates, numbered) if _NAME.fullmatch(name) and name not in taken
    )


def _telling_word(hunks: Sequence[Hunk]) -> str:
    """One word for these hunks.

    It is the function that they rewrite, a name that most of them add or drop, or what the main one sets.
    """
    main = main_hunk(hunks)
    if is_large(hunks) or main.is_a_file:
        return _word_for(main.place)
    if main.is_a_rename:
        return "rename"
    counts = Counter(word for hunk in hunks for word in _differing(hunk))
    candidates = ["loop" for pair in main.pairs if _changes_a_loop(pair)]
    candidates += [word for word, count in counts.most_common(1) if count > max(1, len(hunks) / 2)]
    line = main.lines[-1]
    keywords = re.findall(r"(\w+)=(?!=)", line.text)
    candidates += [word for word in keywords if line.is_a(ast.keyword) or word in _differing(main)]
    if not line.is_a(ast.For):
        candidates += [word for word in line.binds if len(word) >= _SHORTEST_NAME]
    candidates += [*_differing(main), *line.words, _word_for(main.place)]
    word = next((word.strip("._") for word in candidates if _is_name(word.strip("."))), "")
    if len(word) < _SHORTEST_NAME and main.lines[0].is_a(ast.If):
        return f"if_{word}"
    return _word_for(word) if len(word) > _LONGEST_PLACE else word


def _changes_a_loop(pair: LinePair) -> bool:
    """Whether it adds or removes a loop, or gives one another variable. A new bound is named by itself."""
    first, last = pair.lines[0], pair.lines[-1]
    return first.is_a(ast.For, ast.While) and (first is last or first.binds != last.binds)


def _word_for(place: str) -> str:
    """The first words of a function's name, or of a file's without its folder and suffix."""
    words = [word for word in re.split(r"[\W_]+", PurePosixPath(place).stem) if word not in ("", "kernel")]
    while words[1:] and len("_".join(words)) > _LONGEST_PLACE:
        del words[-2 if words[2:] else -1]  # the last often tells forward from backward
    return "_".join(words) or "kernel"


def _differing(hunk: Hunk) -> list[str]:
    dropped, added = hunk.differing_words
    return list(filter(_is_name, (*added, *dropped)))


def _is_name(word: str) -> bool:
    return word.isidentifier() and word not in _COMMON_WORDS


def in_words(numbers: Iterable[int]) -> str:
    """Such as "hunks 1, 3-5"."""
    ordered = sorted(numbers)
    runs = [[n for _, n in run] for _, run in itertools.groupby(enumerate(ordered), lambda at: at[1] - at[0])]
    spans = ", ".join(_first_few([f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs], 12))
    return f"{'hunks' if ordered[1:] else 'hunk'} {spans}"


def places_of(numbers: Iterable[int], hunks: Mapping[int, Hunk]) -> str:
    """The names of their files, or how many those are."""
    paths = dict.fromkeys(hunks[number].path for number in sorted(numbers))
    names = ", ".join(map(file_name, paths))
    return names if len(names) <= _LONGEST_NAME else f"{len(paths):,} files"


def signed_lines(hunk: Hunk) -> Sequence[str]:
    """Its first few lines, each after a - or a +."""
    if hunk.is_a_file:
        first = hunk.pairs[0]
        if first.old and first.new:
            return ["the whole file" if first.new.parent else "the file's name"]
        return ["+ the whole file" if first.new else "- the whole file"]
    signed = [*(("-", pair.old) for pair in hunk.pairs), *(("+", pair.new) for pair in hunk.pairs)]
    return _first_few([f"{sign} {' '.join(line.text.split())}" for sign, line in signed if line], MANY_LINES)


def _first_few(items: Sequence[str], limit: int) -> Sequence[str]:
    return items if len(items) <= limit else [*items[:limit], f"and {len(items) - limit} more"]
