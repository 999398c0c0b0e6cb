"""Putting a report's files in a folder without harming anything else there."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path

from analysis.errors import AnalysisError
from analysis.report.json_file import GENERATOR

INDEX = "attribution.json"
_REPORT_FILE = re.compile(r"report\.html|(figures|tables)/[\w-]+\.(pdf|svg|png|csv|tex|md)")


def save_files(folder: Path, files: Mapping[str, bytes], *, run_folder: bool) -> None:
    """In a run folder the report's names are ours. Elsewhere only what an earlier report wrote is."""
    earlier = _earlier_files(folder)
    for name in files:
        if (folder / name).parent != folder and (folder / name).parent.is_symlink():
            raise AnalysisError(
                f"{(folder / name).parent} is a link. Remove it, or choose another folder with --out."
            )
        if not run_folder and name not in earlier and os.path.lexists(folder / name):
            raise AnalysisError(
                f"{folder / name} exists and is not from an earlier report. Choose another folder with --out."
            )
    try:
        # The index goes first: whatever is written after it is then known to be ours.
        for name in sorted(files, key=lambda name: name != INDEX):
            _replace(folder / name, files[name])
        for name in earlier - files.keys():
            if not (folder / name).parent.is_symlink():
                (folder / name).unlink(missing_ok=True)
    except OSError as error:
        raise AnalysisError(
            f"Cannot write the report to {folder}: {error.strerror}. Choose another folder with --out."
        ) from error


def _earlier_files(folder: Path) -> set[str]:
    try:
        index = json.loads((folder / INDEX).read_bytes())
        if index["generator"] != GENERATOR:
            return set()
        return {INDEX, *filter(_REPORT_FILE.fullmatch, index["files"])}
    except (OSError, ValueError, LookupError, TypeError):
        return set()


def _replace(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with draft.open("xb") as file:
            file.write(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
