"""Reconstructs the tutorial's compiler: two edits to the IR restore the two behaviours that it describes.

Each edit inserts only operations that return their operand's values, so it cannot change a result.
"""

import itertools
import math
import re
from collections.abc import Callable

_SUBTRACTION = re.compile(
    r"^(?P<indent> *)(?P<result>%\w+) = (?P<operation>arith\.subi [^:\n]*): "
    r"(?P<type>tensor<[^>]*>)(?P<at>.*)$",
    re.M,
)
_RESHAPE = re.compile(
    r"^(?P<indent> *)(?P<result>%\w+) = tensor\.reshape (?P<source>%[\w#]+)\(%\w+\) : "
    r"\((?P<before>tensor<(?:\d+x){2,}\w+>), [^)]*\) -> (?P<after>tensor<(?:\d+x){2,}\w+>)(?P<at>.*)$",
    re.M,
)


def lower_as_the_tutorial(ttir: str, adapter: Callable[..., str]) -> str:
    """Triton's IR to linalg, by the passes of triton-ascend 3.2.0rc4. `adapter(ir, *flags)` runs its tool."""

    def run(text: str, *passes: str) -> str:
        return adapter(text, *(f"--{name}" for name in passes), "--mlir-print-debuginfo")

    ttir = run(ttir, "discrete-mask-access-conversion", "triton-to-annotation")
    return run(
        hide_subtractions(ttir),
        "triton-to-unstructure",
        "triton-to-hivm",
        "triton-to-llvm",
        "bubble-up-operation",
        "triton-to-linalg=global-kernel=false named-ops=true",
    )


def hide_subtractions(ttir: str) -> str:
    """Make an access whose address holds a subtraction go element by element.

    The tutorial's compiler could not find a stride through a difference `d`. Replacing `d` by `max(d, d)`
    hides the stride from the next pass in the same way. That pass folds the maximum away when it is done.
    """
    numbers = itertools.count()

    def hide(found: re.Match[str]) -> str:
        difference = f"%difference_{next(numbers)}"
        return found.expand(
            rf"\g<indent>{difference} = \g<operation>: \g<type>\g<at>\n"
            rf"\g<indent>\g<result> = arith.maxsi {difference}, {difference} : \g<type>\g<at>"
        )

    return _SUBTRACTION.sub(hide, ttir)


def fence_reshapes(linalg: str) -> str:
    """Keep a flat load or store flat: the back end cannot push a reshape through a copy."""
    numbers = itertools.count()

    def fence(found: re.Match[str]) -> str:
        before, after = (re.findall(r"(?<=[<x])\d+(?=x)", found[side]) for side in ("before", "after"))
        element = re.sub(r"tensor<(\d+x)+|>", "", found["after"])
        flat_type, number = f"tensor<{math.prod(map(int, after))}x{element}>", next(numbers)
        flat, copy = f"%flat_{number}", f"%flat_copy_{number}"
        joined, split = ([list(range(len(shape)))] for shape in (before, after))
        lines = [
            f"{flat} = tensor.collapse_shape {found['source']} {joined} : {found['before']} into {flat_type}",
            f"{copy} = bufferization.alloc_tensor() copy({flat}) : {flat_type}",
            f"{found['result']} = tensor.expand_shape {copy} {split} output_shape [{', '.join(after)}] "
            f": {flat_type} into {found['after']}",
        ]
        return "\n".join(f"{found['indent']}{line}{found['at']}" for line in lines)

    return _RESHAPE.sub(fence, linalg)
