"""A caption says what was timed, where and with which kind of interval, in a limited number of words."""

import re
from collections.abc import Sequence
from dataclasses import replace

from analysis.formats import plural
from analysis.report.setting import Say, describe_setting
from analysis.stats.contrasts import CONFIDENCE, SENSITIVITY_PERCENTILES
from analysis.stats.records import Attribution

MOST_WORDS = 50  # of a caption
_CHINESE = re.compile("[\\u3000-\\u9fff\\uff00-\\uffef]")  # characters and punctuation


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
    """The setting for a figure or table that is used alone, so it names the kernel and its first sizes."""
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


def caption(found: Attribution) -> str:
    return f"{setting(found)}; {interval_method(found)}."


def within_a_caption(parts: Sequence[str], dispensable: Sequence[str]) -> list[str]:
    """Drops the dispensable parts, in their order, until the rest fits a caption."""
    kept = list(filter(None, parts))
    for part in dispensable:
        if _words(" ".join(kept)) > MOST_WORDS and part in kept:
            kept.remove(part)
    return kept


def _words(text: str) -> float:
    """The number of words, counting two Chinese characters as one."""
    return len(_CHINESE.sub(" ", text).split()) + sum(map(str.isalpha, _CHINESE.findall(text))) / 2
