"""Names that differ only in their version: `kernel_us_before` and `kernel_us_after`."""

import re
from collections.abc import Collection, Iterator

from analysis.readers.headers import fold, key, names_kernel_time
from analysis.readers.switches import baseline_among

_WORD = re.compile(r"优化[前后]|(?:(?!优化[前后])[^\W_])+")
_CHANGE = re.compile(r"(opt\w*|fusion|fix|(this )?(pr|patch|change))\b")
_PUNCTUATION = " _-/:.,()[]"


def versions_by_stem(names: Collection[str]) -> dict[str, dict[str, str]]:
    """Groups names by the *stem* that they share with a baseline's name, and gives each name's version.

    `norm_before` and `norm_after` give `{"norm": {"norm_before": "before", "norm_after": "after"}}`.
    """
    found = {}
    for start, end in dict.fromkeys(around for name in names for around in _around_baseline(name)):
        shape = re.compile(rf"{re.escape(start)}(.+){re.escape(end)}", re.IGNORECASE)
        own = {name: match[1] for name in names if (match := shape.fullmatch(name))}
        # `gemm_bias_before` is the baseline of another stem than `gemm`.
        stems = [around for name in own for around in _around_baseline(name) if around != (start, end)]
        longer = [around for around in stems if len("".join(around)) > len(start + end)]
        own = {name: part for name, part in own.items() if not any(_fits(name, *one) for one in longer)}
        if len(own) > 1 and baseline_among(list(own.values())):
            stem = " ".join(filter(None, (start.strip(_PUNCTUATION), end.strip(_PUNCTUATION))))
            found[stem] = own
    return found


def _fits(name: str, start: str, end: str) -> bool:
    return fold(name).startswith(fold(start)) and fold(name).endswith(fold(end))


def _around_baseline(name: str) -> Iterator[tuple[str, str]]:
    """What stands before and after each word of the name that could name the baseline."""
    for word in _WORD.finditer(name):
        start, end = name[: word.start()], name[word.end() :]
        # `main_loop` is a part of a kernel, and `before_sync` a point in it.
        is_part = fold(word[0]) in ("main", "master") and key(end)
        is_point = fold(word[0]) == "before" and not (names_kernel_time(end) or _CHANGE.match(key(end)))
        if baseline_among([word[0]]) and key(start + end) and not (is_part or is_point):
            yield start, end
