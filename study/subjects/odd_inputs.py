"""Tries inputs that the launcher never makes, such as large or negative ones.

Only the user knows whether such inputs can occur. So a cell that differs from the baseline on them keeps its
time, and the report adds a caution.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

import torch

from analysis.formats import listed
from study.gate.baseline import wanted_results
from study.gate.elements import in_rows, numbers, sample
from study.gate.observation import Disturbance, InputEdit, Observation, Observe, scale
from study.gate.probe import Probe
from study.gate.sketch import Sketch, differs_grossly, overflow
from study.gate.structure import in_order_of
from study.gate.values import InputValues
from study.subjects.messages import OddTrial, OddTrials
from study.subjects.watched_call import WatchedCall
from variants.errors import AblationError
from variants.launcher.draws import LARGER

_MOST_NAMED = 3
_SAMPLE_STRIDE = 17  # a sketch keeps one in this many of a large sample's elements

Observer = Callable[[InputValues], Observe]


def sketch_of(observed: Observation) -> Sketch:
    samples, nans, infinities = {}, 0, 0
    for key, result in wanted_results(observed).items():
        values = sample(result)
        values = values[:: _SAMPLE_STRIDE if len(values) > _SAMPLE_STRIDE**3 else 1]
        if result.is_floating_point():
            values = values.where(values.abs() < torch.finfo(result.dtype).max / 16, torch.nan)
            for _, piece in in_rows(result):
                [floats] = numbers(*piece)
                nans, infinities = nans + int(floats.isnan().sum()), infinities + int(floats.isinf().sum())
        elif result.element_size() > 2:
            values = values.where(values.abs() < 1 << 30, torch.nan)
        samples[key] = values.numpy().copy()
    return Sketch(samples, nans, infinities)


def baselines_trials(
    observer: Observer, watched: WatchedCall, usual: Sketch, held: frozenset[int]
) -> OddTrials:
    """Runs the baseline on each kind of odd input that applies, and keeps the trials that it survives."""
    trials = []
    for values, words in _odd_values(watched, held):
        if observed := _tried(observer, values):
            sketch, types = sketch_of(observed), observed.input_types
            nudge = Probe(observer(values), wanted_results(observed), types).first_nudge()
            del observed
            if nudged := _tried(observer, values, nudge):
                trials.append(OddTrial(values, words, sketch, sketch_of(nudged).distances(sketch)))
    return OddTrials(usual, tuple(trials))


def differences(observer: Observer, first: Observation, usual: Sketch, theirs: OddTrials) -> Iterator[str]:
    """Describes how a cell differs from the baseline on odd inputs.

    `first` is the baseline's call on the usual inputs, and `usual` is the cell's sketch on those.
    """
    allowed = usual.distances(theirs.usual)
    for trial in theirs.trials:
        if observed := _tried(observer, trial.values):
            sketch, inputs = sketch_of(in_order_of(first, observed)), trial.words
            del observed
            if (outcome := overflow(sketch, usual)) and not overflow(trial.sketch, theirs.usual):
                yield f"{inputs} give {outcome}, where the baseline stays finite"
            elif not outcome and differs_grossly(sketch, trial.sketch, allowed, trial.noise):
                yield f"{inputs} give other results than in the baseline"


def _odd_values(watched: WatchedCall, held: frozenset[int]) -> Iterator[tuple[InputValues, str]]:
    """Each kind of odd input, with its description.

    The large and the negative values leave alone any draw that decides a size or an index.
    """
    held |= watched.read_by_host | watched.integer_input_draws

    def named(names: Iterable[str]) -> str:
        return listed(list(names), _MOST_NAMED).replace(" and ", " or ")

    drawn = any(watched.sources.values())
    yield InputValues(held if drawn else None, oddity="large"), f"inputs {LARGER} times as large"
    if positive := [name for name, draws in watched.sources.items() if draws & watched.positive_draws - held]:
        yield InputValues(held, oddity="negative"), f"negative values in {named(positive)}"
    if whole := [
        name for name, draws in watched.sources.items() if any(watched.is_integer[each] for each in draws)
    ]:
        yield InputValues(frozenset(), oddity="repeated"), f"repeated integers in {named(whole)}"
    if constants := watched.constants:
        values = InputValues(frozenset(), oddity="constants", shapes=frozenset(constants.values()))
        yield values, f"other initial values in {named(constants)}"


def _tried(observer: Observer, values: InputValues, change: InputEdit | None = None) -> Observation | None:
    """One call on odd inputs, or None if it fails. If nothing is drawn, they are scaled in place."""

    def disturb(tensors: Sequence[torch.Tensor]) -> None:
        if values.held is None:
            scale(tensors, LARGER)
        if change:
            change(tensors)

    try:
        return observer(values)(Disturbance(inputs=disturb))
    except AblationError:
        return None
