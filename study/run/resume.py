"""Resumes a stopped run, unless something that affects its times has changed."""

import dataclasses
import json
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from analysis.folder import files
from analysis.folder.files import encode
from analysis.folder.manifest import Definition, Manifest, Settings
from analysis.folder.record import RawRecord
from analysis.folder.recorder import Recorder
from analysis.folder.schema import Prepared
from analysis.folder.upgrade import read_manifest
from study import __version__
from study.process.blame import label
from study.process.watched import WatchedTarget
from study.run.design import Design
from study.run.flags import file_words, named_files
from study.subjects.protocol import PreparedCell, UserFiles
from variants.errors import InputError

_SHOWN_DIFFERENCES = 5


def recorded_run(folder: Path, given: Settings, user_files: UserFiles) -> tuple[Manifest, Settings]:
    """The run's manifest, and its settings with any that were given again."""
    recorded = read_manifest(folder)
    if recorded.versions.get("kernel-ablation") != __version__:
        raise InputError(
            f"Another release made the run in {folder}, and its times would not match today's. "
            "`ablate report` still opens it. Start a new run with another --out."
        )
    _check_user_files(folder, recorded, user_files)
    if recorded.settings.build and not given.build:
        raise InputError(
            f"This run used --build {shlex.quote(recorded.settings.build)}. Give that again: nothing in a "
            "run is executed unless you name it."
        )
    flags = {flag: value for flag, value in vars(given).items() if value is not None}
    settings = dataclasses.replace(recorded.settings, **flags)
    if settings.target != recorded.settings.target:
        refuse(folder, [f"--target was {recorded.settings.target!r} and is now {settings.target!r}"])
    return recorded, settings


def _check_user_files(folder: Path, recorded: Manifest, user_files: UserFiles) -> None:
    """Compare the given files with the run's copies. Those are never run: they may be somebody else's."""
    copies, given = [each for each in recorded.definitions if each.flag], named_files(user_files)
    words = [word for each in copies for word in file_words(each.flag, Path(each.file).name, each.function)]
    if len(given) < len(copies):
        raise InputError(
            f"This run used your own files. Give them again: {shlex.join(words)}. There are copies in "
            f"{folder / files.DEFINITIONS}, but nothing in a run is executed unless you name it."
        )
    if [(each.flag, each.function) for each in copies] != [(flag, function) for flag, _, function in given]:
        now = shlex.join(word for each in given for word in file_words(*each))
        refuse(folder, [f"it was given {shlex.join(words) or 'no files'}, and is now given {now}"])
    for (_, path, _), copy in zip(given, copies, strict=True):
        if path.is_file() and files.digest(path.read_bytes()) != copy.sha256:
            refuse(folder, [f"{path} differs from {folder / copy.file}"])


def check_same(folder: Path, recorded: Manifest, now: Manifest) -> None:
    """Refuses to resume if the manifests differ in anything that affects a time.

    Compilers are compared by their setups and not by their paths, since one may have been moved.
    """
    check_definitions(folder, recorded.definitions, now.definitions)  # first: an edit may cause the rest
    compared = ("family", "settings", "versions", "workloads")
    before, after = (
        json.loads(encode({key: getattr(each, key) for key in compared})) for each in (recorded, now)
    )
    if len(recorded.settings.compiler or ()) == len(now.settings.compiler or ()):
        after["settings"]["compiler"] = before["settings"]["compiler"]
    found = [
        text.replace("settings.", "--", 1).replace("--tiles", "--tile")
        for text in _json_differences(before, after, "")
    ]
    for old, new in zip(recorded.parts, now.parts, strict=False):
        found += _differences(old.setup, new.setup) if old.setup and new.setup else []
    refuse(folder, found)


def check_definitions(folder: Path, recorded: Sequence[Definition], now: Sequence[Definition]) -> None:
    """Refuse if an imported file has changed. The named files were compared before they were loaded."""
    then = {each.file: each.sha256 for each in recorded if not each.flag}
    edited = [each.file for each in now if then.get(each.file, each.sha256) != each.sha256]
    refuse(folder, [f"the source of {file} has changed" for file in edited])


def refuse(folder: Path, differences: Sequence[str]) -> None:
    """Raises if there are any differences."""
    if differences:
        more = len(differences) - _SHOWN_DIFFERENCES
        listed = "; ".join(differences[:_SHOWN_DIFFERENCES]) + (f"; and {more} more" if more > 0 else "")
        raise InputError(
            f"The run in {folder} cannot be resumed: {listed}. Put that back, or start a new run with "
            "another --out."
        )


def restore(
    design: Design, recorder: Recorder, raw: RawRecord, target: WatchedTarget
) -> dict[str, list[PreparedCell]]:
    """Load every finished block into the raw record, and return the kernels of each prepared workload."""

    def kept(name: str) -> bool:
        """Whether to load this file. It raises if the file has changed since the run wrote it.

        A block's file counts even if the manifest lacks it: it was finished just before the run stopped.
        """
        is_block = files.is_block(name)
        if not ((recorder.folder / name).exists() if is_block else name in recorder.manifest.files):
            return False
        data = files.read_bytes(recorder.folder, name)
        if recorder.manifest.files.get(name) not in (None, files.digest(data)):
            fix = "Restore it from a copy of the run"
            if is_block:
                fix += ", or delete it to time that block again"
            raise files.DamagedRun(recorder.folder / name, "has changed since the run wrote it", f"{fix}.")
        recorder.adopt(name, data)
        return True

    raw.load(recorder.folder, recorder.manifest, kept)
    restored = {}
    for name, records in raw.prepared.items():
        restored[name] = design.subject.restore(target, name, [(design.cell(r.on), r) for r in records])
        for record, ready in zip(records, restored[name], strict=True):
            _check_restored(recorder.folder, name, record, ready.record)
    return restored


def _check_restored(folder: Path, name: str, record: Prepared, now: Prepared) -> None:
    which = f"{label(record.on, record.role)} of workload {name}"
    if now.status != record.status:
        refuse(folder, [f"{which} is now {now.status} ({now.reason})"])
    before, after = (
        {**each.sources, **({each.launch.file: each.launch.sha256} if each.launch else {})}
        for each in (record, now)
    )
    refuse(
        folder, [f"the source of {file} has changed" for file in before if before[file] != after.get(file)]
    )
    refuse(folder, [f"for {which}, {each}" for each in _differences(record.launch, now.launch)])


def _differences(before: Any, after: Any) -> Iterator[str]:
    return _json_differences(json.loads(encode(before)), json.loads(encode(after)), "")


def _json_differences(before: Any, after: Any, where: str) -> Iterator[str]:
    if isinstance(before, Mapping) and isinstance(after, Mapping):
        for key in {**before, **after}:
            yield from _json_differences(before.get(key), after.get(key), f"{where}.{key}".lstrip("."))
    elif before != after:
        yield f"{where} was {_shown(before)} and is now {_shown(after)}"


def _shown(value: Any) -> str:
    text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
    return "not set" if value in (None, []) else repr(text[:100])
