"""Taking up a stopped run, if all that bears on its times is as it was."""

import dataclasses
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from study.folder import files
from study.folder.files import DamagedRun
from study.folder.manifest import Manifest, Prepared, Settings, encode, read_block, read_plans
from study.folder.recorder import Recorder
from study.run.design import Design, UserFiles
from study.run.prepare import Kernel, launch_record
from variants.errors import InputError, UnsupportedInput

_SHOWN_DIFFERENCES = 5


def merged_settings(given: Settings, recorded: Settings) -> Settings:
    flags = {flag: value for flag, value in vars(given).items() if value is not None}
    return dataclasses.replace(recorded, **flags)


def check_user_files(folder: Path, recorded: Manifest, given: UserFiles) -> None:
    """Before any is loaded. The run's copies are never run: it may be somebody else's."""
    for flag, paths in (
        ("--family", [given.family] if given.family else []),
        ("--toggle-file", given.toggles),
    ):
        copies = [definition for definition in recorded.definitions if definition.flag == flag]
        if len(paths) < len(copies):
            flags = " ".join(f"{flag} {Path(copy.file).name}" for copy in copies)
            raise InputError(
                f"This run used your own files. Give them again: {flags}. There are copies in "
                f"{folder / files.DEFINITIONS}, but nothing in a run is executed unless you name it."
            )
        if len(paths) > len(copies):
            refuse(folder, [f"it had {len(copies)} of {flag}, and now has {len(paths)}"])
        for path, copy in zip(paths, copies, strict=True):
            if path.is_file() and files.digest(path.read_bytes()) != copy.sha256:
                refuse(folder, [f"{path} differs from {folder / copy.file}"])


def check_same(folder: Path, recorded: Manifest, now: Manifest) -> None:
    """The setup is compared only if both have one."""
    parts = ["family", "settings", "versions", "workloads"] + (
        ["setup"] if recorded.setup and now.setup else []
    )
    before, after = ({part: getattr(manifest, part) for part in parts} for manifest in (recorded, now))
    found = [
        each.replace("settings.", "--", 1) if each.startswith("settings.") else each.removeprefix("setup.")
        for each in _differences(before, after)
    ]
    pairs = zip(recorded.definitions, now.definitions, strict=False)
    found += [f"the source of {old.file} has changed" for old, new in pairs if old.sha256 != new.sha256]
    refuse(folder, found)


def refuse(folder: Path, differences: Sequence[str]) -> None:
    if differences:
        more = len(differences) - _SHOWN_DIFFERENCES
        listed = "; ".join(differences[:_SHOWN_DIFFERENCES]) + (f"; and {more} more" if more > 0 else "")
        raise InputError(
            f"The run in {folder} cannot be resumed: {listed}. Put that back, or start a new run with "
            "another --out."
        )


def restore(design: Design, recorder: Recorder) -> dict[str, list[Kernel]]:
    """Load every finished block into the recorder, and return the kernels of each prepared workload."""
    restored = {}
    for name in design.workloads:
        if files.plans_file(name) not in recorder.manifest.files:
            continue
        _unchanged(recorder, files.plans_file(name), "Restore it from a copy of the run.")
        records = read_plans(recorder.folder, files.plans_file(name))
        restored[name] = [_replanned(design, recorder, name, record) for record in records]
        recorder.prepared[name] = records
        for block in range(1, (design.settings.blocks or 1) + 1):
            file = files.block_file(name, block)
            if (recorder.folder / file).exists():
                _unchanged(recorder, file, "Restore it from a copy, or delete it to time that block again.")
                recorder.blocks[name][block] = read_block(recorder.folder, file)
    return restored


def _unchanged(recorder: Recorder, name: str, fix: str) -> None:
    """A block that the manifest does not know yet was finished just before the run stopped."""
    data = files.read_bytes(recorder.folder, name)
    if recorder.manifest.files.get(name) not in (None, files.digest(data)):
        raise DamagedRun(recorder.folder / name, "has changed since the run wrote it", fix)
    recorder.adopt(name, data)


def _replanned(design: Design, recorder: Recorder, name: str, record: Prepared) -> Kernel:
    """The plan comes from today's definitions, never from the run's own kernel files."""
    setup, before = recorder.manifest.setup, record.launch
    if before is None or setup is None:
        return Kernel(record, None)
    on = (*record.on, *design.grid.held_on)
    cell = tuple(toggle.name for toggle in design.family.toggles if toggle.name in on)
    try:
        plan = next(design.candidates(design.workloads[name], cell, record.role, setup.cores, before.tile))
    except UnsupportedInput as refusal:
        refuse(recorder.folder, [f"{before.file} can no longer be planned ({refusal})"])
    after = launch_record(name, record.on, record.role, plan)
    if after.sha256 != before.sha256:
        refuse(recorder.folder, [f"the source of {before.file} has changed"])
    refuse(recorder.folder, [f"for {before.file}, {each}" for each in _differences(before, after)])
    return Kernel(record, plan)


def _differences(before: Any, after: Any) -> Iterator[str]:
    return _walk(json.loads(encode(before)), json.loads(encode(after)), "")


def _walk(before: Any, after: Any, where: str) -> Iterator[str]:
    if isinstance(before, Mapping) and isinstance(after, Mapping):
        for key in {**before, **after}:
            yield from _walk(before.get(key), after.get(key), f"{where}.{key}".lstrip("."))
    elif before != after:
        yield f"{where} was {_shown(before)} and is now {_shown(after)}"


def _shown(value: Any) -> str:
    text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
    return "not set" if value in (None, []) else repr(text[:100])
