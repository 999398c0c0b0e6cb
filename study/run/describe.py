"""Builds what a run records about itself: its manifest, copies of the user's files, and its warnings."""

import dataclasses
import platform
from collections.abc import Sequence
from datetime import datetime, timezone
from pathlib import Path

from analysis.folder.files import DEFINITIONS, digest
from analysis.folder.manifest import CompilerPart, Definition, Manifest
from analysis.folder.record import RawRecord
from analysis.folder.schema import Prepared
from analysis.folder.writing import without_user_paths
from study import __version__
from study.run.caveats import find_caveats
from study.run.design import Design
from study.run.flags import command, named_files
from study.subjects.protocol import WHOLE, UserFiles
from study.targets.protocol import Setup
from study.targets.versions import installed_version


def first_manifest(design: Design, definitions: Sequence[Definition]) -> Manifest:
    compilers = design.settings.compiler and tuple(map(without_user_paths, design.settings.compiler))
    settings, fields = dataclasses.replace(design.settings, compiler=compilers), design.outline.workloads
    return Manifest(
        started=datetime.now(timezone.utc).isoformat(timespec="seconds"),
        command=command(settings, definitions),
        family=design.outline.name,
        title=design.outline.title,
        settings=settings,
        versions={
            "kernel-ablation": __version__,
            "python": platform.python_version(),
            "pytest-benchmark": installed_version("pytest-benchmark", absent="not installed"),
        },
        toggles=design.outline.toggles,
        held_on=design.grid.held_on,
        workloads={name: ",".join(f"{key}={v}" for key, v in own.items()) for name, own in fields.items()},
        workload_fields=fields,
        definitions=tuple(definitions),
        variations=design.outline.variations,
        about_diff=design.outline.about_diff,
    )


def with_setup(manifest: Manifest, setup: Setup) -> Manifest:
    """The manifest with the choices that were left to the target."""
    draws = max(map(len, setup.draws.values()), default=manifest.settings.draws)
    settings = dataclasses.replace(manifest.settings, cache=setup.cache, draws=draws, timing=setup.timing)
    return dataclasses.replace(manifest, settings=settings, command=command(settings, manifest.definitions))


def first_part(design: Design, setup: Setup, prefix: str = "") -> CompilerPart:
    """A compiler's part of the manifest, before any cell is timed. Its draws go to draws.csv instead."""
    settings = {name: without_user_paths(value) for name, value in setup.settings.items()}
    kept = dataclasses.replace(setup, settings=settings, draws={}, warnings=())
    return CompilerPart(setup=kept, prefix=prefix, published=tuple(design.subject.background(setup)[0]))


def with_findings(design: Design, setup: Setup, raw: RawRecord) -> CompilerPart:
    """`raw.part`, with its gates, caveats, warnings and cautions updated from the results so far."""
    caveats = [
        caveat
        for name, kernels in raw.prepared.items()
        for caveat in find_caveats(design, setup, name, kernels, raw.outcomes(name))
    ]
    warnings = (*map(without_user_paths, (*setup.warnings, *design.outline.notes)), *raw.warnings())
    gates = {name: gate_summary(kernels, setup.interpreted) for name, kernels in raw.prepared.items()}
    cautions = (*dict.fromkeys(design.subject.background(setup)[1]), *raw.cautions(design.outline.toggles))
    return dataclasses.replace(
        raw.part, gates=gates, caveats=tuple(caveats), warnings=warnings, cautions=cautions
    )


def gate_summary(kernels: Sequence[Prepared], interpreted: bool) -> str:
    gated = [kernel.gated_on for kernel in kernels if kernel.gated_on]
    if not gated:
        return "no kernel"
    if not interpreted:
        return "each timed launch on the device"
    if in_part := len(gated) - gated.count(WHOLE):
        return (
            f"each timed launch in the interpreter, {in_part} of {len(gated)} only in part (see the warnings)"
        )
    return "every program of each timed launch in the interpreter"


def copy_definitions(design: Design, user_files: UserFiles) -> dict[Definition, bytes]:
    """The contents of the user's files, each keyed by a `Definition` with its path in the run folder.

    An imported file keeps its path relative to the folder of the first file that the user named.
    """
    named, used = named_files(user_files), design.subject.user_files()
    copies: dict[Definition, bytes] = {}
    places: dict[Path, str] = {}
    for number, (flag, given, function) in enumerate([*named, *(("", path, "") for path in used)], start=1):
        path, home = given.resolve(), named[0][1].resolve().parent
        if path in places and not flag:
            continue
        name = given.name if flag else _place_of(path, home)
        taken = f"{DEFINITIONS}/{name}".lower() in map(str.lower, places.values())
        place = places.setdefault(path, f"{DEFINITIONS}/{f'{number}/' if taken else ''}{name}")
        data = used[path] if path in used else path.read_bytes()
        copies[Definition(flag, place, digest(data), function)] = data
    return copies | {Definition("", name, digest(data)): data for name, data in design.outline.files.items()}


def _place_of(path: Path, home: Path) -> str:
    """The path relative to `home`.

    For a module outside `home`, the path starts at its top package, so that the copied launcher can import
    it.
    """
    if not path.is_relative_to(home):
        home = next(folder for folder in path.parents if not (folder / "__init__.py").exists())
    return path.relative_to(home).as_posix()
