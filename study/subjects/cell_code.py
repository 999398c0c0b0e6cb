"""Running one cell's code: watched for the gate, or as copies of its work for a timing."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import re
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from analysis.results import KernelTime
from study.gate.observation import Disturbance, Observation, fill_leftovers
from study.subjects.inputs import Inputs, named_results, observation_of
from study.subjects.one_launch import check_one_launch, check_written
from study.subjects.seen import Seen
from study.targets import sharing
from study.targets.memory import as_bytes, fingerprint, same_view
from study.targets.operations import Executor, Operation, Work
from study.targets.protocol import CellFailure, OutOfMemory, Ran, Recording, Timing, Unsupported
from variants.errors import AblationError, DefinitionError, InputError
from variants.launcher.calling import Calling, Given, Reached
from variants.launcher.importing import deepest_line, origin_of, raised_by_user, said
from variants.launcher.launches import Handler, Launch, intercepting, tritons_variables
from variants.launcher.order import TUNED, Call
from variants.launcher.source import shown
from variants.launcher.tensors import is_plain, tensors_in
from variants.launcher.watching import Step, TooLarge, Watch

# In a kernel's source, or as the name of a torch step.
_MATRIX_PRODUCT = re.compile(r"\bdot(_scaled)?\(|^\w*(mm|attention|convolution)\w*$")
_MOST_COPIES = 64  # each takes a call of the launcher


@dataclass(frozen=True)
class Survey:
    """What a watched call showed. `shared` are the tensors that it used and the launcher did not make."""

    seen: Seen
    written: frozenset[str]
    changed: frozenset[str]  # those of them that held inputs
    fed: str
    shared: Mapping[str, torch.Tensor]
    idle: bool  # its one launch left all that the launcher returns as it was


@dataclass
class CellCode:
    """`config` is the autotuner's that the user chose, or TUNED."""

    executor: Executor
    function: Any
    values: Mapping[str, Any]
    call: Call
    seed: int
    config: int
    variables: Mapping[str, str]  # Triton's, before any of the user's code ran
    _working: bool = False  # a kernel has been launched, or the operation called
    _launch_error: Exception | None = None
    _steps: list[tuple[str, str]] = field(
        default_factory=list
    )  # the operation's torch steps, with their sizes

    def observe(
        self, disturbance: Disturbance, known: Survey | None, recording: Recording
    ) -> tuple[Observation, Survey]:
        """Only a cell that is `known` can have its inputs disturbed."""
        fill = functools.partial(fill_leftovers, which=disturbance.leftovers)
        calling = Calling(self.executor.device, fill, self.executor.max_bytes)
        launches: list[Launch] = []
        around_first: list[Inputs] = []
        setting_up = bool(known and known.seen.operation)

        def in_launcher(launch: Launch) -> Any:
            if not (launches or setting_up):
                around_first.append(Inputs(calling.given_to(launch), calling, disturbance.inputs))
            launches.append(launch)
            calling.mark_written(launch)
            return self._launch(launch, recording)

        calling.call(self.function, self.values, self.seed, in_launcher, self.config)
        if operation := callable(calling.result):
            for each in (launches, around_first, recording.launches):
                each.clear()  # those only made its inputs
            inputs = Inputs(calling.given_to_operation(), calling, disturbance.inputs)
            if disturbance.leftovers:
                self.executor.spoil_on_chip_memory()
            returned, configs = self._operate(calling, inputs, fill, recording)
        else:
            results = tensors_in(calling.result)
            check_one_launch(self.function, self.call, launches, results, recording)
            [inputs], configs = around_first, _configs(launches[0])
            inputs.touched = dict.fromkeys(inputs.given.tensors)
            returned = named_results(results, inputs.given)
        self.executor.finish()
        given, changed = inputs.given, inputs.changed()
        if not operation:
            check_written(self.function, self.call, launches[0], returned, given)
        observation = observation_of(returned, inputs, changed, operation)
        used = [*(name for name, _ in self._steps), *(each.plan.source for each in recording.launches)]
        observation = replace(observation, multiplies_matrices=any(map(_MATRIX_PRODUCT.search, used)))
        if disturbance == Disturbance():
            observation = self._beside_results(observation, returned, given, operation)
        if not operation and all(each.is_floating_point() for each in returned.values()):
            # Such a result shows a leftover of its own in one call.
            observation = replace(observation, reads_leftovers=recording.launches[0].reads_leftovers)
        inputs.put_back()
        read = [name for name in given.tensors if name in inputs.touched and name not in given.blank]
        fed = next((name for name in read if name not in changed), next(iter(read), ""))
        written = [
            *observation.returned.values(),
            *(t for n, t in observation.changed.items() if n not in given.blank),
        ]
        seen = Seen(
            operation,
            tuple(recording.launches),
            sum(given.tensors[name].nbytes for name in read) + sum(each.nbytes for each in written),
            given.tensors[fed].nbytes if fed else 0,
            tuple(calling.watch.drawn),
            inputs.digest(),
            _digest_of_work(recording.launches, self._steps),
            tuple(calling.steps),
            configs,
            {name: value for name, value in tritons_variables().items() if self.variables.get(name) != value},
            dict(self.executor.choices),
        )
        shared = {name: given.tensors[name] for name in given.shared}
        idle = not operation and not set(changed).intersection(map(given.name_of, returned.values()))
        return observation, Survey(
            seen, frozenset(changed), frozenset(changed) - given.blank, fed, shared, idle
        )

    def _beside_results(
        self, seen: Observation, returned: Mapping[str, torch.Tensor], given: Given, operation: bool
    ) -> Observation:
        """Adds the rest of each input that a result is only a part of, by what another call has there."""
        views: dict[str, list[torch.Tensor]] = defaultdict(list)
        for each in returned.values():
            if (name := given.name_of(each)) and name not in given.blank | given.shared:
                views[name].append(each)
        parts = [name for name in views if sum(v.nbytes for v in views[name]) < given.tensors[name].nbytes]
        if not parts:
            return seen
        before = self._given_again(operation).tensors
        for name in before.keys() & parts:
            for view in views[name]:
                same_view(view, as_bytes(before[name]).view(view.dtype)).copy_(view.detach())
            rest = f"the rest of {name}"
            if fingerprint(before[name]) == fingerprint(given.tensors[name]):
                seen = replace(seen, kept=seen.kept | {rest})
            else:
                seen = replace(
                    seen, changed={**seen.changed, rest: before[name][:0]}, scratch=seen.scratch | {rest}
                )
        return seen

    def expected(self) -> Observation:
        """What a reference gives. Like a launcher, it may return a function."""
        calling = self._called(self._launch)
        if callable(calling.result):
            inputs = Inputs(calling.given_to_operation(), calling, None)
            returned, _ = self._operate(calling, inputs, None, Recording(races=False))
            observation = observation_of(returned, inputs, inputs.changed(), True)
            inputs.put_back()
        else:
            observation = Observation(named_results(tensors_in(calling.result), Given()), {})
        if not (observation.returned or observation.changed):
            raise DefinitionError(
                f"{origin_of(self.function)}: the reference returns no tensor. Return what the launcher does."
            )
        returned = {name: each.to(self.executor.device) for name, each in observation.returned.items()}
        return Observation(returned, observation.changed, input_types=frozenset(calling.watch.types))

    def kept_tensors(self, survey: Survey) -> bool:
        """Whether the launcher cached tensors in the surveyed call, so that later calls differ from it."""
        return not self._given_again(survey.seen.operation).shared <= survey.shared.keys()

    def rehearse(self, survey: Survey) -> tuple[KernelTime, ...]:
        self._working = True
        return self.executor.rehearse(self._operation(survey))

    def time(self, survey: Survey) -> Timing:
        self._working = True
        return self.executor.time(self._operation(survey))

    def _called(self, handler: Handler) -> Calling:
        calling = Calling(self.executor.device, None, self.executor.max_bytes)
        calling.call(self.function, self.values, self.seed, handler, self.config)
        return calling

    def _launch(self, launch: Launch, recording: Recording | None = None) -> Any:
        """The error stays Triton's own, for an autotuner of the user's to catch."""
        self._working = True
        try:
            return self.executor.launch(launch, recording)
        except Exception as error:
            self._launch_error = error
            raise

    def _operate(
        self, calling: Calling, inputs: Inputs, fill: Callable[..., None] | None, recording: Recording
    ) -> tuple[dict[str, torch.Tensor], tuple[str, ...]]:
        """The operation's results, and the configs of its first kernel that is not left to its autotuner."""
        configs: list[tuple[str, ...]] = []

        def touch(tensor: torch.Tensor) -> None:
            if is_plain(tensor) and tensor.numel() and not watch.holds(tensor):
                inputs.touch(tensor)

        def in_operation(launch: Launch) -> Any:
            for tensor in launch.tensors().values():
                touch(tensor)
            configs.append(_configs(launch))
            return self._launch(launch, recording)

        watch = Watch(
            self.executor.device,
            max_bytes=self.executor.max_bytes,
            fill=fill,
            touch=touch,
            on_step=lambda step: self._steps.append((step.name, _sizes_in(step))),
        )
        self._working = True
        if (
            torch.backends.cudnn.benchmark and self.executor.device.type == "cuda"
        ):  # cuDNN may time its kernels
            self.executor.finish()
            sharing.device.switch(sharing.Access.ALONE)
        with intercepting(in_operation, self.config), watch:
            results, leaves = calling.operate()
        for _, tensor in calling.named:  # other compilers' kernels use these unseen
            if tensor.grad_fn is None:
                touch(tensor)
        returned = named_results(results, inputs.given)
        for leaf in leaves:
            assert leaf.grad is not None
            returned[f"the gradient of {inputs.given.name_of(leaf) or len(returned) + 1}"] = leaf.grad
        return returned, next(filter(None, configs), ())

    def _given_again(self, operation: bool) -> Given:
        return self._called(self._launch).given_to_operation() if operation else self._before_launch()[1]

    def _before_launch(self) -> tuple[Launch, Given]:
        calling = Calling(self.executor.device, None, self.executor.max_bytes)
        try:
            calling.call(self.function, self.values, self.seed, _stop, self.config)
        except Reached as reached:
            return reached.launch, calling.given_to(reached.launch)
        raise CellFailure("the launcher made no launch when it was called again")

    def _operation(self, survey: Survey) -> Operation:
        def one_launch() -> Work:
            launch, given = self._before_launch()
            tensors = given.tensors
            results = [each for name, each in reversed(tensors.items()) if name in survey.written]

            def work() -> list[torch.Tensor]:
                self._launch(launch)
                return results

            return Work(work, tensors)

        def whole_operation() -> Work:
            calling = self._called(self._launch)
            tensors = {**calling.given_to_operation().tensors, **survey.shared}

            def work() -> list[torch.Tensor]:
                with intercepting(self._launch, self.config):
                    results, leaves = calling.operate()
                changed = [each for name, each in tensors.items() if name in survey.written]
                found = [*results, *tensors_in([leaf.grad for leaf in leaves]), *changed]
                return [each for each in found if is_plain(each) and each.numel()]

            return Work(work, tensors)

        return Operation(
            whole_operation if survey.seen.operation else one_launch,
            survey.changed,
            survey.fed,
            most_copies=1 if survey.shared else _MOST_COPIES,  # a second call would find those in L2
            one_launch=not survey.seen.operation,
        )

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        """A mistake in the launcher ends the run. Trouble in the work costs only its cell."""
        try:
            yield
        except AblationError:
            raise
        except (Exception, SystemExit) as error:
            where = deepest_line(error, origin_of(self.function))
            line = f"{Path(where.file).name}:{where.line}"
            if isinstance(error, NotImplementedError) and raised_by_user(error):
                raise Unsupported(f"{line}: {str(error) or 'not implemented'}") from None
            if isinstance(error, TooLarge):
                raise InputError(
                    f"{where}: the tensors of {self.call} take {error.args[0] >> 20:,} MiB or more; the "
                    f"limit is {int(self.executor.max_bytes) >> 20:,} MiB. Choose a smaller workload."
                ) from None
            if isinstance(error, torch.OutOfMemoryError):
                raise OutOfMemory(
                    f"{line}: the device ran out of memory. Choose a smaller workload"
                ) from None
            if os.environ.get("ABLATE_TRACEBACK"):
                traceback.print_exc()
            if error is self._launch_error:
                failure = self.executor.failure(error)
                raise type(failure)(f"{line}: {failure}") from None
            if self._working or "CUDA error" in str(error):
                raise CellFailure(f"{line}: {said(error)}") from None
            raise DefinitionError(
                f"{where}: {said(error)} (in {self.call}). Mend that line; to skip a cell other than the "
                "baseline, raise NotImplementedError."
            ) from error


def _sizes_in(step: Step) -> str:
    return repr([(each.dtype, each.shape, each.stride()) for each in (*step.read, *step.written)])


def _digest_of_work(launches: Sequence[Ran], steps: Sequence[tuple[str, str]]) -> str:
    launched = [
        (code_hash or plan.source, plan.launch_grid, plan.scalars, plan.buffers, plan.addresses)
        for plan, code_hash in ((ran.plan, ran.compiled.code_hash) for ran in launches)
    ]
    return hashlib.sha256(repr((launched, steps)).encode()).hexdigest()[:16]


def _stop(launch: Launch) -> None:
    raise Reached(launch)


def _configs(launch: Launch) -> tuple[str, ...]:
    """None are left to choose from where the launcher passes all that they would set."""
    offers = launch.offers() if launch.config != TUNED else []
    texts = tuple(", ".join(f"{name}={shown(value)}" for name, value in each.items()) for each in offers)
    return texts if len(set(texts)) > 1 else texts[:1]
