"""From the flags of `ablate run` and `test_grid.py` to settings, and back to a command."""

import dataclasses
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from analysis.folder.manifest import Definition, Settings
from study.flags import FLAGS
from study.process.watched import DEFAULT_TIMEOUT_S
from study.subjects.protocol import UserFiles
from variants.errors import InputError

LAUNCHER = "launcher"  # recorded as the flag of the launcher, which is a positional argument
_LISTS_OF_TOGGLES = ("toggles", "on", "off")


def read_flags(
    *,
    family: Path | str | None = None,
    toggle_file: Sequence[Path | str] | None = None,
    launcher: str | None = None,
    reference: str | None = None,
    check: str | None = None,
    test: str | None = None,
    timeout: float | None = None,
    **flags: Any,
) -> tuple[Settings, UserFiles, float]:
    """Takes each flag as typed, or None. Returns the settings, the files and the timeout in seconds."""
    flags = {name: value for name, value in flags.items() if value not in (None, [])}
    for name, value in flags.items():
        FLAGS[name].check(value)
    if timeout is not None and not timeout > 0:
        raise InputError(f"--timeout is {timeout:g}; it must be a positive number of seconds.")
    if not 0 <= flags.get("tolerance", 0) < 1:
        raise InputError(f"--tolerance is {flags['tolerance']:g}; it must be from 0 to less than 1.")
    for name, default in (("target", "auto"), ("gate", "default")):
        if flags.get(name) == default:
            del flags[name]
    for name, value in flags.items():
        if name in _LISTS_OF_TOGGLES:
            flags[name] = tuple(",".join(value).replace(",", " ").replace("+", " ").split())
        elif FLAGS[name].repeats:
            flags[name] = tuple(dict.fromkeys(value))
    if "tile" in flags:
        tiles = _whole_numbers(str(flags.pop("tile")))
        flags |= {"tiles": tiles} if len(tiles) > 1 else {"tile": tiles[0]}
    files = UserFiles(
        Path(family) if family else None,
        tuple(map(Path, toggle_file or ())),
        launcher,
        reference,
        check,
        test,
    )
    return Settings(**flags), files, timeout or DEFAULT_TIMEOUT_S


def _whole_numbers(text: str) -> tuple[int, ...]:
    try:
        return tuple(map(int, text.split(",")))
    except ValueError:
        raise InputError(
            f"--tile is {text!r}; it must be a whole number, or several, as in 256,512."
        ) from None


def named_files(user_files: UserFiles) -> list[tuple[str, Path, str]]:
    """Each file that the user named: its flag, its path, and the function in it, if any."""
    named = [("--family", user_files.family, "")] if user_files.family else []
    functions = {
        LAUNCHER: user_files.launcher,
        "--reference": user_files.reference,
        "--check": user_files.check,
    }
    for flag, text in functions.items():
        if text:
            file, _, function = text.rpartition(":")
            named.append((flag, Path(file), function))
    return named + [("--toggle-file", path, "") for path in user_files.toggles]


def file_words(flag: str, file: Path | str, function: str) -> list[str]:
    argument = f"{file}:{function}" if function else str(file)
    return [argument] if flag == LAUNCHER else [flag, argument]


def command(settings: Settings, definitions: Sequence[Definition]) -> str:
    """The command that repeats a run, from inside its folder."""
    words = ["ablate", "run"]
    for each in definitions:
        words += file_words(each.flag, each.file, each.function) if each.flag else []
    for key, value in dataclasses.asdict(settings).items():
        if value in (None, ()):
            continue
        flag = FLAGS["tile" if key == "tiles" else key]
        if value is True:
            words.append(f"--{flag.name}")
        elif flag.repeats and key not in _LISTS_OF_TOGGLES:
            words += [word for each in value for word in (f"--{flag.name}", each)]
        else:
            words += [f"--{flag.name}", ",".join(map(str, value)) if isinstance(value, tuple) else str(value)]
    return shlex.join(words)
