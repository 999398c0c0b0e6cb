"""Compares what two cells return, apart from its values: keys, counts, shapes, types and changed inputs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from analysis.formats import listed
from study.gate.observation import Observation
from study.gate.probe import ResultTensors
from variants.launcher.tensors import type_name

_MOST_NAMED = 4


def in_order_of(right: Observation, observed: Observation) -> Observation:
    """`observed` with its results in the order of `right`'s, if both have the same keys or fields."""
    ours, theirs = observed.structure.keys, right.structure.keys
    if ours == theirs or sorted(ours) != sorted(theirs):
        return observed
    unmatched = {key: [place for place, own in enumerate(ours) if own == key] for key in ours}
    order = [unmatched[key].pop(0) for key in theirs]
    items = list(observed.returned.items())
    returned = dict([*(items[place] for place in order), *items[len(order) :]])  # gradients come last
    kinds = [observed.structure.kinds[place] for place in order]
    return replace(
        observed, returned=returned, structure=replace(observed.structure, keys=theirs, kinds=kinds)
    )


def returned_faults(
    observed: Observation, right: Observation, results: ResultTensors, source: str
) -> Iterator[str]:
    """How the keys, number, sizes or labels of what was returned differ from the right ones.

    `results` has only those of `observed` whose number of elements is right.
    """
    ours, theirs = (set(filter(None, each.structure.keys)) for each in (observed, right))
    if ours and theirs and ours != theirs:
        yield f"it returns {_short_list(ours)}, and {source} returns {_short_list(theirs)}"
    elif len(observed.returned) != len(right.returned):
        yield f"it returns {len(observed.returned)} results, and {source} returns {len(right.returned)}"
    else:
        for place, ((name, got), want) in enumerate(
            zip(observed.returned.items(), right.returned.values(), strict=True)
        ):
            if place not in results:
                yield f"{name}: its shape is {list(got.shape)}, and that of {source} is {list(want.shape)}"
    if sorted(observed.structure.labels) != sorted(right.structure.labels):
        own, other = set(observed.structure.labels), set(right.structure.labels)
        ours, theirs = own - other or own, other - own or other
        yield f"its result holds {_short_list(ours)}, where that of {source} holds {_short_list(theirs)}"


def input_faults(observed: Observation, right: Observation, wanted: ResultTensors) -> Iterator[str]:
    """Messages for the launcher's tensors that only one of the cell and the baseline changes."""
    for name in sorted(right.unchanged & observed.changed.keys()):
        fix = "Let all cells overwrite it, or none"
        yield f"{observed.shown(name)}: changed, but the baseline leaves it alone. {fix}"
    for name in sorted(left := observed.unchanged & wanted.keys()):
        yield f"{right.shown(name)}: left alone, but the baseline changes it, which counts as a result"
    if wanted and not (
        wanted.keys() & observed.changed.keys() or observed.returned or right.returned or left
    ):
        yield "it changes none of the tensors that the baseline does. Return the results"


def other_forms(observed: Observation, baseline: Observation) -> Iterator[str]:
    """Each result whose type or shape is not the baseline's. A Python number has neither."""
    observed = in_order_of(baseline, observed)
    numbers = {
        place
        for each in (observed, baseline)
        for place, kind in enumerate(each.structure.kinds)
        if kind == "python"
    }
    for place, (got, (name, want)) in enumerate(
        zip(observed.returned.values(), baseline.returned.items(), strict=False)
    ):
        if place not in numbers and got.dtype != want.dtype:
            yield f"{name} is {type_name(got)}, not {type_name(want)}"
        if place not in numbers and got.shape != want.shape:
            yield f"{name} has the shape {list(got.shape)}, not {list(want.shape)}"


def _short_list(texts: set[str]) -> str:
    return listed([repr(text[:40]) for text in sorted(texts)], _MOST_NAMED) or "nothing else"
