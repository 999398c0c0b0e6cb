"""Showing names as the user wants them, with `--label` or a style's `[words]`."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import is_dataclass, replace
from typing import Any

from analysis.errors import AnalysisError
from analysis.results import WithGist
from analysis.stats.records import Attribution

# Fields whose words the code reads or that quote the user's code, which no label may change.
_NOT_NAMES = {
    "kind",
    "model_version",
    "interval",
    "design",
    "verdict",
    "status",
    "facts",
    "fact_units",
    "kernels",
    "fact",
    "code",
    "tuned",
    "diffs",
    "about_diff",
    "not_anchored",
}


def relabelled(found: Attribution, labels: Mapping[str, str]) -> Attribution:
    """With the user's words for toggles, cells, workloads and other names, also inside a cell's name."""

    def part(name: str) -> str:
        factor, _, level = name.partition("=")
        if name in labels or not level or factor not in found.levels:
            return labels.get(name, name)
        return f"{renamed(factor)}={renamed(level) if level in found.levels[factor] else level}"

    def renamed(value: Any) -> Any:
        if isinstance(value, str):
            text = labels.get(value) or "+".join(map(part, value.split("+")))
            return WithGist(text, value.gist) if isinstance(value, WithGist) else text
        if is_dataclass(value) and not isinstance(value, type):
            named = {key: item for key, item in vars(value).items() if key not in _NOT_NAMES}
            return replace(value, **{key: renamed(item) for key, item in named.items()})
        if isinstance(value, Mapping):
            return {renamed(key): renamed(item) for key, item in value.items()}
        return tuple(map(renamed, value)) if isinstance(value, tuple) else value

    if not labels:
        return found
    for names in (list(found.credits), [cell.name for cell in found.cells]):
        name, times_used = Counter(map(renamed, names)).most_common(1)[0]
        if times_used > 1:
            raise AnalysisError(f"With these labels two things would be called {name!r}. Change one --label.")
    diffs = {renamed(name): diff for name, diff in found.diffs.items()}
    about_diff = replace(found.about_diff, lumps=renamed(found.about_diff.lumps))
    return replace(renamed(found), diffs=diffs, about_diff=about_diff)
