"""The options of `test_grid.py`. pytest takes options only from a conftest.py or a plugin."""

from typing import Any

import pytest

_REPEATED = {"action": "append"}
_NUMBER = {"type": int, "metavar": "N"}
_OPTIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "target": ("npu, cuda or ascend-model. Default: npu if a card answers, else the model.", {}),
    "toggles": ("The toggles to vary, as a,b,c. Default: the family's choice.", _REPEATED),
    "workload": ("A name, or fields such as batch=1,8,32,dim=2048. Repeatable.", _REPEATED),
    "on": ("Hold these toggles on in every cell.", _REPEATED),
    "off": ("Hold these toggles off in every cell.", _REPEATED),
    "tile": ("One tile for all cells, or several to vary, as 256,512.", {}),
    "family": ("Study the kernel family in this file.", {}),
    "toggle-file": ("Also vary the toggles in this file. Repeatable.", _REPEATED),
    "launcher": ("Study the kernel that FILE.py:FUNCTION launches.", {}),
    "vary": ("A launcher's parameter to vary, as NAME or NAME=a,b,c. Repeatable.", _REPEATED),
    "tune": ("A launcher's parameter to tune, as NAME=a,b,c or autotune. Repeatable.", _REPEATED),
    "stub": ("auto, or a package that a launcher's file may import without. Repeatable.", _REPEATED),
    "since": ("Study the changes to a launcher's files since this revision or old copy.", {}),
    "change": ("With --since: a change and its hunks, as NAME=1,4,5. Repeatable.", _REPEATED),
    "build": ("With --since: the command that compiles each version.", {}),
    "reference": ("FILE.py:FUNCTION that gives a launcher's right results.", {}),
    "check": ("FILE.py:FUNCTION that raises if a launcher's result is wrong.", {}),
    "constant": ("A launcher's input that never changes between calls. Repeatable.", _REPEATED),
    "tolerance": (
        "How far a launcher's results may differ, as a share of the largest value.",
        {"type": float},
    ),
    "gate": ("full: on ascend-model, interpret every program of a launch.", {}),
    "compiler": ("For ascend-model: released, 1.2.0, tutorial or a path.", _REPEATED),
    "chip": ("The chip to estimate for.", {}),
    "draws": ("Sets of the model's constants, for an estimate.", _NUMBER),
    "device": ("The card or GPU to measure on. Default: 0.", _NUMBER),
    "cache": ("cold or warm: whether buffers start in L2.", {}),
    "timing": ("For cuda: in-context, back-to-back or profiler.", {}),
    "seed": ("Seeds the inputs and the draws. Default: 0.", _NUMBER),
    "cell-timeout": (
        "Seconds after which a compile, gate or timing has hung. Default: 180.",
        {"type": float},
    ),
}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("ablate", "the grid to time, as for `ablate run`")
    for flag, (text, more) in _OPTIONS.items():
        name = flag.replace("-", "_")
        group.addoption(f"--{flag}", dest=f"ablate_{name}", help=text, **{"metavar": name.upper(), **more})


@pytest.hookimpl(optionalhook=True)
def pytest_benchmark_update_machine_info(machine_info: dict[str, Any]) -> None:
    machine_info.pop("node", None)  # the host's name, and results get published


class OnRequest:
    """An editable install of 0.1.0 names this as its plugin, and pytest would not start without it."""
