"""From a design to its manifest: the toggles, the user's files, and the command that repeats the run."""

import dataclasses
import platform
import shlex
from collections.abc import Iterator, Sequence
from datetime import datetime, timezone
from pathlib import Path

from analysis.results import PublishedTime, ToggleInfo, VariationInfo
from study.folder.files import DEFINITIONS, digest, without_user_paths
from study.folder.manifest import Definition, Manifest, Settings
from study.run.design import Design, UserFiles
from study.targets.protocol import Setup
from study.targets.versions import installed_version


def first_manifest(design: Design, definitions: Sequence[Definition]) -> Manifest:
    toggles = map(design.family.toggle, design.grid.varied)
    return Manifest(
        started=datetime.now(timezone.utc).isoformat(timespec="seconds"),
        command=_command(design.settings, definitions),
        family=design.family.name,
        settings=design.settings,
        versions={
            "kernel-ablation": installed_version("kernel-ablation", absent="not installed"),
            "python": platform.python_version(),
            "pytest-benchmark": installed_version("pytest-benchmark", absent="not installed"),
        },
        toggles=tuple(
            ToggleInfo(t.name, t.claim, design.varied(tuple(t.requires)), design.varied(tuple(t.excludes)))
            for t in toggles
        ),
        held_on=design.grid.held_on,
        workloads={
            name: ",".join(f"{f.name}={getattr(workload, f.name)}" for f in dataclasses.fields(workload))
            for name, workload in design.workloads.items()
        },
        definitions=tuple(definitions),
        variations=tuple(VariationInfo(v.name, t.name, v.about, v.remainder) for t, v in design.variations()),
    )


def with_setup(manifest: Manifest, design: Design, setup: Setup) -> Manifest:
    """The manifest once the target has opened. The draws go to a table of their own."""
    draws = max(map(len, setup.draws.values()), default=manifest.settings.draws)
    settings = dataclasses.replace(manifest.settings, cache=setup.cache, draws=draws)
    public = {name: without_user_paths(value) for name, value in setup.settings.items()}
    return dataclasses.replace(
        manifest,
        setup=dataclasses.replace(setup, settings=public, draws={}),
        settings=settings,
        command=_command(settings, manifest.definitions),
        published=tuple(_published(design, setup)),
    )


def copy_definitions(design: Design, user_files: UserFiles) -> dict[Definition, bytes]:
    """The user's files by their place in the run. A family's template keeps its place beside its family."""
    wanted = [("--toggle-file", path, path.name) for path in user_files.toggles]
    if family_file := user_files.family:
        own = [("--family", family_file, family_file.name)]
        if isinstance(template := design.family.template, Path):
            beside = template.resolve().is_relative_to(home := family_file.resolve().parent)
            own.append(
                ("", template, template.resolve().relative_to(home).as_posix() if beside else template.name)
            )
        wanted = own + wanted
    copies: dict[Definition, bytes] = {}
    for number, (flag, path, name) in enumerate(wanted, start=1):
        taken = any(copy.file.lower() == f"{DEFINITIONS}/{name}".lower() for copy in copies)
        data = path.read_bytes()
        copies[Definition(flag, f"{DEFINITIONS}/{f'{number}/' if taken else ''}{name}", digest(data))] = data
    return copies


def _command(settings: Settings, definitions: Sequence[Definition]) -> str:
    words = ["ablate", "run"]
    for definition in definitions:
        words += [definition.flag, definition.file] if definition.flag else []
    for flag, value in dataclasses.asdict(settings).items():
        if flag == "workload":
            words += [word for name in value for word in ("--workload", name)]
        elif value not in (None, ()):
            words += [f"--{flag}", ",".join(value) if isinstance(value, tuple) else str(value)]
    return shlex.join(words)


def _published(design: Design, setup: Setup) -> Iterator[PublishedTime]:
    """Somebody else's times belong beside ours only if they are of the same workload, chip and kernels."""
    if design.settings.tile:
        return
    family, cells = design.family, set(map(frozenset, design.grid.cells))
    for name, workload in design.workloads.items():
        times = [
            time
            for time in family.published
            if family.workloads.get(time.workload) == workload and setup.device.startswith(time.chip)
        ]
        if all(frozenset(time.on) in cells for time in times):
            for time in times:
                on = frozenset(design.varied(tuple(time.on)))
                yield PublishedTime(name, on, time.time_us, time.device, time.source)
