"""Reads what the Ascend compiler prints, for the card and the model: its errors and its source locations."""

import math
import re

from study.targets.protocol import DoesNotFit, NotCompiled, UnknownOption

_REASON_LENGTH = 600
_OVERFLOW = re.compile(r"ub overflow, requires (\d+) bits(?: while (\d+) bits)?")
_TRITONS_OWN = re.compile(r"/triton/(triton_patch/)?language/")
_CRASH = re.compile(
    r"Assertion `|LLVM ERROR|UNREACHABLE executed|Stack dump:|process crashed|died with <Signal"
)
# As in: 'hfusion.cumsum' op operand #0 must be ranked tensor of ..., but got 'tensor<64xi1>'
_WRONG_TYPE = re.compile(
    r"'\w+\.(?P<operation>[\w.]+)' op operand #\d+ must be .* but got 'tensor<(?:\d+x)*(?P<element>\w+)>'"
)
# Advice for known crashes, by the compiler's source file in which an assertion failed.
_KNOWN_CRASHES = {
    "InterleaveOptimization.cpp": "Accesses with a constant stride of 2 are the known cause: pass that "
    "stride as a run-time argument."
}


def compile_failure(output: str) -> NotCompiled:
    if unknown := UnknownOption.named_in(output):
        return unknown
    if _OVERFLOW.search(output):
        return overflow(output)
    if _CRASH.search(output):
        return NotCompiled(_crash(output))
    errors = [found.groups() for found in re.finditer(r"^(.*?)\berror: (.*)", output, re.M)]
    particular = [error for error in errors if not error[1].startswith("Failed to run")]
    reason = "; ".join(dict.fromkeys(_with_line(*error) for error in particular or errors)) or output
    return NotCompiled(" ".join(reason.split())[:_REASON_LENGTH])


def overflow(output: str, remedy: str = "") -> DoesNotFit:
    """The error for a UB overflow. Without a `remedy` that is known to work, it suggests smaller tiles."""
    needed, available = (f"{bits // 8:,}" if bits else "fewer" for bits in _overflow_bits(output))
    remedy = remedy or f"Try tiles 1/{shrink_factor(output)} the size, and loop over them"
    return DoesNotFit(f"UB overflow: needs {needed} bytes, and the chip has {available}. {remedy}")


def shrink_factor(output: str) -> int:
    """The least power of two by which the buffers must shrink to fit the unified buffer (UB)."""
    needed, available = _overflow_bits(output)
    return 2 ** max(math.ceil(math.log2(needed / available)), 1) if available else 2


def _overflow_bits(output: str) -> tuple[int, int]:
    """The bits that are needed and those available. The second is 0 if the compiler does not say."""
    needed, available = _OVERFLOW.findall(output)[0]
    return int(needed), int(available or 0)


def without_locations(ir: str) -> str:
    """MLIR without its lines that start with #loc, and without suffixes such as loc(callsite(...))."""
    return re.sub(r"^#loc.*\n?| loc\((?:[^()]|\([^()]*\))*\)", "", ir, flags=re.MULTILINE)


def users_line(location: str) -> int | None:
    """The line of the user's code in an MLIR location.

    It is the innermost frame that is outside Triton's library and is not a whole function (column 0).
    """
    for file, line, column in re.findall(r'([^\s"(]*\.py)"?:(\d+):(\d+)', location):
        if not _TRITONS_OWN.search(file) and column != "0":
            return int(line)
    return None


def _with_line(location: str, message: str) -> str:
    if refused := _WRONG_TYPE.match(message):
        element = "booleans" if refused["element"] == "i1" else refused["element"]
        message = f"this compiler's {refused['operation']} does not take {element}. Convert them with .to()"
    line = users_line(location)
    return f"line {line}: {message}" if line else message


def _crash(output: str) -> str:
    # Finds the C++ file and line of a failed assertion, an LLVM error's text, or the signal that ended it.
    place = re.search(
        r"(\w+\.(?:cpp|h|inc)):\d+(?=: .*Assertion|!)|LLVM ERROR: .*|(?<=crashed \()[^)]+", output
    )
    advice = _KNOWN_CRASHES.get(place[1] if place else "", "Writing the same thing another way may avoid it.")
    where = f" ({place[0][:_REASON_LENGTH]})" if place else ""
    return f"the Ascend compiler crashed on this kernel{where}. {advice}"
