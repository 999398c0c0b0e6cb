"""A hash of a compiled Triton kernel's PTX, and facts about its instructions."""

import hashlib
import re
from collections import Counter
from typing import Any

from study.targets.protocol import Fact

# Metadata that changes how the same PTX is assembled or launched, and so is part of the hash.
_BEYOND_PTX = (
    "shared",
    "num_ctas",
    "launch_pdl",
    "launch_cooperative_grid",
    "enable_fp_fusion",
    "ptx_options",
)
_DEBUG_LINE = re.compile(r"\.loc\s|\.file\s|\$L__(tmp|func_begin|func_end)\d+:")
# As in ld.global.v4.b32. The groups are ld or st, the vector's length if any, and an element's bits.
_GLOBAL_ACCESS = re.compile(r"\b(ld|st)\.global\S*?(?:\.v(\d))?\.[bfsu](\d+)\s")
# An opcode: the first word of an indented line, after any predicate such as @%p1.
_INSTRUCTION = re.compile(r"^[ \t]+(?:@!?%\w+\s+)?([a-z][\w.:]*)[\s;]", re.MULTILINE)
_ASYNCHRONOUS_LOAD = re.compile(r"\bcp\.async\S*\.shared\S*\.global")
_MATRIX_PRODUCT = re.compile(r"\b(mma\.sync|wgmma\.mma_async|tcgen05\.mma)\b")


def code_hash(kernel: Any) -> str:
    """Leaves out the kernel's name, comments and debug lines, so that equal code has an equal hash."""
    code = re.split(r"\.section\s+\.debug", kernel.asm["ptx"])[0]
    code = re.sub(rf"(?<![\w.%]){re.escape(kernel.name)}(?=\(|_param_\d)", "kernel", code)
    lines = (line.partition("//")[0].strip() for line in code.splitlines())
    kept = [line for line in lines if line and not _DEBUG_LINE.match(line)]
    kept += [f"{name}={getattr(kernel.metadata, name, None)}" for name in _BEYOND_PTX]
    return hashlib.sha256("\n".join(kept).encode()).hexdigest()


def instruction_counts(ptx: str) -> Counter[str]:
    """By opcode, with its modifiers and type."""
    return Counter(_INSTRUCTION.findall(re.split(r"\.section\s+\.debug", ptx)[0]))


def instruction_facts(ptx: str) -> tuple[Fact, ...]:
    """Whether it uses the tensor cores, and whether its loads are pipelined."""
    kinds = {"matrix_instructions": _MATRIX_PRODUCT, "asynchronous_loads": _ASYNCHRONOUS_LOAD}
    return tuple(Fact(name, len(kind.findall(ptx)), "instructions") for name, kind in kinds.items())


def access_facts(ptx: str) -> tuple[Fact, ...]:
    """Global load and store instructions in the code, and the mean bytes that a thread moves with one."""
    accesses = [(verb, int(lanes or 1) * int(bits) // 8) for verb, lanes, bits in _GLOBAL_ACCESS.findall(ptx)]
    facts = []
    for verb, noun in (("ld", "load"), ("st", "store")):
        sizes = [size for found, size in accesses if found == verb]
        facts.append(Fact(f"global_{noun}s", len(sizes), "instructions"))
        if sizes:
            facts.append(Fact(f"mean_{noun}_size", sum(sizes) / len(sizes), "bytes"))
    return tuple(facts)
