"""One watched call of a cell's launcher and its work, and what the gate and a timing learn from it."""

from __future__ import annotations

import contextlib
import functools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from analysis.folder.files import short_digest
from study.gate.observation import Disturbance, Observation, fill_leftovers, scale
from study.gate.values import OWN_VALUES, InputValues
from study.subjects.inputs import Outputs, TrackedInputs, known_to_host
from study.subjects.messages import CellReport
from study.subjects.one_launch import check_one_launch, check_written
from study.subjects.watched_call import WatchedCall, watched_call
from study.targets import sharing
from study.targets.memory import as_bytes, fingerprint, same_view
from study.targets.operations import Executor
from study.targets.protocol import CellFailure, RecordedLaunch, Recording
from variants.errors import DefinitionError
from variants.launcher.calling import LauncherCall, StoppedAtLaunch, WorkTensors
from variants.launcher.draws import DrawsOnImport, RandomDraws, seed_everything
from variants.launcher.importing import origin_of
from variants.launcher.launches import Handler, Launch, intercepting, tritons_variables
from variants.launcher.options import TUNED, Call
from variants.launcher.returned import Unreadable, read_returned
from variants.launcher.source import shown
from variants.launcher.tensors import is_plain, storage_key
from variants.launcher.watching import TorchStep, TorchWatch
from variants.launcher.widening import widening

# Each matches a call in a kernel's source, or the whole name of a torch operation.
_RANDOM = re.compile(r"\btl\.rand\w*\(|^(rand\w*|\w*dropout\w*|bernoulli_?|multinomial|normal_?|uniform_)$")
_MATRIX_PRODUCT = re.compile(r"\bdot(_scaled)?\(|^\w*(mm|attention|convolution)\w*$")


