"""Which lines of a version seem to matter to a call: those that ran, and whatever they name.

This is a guess, and only says where to split first. Whether the other hunks matter is tested by running them.
"""

import ast
from collections import defaultdict
from collections.abc import Iterator, Mapping, Set

from variants.diff.files import Diff
from variants.diff.lines import FUNCTIONS, IMPORTS, LIBRARIES, Line

Executed = Mapping[str, Set[int]]  # rows, by file


def reached_hunks(diff: Diff, in_old: Executed, in_new: Executed, kernels: Set[str]) -> set[int]:
    lines = reached(diff.old_lines, in_old, kernels) | reached(diff.new_lines, in_new, kernels)
    return {n for n, hunk in diff.hunks.items() if any((line.whole or line) in lines for line in hunk.lines)}


def reached(files: Mapping[str, Line], executed: Executed, kernels: Set[str]) -> set[Line]:
    """A function that is named or launched, but that Python never ran, such as a kernel, counts whole."""
    definitions: dict[tuple[str, str], list[Line]] = defaultdict(list)
    paths, pending = {}, []
    for path, file in files.items():
        pending += [line for line in _settings(file) if not {"environ", *LIBRARIES}.isdisjoint(line.words)]
        for line in file.walk():
            paths[line] = path
            if line.function and not executed.get(path, frozenset()).isdisjoint(line.rows):
                pending.append(line)
            for name in line.global_names:
                definitions[path, name].append(line)
                if not line.is_a(*IMPORTS) or f".{name}" not in line.uses:
                    definitions["", f".{name}"].append(line)
    ran = {line.function for line in pending}
    pending += [line for name in kernels for line in definitions["", f".{name}"]]
    found: set[Line] = set()
    while pending:
        line = pending.pop()
        if line in found:
            continue
        found.add(line)
        for name in line.uses:
            pending += definitions["" if name.startswith(".") else paths[line], name]
            if stars := definitions[paths[line], "*"]:
                pending += [*stars, *definitions["", f".{name}"]]
        pending += [line.parent] if line.parent else _settings(line)
        if line.is_a(*FUNCTIONS, ast.ClassDef):
            pending += [each for each in (line.parent or line).body if each.statement is line.statement]
        if line.is_a(ast.ClassDef):
            pending += filter(_makes_instances, line.body)
        elif line.is_a(*FUNCTIONS) and line.function not in ran:
            pending += line.walk()
    return found


def _makes_instances(member: Line) -> bool:
    """Fields and constructors always count, since they may run on import, when no rows are traced."""
    return not isinstance(member.statement, FUNCTIONS) or member.statement.name.endswith("init__")


def _settings(block: Line) -> Iterator[Line]:
    """What acts on import without being named, such as `os.environ[...] = ...` or `CONFIGS.append(...)`."""
    for line in block.body:
        if line.is_a(ast.Expr, ast.Assign, ast.AugAssign) and not line.global_names:
            yield line
        elif not line.is_a(*FUNCTIONS, ast.ClassDef) and "__name__" not in line.uses:
            yield from _settings(line)
