"""Racing on a GPU, where any function of tensors can be timed."""

import functools
from collections.abc import Callable, Sequence
from typing import Protocol

import torch

from study.peers.contest import Floor, Heat, Runner
from study.peers.sources import Source
from study.peers.standings import COPY, EMPTY
from study.targets.gate import Checked, Expected, WrongResult, mismatch
from study.targets.memory import copy_to
from study.targets.operations import Ends
from study.targets.protocol import Setup, Timing
from variants.nvidia import check_dependent_launch
from variants.peers.contest import Operator, OwnCell, Peer, Tensors
from variants.plan import Buffer, Plan
from variants.running import launch

_KERNELS = """\
import triton
import triton.language as tl


@triton.jit
def empty():
    pass


@triton.jit
def overlapped_copy(source_ptr, target_ptr, SIZE: tl.constexpr, BLOCK: tl.constexpr):
    start = tl.program_id(0).to(tl.int64) * BLOCK
    sectors = source_ptr + tl.minimum(start + tl.arange(0, BLOCK // 32) * 32, SIZE - 1)
    tl.inline_asm_elementwise("prefetch.global.L2 [$1]; // $0", "=r,l", [sectors], tl.int32, False, 1)
    tl.extra.cuda.gdc_wait()
    tl.extra.cuda.gdc_launch_dependents()
    at = start + tl.arange(0, BLOCK)
    tl.store(target_ptr + at, tl.load(source_ptr + at, at < SIZE), at < SIZE)
"""
# The quickest of 2 to 16 KiB and 4 or 8 warps on an H100, from 1 to 134 MB.
_BLOCK_BYTES = 8192
_WARPS = 8


class GraphClock(Protocol):
    """The cuda target, as far as it is needed here."""

    setup: Setup
    device: torch.device

    def time_call(self, call: Operator, tensors: Tensors, ends: Ends) -> Timing: ...


class GpuTrack:
    def __init__(self, timer: GraphClock) -> None:
        self._timer, self.setup = timer, timer.setup

    def runners(self, peer: Peer | OwnCell, source: Source, heat: Heat) -> Sequence[Runner]:
        assert isinstance(peer, Peer)
        calls = heat.operators(peer, source)
        tensors = self._on_device(peer.adapt(heat.workload, heat.tensors))
        ends = Ends(heat.contest.fed, heat.contest.read)
        read_back = functools.partial(peer.read_back, heat.tensors)
        return [self._runner(call, tensors, ends, heat.expected_of(peer), read_back) for call in calls]

    def floors(self, heat: Heat) -> Sequence[Floor]:
        size = heat.contest.moved_bytes(heat.workload) // 2
        source = torch.randint(256, (size,), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
        tensors = {"source": source, "target": torch.zeros_like(source)}
        few = {"source": source[:_BLOCK_BYTES].clone()}
        overlapped = Plan(
            "overlapped_copy",
            _KERNELS,
            (-(-size // _BLOCK_BYTES),),
            tuple(Buffer(name, "uint8", (size,), (1,)) for name in tensors),
            constants={"SIZE": size, "BLOCK": _BLOCK_BYTES},
            options={"num_warps": _WARPS, "launch_pdl": True},
        )

        def runners(
            call: Operator, result: str, tensors: Tensors = tensors
        ) -> Callable[[], Sequence[Runner]]:
            # The neighbours leave as much in L2 for a floor as they do for the operator.
            ends = Ends("source", result, heat.tensors[heat.contest.fed].nbytes)
            expected = Expected({result: tensors["source"]}, (result,), 0)
            return lambda: [self._runner(call, self._on_device(tensors), ends, expected)]

        return [
            Floor(COPY, "torch's copy_ of the least bytes that the operator moves", runners(_copy, "target")),
            Floor(
                "copy, overlapped",
                "a Triton copy with dependent launch, early release and prefetch",
                runners(functools.partial(self._launch, overlapped), "target"),
            ),
            Floor(
                EMPTY,
                "one program",
                runners(functools.partial(self._launch, Plan("empty", _KERNELS, (1,), ())), "source", few),
            ),
        ]

    def _runner(
        self,
        call: Operator,
        tensors: Tensors,
        ends: Ends,
        expected: Expected,
        read_back: Callable[[Tensors], Tensors] = dict,
    ) -> Runner:
        def check() -> Checked:
            written = read_back({name: each.cpu() for name, each in call(self._on_device(tensors)).items()})
            if faults := list(filter(None, (mismatch(n, written[n], expected) for n in expected.outputs))):
                raise WrongResult("; ".join(faults))
            return Checked()

        return Runner(check, functools.partial(self._timer.time_call, call, tensors, ends))

    def _on_device(self, tensors: Tensors) -> Tensors:
        return {name: copy_to(view, self._timer.device) for name, view in tensors.items()}

    def _launch(self, plan: Plan, tensors: Tensors) -> Tensors:
        check_dependent_launch(plan, self._timer.device)
        launch(plan, tensors)
        return tensors


def _copy(tensors: Tensors) -> Tensors:
    return {"target": tensors["target"].copy_(tensors["source"])}
