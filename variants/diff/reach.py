"""Which lines of a version matter to a call: those that ran, and whatever they name."""

import ast
from collections import defaultdict
from collections.abc import Mapping, Set

from variants.diff.files import Diff
from variants.diff.lines import FUNCTIONS, IMPORTS, LIBRARIES, Line

Executed = Mapping[str, Set[int]]  # rows, by file


def reached_hunks(diff: Diff, in_old: Executed, in_new: Executed) -> set[int]:
    lines = reached(diff.old_lines, in_old) | reached(diff.new_lines, in_new)
    return {n for n, hunk in diff.hunks.items() if any((line.whole or line) in lines for line in hunk.lines)}


def reached(files: Mapping[str, Line], executed: Executed) -> set[Line]:
    """A function that is named but never ran, such as a kernel, counts whole."""
    definitions: dict[tuple[str, str], list[Line]] = defaultdict(list)
    paths, pending = {}, []
    for path, file in files.items():
        rows = executed.get(path, frozenset())
        for line in file.walk():
            paths[line] = path
            if (line.function and not rows.isdisjoint(line.rows)) or _is_setting(line, file, bool(rows)):
                pending.append(line)
            for name in line.global_names:
                definitions[path, name].append(line)
                if not line.is_a(*IMPORTS) or f".{name}" not in line.uses:
                    definitions["", f".{name}"].append(line)
    ran = {line.function for line in pending}
    found: set[Line] = set()
    while pending:
        line = pending.pop()
        if line in found:
            continue
        found.add(line)
        for name in line.uses:
            pending += definitions["" if name.startswith(".") else paths[line], name]
        if line.parent:
            pending.append(line.parent)
        if line.is_a(*FUNCTIONS, ast.ClassDef):
            pending += [each for each in (line.parent or line).body if each.statement is line.statement]
        if line.is_a(ast.ClassDef):
            pending += [each for each in line.body if not isinstance(each.statement, FUNCTIONS)]
        elif line.is_a(*FUNCTIONS) and line.function not in ran:
            pending += line.walk()
    return found


def _is_setting(line: Line, file: Line, in_use: bool) -> bool:
    """Such as `os.environ[...] = ...` at the top of a file, which acts without being named."""
    acts = line.parent is file and line.is_a(ast.Expr, ast.Assign) and not line.global_names
    return acts and (in_use or not {"environ", *LIBRARIES}.isdisjoint(line.words))
