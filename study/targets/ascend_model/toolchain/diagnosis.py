"""What the compiler's own message does not say: where in the user's source it failed, and what would fit."""

from __future__ import annotations

import ast
import bisect
import math
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

from study.targets.ascend_model.lines import name_lines
from study.targets.ascend_output import users_line
from variants.plan import Plan

DUMP_FLAGS = ["--mlir-print-ir-after-failure", "--mlir-print-debuginfo", "--mlir-print-local-scope"]
_BUFFERS_LISTED = 4
_SIZES_TRIED, _HALVINGS_TRIED = 2, 3  # each try is a compile
# As in BLOCK_M, TILE or BT. These are tried first, since a size like HEAD_DIM is seldom the user's to choose.
_TILE_NAME = re.compile(r"BLOCK|TILE|^B[A-Z]$", re.IGNORECASE)
_PADDING = ". Padding comes from a last axis that is under 32 bytes long, or strided"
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


def largest_buffers(dump: str, source: str) -> str:
    """A sentence that lists the largest buffers in `dump`, the IR of a kernel that overflowed UB.

    Each buffer is attributed to the source line that first uses it.
    """
    buffers: list[_Buffer] = []
    by_name: dict[str, _Buffer] = {}
    for text in dump.splitlines():
        if not (found := _OPERATION.match(text)):
            continue
        result, operation, operand = found.groups()
        types = _UB_TYPE.findall(text)
        if operation == "memref.alloc" and types:
            buffers.append(_Buffer(*_size_and_kind(*types[0]), users_line(text)))
            by_name[result] = buffers[-1]
        elif operation.startswith("hivm.hir."):
            for name in re.findall(r"%\w+", text):
                if (buffer := by_name.get(name)) and not buffer.written:
                    buffer.line, buffer.written = users_line(text) or buffer.line, True
                    if f"temp_buffer({name} " in text:
                        buffer.note += ", scratch"
        elif (buffer := by_name.get(operand)) and "hivm.multi_buffer" in text:
            buffer.size_bytes *= 2
            buffer.note += ", two copies"
        elif buffer and result:
            by_name[result] = buffer
            # The compiler pads a buffer by allocating a larger one and taking a fixed part of it.
            if operation == "memref.subview" and len(types) == 2 and not buffer.written:
                used_bytes, kind = _size_and_kind(*types[1])
                if (
                    times := _size_and_kind(*types[0])[0] / used_bytes
                ) >= 1.5 and "padded" not in buffer.note:
                    buffer.kind, buffer.note = kind, f"{buffer.note}, padded {times:.3g}-fold"
    alike = Counter((each.size_bytes, each.line, each.kind + each.note) for each in buffers)
    ranked = sorted(alike.items(), key=lambda pair: -pair[0][0] * pair[1])[:_BUFFERS_LISTED]
    listed = "; ".join(
        f"{name_lines(source, [line]) if line else 'no line'}: "
        f"{size_bytes * count:,} bytes ({count} of {kind})"
        for (size_bytes, line, kind), count in ranked
        if size_bytes * count >= ranked[0][0][0] / 20
    )
    if not listed:
        return ""
    return f". Largest buffers, some of which share room: {listed}{_PADDING if 'padded' in listed else ''}"


def fitting_size(plan: Plan, factor: int, compiles: Callable[[Plan], bool]) -> str:
    """Finds a smaller tile argument with which the plan compiles, such as "TILE=8192", or returns "".

    It divides the argument by `factor`, and then halves it a few more times.
    """
    given = {**plan.scalars, **plan.constants}
    sizes = {name: size for name in _tile_size_names(plan.source) if isinstance(size := given.get(name), int)}
    names = sorted(sizes, key=lambda name: (not _TILE_NAME.search(name), -sizes[name]))
    for name in names[:_SIZES_TRIED]:
        for halvings in range(_HALVINGS_TRIED):
            size = sizes[name] // factor >> halvings
            if size > 0 and compiles(replace(plan, constants={**plan.constants, name: size})):
                return f"{name}={size}"
    return ""


def _tile_size_names(source: str) -> list[str]:
    """The names in the length of a `tl.arange`, or in the shape of a block pointer."""
    shapes: list[ast.expr] = []
    for call in ast.walk(ast.parse(source)):
        if isinstance(call, ast.Call) and ast.unparse(call.func).endswith("arange"):
            shapes += call.args[1:]
        elif isinstance(call, ast.Call) and ast.unparse(call.func).endswith("make_block_ptr"):
            shapes += [*call.args[4:5], *(each.value for each in call.keywords if each.arg == "block_shape")]
    return [node.id for shape in shapes for node in ast.walk(shape) if isinstance(node, ast.Name)]


def _size_and_kind(sizes: str, element: str, bits: str) -> tuple[int, str]:
    shape = sizes.split("x")[:-1]
    return math.ceil(math.prod(map(int, shape)) * int(bits) / 8), f"{'×'.join(shape)} {element}"


def first_failing_line(source: str, kernel: str, compiles: Callable[[str], bool]) -> int | None:
    """Finds by bisection the line such that the kernel compiles if cut off before it, but not after it."""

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
