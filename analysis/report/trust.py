"""Says how far an answer can be trusted.

A *caution* is a warning that may change the answer, so it is shown wherever the answer is.
"""

from collections.abc import Sequence
from math import isfinite

from analysis.formats import as_given, listed, percent, plural
from analysis.report.host import host_sentences
from analysis.report.notes import failures, once_each, reasons
from analysis.report.phrases import cell_time, speedup
from analysis.report.setting import Say
from analysis.results import WithGist
from analysis.stats.records import Attribution

_MOST_ANCHORINGS = 3
_MOST_WORDS_QUOTED = 12
_MISS_WORTH_SAYING = 1.1
# A run folder stores a caution only as text, so its gist is found by a phrase in it. The first match counts.
# When you reword such a caution, keep its old phrase here for older runs. test_trust.py lists who makes each.
_STORED_GISTS = {
    "": ("cells were timed", "--change"),  # of no weight in a caption
    "A change may hold several ideas": ("fewer versions were run", "part of the next step", "steps, so some"),
    "The split depends on the reconstruction": ("we rebuilt", "reconstruction"),
    "Torch operations are priced roughly": ("by its bytes", "fuse all of its function"),
    "The model is unsure of these kernels": ("is unsure",),
    "Waits for the host are left out": ("wait for the host",),
    "Some cells return another shape or type": ("not the same operation",),
    "Some cells differ on other inputs": ("no such inputs occur",),
    "The compiled code reads outside a tensor": ("A card can fault",),
    "Results were only weakly checked": ("The gate", "the gate"),
    "The device was not quiet": ("other process", "throttled", "MHz of its rated", "middle half"),
    "Some changed code was not compared": (
        "seen to compile",
        "--build left",
        "gets no credit",
        "seen to reach",
    ),
}


def cautions(found: Attribution) -> list[str]:
    return [*found.cautions, *failures(found), *reasons(found, ["not identifiable"])]


def gists(found: Attribution, say: Say = str.format) -> list[str]:
    """The cautions in a few words each, for a caption, which has no room for their causes and fixes."""
    told = [say("With the host's time, the speedups differ")] if host_sentences(found) else []
    told += [_gist(caution, say) for caution in found.cautions]
    return list(filter(None, dict.fromkeys(told)))


def _gist(caution: str, say: Say) -> str:
    """A caution with no known gist gives its first sentence, if that is short."""
    if isinstance(caution, WithGist):
        return say(caution.gist)
    for gist, phrases in _STORED_GISTS.items():
        if any(phrase in caution for phrase in phrases):
            return say(gist)
    opening = caution.partition(". ")[0].removesuffix(".")
    return opening if len(opening.split()) <= _MOST_WORDS_QUOTED and "--" not in opening else ""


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
