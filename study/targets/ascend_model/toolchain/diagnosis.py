"""Where in the user's source a compile failed, when the compiler's own message does not say."""

from __future__ import annotations

import ast
import bisect
import math
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from study.targets.ascend_failures import users_line

DUMP_FLAGS = ["--mlir-print-ir-after-failure", "--mlir-print-debuginfo", "--mlir-print-local-scope"]
_LISTED = 4
# The first result's name, the operation, and its first operand.
_OPERATION = re.compile(r"\s*(?:(%\w+)[^=]*= )?([\w.]+)[^%]*(%\w+)?")
# As in memref<64x8xf32, ...ub>>: the sizes, and the element's type with its bits.
_UB_TYPE = re.compile(r"memref<((?:\d+x)*)([a-z]+(\d+))[^%]*?address_space<ub>")


@dataclass
class _Buffer:
    size_bytes: int
    kind: str
    line: int | None
    note: str = ""
    written: bool = False


def largest_buffers(dump: str) -> str:
    """From the IR that did not fit in UB. A buffer belongs to the line that first uses it."""
    buffers: list[_Buffer] = []
    by_name: dict[str, _Buffer] = {}
    for text in dump.splitlines():
        if not (found := _OPERATION.match(text)):
            continue
        result, operation, source = found.groups()
        types = _UB_TYPE.findall(text)
        if operation == "memref.alloc" and types:
            buffers.append(_Buffer(*_described(*types[0]), users_line(text)))
            by_name[result] = buffers[-1]
        elif operation.startswith("hivm.hir."):
            for name in re.findall(r"%\w+", text):
                if (buffer := by_name.get(name)) and not buffer.written:
                    buffer.line, buffer.written = users_line(text) or buffer.line, True
                    if f"temp_buffer({name} " in text:
                        buffer.note += ", scratch"
        elif (buffer := by_name.get(source)) and "hivm.multi_buffer" in text:
            buffer.size_bytes *= 2
            buffer.note += ", two copies"
        elif buffer and result:
            by_name[result] = buffer
            # The compiler pads a buffer by allocating a larger one and taking a fixed part of it.
            if operation == "memref.subview" and len(types) == 2 and not buffer.written:
                used_bytes, kind = _described(*types[1])
                if (times := _described(*types[0])[0] / used_bytes) >= 1.5 and "padded" not in buffer.note:
                    buffer.kind, buffer.note = kind, f"{buffer.note}, padded {times:.3g}-fold"
    alike = Counter((each.size_bytes, each.line, each.kind + each.note) for each in buffers)
    ranked = sorted(alike.items(), key=lambda pair: -pair[0][0] * pair[1])[:_LISTED]
    listed = [
        f"line {line or 'unknown'}: {size_bytes * count:,} bytes ({count} of {kind})"
        for (size_bytes, line, kind), count in ranked
        if size_bytes * count >= ranked[0][0][0] / 20
    ]
    return f". Largest buffers, some of which share room: {'; '.join(listed)}" if listed else ""


def _described(sizes: str, element: str, bits: str) -> tuple[int, str]:
    shape = sizes.split("x")[:-1]
    return math.ceil(math.prod(map(int, shape)) * int(bits) / 8), f"{'×'.join(shape)} {element}"


def first_failing_line(source: str, kernel: str, compiles: Callable[[str], bool]) -> int | None:
    """The kernel compiles if it ends before this line, and not if it ends after it."""

    def statements(module: ast.Module) -> list[ast.stmt]:
        named = [node for node in module.body if isinstance(node, ast.FunctionDef) and node.name == kernel]
        return [node for function in named for node in ast.walk(function) if isinstance(node, ast.stmt)]

    def fails_through(line: int) -> bool:
        module = ast.parse(source)
        for statement in statements(module):
            for block in (getattr(statement, "body", []), getattr(statement, "orelse", [])):
                block[:] = [inner if inner.lineno <= line else ast.Pass(lineno=0) for inner in block]
        return not compiles(ast.unparse(module))

    lines = sorted({statement.lineno for statement in statements(ast.parse(source))})
    index = bisect.bisect_left(lines, True, hi=max(len(lines) - 1, 0), key=fails_through)
    return lines[index] if index else None
