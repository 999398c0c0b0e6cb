"""Refuses a diff whose cells would all run the same installed or prebuilt copy of the changed code."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from pathlib import Path

from analysis.formats import listed
from study.subjects.messages import VersionTrace
from variants.diff.trees import Trees, is_compiled_source
from variants.errors import InputError

_PACKAGE_HOMES = (".", "src", "python")  # where projects keep their packages
_BUILD = "--build 'python setup.py build_ext --inplace'"


def check_installed_copies(trees: Trees, changed: Collection[str], traces: Sequence[VersionTrace]) -> None:
    installed = {_within_site(path): path for each in traces for path in each.installed}
    for name, home in _packages(trees).items():
        for path in map(Path, changed):
            if path.is_relative_to(home / name) and (copy := installed.get(path.relative_to(home))):
                raise InputError(
                    f"The launcher imports {copy}, and not {path} of your checkout, so every cell would run "
                    f"the same code. Put the checkout first: PYTHONPATH={trees.checkout / home}"
                )


def unbuilt_source(
    trees: Trees, sources: Sequence[str], traces: Sequence[VersionTrace]
) -> tuple[Sequence[str], list[str]]:
    """Of changed C++ that no cell opened, returns the files that nothing compiled, and any cautions."""
    if not sources:
        return [], []
    libraries, packages = {path for each in traces for path in each.libraries}, _packages(trees)
    tree = trees.tree(trees.define({}))
    shared = sorted(path for path in libraries if tree.holds(path) or _within_site(path).parts[0] in packages)
    as_found = sorted(trees.checkout / trees.relative(path) for path in libraries if trees.is_as_found(path))
    changed = f"{listed(sources, 3)} changed"
    if trees.build and shared:
        raise InputError(
            f"{changed}, but every cell loads {shared[0]}, and not what --build made in its own copy of the "
            "checkout. Build in place, and find the library from `__file__`."
        )
    if not trees.build and (stale := [*shared, *as_found]):
        raise InputError(
            f"{changed}, but every cell would load {stale[0]} as it is built now. Give the command that "
            f"builds it, which runs in each cell's own copy of the checkout: {_BUILD}."
        )
    made = any(path.is_relative_to(trees.scratch) and not trees.is_as_found(path) for path in libraries)
    if as_found and not made:
        return sources, [f"{changed}, but --build left {as_found[0].name} as it was."]
    read = any(is_compiled_source(trees.relative(path)) for each in traces for path in each.used.opened)
    if made or read or trees.build:
        return [], []
    return sources, [
        f"{changed}, but no cell was seen to compile that, so the times leave it out. If it is built ahead "
        f"of the run, add a command such as {_BUILD}."
    ]


def _packages(trees: Trees) -> dict[str, Path]:
    """The checkout's own packages, each with the folder that holds it."""
    starts = (Path(path) for path in trees.paths if path.endswith("/__init__.py"))
    return {
        each.parent.name: each.parent.parent for each in starts if str(each.parent.parent) in _PACKAGE_HOMES
    }


def _within_site(path: Path) -> Path:
    """The part of the path below site-packages. Any other path stays as it is."""
    site = next((each for each in path.parents if each.name in ("site-packages", "dist-packages")), None)
    return path.relative_to(site) if site else path
