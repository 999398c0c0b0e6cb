"""`ablate estimate` of a launcher. It runs in the target's process, like one cell of a study."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from analysis.formats import micros
from analysis.report.printing import table_text
from study.estimate.standalone import Summary
from study.subjects.cell_run import CellRun
from study.subjects.stubbed import stub_notes
from study.subjects.users_functions import Launcher
from study.targets.ascend_model.estimator import AscendModel, Estimate, tensor_contents
from study.targets.ascend_model.model.explain import headline
from study.targets.protocol import Target
from variants.errors import InputError
from variants.launcher.options import Call, LauncherOptions
from variants.plan import Plan, launch_text


class _RecordingModel:
    """Wraps the model. Asked to explain a launch, it keeps the whole estimate in place of returning text."""

    def __init__(self, model: AscendModel) -> None:
        self._model = model
        self.estimates: dict[tuple[str, str], Estimate] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def explain(self, plan: Plan, tensors: Mapping[str, torch.Tensor]) -> str:
        if (key := (plan.source, launch_text(plan))) not in self.estimates:
            self.estimates[key] = self._model.estimate(plan, tensor_contents(tensors))
        return ""


class EstimatedLauncher:
    def __init__(self, model: AscendModel, options: LauncherOptions) -> None:
        self._model = _RecordingModel(model)
        self._launcher = Launcher(cast(Target, self._model), options, Path())

    def summary(self, details: bool) -> Summary:
        (workload, arguments), *others = self._launcher.choices().workloads.items()
        if others:
            raise InputError("--workload names several workloads. Name one, or sweep them with `ablate run`.")
        run = CellRun(self._launcher, Call("baseline", workload, tuple(arguments.given.items())))
        report, timing = run.call(explain=True), run.time()
        notes = stub_notes([report.stubbed])
        configs = {each.plan.kernel: each.config for each in report.launches if each.config}
        assumed = tuple(f"{name} takes its fastest config, {config}." for name, config in configs.items())
        summaries = [Summary.of(each, assumed, details) for each in self._model.estimates.values()]
        if not report.operation:
            other_cautions = [text for text in timing.cautions if text not in summaries[0].text]
            return _with_notes(summaries[0], (*other_cautions, *notes))
        floor = report.tensor_bytes, float(np.median(self._model.copy_us(report.tensor_bytes)))
        rows = [
            [each.name, f"{each.calls}", micros(each.us), "rough: by its bytes" if each.rough else ""]
            for each in timing.kernels
        ]
        parts = [
            headline(self._model.setup, timing, floor),
            table_text(["kernel", "calls", "estimated", "note"], rows, words=[3]),
            *(f"One launch of {each.kernel}\n{each.text}" for each in summaries),
        ]
        shares = tuple({"kernel": each.kernel, **share} for each in summaries for share in each.shares)
        name = self._launcher.choices().name
        return _with_notes(Summary(name, None, timing, assumed, shares, floor, "\n\n".join(parts)), notes)


def _with_notes(summary: Summary, notes: tuple[str, ...]) -> Summary:
    text = "\n".join([summary.text, *(f"Note: {note}" for note in notes)])
    return replace(summary, assumptions=(*summary.assumptions, *notes), text=text)
