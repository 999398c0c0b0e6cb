"""Says how far an answer can be trusted.

A *caution* is a warning that may change the answer, so it is shown wherever the answer is.
"""

import re
from collections.abc import Sequence
from math import isfinite

from analysis.formats import as_given, listed, percent, plural
from analysis.report.host import host_sentences
from analysis.report.notes import failures, once_each, reasons
from analysis.report.phrases import cell_time, speedup
from analysis.report.setting import Say
from analysis.stats.records import Attribution

_MOST_ANCHORINGS = 3
_MOST_WORDS_QUOTED = 12
_MISS_WORTH_SAYING = 1.1
# A caption has no room for a caution's cause and fix, so it gets a short form, the *gist*. Each key is a
# regular expression, and the first that is found in a caution gives its gist. An empty gist leaves it out.
_GISTS = {
    "run is partial|older model|cells were timed|--change": "",  # in the setting, or of no weight there
    "we rebuilt|reconstruction": "The split depends on the reconstruction",
    "no anchored split, as the model gives|same to the model": "The model misses the measured times",
    "no anchored split": "No estimate here is anchored",
    "standard deviations": "The ranges may be too narrow",
    "no confidence intervals": "There are no confidence intervals",
    "by its bytes|fuse all of its function": "Torch operations are priced roughly",
    "is unsure": "The model is unsure of these kernels",
    "wait for the host": "Waits for the host are left out",
    "not the same operation": "Some cells return another shape or type",
    "no such inputs occur": "Some cells differ on other inputs",
    "A card can fault": "The compiled code reads outside a tensor",
    "two timings of": "Repeated timings disagree",
    "[Tt]he gate": "Results were only weakly checked",
    "other process|throttled|drifted|middle half": "The device was not quiet",
    "seen to compile|--build left|gets no credit|seen to reach": "Some changed code was not compared",
}


def cautions(found: Attribution) -> list[str]:
    return [*found.cautions, *failures(found), *reasons(found, ["not identifiable"])]


def gists(found: Attribution, say: Say = str.format) -> list[str]:
    """The cautions in a few words each. One that `_GISTS` lacks gives its first sentence, if short."""
    told = [say("With the host's time, the speedups differ")] if host_sentences(found) else []
    for caution in found.cautions:
        opening = caution.partition(". ")[0].removesuffix(".")
        quotable = len(opening.split()) <= _MOST_WORDS_QUOTED and "--" not in opening
        matching = (gist and say(gist) for pattern, gist in _GISTS.items() if re.search(pattern, caution))
        told.append(next(matching, opening if quotable else ""))
    return list(filter(None, dict.fromkeys(told)))


def trust(members: Sequence[Attribution]) -> list[str]:
    """Sentences that say what the numbers rest on: anchors, the model alone, or repeated timings."""
    if anchorings := once_each(members, lambda found: [_anchoring(found)]):
        return list(anchorings[:_MOST_ANCHORINGS])
    if all(found.kind == "estimated" for found in members):
        return ["These are a model's estimates of the device's time alone. Only a card can confirm them."]
    if floors := [found.noise.floor for found in members if isfinite(found.noise.floor)]:
        repeats = plural(min(found.repeats for found in members), "time")
        return [f"Each cell was timed {repeats}. A difference under {percent(max(floors) - 1, 1)} is noise."]
    return []


def _anchoring(found: Attribution) -> str:
    if not (answer := found.anchored):
        return ""
    if answer.is_given(*(cell.name for cell in answer.cells)):
        return f"Every cell has a {found.anchor_word} time. On its own the model gives {_miss(found)}."
    moved = f"for the device alone, moved to agree with the {found.anchor_word} times"
    if answer.is_given(answer.start, answer.end):
        return f"The split is a model's estimate {moved}. On its own the model gives {_miss(found)}."
    misses = [
        f"{cell_time(found.cell(each.cell))} for the {as_given(each.us)} of {each.cell}"
        for each in found.anchors
    ]
    return f"These are a model's estimates {moved}. On its own the model gives {listed(misses, 3)}."


def _miss(found: Attribution) -> str:
    """The unanchored total, and how far it misses. The times' miss is added if that is larger."""
    over = found.speedup / found.answer.speedup
    said = speedup(found.total)
    if _times_off(over) >= _MISS_WORTH_SAYING:
        said += f", which is {_times_off(over):.2g} times too {'high' if over > 1 else 'low'}"
    worst = max(_times_off(each.ours_over_published) for each in found.anchors)
    if worst > max(_times_off(over), _MISS_WORTH_SAYING):
        said += f", and times that are up to {worst:.2g} times off"
    return said


def _times_off(ratio: float) -> float:
    return max(ratio, 1 / ratio)
