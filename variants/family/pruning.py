"""Dropping what a cell's pieces left unused, so that pieces need not know about each other."""

import ast
import builtins

# Other calls may have effects, so their assignments stay even if nothing reads them.
_PURE_CALLS = {"tl.arange", "tl.zeros", "extract_slice"}


def prune(source: str, kernel: str) -> str:
    """Remove the imports, helper functions and effect-free assignments that nothing reads."""
    lines = source.splitlines(keepends=True)
    while unused := _unused(ast.parse("".join(lines)), kernel):
        for node in sorted(unused, key=lambda node: -node.lineno):
            first = min(part.lineno for part in [node, *getattr(node, "decorator_list", [])]) - 1
            while first and lines[first - 1].lstrip().startswith("#"):
                first -= 1
            del lines[first : node.end_lineno]
    return _prune_imports(lines)


def _prune_imports(lines: list[str]) -> str:
    tree = ast.parse("".join(lines))
    read = names_read(tree) | {"*"}
    for statement in reversed(tree.body):
        imports = [node for node in ast.walk(statement) if isinstance(node, ast.ImportFrom)]
        if not imports or not isinstance(statement, ast.Try | ast.ImportFrom):
            continue
        kept = [[alias for alias in node.names if (alias.asname or alias.name) in read] for node in imports]
        if not any(kept):
            del lines[statement.lineno - 1 : statement.end_lineno]
            continue
        for node, aliases in zip(reversed(imports), reversed(kept), strict=True):
            if aliases and aliases != node.names:
                node.names = aliases
                lines[node.lineno - 1 : node.end_lineno] = [f"{' ' * node.col_offset}{ast.unparse(node)}\n"]
    return "".join(lines)


def names_read(tree: ast.AST) -> set[str]:
    updated = {node.target for node in ast.walk(tree) if isinstance(node, ast.AugAssign)}
    names = (node for node in ast.walk(tree) if isinstance(node, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, ast.Load) or name in updated}


def reads_and_sets(code: str) -> tuple[list[str], list[str]]:
    """The names that the code reads before it sets them, and those that it sets."""
    nodes = list(ast.walk(ast.parse(code)))
    # An assignment takes effect after its value is read.
    ends = {
        name: node.end_lineno or 0
        for node in nodes
        if isinstance(node, ast.Assign | ast.AugAssign)
        for name in ast.walk(node)
    }
    updated = {node.target for node in nodes if isinstance(node, ast.AugAssign)}
    reads, sets = [], []
    names = (node for node in nodes if isinstance(node, ast.Name))
    for name in sorted(names, key=lambda n: (ends.get(n, n.lineno), isinstance(n.ctx, ast.Store))):
        if (isinstance(name.ctx, ast.Load) or name in updated) and name.id not in sets:
            reads.append(name.id)
        if isinstance(name.ctx, ast.Store):
            sets.append(name.id)
    return list(dict.fromkeys(reads)), list(dict.fromkeys(sets))


def undefined_names(source: str) -> list[tuple[str, str]]:
    """Each name that is read but never defined, with the line that reads it."""
    nodes = list(ast.walk(ast.parse(source)))
    bound = set(vars(builtins))
    for node in nodes:
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            bound.add(node.id)
        elif isinstance(node, ast.arg):
            bound.add(node.arg)
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            bound.add(node.name)
        elif isinstance(node, ast.alias):
            if node.name == "*":
                return []
            bound.add(node.asname or node.name.partition(".")[0])
    lines = source.splitlines()
    return [
        (n.id, lines[n.lineno - 1].strip()) for n in nodes if isinstance(n, ast.Name) and n.id not in bound
    ]


def _unused(tree: ast.Module, kernel: str) -> list[ast.stmt]:
    functions = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
    needed = names_read(tree) | {kernel}
    unused: list[ast.stmt] = [function for function in functions if function.name not in needed]
    for function in (function for function in functions if function.name in needed):
        unused += _dead_assignments(function)
    return unused


def _dead_assignments(function: ast.FunctionDef) -> list[ast.stmt]:
    nodes = list(ast.walk(function))
    updated = {node.target for node in nodes if isinstance(node, ast.AugAssign)}
    first_bound = {parameter.arg: function.lineno for parameter in function.args.args}
    last_read: dict[str, int] = {}
    for name in (node for node in nodes if isinstance(node, ast.Name)):
        if isinstance(name.ctx, ast.Load) or name in updated:
            last_read[name.id] = max(name.lineno, last_read.get(name.id, 0))
        else:
            first_bound[name.id] = min(name.lineno, first_bound.get(name.id, name.lineno))
    for loop in (node for node in nodes if isinstance(node, ast.For | ast.While)):
        # A value that was bound before a loop can be read again on its next trip.
        for carried in (
            name for name in names_read(loop) if first_bound.get(name, loop.lineno) < loop.lineno
        ):
            last_read[carried] = max(last_read[carried], (loop.end_lineno or 0) + 1)

    def is_dead(statement: ast.stmt) -> bool:
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)]) if last_read.get(name, 0) <= statement.lineno:
                calls = (node for node in ast.walk(statement) if isinstance(node, ast.Call))
                return all(ast.unparse(call.func) in _PURE_CALLS for call in calls)
        return False

    dead = []
    for block in (getattr(node, part, None) for node in nodes for part in ("body", "orelse")):
        if isinstance(block, list):
            # A block keeps at least one statement, and a line that holds several stays whole.
            starts = [statement.lineno for statement in block]
            dead += [s for s in block if is_dead(s) and starts.count(s.lineno) == 1][: len(block) - 1]
    return dead