@dataclass
class CellCode:
    """The user's launcher or reference with one cell's arguments, and the ways to call it.

    `config` is the number of the autotuner's config that the user chose, or TUNED.
    """

    executor: Executor
    function: Any
    values: Mapping[str, Any]  # the function's arguments
    call: Call
    seed: int
    config: int
    variables: Mapping[str, str]  # the TRITON_* environment variables, before any of the user's code ran
    on_import: DrawsOnImport
    drawn: InputValues = OWN_VALUES  # which values its inputs get
    around: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext  # wraps each call
    working: bool = False  # a kernel has been launched, or the operation called
    doing: str = ""  # added to the message of an error
    launched: Counter[str] = field(default_factory=Counter)  # by kernel
    _pinned: bool = False
    launch_error: Exception | None = None
    _steps: list[tuple[str, str]] = field(default_factory=list)  # the operation's torch steps, with sizes

    def observe(
        self, disturbance: Disturbance, known: WatchedCall | None, recording: Recording
    ) -> tuple[Observation, WatchedCall]:
        """Calls the launcher and its work once, and returns what the gate and the later calls need.

        `known` is from an earlier call. Inputs can be disturbed only with it, since it tells whether the
        launcher's own launches are the work or only prepare an operation's inputs.
        """
        fill = functools.partial(fill_leftovers, which=disturbance.leftovers)
        launcher_call = self._new_call(fill)
        launches: list[Launch] = []
        launch_inputs: list[TrackedInputs] = []
        setting_up = bool(known and known.report.operation)

        def disturb(tensors: Sequence[torch.Tensor]) -> None:
            if self.drawn.halved:
                scale(tensors, 0.5)
            if disturbance.inputs:
                disturbance.inputs(tensors)

        def in_launcher(launch: Launch) -> Any:
            if not (launches or setting_up):
                launch_inputs.append(TrackedInputs(launcher_call.given_to(launch), launcher_call, disturb))
                if disturbance.primed:
                    self._launch_on_other_values(launch, launch_inputs[0].given)
            launches.append(launch)
            launcher_call.mark_written(launch)
            return self.launch(launch, recording)

        self._call(launcher_call, in_launcher)
        if operation := callable(launcher_call.result):
            for each in (launches, launch_inputs, recording.launches):
                each.clear()  # the launches so far only prepared the operation's inputs
            earlier = self._earlier_call(launcher_call, fill, known) if self.drawn.second_call else None
            inputs = TrackedInputs(launcher_call.given_to_operation(), launcher_call, disturb)
            on_host = known_to_host(launcher_call, inputs.given) if disturbance == Disturbance() else {}
            if disturbance.leftovers:
                self.executor.spoil_on_chip_memory()
            outputs, configs = self._operate(launcher_call, inputs, fill, recording, known)
        else:
            outputs, on_host, earlier = self.results(launcher_call, launcher_call.result), {}, None
            check_one_launch(self.function, self.call, launches, outputs.returned.tensors, recording)
            [inputs], configs = launch_inputs, _configs(launches[0])
            inputs.touched = dict.fromkeys(inputs.given.tensors)
            check_written(self.function, self.call, launches[0], outputs, inputs.given)
        self.executor.finish()
        given, changed, returned = inputs.given, inputs.changed(), outputs.named(inputs.given)
        observation = inputs.observation(outputs, changed, operation)
        used = [*(name for name, _ in self._steps), *(each.plan.source for each in recording.launches)]
        observation = replace(
            observation,
            multiplies_matrices=any(map(_MATRIX_PRODUCT.search, used)),
            is_random=any(map(_RANDOM.search, used)),
        )
        if disturbance == Disturbance() and self.drawn == OWN_VALUES:
            observation = self._with_rest_of_inputs(observation, returned, given, operation)
        if not operation and all(each.is_floating_point() for each in returned.values()):
            # A leftover is obvious in a float result. So the gate needs a call with its second pattern of
            # leftovers only if the kernel read one.
            observation = replace(observation, reads_leftovers=recording.launches[0].reads_leftovers)
        inputs.put_back()
        if earlier:
            earlier.put_back()
            # Tensors that the first call created are the cell's private state, and are not compared.
            own = {name: each for name, each in observation.changed.items() if name in earlier.given.tensors}
            observation = replace(
                observation, changed=own, unchanged=observation.unchanged.intersection(earlier.given.tensors)
            )
        observed = CellReport(
            operation,
            tuple(recording.launches),
            tensor_bytes=inputs.moved_bytes(observation),
            fed_bytes=given.tensors[fed].nbytes if (fed := inputs.fed(changed)) else 0,
            drawn=tuple(launcher_call.draws.shapes),
            inputs=inputs.digest(),
            work=_digest_of_work(recording.launches, self._steps),
            untimed=tuple(launcher_call.steps),
            configs=configs,
            variables={
                name: value
                for name, value in tritons_variables().items()
                if self.variables.get(name) != value
            },
            choices=dict(self.executor.choices),
        )
        idle = not operation and not set(changed).intersection(map(given.name_of, returned.values()))
        return observation, watched_call(
            observed, inputs, changed, launcher_call.draws, on_host, idle=idle, pinned=self._pinned
        )

    def observe_widened(self, known: WatchedCall, input_types: Set[torch.dtype]) -> Observation:
        """Runs the cell in a wider type, on exactly the input values that it has in its own types."""
        if self.drawn.second_call or self.drawn.halved:
            raise CellFailure("those values cannot be had in a wider type")
        narrow = self._fresh_work_tensors(known.report.operation)
        originals = [each for name, each in narrow.tensors.items() if name not in narrow.blank]
        widened = functools.partial(widening, input_types, self.executor.finish)
        wide = replace(self, config=max(1, self.config), around=widened)  # tuning would only cost time

        def take_values(tensors: Sequence[torch.Tensor]) -> None:
            if [each.shape for each in tensors] == [each.shape for each in originals]:
                for tensor, original in zip(tensors, originals, strict=True):
                    tensor.copy_(original)
            originals.clear()  # a further call is for a tensor from outside the launcher

        return wide.observe(Disturbance(inputs=take_values), known, Recording(races=False))[0]

    def _earlier_call(
        self, launcher_call: LauncherCall, fill: Callable[..., None], known: WatchedCall | None
    ) -> TrackedInputs:
        inputs = TrackedInputs(launcher_call.given_to_operation(), launcher_call, None)
        self._operate(launcher_call, inputs, fill, Recording(races=False), known)
        return inputs

    def _launch_on_other_values(self, launch: Launch, given: WorkTensors) -> None:
        """Launches on halved inputs, and restores them. The empty tensors keep what the launch left."""
        inputs = [each for name, each in given.tensors.items() if name not in given.blank]
        saved = [as_bytes(each).clone() for each in inputs]
        scale(inputs, 0.5)
        self.launch(launch)
        for tensor, values in zip(inputs, saved, strict=True):
            as_bytes(tensor).copy_(values)

    def results(self, launcher_call: LauncherCall, value: Any) -> Outputs:
        try:
            return Outputs(
                read_returned(value), launcher_call.gradients() if callable(launcher_call.result) else ()
            )
        except Unreadable as part:
            keys, kind = part.args
            raise CellFailure(
                f"{keys or 'a result'} is a {kind}, which the gate cannot look into. Return only tensors, "
                "arrays and numbers, in tuples, lists, mappings or plain objects"
            ) from None

    def _with_rest_of_inputs(
        self, observed: Observation, returned: Mapping[str, torch.Tensor], given: WorkTensors, operation: bool
    ) -> Observation:
        """If a result is a slice of an input, also notes whether the rest of that input changed.

        A fresh call of the launcher gives the input's values from before the work.
        """
        views: dict[str, list[torch.Tensor]] = defaultdict(list)
        for each in returned.values():
            if (name := given.name_of(each)) and name not in given.blank | given.shared:
                views[name].append(each)
        parts = [name for name in views if sum(v.nbytes for v in views[name]) < given.tensors[name].nbytes]
        if not parts:
            return observed
        before = self._fresh_work_tensors(operation).tensors
        for name in before.keys() & parts:
            for view in views[name]:
                same_view(view, as_bytes(before[name]).view(view.dtype)).copy_(view.detach())
            rest = f"the rest of {name}"
            if fingerprint(before[name]) == fingerprint(given.tensors[name]):
                observed = replace(observed, unchanged=observed.unchanged | {rest})
            else:
                observed = replace(
                    observed,
                    changed={**observed.changed, rest: before[name][:0]},
                    scratch=observed.scratch | {rest},
                )
        return observed

    def expected(self) -> Observation:
        """Calls the reference, and returns its results. Like a launcher, it may return a function."""
        launcher_call = self.called()
        if callable(launcher_call.result):
            inputs = TrackedInputs(launcher_call.given_to_operation(), launcher_call, None)
            outputs, _ = self._operate(launcher_call, inputs, None, Recording(races=False))
        else:
            inputs, outputs = (
                TrackedInputs(WorkTensors(), launcher_call, None),
                self.results(launcher_call, launcher_call.result),
            )
        observed = inputs.observation(outputs, inputs.changed(), True)
        inputs.put_back()
        if not (observed.returned or observed.changed):
            raise DefinitionError(
                f"{origin_of(self.function)}: the reference returns no tensor. Return what the launcher does."
            )
        on_host = {
            place for place, kind in enumerate(observed.structure.kinds) if kind in ("python", "numpy")
        }
        returned = {
            name: each if place in on_host else each.to(self.executor.device)
            for place, (name, each) in enumerate(observed.returned.items())
        }
        return Observation(
            returned,
            observed.changed,
            input_types=frozenset(launcher_call.watch.types),
            structure=observed.structure,
        )

    def cached_tensors_in(self, watched: WatchedCall) -> bool:
        """Whether the launcher cached tensors during the watched call, so that later calls differ from it."""
        return not self._fresh_work_tensors(watched.report.operation).shared <= watched.shared.keys()

    def called(self, filled: bool = False) -> LauncherCall:
        """Calls the launcher, but not the operation that it returns. `filled` fills its empty tensors."""
        fill = functools.partial(fill_leftovers, which=0) if filled else None
        launcher_call = self._new_call(fill)

        def in_launcher(launch: Launch) -> Any:
            launcher_call.mark_written(launch)
            return self.launch(launch)

        self._call(launcher_call, in_launcher)
        return launcher_call

    def _new_call(self, fill: Callable[[torch.Tensor], None] | None) -> LauncherCall:
        draws = RandomDraws(self.drawn.held, self.drawn.oddity, self.drawn.shapes).inherit(self.on_import)
        return LauncherCall(self.executor.device, fill, self.executor.max_bytes, draws)

    def _call(self, launcher_call: LauncherCall, handler: Handler) -> None:
        launcher_call.call(self.function, self.values, self.seed, handler, self.config, self.around)
        if self.drawn != OWN_VALUES and not self.drawn.oddity:  # the operation's own draws must change too
            seed_everything(self.seed ^ 1)

    def launch(self, launch: Launch, recording: Recording | None = None) -> Any:
        """Runs one launch. An error is noted and raised unchanged, since a user's autotuner may catch it."""
        self.working = True
        self.launched[launch.name] += 1
        self._pinned = self._pinned or bool(recording and launch.is_pinned())
        try:
            return self.executor.launch(launch, recording)
        except Exception as error:
            self.launch_error = error
            raise

    def _operate(
        self,
        launcher_call: LauncherCall,
        inputs: TrackedInputs,
        fill: Callable[..., None] | None,
        recording: Recording,
        known: WatchedCall | None = None,
    ) -> tuple[Outputs, tuple[str, ...]]:
        """Calls the operation, and notes which tensors it uses.

        Returns its results, and the configs of its first kernel that is not left to its autotuner.
        """
        configs: list[tuple[str, ...]] = []
        lasting = set(map(storage_key, known.shared.values())) if known else set()

        def touch(tensor: torch.Tensor) -> None:
            if is_plain(tensor) and tensor.numel() and not watch.holds(tensor):
                inputs.touch(tensor, lasting)

        def in_operation(launch: Launch) -> Any:
            for tensor in launch.tensors().values():
                touch(tensor)
            configs.append(_configs(launch))
            return self.launch(launch, recording)

        watch = TorchWatch(
            self.executor.device,
            max_bytes=self.executor.max_bytes,
            fill=fill,
            touch=touch,
            on_step=lambda step: self._steps.append((step.name, _sizes_in(step))),
        )
        self.working = True
        if torch.backends.cudnn.benchmark and self.executor.device.type == "cuda":  # cuDNN may time kernels
            self.executor.finish()
            sharing.device.switch(sharing.Access.ALONE)
        with intercepting(in_operation, self.config), watch, self.around():
            value = launcher_call.operate()
        for _, tensor in launcher_call.named:  # we cannot see what other compilers' kernels read
            if tensor.grad_fn is None:
                touch(tensor)
        inputs.forget_temporaries()
        return self.results(launcher_call, value), next(filter(None, configs), ())

    def _fresh_work_tensors(self, operation: bool) -> WorkTensors:
        """The work's tensors from a fresh call of the launcher, before the work has run."""
        return self.called().given_to_operation() if operation else self.before_launch()[1]

    def before_launch(self) -> tuple[Launch, WorkTensors]:
        """Calls the launcher, and stops it just before its launch."""
        launcher_call = self._new_call(None)
        try:
            self._call(launcher_call, _stop)
        except StoppedAtLaunch as stopped:
            return stopped.launch, launcher_call.given_to(stopped.launch)
        raise CellFailure("the launcher made no launch when it was called again")


def _sizes_in(step: TorchStep) -> str:
    return repr([(each.dtype, each.shape, each.stride()) for each in (*step.read, *step.written)])


def _digest_of_work(launches: Sequence[RecordedLaunch], steps: Sequence[tuple[str, str]]) -> str:
    launched = [
        (code_hash or plan.source, plan.launch_grid, plan.scalars, plan.buffers, plan.addresses)
        for plan, code_hash in ((ran.plan, ran.compiled.code_hash) for ran in launches)
    ]
    return short_digest((launched, steps))


def _stop(launch: Launch) -> None:
    raise StoppedAtLaunch(launch)


def _configs(launch: Launch) -> tuple[str, ...]:
    """The autotuner's configs as text. If the launch passes all that they differ in, only the first."""
    offers = launch.offers() if launch.config != TUNED else []
    texts = tuple(", ".join(f"{name}={shown(value)}" for name, value in each.items()) for each in offers)
    return texts if len(set(texts)) > 1 else texts[:1]
