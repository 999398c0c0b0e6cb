"""What the process that calls a launcher says of a cell. All of it is plain data."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from study.targets.protocol import Ran
from variants.origin import Origin

UntimedStep = tuple[str, int, Origin | None]  # a torch operation, the size of its result, and its line


@dataclass(frozen=True)
class Seen:
    """One call of a launcher and its work. It is an `operation` if the launcher returned a function."""

    operation: bool
    launches: tuple[Ran, ...]
    tensor_bytes: int  # of its inputs and results, each once
    drawn: tuple[tuple[int, ...], ...]  # the shapes of the launcher's random tensors, in order
    inputs: str  # a digest of their values
    untimed: tuple[UntimedStep, ...] = ()
    configs: tuple[str, ...] = ()  # of the first kernel whose autotuner was not left to choose
    variables: Mapping[str, str] = field(default_factory=dict)  # of Triton's, that the launcher set
    warnings: tuple[str, ...] = ()
    cautions: tuple[str, ...] = ()
