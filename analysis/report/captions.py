"""What a grid's numbers are, in the words that every caption and sentence uses."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import is_dataclass, replace
from math import isfinite
from typing import Any

from analysis.errors import AnalysisError
from analysis.formats import UNKNOWN, as_given, distinct, plural, ranged, span
from analysis.report.setting import Say, describe_setting
from analysis.stats.contrasts import CONFIDENCE, SENSITIVITY_PERCENTILES
from analysis.stats.records import Attribution, Cell, Factor, Gain, Ratio, Verdict

MOST_WORDS = 50  # of a caption
_CHINESE = re.compile("[\\u3000-\\u9fff\\uff00-\\uffef]")  # characters and punctuation
_LONGEST_SLUG = 60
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
_NO_WIDTH = 1 + 1e-9  # the ends of a range that differ only by rounding


def interval_name(found: Attribution, say: Say = str.format) -> str:
    low, high = SENSITIVITY_PERCENTILES
    if found.interval == "sensitivity":
        return say("{level} range", level=f"{high - low}%")
    if found.interval == "confidence":
        return say("{level} confidence interval", level=f"{CONFIDENCE:.0%}")
    return "no interval"


def interval_heading(found: Attribution) -> str:
    return interval_name(found).replace("confidence interval", "CI")


def interval_method(found: Attribution) -> str:
    repeats = plural(found.repeats, found.design.removesuffix("s"))
    if found.interval == "sensitivity":
        return f"{interval_name(found)}s show the sensitivity to the model, over {repeats}"
    return f"{interval_name(found)}s over {repeats}" if found.interval == "confidence" else "no intervals"


def setting(
    found: Attribution, *, workload: bool = True, compiler: bool = True, say: Say = str.format
) -> str:
    subject = []
    if workload and found.workload not in ("", "default"):
        subject.append(say("workload {name}", name=found.workload))
    if found.kind == "anchored":
        subject.append(say("anchored to {kind} times", kind=say(found.anchor_word)))
    parts = [describe_setting(found, compiler=compiler, subject=subject, say=say)]
    if found.held_on:
        parts.append(say("{names} held on", names="+".join(found.held_on)))
    if found.is_outdated:
        parts.append(say("made with an older model"))
    if found.partial:
        parts.append(say("partial run"))
    return say(", ").join(parts)


def setting_alone(
    found: Attribution, *, workload: bool = True, compiler: bool = True, say: Say = str.format
) -> str:
    """For a figure or a table that leaves the report, so with the kernel and the workload's first sizes."""
    sizes = [f"{field}={value}" for field, value in found.workload_fields.items()][:2]
    named = "" if found.workload == "default" else found.workload
    size = say(", ").join(sizes) if sizes and "=" not in named else named
    subject = found.kernel
    if workload and size:
        subject = say("{kernel} ({sizes})", kernel=subject, sizes=size) if subject else size
    on_device = replace(found, target="") if found.device else found
    words = setting(on_device, workload=False, compiler=compiler, say=say)
    return say("{sentence}. ", sentence=subject) + words if subject else words


def shape(attributions: Sequence[Attribution]) -> str:
    """The workload's fields, or those that several workloads agree on."""
    # A 0 often stands for "derived from the others", and would read as a size.
    fields = [(k, v) for k, v in attributions[0].workload_fields.items() if v is False or v != 0]
    common = (f"{k}={v}" for k, v in fields if all(a.workload_fields.get(k) == v for a in attributions))
    return ", ".join(common)


def workload_names(series: Sequence[Attribution]) -> list[str]:
    """A workload that is named by its fields goes by those that vary in the series."""
    varying = [k for k in series[0].workload_fields if len({a.workload_fields.get(k) for a in series}) > 1]
    return [
        ",".join(f"{k}={a.workload_fields.get(k)}" for k in varying)
        if varying and "=" in a.workload
        else a.workload or a.label
        for a in series
    ]


def end_name(series: Sequence[Attribution]) -> str:
    """Of the cell that each workload's total runs to."""
    if series[0].levels:
        return "the fastest cell"
    return " or ".join(dict.fromkeys(spoken(found, found.end) for found in series))


def spoken(found: Attribution, cell: str) -> str:
    """A cell's name in a sentence. The ends of a diff have plainer ones."""
    if not found.diffs:
        return cell
    return {found.cells[0].name: "the old version", found.cells[-1].name: "the new version"}.get(cell, cell)


