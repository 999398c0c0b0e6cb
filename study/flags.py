"""The flags that say what to study and how. Each is declared here, for every command and for pytest.

A flag that bears on the times also has a field in `Settings`, under which a run folder keeps it.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from study.targets.ascend_model.toolchain.choice import USUAL_COMPILER_HELP
from variants.errors import InputError

SubjectKind = Literal["launcher", "diff"]


@dataclass(frozen=True)
class Flag:
    """One flag's declaration.

    A flag's value is None unless it is given, so that `--resume` can tell what the user typed.
    """

    name: str
    metavar: str
    help: str
    type: type = str  # `bool` for a flag that takes no value
    repeats: bool = False
    has_choices: bool = False  # it must be one of the words in `metavar`
    limits: tuple[int, int] | None = None
    only_for: SubjectKind | None = None

    @property
    def key(self) -> str:
        """Its name in Python."""
        return self.name.replace("-", "_")

    @property
    def whole_help(self) -> str:
        before = "With --since: " if self.only_for == "diff" else ""
        return before + self.help + (" Repeatable." if self.repeats else "")

    def check(self, value: Any) -> None:
        if value is None:
            return
        if self.has_choices and value not in (choices := self.metavar.split("|")):
            raise InputError(f"--{self.name} is {value!r}; it must be {' or '.join(choices)}.")
        if self.limits:
            check_range(self.name, value, *self.limits)


def check_range(flag: str, value: int | None, least: int, most: int) -> None:
    if value is not None and not least <= value <= most:
        raise InputError(f"--{flag} is {value:,}; it must be from {least} to the limit of {most:,}.")


_OF_A_LAUNCHER = (
    Flag("vary", "NAME[=a,b,c]", "A parameter to vary. Default: those that default to False.", repeats=True),
    Flag(
        "tune",
        "NAME=a,b,c|autotune",
        "Each cell takes its fastest value, or its autotuner's choice.",
        repeats=True,
        only_for="launcher",
    ),
    Flag(
        "stub",
        "auto|PACKAGE|NAME=VALUE",
        "Import without whatever is missing, or without this package; or give a stub a value.",
        repeats=True,
        only_for="launcher",
    ),
    Flag(
        "since",
        "REVISION|FOLDER",
        "Study the changes to your files since a git revision or an old copy.",
        only_for="launcher",
    ),
    Flag("change", "NAME=1,4,5", "name a change, and list its hunks.", repeats=True, only_for="diff"),
    Flag("step", "REVISION|FOLDER", "the next version of a ladder.", repeats=True, only_for="diff"),
    Flag("commits", "", "a ladder with a step for each commit.", bool, only_for="diff"),
    Flag("build", "COMMAND", "compiles each version, at the top of its own copy.", only_for="diff"),
    Flag("minutes", "N", "try fewer versions so as to end by then. Default: 10.", float, only_for="diff"),
)
_OF_A_FAMILY = (
    Flag("family", "FILE.py", "Study the kernel family in this file.", Path),
    Flag("toggle-file", "FILE.py", "Add the toggles in this file.", Path, repeats=True),
    Flag("tile", "N[,N...]", "One tile for all of a family's cells, or several to vary."),
)
_OF_THE_GRID = (
    Flag("toggles", "a,b,c", "The toggles to vary, at most 12. Default: the family's choice.", repeats=True),
    Flag("on", "a,b", "Hold these toggles on in every cell.", repeats=True),
    Flag("off", "a,b", "Hold these toggles off in every cell.", repeats=True),
    Flag(
        "workload",
        "NAME|FIELDS",
        "A name, or fields such as batch=1,8,32,dim=2048. Default: note, or your own kernel's defaults.",
        repeats=True,
    ),
)
_OF_THE_GATE = (
    Flag(
        "reference",
        "FILE.py:FUNCTION",
        "Gives a launcher's right results. Default: its baseline.",
        only_for="launcher",
    ),
    Flag(
        "check",
        "FILE.py:FUNCTION",
        "Your own comparison: check(got, expected) raises if got is wrong.",
        only_for="launcher",
    ),
    Flag(
        "constant",
        "NAME",
        "An input that never changes, so a cell may keep what it derives from it.",
        repeats=True,
        only_for="launcher",
    ),
    Flag(
        "tolerance", "X", "How far a launcher's results may differ, as a share of the largest value.", float
    ),
    Flag(
        "gate",
        "default|full",
        "full: on ascend-model, interpret every program, however long it takes.",
        has_choices=True,
    ),
)
_OF_THE_TARGET = (
    Flag(
        "target",
        "NAME",
        "npu, cuda or ascend-model. Default: auto, which is npu if a card answers, else the model.",
    ),
    Flag("chip", "NAME", "The A2 or A3 chip to estimate for. Default: Ascend910_9392."),
    Flag("compiler", "NAME|PATH", USUAL_COMPILER_HELP, repeats=True),
    Flag("device", "N", "The card or GPU to measure on. Default: 0.", int),
    Flag(
        "cache",
        "cold|warm",
        "Whether buffers start in L2. Default: cold on cuda, warm on Ascend.",
        has_choices=True,
    ),
    Flag(
        "timing",
        "in-context|back-to-back|profiler",
        "On cuda: between two ordinary kernels (default), after itself, or by summing kernel times.",
        has_choices=True,
    ),
    Flag("draws", "N", "Sets of the model's constants, for an estimate. Default: 1,000.", int),
    Flag("seed", "N", "Seeds the inputs, the order and the draws. Default: 0.", int, limits=(0, 2**32 - 1)),
    Flag(
        "timeout",
        "SECONDS",
        "A launcher's call, a compile, a gate or a timing that takes longer has hung. Default: 180.",
        float,
    ),
)
_OF_A_RUN_FOLDER = (
    Flag(
        "blocks",
        "N",
        "Shuffled passes of a measurement. Default: 4 for a launcher, else 10.",
        int,
        limits=(1, 1000),
    ),
    Flag("counters", "", "On cuda: also read Nsight Compute's counters, for the reasons.", bool),
    Flag("test", "COMMAND", "your tests. A patch without what buys no time must pass them.", only_for="diff"),
    Flag(
        "anchor",
        "CELL=US,...",
        "Your own times for an estimate, as in baseline=80,all=20. In a sweep, begin with WORKLOAD:.",
        repeats=True,
    ),
)

SUBJECT_FLAGS = (*_OF_A_LAUNCHER, *_OF_A_FAMILY)
STUDY_FLAGS = (*SUBJECT_FLAGS, *_OF_THE_GRID, *_OF_THE_GATE, *_OF_THE_TARGET)
FLAGS = {flag.key: flag for flag in (*STUDY_FLAGS, *_OF_A_RUN_FOLDER)}


def given_flags(subjects: set[SubjectKind], *holders: object) -> list[str]:
    """The names of the flags that were given and that are only for one of these kinds of subject.

    `holders` are objects that keep flags' values as attributes, such as `Settings` and `UserFiles`.
    """
    return [
        flag.name
        for flag in FLAGS.values()
        if flag.only_for in subjects and any(getattr(each, flag.key, None) is not None for each in holders)
    ]
