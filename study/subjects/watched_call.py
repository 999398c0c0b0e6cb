"""What a cell's process remembers of its first watched call, for the calls and timings that follow."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import torch

from study.gate.elements import bits, dense
from study.subjects.inputs import TrackedInputs
from study.subjects.messages import CellReport
from variants.launcher.draws import RandomDraws


@dataclass(frozen=True, kw_only=True)
class WatchedCall:
    """Its fields refer to tensors by name, and to draws by their numbers in `RandomDraws`."""

    report: CellReport
    fingerprints: Mapping[str, int]  # a checksum of each tensor, before the work
    touched: frozenset[str]  # the tensors that the work used
    written: frozenset[str]  # the tensors that it changed
    changed: frozenset[str]  # the written ones that held inputs, and so must be restored between calls
    undrawn_state: frozenset[str]  # the changed ones that began with no random values, as zeros do
    fed: str  # the input that the previous kernel in a network would write
    shared: Mapping[str, torch.Tensor]  # the tensors that it used and the launcher did not make
    idle: bool  # it is a single launch, which changed none of the tensors that the launcher returns
    pinned: bool  # we chose a config in place of an autotuner
    sources: Mapping[str, frozenset[int]]  # the draws that each named input came from
    is_integer: Mapping[int, bool]  # for each draw, whether it gave integers
    read_by_host: frozenset[int]  # the draws whose values reached Python or the host's memory
    integer_input_draws: frozenset[int]  # the draws that inputs of integers came from
    positive_draws: frozenset[int]  # those that give no negative values, as torch.rand's
    constants: Mapping[str, tuple[int, ...]]  # shapes of the inputs that may come from zeros, ones or full
    known_to_host: Mapping[str, object]  # shapes and Python values, which new inputs must not change


def watched_call(
    report: CellReport,
    inputs: TrackedInputs,
    changed: Collection[str],
    draws: RandomDraws,
    known_to_host: Mapping[str, object],
    *,
    idle: bool,
    pinned: bool,
) -> WatchedCall:
    given = inputs.given
    state = frozenset(changed) - given.blank
    views = (given.views.get(name, {name: given.tensors[name]}) for name in inputs.read)
    read = [given.tensors[name] for name in inputs.read]
    undrawn = {name: given.tensors[name] for name in inputs.read if not draws.sources([given.tensors[name]])}
    return WatchedCall(
        report=report,
        fingerprints=inputs.before,
        touched=frozenset(inputs.touched),
        written=frozenset(changed),
        changed=state,
        undrawn_state=frozenset(name for name in state if not draws.sources([given.tensors[name]])),
        fed=inputs.fed(changed),
        shared={name: given.tensors[name] for name in given.shared},
        idle=idle,
        pinned=pinned,
        sources={name: draws.sources([view]) for named in views for name, view in named.items()},
        is_integer=draws.is_integer,
        read_by_host=frozenset(draws.read_by_host),
        integer_input_draws=draws.sources(each for each in read if not each.is_floating_point()),
        positive_draws=frozenset(draws.positive),
        constants={
            name: tuple(each.shape) for name, each in undrawn.items() if name in state or _is_constant(each)
        },
        known_to_host=known_to_host,
    )


def _is_constant(tensor: torch.Tensor) -> bool:
    values = bits(dense(tensor)).flatten()
    return len(values) > 0 and bool((values == values[0]).all())
