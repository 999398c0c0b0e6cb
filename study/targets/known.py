"""The targets by name, with enough about each to check flags without importing it."""

from dataclasses import dataclass

from study.targets.protocol import Kind
from variants.errors import InputError
from variants.plan import Dialect


@dataclass(frozen=True)
class KnownTarget:
    module: str
    kind: Kind
    dialect: Dialect
    executor: str  # the module that runs a launcher's code there


TARGETS = {
    "npu": KnownTarget("study.targets.npu.card", "measured", "ascend", "study.targets.npu.card"),
    "cuda": KnownTarget("study.targets.cuda.gpu", "measured", "cuda", "study.targets.cuda.gpu"),
    "ascend-model": KnownTarget(
        "study.targets.ascend_model.estimator", "estimated", "ascend", "study.targets.ascend_model.executor"
    ),
}


def find_target(name: str) -> KnownTarget:
    if name not in TARGETS:
        raise InputError(f"There is no target {name!r}. Choose auto, {', '.join(TARGETS)}.")
    return TARGETS[name]