def factor_name(name: str, credit: Factor | Gain) -> str:
    """With the level that it moves to, if it has levels."""
    return f"{name}={credit.level}" if isinstance(credit, Factor) and credit.level is not None else name


def caption(found: Attribution) -> str:
    return f"{setting(found)}; {interval_method(found)}."


def speedup(value: Ratio) -> str:
    """'13×': its digits follow its range."""
    point = ranged(value.speedup, value.low, value.high, of_ratio=True)[0]
    return f"{point}×" if isfinite(value.speedup) else UNKNOWN


def bounds(value: Ratio) -> str:
    return span(*ranged(value.speedup, value.low, value.high, of_ratio=True)[1:])


def with_range(value: Ratio) -> str:
    """'13× (8 to 18)'."""
    return f"{speedup(value)} ({bounds(value)})" if value.high > _NO_WIDTH * value.low else speedup(value)


def quoted(value: Ratio, found: Attribution) -> str:
    """For a place that has no range beside it. Where the model is unsure, a speedup never stands alone."""
    return with_range(value) if found.unsure_cells else speedup(value)


def stated_range(value: Ratio, found: Attribution) -> str:
    """' (90% range 8 to 18)', or nothing."""
    return f" ({interval_heading(found)} {bounds(value)})" if value.high > _NO_WIDTH * value.low else ""


def change(value: Ratio, found: Attribution | None = None) -> str:
    """'1.34× slower'. With the grid, also its range."""
    word = "faster"
    if value.speedup < 1:
        word, value = "slower", value.inverse
    return f"{speedup(value)} {word}{stated_range(value, found) if found else ''}"


def no_sure_change(value: Ratio, found: Attribution, estimated: str = "") -> str:
    """It says why, where the range alone would seem to settle it."""
    said = f"not surely faster or slower, at {estimated}{speedup(value)}{stated_range(value, found)}"
    return f"{said}, since identical cells differ as much" if value.low > 1 or value.high < 1 else said


def time_and_bounds(cell: Cell) -> tuple[str, str]:
    point, low, high = ranged(cell.us, cell.low, cell.high)
    return point, span(low, high)


def cell_time(cell: Cell) -> str:
    return f"{time_and_bounds(cell)[0]} µs"


def answers_time(found: Attribution, name: str) -> str:
    """In µs. An anchor's has the digits that it was given with."""
    cell = found.cell(name)
    return as_given(round(cell.us, 6)) if found.is_given(name) else time_and_bounds(cell)[0]


def from_and_to(found: Attribution) -> str:
    """'140 → 51.3 µs', if both ends have times."""
    if not isfinite(found.speedup):
        return ""
    return f"{answers_time(found, found.start)} → {answers_time(found, found.end)} µs"


def within_a_caption(parts: Sequence[str], dispensable: Sequence[str]) -> list[str]:
    """The parts, less as many of the dispensable ones as it takes, in that order, to fit a caption."""
    kept = list(filter(None, parts))
    for part in dispensable:
        if _words(" ".join(kept)) > MOST_WORDS and part in kept:
            kept.remove(part)
    return kept


def _words(text: str) -> float:
    """A Chinese word has about two characters."""
    return len(_CHINESE.sub(" ", text).split()) + sum(map(str.isalpha, _CHINESE.findall(text))) / 2


def remark(verdict: Verdict) -> str:
    """The verdict, unless it is the plain gain that the number already shows."""
    return "" if verdict == "faster" else verdict


def relabelled(found: Attribution, labels: Mapping[str, str]) -> Attribution:
    """With the user's words for toggles, cells, workloads and other names, also inside a cell's name."""

    def part(name: str) -> str:
        factor, _, level = name.partition("=")
        if name in labels or not level or factor not in found.levels:
            return labels.get(name, name)
        return f"{renamed(factor)}={renamed(level) if level in found.levels[factor] else level}"

    def renamed(value: Any) -> Any:
        if isinstance(value, str):
            return labels.get(value) or "+".join(map(part, value.split("+")))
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


def file_suffixes(attributions: Sequence[Attribution]) -> list[str]:
    if len(attributions) == 1:
        return [""]
    slugs = [
        re.sub(r"[^A-Za-z0-9]+", "-", a.label)[:_LONGEST_SLUG].strip("-") or "grid" for a in attributions
    ]
    return distinct([f"-{slug}" for slug in slugs], "-{}")
