"""Racing on the Ascend model, which takes only plans: a peer's own launch is captured as one."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from study.peers.capture import capture, intercepting
from study.peers.contest import Floor, Heat, Runner
from study.peers.sources import Source
from study.peers.standings import COPY, EMPTY
from study.targets.gate import Expected, Launched, Standard, check
from study.targets.memory import place
from study.targets.protocol import DoesNotFit, Target
from variants.family.planning import Machine
from variants.peers.contest import OwnCell, Peer, Tensors
from variants.plan import Buffer, Plan

_KERNELS = """\
import triton
import triton.language as tl


@triton.jit
def empty(source_ptr):
    pass


@triton.jit
def copy(source_ptr, target_ptr, blocks, BLOCK: tl.constexpr):
    for block in range(tl.program_id(0), blocks, tl.num_programs(0)):
        at = block * BLOCK + tl.arange(0, BLOCK)
        tl.store(target_ptr + at, tl.load(source_ptr + at))


@triton.jit
def copy_once(source_ptr, target_ptr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target_ptr + at, tl.load(source_ptr + at))
"""
# Each program costs time to start, so a small copy is quickest on few cores.
_CORE_SHARES = (1, 2, 3, 4, 6, 12, 24, 48)
_LARGEST_BLOCK_BYTES = 64 * 1024
_ALIGNMENT_BYTES = 512


@dataclass(frozen=True)
class _AsReturned:
    """Holds a captured launch's results, which have these names in the family, to the family's reference."""

    names: Sequence[str]
    expected: Expected

    def faults(self, plan: Plan, before: Tensors, launched: Launched) -> Iterator[str]:
        def results(buffers: Tensors) -> Tensors:
            return {
                name: buffer.as_strided(each.shape, each.strides, int(buffer.storage_offset()) + each.offset)
                for name, each in zip(self.names, plan.returned, strict=True)
                if (buffer := buffers.get(each.buffer)) is not None
            }

        written = {each.buffer for each in plan.returned}
        others = {name: tensor for name, tensor in launched.tensors.items() if name not in written}
        renamed = Launched({**others, **results(launched.tensors)}, results(launched.unjudged))
        return self.expected.faults(plan, before, renamed)


class ModelTrack:
    def __init__(self, target: Target) -> None:
        self._target, self.setup = target, target.setup

    def runners(self, peer: Peer | OwnCell, source: Source, heat: Heat) -> Sequence[Runner]:
        if isinstance(peer, OwnCell):
            plans = peer.plans(heat.workload, heat.buffers, Machine(self.setup.dialect, self.setup.cores))
            return [self._runner(self._first_that_fits(plans), heat.tensors, heat.expected)]
        tensors = {name: view.clone() for name, view in peer.adapt(heat.workload, heat.tensors).items()}
        names = list(heat.expected.outputs)
        with intercepting(self.setup.device, self.setup.cores):
            launches = [
                capture(lambda call=call: list(map(call(tensors).get, names)))  # type: ignore[misc]
                for call in heat.operators(peer, source)
            ]
        standard = _AsReturned(names, heat.expected_of(peer))
        return [
            self._runner(
                each.plan, {b.name: place(b, each.inputs[b.name]) for b in each.plan.buffers}, standard
            )
            for each in launches
        ]

    def floors(self, heat: Heat) -> Sequence[Floor]:
        size = heat.contest.moved_bytes(heat.workload) // 2
        empty = Plan("empty", _KERNELS, (1,), (Buffer.dense("source", "int16", [_ALIGNMENT_BYTES]),))
        return [
            Floor(
                COPY,
                "the quickest of several plain copies of the least bytes that the operator moves",
                lambda: [self._copying(plan) for plan in _copies(size, self.setup.cores)],
            ),
            Floor(EMPTY, "one program", lambda: [self._copying(empty)]),
        ]

    def _copying(self, plan: Plan) -> Runner:
        generator = torch.Generator().manual_seed(0)
        values = {b.name: torch.randint(1 << 15, b.shape, generator=generator).short() for b in plan.buffers}
        expected = Expected({"target": values["source"]}, ("target",), 0)
        return self._runner(plan, {b.name: place(b, values[b.name]) for b in plan.buffers}, expected)

    def _runner(self, plan: Plan, tensors: Tensors, standard: Standard) -> Runner:
        self._target.compile(plan)
        return Runner(
            functools.partial(check, self._target, plan, tensors, standard),
            functools.partial(self._target.time, plan, tensors),
        )

    def _first_that_fits(self, plans: Sequence[Plan]) -> Plan:
        for plan in plans[:-1]:
            try:
                self._target.compile(plan)
            except DoesNotFit:
                continue
            return plan
        return plans[-1]


def _copies(size: int, cores: int) -> list[Plan]:
    """Sizes are rounded down to whole blocks, so that no mask slows a floor."""
    plans: dict[tuple[int, int], Plan] = {}
    for share in _CORE_SHARES:
        programs = max(1, min(cores // share, size // _ALIGNMENT_BYTES))
        turns = -(-size // (programs * _LARGEST_BLOCK_BYTES))
        block = max(1, size // (programs * turns) // _ALIGNMENT_BYTES) * _ALIGNMENT_BYTES // 2
        blocks = max(1, size // (2 * block))
        buffers = tuple(Buffer.dense(name, "int16", [blocks * block]) for name in ("source", "target"))
        once = Plan("copy_once", _KERNELS, (blocks,), buffers, constants={"BLOCK": block})
        looping = dataclasses.replace(
            once, kernel="copy", launch_grid=(programs,), scalars={"blocks": blocks}
        )
        plans[programs, block] = once if blocks <= programs else looping
    return list(plans.values())
