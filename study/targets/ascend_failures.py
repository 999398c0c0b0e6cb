"""What a refusal by the Ascend compiler means, with or without a card."""

import re

from study.targets.protocol import DoesNotFit, NotCompiled, UnknownOption

_REASON_LENGTH = 600


def compile_failure(output: str) -> NotCompiled:
    if unknown := UnknownOption.named_in(output):
        return unknown
    if overflow := re.search(r"ub overflow, requires (\d+) bits(?: while (\d+) bits)?", output):
        needed, available = (f"{int(bits) // 8:,}" if bits else "fewer" for bits in overflow.groups())
        return DoesNotFit(f"UB overflow: needs {needed} bytes, and the chip has {available}")
    errors = [line for line in output.splitlines() if re.search(r"\berror:|LLVM ERROR|Assertion", line)]
    reason = "; ".join(dict.fromkeys(errors)) or output
    reason = re.sub(r'(?:loc\()?"?[^\s"(]*\.py"?:(\d+):\d+\)?', r"line \1", reason)
    return NotCompiled(" ".join(reason.split())[:_REASON_LENGTH])
