"""What a refusal by the Ascend compiler means, with or without a card."""

import re

from study.targets.protocol import DoesNotFit, NotCompiled, UnknownOption

_REASON_LENGTH = 600
_CRASH = re.compile(
    r"Assertion `|LLVM ERROR|UNREACHABLE executed|Stack dump:|process crashed|died with <Signal"
)
# By the source file whose assertion failed.
_KNOWN_CRASHES = {
    "InterleaveOptimization.cpp": "Accesses with a constant stride of 2 are the known cause: pass that "
    "stride as a run-time argument."
}


def compile_failure(output: str) -> NotCompiled:
    if unknown := UnknownOption.named_in(output):
        return unknown
    if overflow := re.search(r"ub overflow, requires (\d+) bits(?: while (\d+) bits)?", output):
        needed, available = (f"{int(bits) // 8:,}" if bits else "fewer" for bits in overflow.groups())
        return DoesNotFit(f"UB overflow: needs {needed} bytes, and the chip has {available}")
    if _CRASH.search(output):
        return NotCompiled(_crash(output))
    errors = [line for line in output.splitlines() if re.search(r"\berror:", line)]
    reason = "; ".join(dict.fromkeys(errors)) or output
    reason = re.sub(r'(?:loc\()?"?[^\s"(]*\.py"?:(\d+):\d+\)?', r"line \1", reason)
    return NotCompiled(" ".join(reason.split())[:_REASON_LENGTH])


def _crash(output: str) -> str:
    place = re.search(
        r"(\w+\.(?:cpp|h|inc)):\d+(?=: .*Assertion|!)|LLVM ERROR: .*|(?<=crashed \()[^)]+", output
    )
    advice = _KNOWN_CRASHES.get(place[1] if place else "", "Writing the same thing another way may avoid it.")
    where = f" ({place[0][:_REASON_LENGTH]})" if place else ""
    return f"the Ascend compiler crashed on this kernel{where}. {advice}"
