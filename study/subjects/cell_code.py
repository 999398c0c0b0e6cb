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
from study.gate.values import OWN_VALUES, Values
from study.subjects.inputs import Inputs, Outputs, known_to_host
from study.subjects.one_launch import check_one_launch, check_written
from study.subjects.seen import Seen
from study.subjects.survey import Survey, survey_of
from study.targets import sharing
from study.targets.memory import as_bytes, fingerprint, same_view
from study.targets.operations import Executor
from study.targets.protocol import CellFailure, Ran, Recording
from variants.errors import DefinitionError
from variants.launcher.calling import Calling, Given, Reached
from variants.launcher.draws import Draws, DrawsOnImport, seed_everything
from variants.launcher.importing import origin_of
from variants.launcher.launches import Handler, Launch, intercepting, tritons_variables
from variants.launcher.order import TUNED, Call
from variants.launcher.returned import Unreadable, read_returned
from variants.launcher.source import shown
from variants.launcher.tensors import is_plain, storage_key
from variants.launcher.watching import Step, Watch
from variants.launcher.widening import widening

# In a kernel's source, or as the name of a torch step.
_RANDOM = re.compile(r"\btl\.rand\w*\(|^(rand\w*|\w*dropout\w*|bernoulli_?|multinomial|normal_?|uniform_)$")
_MATRIX_PRODUCT = re.compile(r"\bdot(_scaled)?\(|^\w*(mm|attention|convolution)\w*$")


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
    on_import: DrawsOnImport
    drawn: Values = OWN_VALUES
    around: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext  # the user's code
    working: bool = False  # a kernel has been launched, or the operation called
    doing: str = ""  # added to the message of an error
    launched: Counter[str] = field(default_factory=Counter)  # by kernel
    _pinned: bool = False
    launch_error: Exception | None = None
    _steps: list[tuple[str, str]] = field(default_factory=list)  # the operation's, with their sizes

    def observe(
        self, disturbance: Disturbance, known: Survey | None, recording: Recording
    ) -> tuple[Observation, Survey]:
        """Only a cell that is `known` can have its inputs disturbed."""
        fill = functools.partial(fill_leftovers, which=disturbance.leftovers)
        calling = self._calling(fill)
        launches: list[Launch] = []
        around_first: list[Inputs] = []
        setting_up = bool(known and known.seen.operation)

        def disturb(tensors: Sequence[torch.Tensor]) -> None:
            if self.drawn.halved:
                scale(tensors, 0.5)
            if disturbance.inputs:
                disturbance.inputs(tensors)

        def in_launcher(launch: Launch) -> Any:
            if not (launches or setting_up):
                around_first.append(Inputs(calling.given_to(launch), calling, disturb))
                if disturbance.primed:
                    self._prime(launch, around_first[0].given)
            launches.append(launch)
            calling.mark_written(launch)
            return self.launch(launch, recording)

        self._call(calling, in_launcher)
        if operation := callable(calling.result):
            for each in (launches, around_first, recording.launches):
                each.clear()  # those only made its inputs
            earlier = self._earlier_call(calling, fill, known) if self.drawn.second_call else None
            inputs = Inputs(calling.given_to_operation(), calling, disturb)
            on_host = known_to_host(calling, inputs.given) if disturbance == Disturbance() else {}
            if disturbance.leftovers:
                self.executor.spoil_on_chip_memory()
            outputs, configs = self._operate(calling, inputs, fill, recording, known)
        else:
            outputs, on_host, earlier = self.results(calling, calling.result), {}, None
            check_one_launch(self.function, self.call, launches, outputs.returned.tensors, recording)
            [inputs], configs = around_first, _configs(launches[0])
            inputs.touched = dict.fromkeys(inputs.given.tensors)
            check_written(self.function, self.call, launches[0], outputs, inputs.given)
        self.executor.finish()
        given, changed, returned = inputs.given, inputs.changed(), outputs.named(inputs.given)
        observation = inputs.observation(outputs, changed, operation)
        used = [*(name for name, _ in self._steps), *(each.plan.source for each in recording.launches)]
        observation = replace(
            observation,
            multiplies_matrices=any(map(_MATRIX_PRODUCT.search, used)),
            draws=any(map(_RANDOM.search, used)),
        )
        if disturbance == Disturbance() and self.drawn == OWN_VALUES:
            observation = self._beside_results(observation, returned, given, operation)
        if not operation and all(each.is_floating_point() for each in returned.values()):
            # Such a result shows a leftover of its own in one call.
            observation = replace(observation, reads_leftovers=recording.launches[0].reads_leftovers)
        inputs.put_back()
        if earlier:
            earlier.put_back()
            # State that the first call made is the cell's own affair.
            own = {name: each for name, each in observation.changed.items() if name in earlier.given.tensors}
            observation = replace(
                observation, changed=own, kept=observation.kept.intersection(earlier.given.tensors)
            )
        seen = Seen(
            operation,
            tuple(recording.launches),
            tensor_bytes=inputs.moved_bytes(observation),
            fed_bytes=given.tensors[fed].nbytes if (fed := inputs.fed(changed)) else 0,
            drawn=tuple(calling.draws.shapes),
            inputs=inputs.digest(),
            work=_digest_of_work(recording.launches, self._steps),
            untimed=tuple(calling.steps),
            configs=configs,
            variables={
                name: value
                for name, value in tritons_variables().items()
                if self.variables.get(name) != value
            },
            choices=dict(self.executor.choices),
        )
        idle = not operation and not set(changed).intersection(map(given.name_of, returned.values()))
        return observation, survey_of(
            seen, inputs, changed, calling.draws, on_host, idle=idle, pinned=self._pinned
        )

    def observe_widened(self, known: Survey, input_types: Set[torch.dtype]) -> Observation:
        """On the very values that it has in its own types."""
        if self.drawn.second_call or self.drawn.halved:
            raise CellFailure("those values cannot be had in a wider type")
        narrow = self._given_again(known.seen.operation)
        originals = [each for name, each in narrow.tensors.items() if name not in narrow.blank]
        widened = functools.partial(widening, input_types, self.executor.finish)
        wide = replace(self, config=max(1, self.config), around=widened)  # tuning would only cost time

        def take_values(tensors: Sequence[torch.Tensor]) -> None:
            if [each.shape for each in tensors] == [each.shape for each in originals]:
                for tensor, original in zip(tensors, originals, strict=True):
                    tensor.copy_(original)
            originals.clear()  # any later ones are from outside the launcher

        return wide.observe(Disturbance(inputs=take_values), known, Recording(races=False))[0]

    def _earlier_call(self, calling: Calling, fill: Callable[..., None], known: Survey | None) -> Inputs:
        inputs = Inputs(calling.given_to_operation(), calling, None)
        self._operate(calling, inputs, fill, Recording(races=False), known)
        return inputs

    def _prime(self, launch: Launch, given: Given) -> None:
        """Runs it on other values first. Only its empty tensors keep what it left."""
        inputs = [each for name, each in given.tensors.items() if name not in given.blank]
        saved = [as_bytes(each).clone() for each in inputs]
        scale(inputs, 0.5)
        self.launch(launch)
        for tensor, values in zip(inputs, saved, strict=True):
            as_bytes(tensor).copy_(values)

    def results(self, calling: Calling, value: Any) -> Outputs:
        try:
            return Outputs(read_returned(value), calling.gradients() if callable(calling.result) else ())
        except Unreadable as part:
            keys, kind = part.args
            raise CellFailure(
                f"{keys or 'a result'} is a {kind}, which the gate cannot look into. Return only tensors, "
                "arrays and numbers, in tuples, lists, mappings or plain objects"
            ) from None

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
        calling = self.called()
        if callable(calling.result):
            inputs = Inputs(calling.given_to_operation(), calling, None)
            outputs, _ = self._operate(calling, inputs, None, Recording(races=False))
        else:
            inputs, outputs = Inputs(Given(), calling, None), self.results(calling, calling.result)
        seen = inputs.observation(outputs, inputs.changed(), True)
        inputs.put_back()
        if not (seen.returned or seen.changed):
            raise DefinitionError(
                f"{origin_of(self.function)}: the reference returns no tensor. Return what the launcher does."
            )
        on_host = {place for place, kind in enumerate(seen.parts.kinds) if kind in ("python", "numpy")}
        returned = {
            name: each if place in on_host else each.to(self.executor.device)
            for place, (name, each) in enumerate(seen.returned.items())
        }
        return Observation(
            returned, seen.changed, input_types=frozenset(calling.watch.types), parts=seen.parts
        )

    def kept_tensors(self, survey: Survey) -> bool:
        """Whether the launcher cached tensors in the surveyed call, so that later calls differ from it."""
        return not self._given_again(survey.seen.operation).shared <= survey.shared.keys()

    def called(self, filled: bool = False) -> Calling:
        """With `filled`, its empty tensors hold what they did in the survey."""
        fill = functools.partial(fill_leftovers, which=0) if filled else None
        calling = self._calling(fill)

        def in_launcher(launch: Launch) -> Any:
            calling.mark_written(launch)
            return self.launch(launch)

        self._call(calling, in_launcher)
        return calling

    def _calling(self, fill: Callable[[torch.Tensor], None] | None) -> Calling:
        draws = Draws(self.drawn.held, self.drawn.oddity, self.drawn.shapes).inherit(self.on_import)
        return Calling(self.executor.device, fill, self.executor.max_bytes, draws)

    def _call(self, calling: Calling, handler: Handler) -> None:
        calling.call(self.function, self.values, self.seed, handler, self.config, self.around)
        if self.drawn != OWN_VALUES and not self.drawn.oddity:  # what the operation draws is to be new too
            seed_everything(self.seed ^ 1)

    def launch(self, launch: Launch, recording: Recording | None = None) -> Any:
        """The error stays Triton's own, for an autotuner of the user's to catch."""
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
        calling: Calling,
        inputs: Inputs,
        fill: Callable[..., None] | None,
        recording: Recording,
        known: Survey | None = None,
    ) -> tuple[Outputs, tuple[str, ...]]:
        """The operation's results, and the configs of its first kernel that is not left to its autotuner."""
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

        watch = Watch(
            self.executor.device,
            max_bytes=self.executor.max_bytes,
            fill=fill,
            touch=touch,
            on_step=lambda step: self._steps.append((step.name, _sizes_in(step))),
        )
        self.working = True
        if torch.backends.cudnn.benchmark and self.executor.device.type == "cuda":  # it may time its kernels
            self.executor.finish()
            sharing.device.switch(sharing.Access.ALONE)
        with intercepting(in_operation, self.config), watch, self.around():
            value = calling.operate()
        for _, tensor in calling.named:  # other compilers' kernels use these unseen
            if tensor.grad_fn is None:
                touch(tensor)
        inputs.forget_temporaries()
        return self.results(calling, value), next(filter(None, configs), ())

    def _given_again(self, operation: bool) -> Given:
        return self.called().given_to_operation() if operation else self.before_launch()[1]

    def before_launch(self) -> tuple[Launch, Given]:
        calling = self._calling(None)
        try:
            self._call(calling, _stop)
        except Reached as reached:
            return reached.launch, calling.given_to(reached.launch)
        raise CellFailure("the launcher made no launch when it was called again")


def _sizes_in(step: Step) -> str:
    return repr([(each.dtype, each.shape, each.stride()) for each in (*step.read, *step.written)])


def _digest_of_work(launches: Sequence[Ran], steps: Sequence[tuple[str, str]]) -> str:
    launched = [
        (code_hash or plan.source, plan.launch_grid, plan.scalars, plan.buffers, plan.addresses)
        for plan, code_hash in ((ran.plan, ran.compiled.code_hash) for ran in launches)
    ]
    return short_digest((launched, steps))


def _stop(launch: Launch) -> None:
    raise Reached(launch)


def _configs(launch: Launch) -> tuple[str, ...]:
    """None are left to choose from where the launcher passes all that they would set."""
    offers = launch.offers() if launch.config != TUNED else []
    texts = tuple(", ".join(f"{name}={shown(value)}" for name, value in each.items()) for each in offers)
    return texts if len(set(texts)) > 1 else texts[:1]
