"""How many of a wheel's wrappers import on the model. A wrapper is a function that launches a kernel.

python -m tests.benchmark_imports WHEEL [PACKAGE | NAME=VALUE]...    # each as for --stub
"""

import ast
import importlib
import multiprocessing
import sys
import tempfile
import zipfile
from pathlib import Path

import torch._dynamo  # noqa: F401 (slow to import, so once for all processes)

from variants.launcher.on_cpu import without_a_card
from variants.launcher.stubs import Stub, stubbing


def functions(tree):
    return [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]


def is_jitted(function):
    return any("triton.jit" in ast.unparse(decorator) for decorator in function.decorator_list)


def launched(function):
    """The names in `name[grid](...)`."""
    calls = [node.func for node in ast.walk(function) if isinstance(node, ast.Call)]
    return {ast.unparse(call.value) for call in calls if isinstance(call, ast.Subscript)}


def wrappers(folder):
    """The module and name of each one that launches no kernel with `tl.dot`."""
    texts = {path: path.read_text(encoding="utf-8") for path in sorted(folder.rglob("*.py"))}
    trees = {path: ast.parse(text) for path, text in texts.items() if "](" in text or "triton.jit" in text}
    kernels = {
        path: {each.name: "tl.dot(" in ast.unparse(each) for each in functions(tree) if is_jitted(each)}
        for path, tree in trees.items()
    }
    anywhere = {name: has_dot for own in kernels.values() for name, has_dot in own.items()}
    for path, tree in trees.items():
        has_dot = anywhere | kernels[path]
        for function in functions(tree):
            names = launched(function) & has_dot.keys()
            if names and not any(has_dot[name] for name in names):
                yield ".".join(path.relative_to(folder).with_suffix("").parts), function.name


def failure(module, stubs):
    with without_a_card("Ascend910_9392", 48, lambda: None), stubbing(stubs):
        try:
            return "it is a stub itself" if isinstance(importlib.import_module(module), Stub) else ""
        except Exception as error:
            return f"{type(error).__name__}: {error}"


def main(wheel, *stubs):
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder, [name for name in archive.namelist() if name.endswith(".py")])
        sys.path.insert(0, folder)
        found = list(wrappers(Path(folder)))
        # A process for each module, so that none profits from what another imported.
        with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
            failures = {module: pool.apply(failure, (module, stubs)) for module in dict(found)}
    failed = [f"{module}:{name}: {failures[module]}" for module, name in found if failures[module]]
    print(*failed, f"{len(found) - len(failed)} of {len(found)} wrappers without tl.dot import", sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
