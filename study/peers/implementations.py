"""The part of `ablate peers` that runs in the target's process: loads, gates and times each peer."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from analysis.folder.schema import CELL, Prepared
from study.gate.family import Checked, Expected, check, expectation, mismatch
from study.peers.sources import Source
from study.process.blame import reason
from study.targets.memory import copy_to, place
from study.targets.operations import NeighbourTensors, Operation, Work
from study.targets.protocol import DoesNotFit, Recording, Timing, WrongResult
from variants.errors import UnsupportedInput
from variants.family.planning import Machine
from variants.family.workloads import declared_buffers, make_inputs
from variants.launcher.launches import intercepting
from variants.launcher.tensors import storage_key
from variants.peers.contest import Operator, Tensors, load_contest
from variants.peers.floors import floors
from variants.plan import Buffer, Plan

Entry = tuple[str, str, str]  # a workload, a layout and a peer, by name


@dataclass(frozen=True)
class _Loaded:
    """An implementation with its inputs, which are on the CPU."""

    configs: Sequence[Operator | Plan]
    tensors: Tensors
    ends: NeighbourTensors
    expected: Expected
    read_back: Operator


class Implementations:
    def __init__(
        self, target: Any, module: str, workloads: Mapping[str, Any], sources: Mapping[str, Source], seed: int
    ) -> None:
        self._target, self._workloads, self._sources, self._seed = target, workloads, sources, seed
        self._contest = contest = load_contest(module, target.setup.dialect)
        self._machine = Machine(target.setup.dialect, target.setup.cores)
        self._peers = {p.name: p for p in (*contest.peers, *floors(contest, target.setup.dialect))}
        # The next layout may be gated before the last is timed.
        self._inputs = functools.lru_cache(2)(self._make_inputs)
        self._loaded = functools.lru_cache(2 * len(self._peers))(self._load)
        self._model = None
        if target.setup.kind == "estimated":
            from study.targets.ascend_model.executor import OnModel

            self._model = OnModel(target)
            self._surroundings = contextlib.ExitStack()  # for the life of the process
            self._surroundings.enter_context(self._model.surroundings())

    def gate(self, entry: Entry) -> Prepared:
        """Finds the peer's fastest config, and checks its result.

        A missing or unsupported peer is returned as a status, since raising on a card would end this process.
        """
        cell, fastest = entry[-1:], 0
        try:
            loaded = self._loaded(entry)
            if len(configs := range(len(loaded.configs))) > 1:
                fastest = min(configs, key=lambda each: statistics.median(self.time(entry, each).samples_us))
            checked = self._check(loaded, loaded.configs[fastest])
        except ModuleNotFoundError as error:
            return Prepared(cell, CELL, "missing", reason(error))
        except UnsupportedInput as error:
            return Prepared(cell, CELL, "unsupported", reason(error))
        return Prepared(
            cell, CELL, gated_on=checked.part, warnings=checked.warnings, tuned={"config": fastest}
        )

    def time(self, entry: Entry, config: int) -> Timing:
        loaded = self._loaded(entry)
        call = loaded.configs[config]
        if isinstance(call, Plan):
            return self._target.time(call, loaded.tensors)
        if not self._model:
            return self._target.time_call(call, loaded.tensors, loaded.ends)
        tensors = self._copies(loaded)
        with self._launching(None):
            return self._model.time(Operation(lambda: Work(lambda: list(call(tensors).values()), tensors)))

    def _make_inputs(self, name: str, layout: str) -> tuple[list[Buffer], Tensors, Expected]:
        family, workload, orders = self._contest.family, self._workloads[name], self._contest.layouts[layout]
        inputs = make_inputs(family, workload, self._seed)
        # Moving a last axis of length 1 would change no address, only the stride that a kernel is told.
        buffers = [
            Buffer.dense(b.name, b.dtype, b.shape, orders.get(b.name) if b.shape[-1] > 1 else None)
            for b in declared_buffers(family, workload)
        ]
        tensors = {buffer.name: place(buffer, inputs[buffer.name]) for buffer in buffers}
        return buffers, tensors, expectation(family, workload, inputs)

    def _load(self, entry: Entry) -> _Loaded:
        name, layout, peer_name = entry
        peer, workload, file = self._peers[peer_name], self._workloads[name], self._sources[peer_name].file
        buffers, inputs, expected = self._inputs(name, layout)
        if peer.file and not file:
            raise ModuleNotFoundError(
                f"{peer.file} is not installed. Fetch it with `pip download --no-deps {peer.package}`, and "
                f"add --source {peer.name}=WHEEL."
            )
        configs: Sequence[Operator | Plan]
        if peer.plans:
            configs = [self._first_that_fits(peer.plans(workload, buffers, self._machine))]
        else:
            configs = peer.load(workload, file) if peer.file else peer.load(workload)
        tensors, ends = peer.adapt(workload, inputs), NeighbourTensors(self._contest.fed, self._contest.read)
        expected = dataclasses.replace(expected, tolerance=max(expected.tolerance, peer.tolerance))
        if not peer.package:  # a floor. Its neighbour kernels touch as many bytes as the operator's do.
            ends = NeighbourTensors("source", "target", inputs[ends.fed].nbytes)
            expected = Expected({"target": tensors["source"]}, ("target",), 0)
        return _Loaded(configs, tensors, ends, expected, functools.partial(peer.read_back, inputs))

    def _first_that_fits(self, plans: Sequence[Plan]) -> Plan:
        for plan in plans[:-1]:
            with contextlib.suppress(DoesNotFit):
                self._target.compile(plan)
                return plan
        return plans[-1]

    def _launching(self, recording: Recording | None) -> contextlib.AbstractContextManager[None]:
        """On a card a peer's launches are left alone, and on the model they are interpreted."""
        if not self._model:
            return contextlib.nullcontext()
        return intercepting(functools.partial(self._model.launch, recording=recording))

    def _copies(self, loaded: _Loaded) -> Tensors:
        device = (self._model or self._target).device
        return {name: copy_to(view, device) for name, view in loaded.tensors.items()}

    def _check(self, loaded: _Loaded, call: Operator | Plan) -> Checked:
        if isinstance(call, Plan):
            return check(self._target, call, loaded.tensors, loaded.expected)
        recording = Recording()
        self._check_once(loaded, call, recording)
        if any(launch.race for launch in recording.launches):
            for order in (1, 2):
                self._check_once(loaded, call, Recording(order))
        return Checked(warnings=tuple(text for launch in recording.launches for text in launch.warnings))

    def _check_once(self, loaded: _Loaded, call: Operator, recording: Recording) -> None:
        """Checks one call. A peer may write its results over inputs, but must not change other inputs."""
        tensors = self._copies(loaded)
        with self._launching(recording):
            written = call(tensors)
        results = loaded.read_back({name: each.cpu() for name, each in written.items()})
        faults = [mismatch(name, results[name], loaded.expected) for name in loaded.expected.outputs]
        used = set(map(storage_key, written.values()))
        faults += [
            f"{name} changed, but it is read-only"
            for name, after in tensors.items()
            if storage_key(after) not in used and not after.cpu().equal(loaded.tensors[name])
        ]
        if any(faults):
            raise WrongResult("; ".join(filter(None, faults)))
