"""A user's own pytest session: the grid that its options name, gated and timed as its tests ask."""

import contextlib
import functools
import json
from collections.abc import Iterator
from typing import Any

import pytest

from analysis.errors import AnalysisError
from analysis.folder.files import encode
from analysis.folder.record import RawRecord
from analysis.folder.schema import CELL, Outcome
from analysis.formats import printable
from analysis.report.setting import describe_setting
from analysis.results import Background
from study.process.parallel import ParallelTarget, Targets
from study.run.blocks import Timer
from study.run.describe import first_manifest, first_part, with_findings
from study.run.design import Design, make_design
from study.run.flags import read_flags
from study.run.schedule import Schedule, Turn
from study.targets.protocol import CannotReplay
from variants.errors import AblationError, InputError

_PREFIX = "ablate_"


def open_session(config: pytest.Config) -> Schedule:
    flags = {
        name.removeprefix(_PREFIX): v for name, v in vars(config.option).items() if name.startswith(_PREFIX)
    }
    try:
        settings, user_files, timeout_s = read_flags(timeout=flags.pop("cell_timeout", None), **flags)
        if len(settings.compiler or ()) > 1:
            raise InputError("One pytest session takes one --compiler. `ablate run` takes several.")
        targets = Targets(timeout_s)
        config.add_cleanup(targets.close)
        session = _UsersSchedule(make_design(settings, user_files, targets), targets)
    except (AblationError, AnalysisError) as error:
        raise pytest.Collector.CollectError(f"error: {error}") from None
    config.pluginmanager.register(session)
    return session


@contextlib.contextmanager
def _ending_the_session() -> Iterator[None]:
    """Ends the session with status 2, as `ablate` would, on an error that is not one cell's failure."""
    try:
        yield
    except CannotReplay as cause:
        pytest.exit(f"error: {cause}. Add --timing profiler.", 2)
    except (AblationError, AnalysisError) as error:
        pytest.exit(f"error: {error}", 2)


class _UsersSchedule(Schedule):
    _target: ParallelTarget

    def __init__(self, design: Design, targets: Targets) -> None:
        turns = [
            (name, Turn(on, CELL, functools.partial(self._time, name, on)))
            for name in design.workloads
            for on in map(design.grid.varied_in, design.grid.cells)
        ]
        super().__init__(turns, design.outline.toggles)
        self._design, self._targets = design, targets
        self._chosen: set[tuple[str, tuple[str, ...]]] = set()
        self._ready: dict[str, dict[tuple[str, ...], Turn]] = {}

    def pytest_itemcollected(self, item: Any) -> None:
        """`-k` takes no `=`, and a cell's name leaves out first levels. So `TILE:256` selects a level."""
        if hasattr(item, "callspec") and item.callspec.params.get("schedule") is self:
            levels = self.parameters(item.callspec.params["turn"])
            item.extra_keyword_matches |= {f"{t.factor}:{levels[t.factor]}" for t in self.toggles if t.factor}

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> None:
        """Opens the target before any test, so that pytest does not capture an install's progress."""
        cases = [item.callspec.params for item in session.items if hasattr(item, "callspec")]
        self._chosen = {(case["workload"], case["turn"].on) for case in cases if case.get("schedule") is self}
        if not self._chosen or session.config.option.collectonly:
            return
        with _ending_the_session():
            [self._target] = self._targets.open(self._design.settings)
        self.setup = self._target.setup
        self._raw = RawRecord(first_part(self._design, self.setup))
        if self.setup.kind == "estimated":  # without its draws, a saved estimate would have no ranges
            session.config._benchmarksession.save_data = True

    def _time(self, name: str, on: tuple[str, ...]) -> Outcome:
        """A workload's first test compiles and gates all its chosen cells, since they compile in parallel."""
        with _ending_the_session():
            if name not in self._ready:
                whole = self._design
                cells = [
                    cell for cell in whole.grid.cells if (name, whole.grid.varied_in(cell)) in self._chosen
                ]
                kernels = whole.subject.prepare(self._target, name, whole.only(cells).kernels())
                self._raw.prepared[name] = [kernel.record for kernel in kernels]
                turns = Timer(self._target, kernels, (), lambda: None).turns("")
                self._ready[name] = {turn.on: turn for turn in turns if turn.role == CELL}
            return self._ready[name][on].take()

    def _background(self) -> Background:
        for name in self._ready:
            self._raw.blocks[name][1] = [each for workload, each in self.outcomes if workload == name]
        manifest = first_manifest(self._design.only(self._design.grid.cells), ())
        return manifest.background(with_findings(self._design, self.setup, self._raw))

    def pytest_benchmark_update_json(self, output_json: dict[str, Any]) -> None:
        if self.outcomes:
            super().pytest_benchmark_update_json(output_json)
            ours = {"outcomes": output_json["outcomes"], "background": self._background()}
            output_json.update(json.loads(encode(ours)))

    @pytest.hookimpl(tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: Any, config: Any) -> None:
        if not self.outcomes:
            return
        background = self._background()
        rounds = "an estimate from one draw of the model's constants, not a measurement"
        if self.setup.kind == "measured":
            rounds = "the device's time for one call"
        lines = [f"{describe_setting(self.setup)}. Each round is {rounds}."]
        lines += [f"{each.toggle}: {each.verdict}. {each.reason}" for each in background.caveats]
        lines += [f"Warning: {each.text}" for each in background.cautions]
        lines += [f"Warning: {text}" for text in background.warnings]
        now = {each.fullname: each.group for each in config._benchmarksession.benchmarks}
        for saved in (config._benchmarksession.compared_mapping or {}).values():
            unlike = {
                each["group"] for name, each in saved.items() if now.get(name, each["group"]) != each["group"]
            }
            lines += [
                f"Warning: the saved times are not of the same setting. They are {group}." for group in unlike
            ]
        for line in dict.fromkeys(lines):
            terminalreporter.write_line(printable(line))
