"""Names in a run folder, and reading there safely, on disk or in a zip file. Names are part of the format."""

import contextlib
import dataclasses
import hashlib
import json
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

import msgspec

from analysis.errors import AnalysisError

MANIFEST = "manifest.json"
TIMINGS = "timings.csv"
FACTS = "facts.csv"
DRAWS = "draws.csv"
DEFINITIONS = "definitions"
RAW = "raw"
TRIALS = "trials.json"
ENDS = "ends"  # until a diff's study is finished: a run of its old and its new version alone

FolderOrZip = Path | zipfile.Path  # a run's folder, on disk or in a zip file

_LARGEST_FILE_BYTES = 1_000_000_000
_LARGEST_ZIP_BYTES = 2_000_000_000  # unpacked, without the profiles, which are never read
_LONGEST_STEM_BYTES = 64
_ZIPPED_MANIFEST = rf"((?:[^/]+/)?){re.escape(MANIFEST)}"  # at the top, or in one folder, which is captured
# ValueError is also a NUL in a name, and RuntimeError a password or a loop of links.
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError)
_Record = TypeVar("_Record")


class DamagedRun(AnalysisError):
    """A file of a run folder is missing or is not what the run wrote."""

    def __init__(
        self, path: FolderOrZip, problem: str, fix: str = "Restore it from a copy of the run."
    ) -> None:
        super().__init__(f"{path} {problem}. {fix}")


def is_run(path: Path) -> bool:
    """Whether the path is read as a run, and not as a file of timings."""
    return path.is_dir() or path.suffix.lower() == ".zip"


def kernel_file(workload: str, cell: str, variation: str = "") -> str:
    if variation:
        return f"kernels/variations/{_stem(workload)}.{_stem(cell)}.{_stem(variation)}.py"
    return f"kernels/{_stem(workload)}.{_stem(cell)}.py"


def plans_file(workload: str) -> str:
    return f"kernels/{_stem(workload)}.plans.json"


def block_file(workload: str, block: int) -> str:
    return f"benchmarks/{_stem(workload)}.block-{block:03}.json"


def is_block(name: str) -> bool:
    return PurePosixPath(name).match("benchmarks/*.block-*.json")


def compiler_folder(compiler: str) -> str:
    """Where the files of any compiler but a run's first are."""
    return f"compilers/{_stem(compiler)}/"


def _stem(name: str) -> str:
    """A file name for `name`: itself if every file system accepts it, or else its start and a hash."""
    safe = re.sub(r"[^\w+=,-]", "_", name).encode()[:_LONGEST_STEM_BYTES].decode(errors="ignore")
    return name if safe == name else f"{safe}~{digest(name.encode())[:8]}"


def digest(data: bytes) -> str:
    """SHA-256 with Unix line ends, because git may change them on checkout."""
    return hashlib.sha256(data.replace(b"\r\n", b"\n")).hexdigest()


def short_digest(value: object) -> str:
    return digest(repr(value).encode())[:16]


@contextlib.contextmanager
def opened(path: Path) -> Iterator[FolderOrZip]:
    """A run's folder. In a zip file, that is its root or its one top folder, and nothing is unpacked."""
    if path.is_dir():
        yield path
        return
    if not path.is_file():
        raise AnalysisError(f"There is no run folder {path}.")
    try:
        archive = zipfile.ZipFile(path)
    except (OSError, *_ZIP_ERRORS) as error:
        raise DamagedRun(path, f"cannot be read as a zip file ({error})") from None
    with archive:
        for member in archive.infolist():  # some programs write ./name, and some on Windows folder\name
            member.filename = member.filename.replace("\\", "/").removeprefix("./")
            archive.NameToInfo[member.filename] = member
        runs = [found[1] for name in archive.namelist() if (found := re.fullmatch(_ZIPPED_MANIFEST, name))]
        if "" not in runs and len(runs) != 1:
            raise AnalysisError(
                f"{path} holds {len(runs) or 'no'} runs. Zip one run's folder, so that {MANIFEST} is at the "
                "top of the zip file or in its one folder."
            )
        top = min(runs)
        read = (each for each in archive.infolist() if not each.filename.startswith(f"{top}{RAW}/"))
        if sum(each.file_size for each in read) > _LARGEST_ZIP_BYTES:
            raise AnalysisError(
                f"{path} unpacks to more than the limit of {_LARGEST_ZIP_BYTES // 10**9} GB. "
                "If you trust it, unpack it and give the folder."
            )
        yield zipfile.Path(archive, top)


def read_bytes(folder: FolderOrZip, name: str) -> bytes:
    """A plain file inside the folder. A run may be somebody else's, so no link or name leads out of it."""
    path = folder / name
    try:
        if isinstance(path, Path) and not path.resolve().is_relative_to(Path(str(folder)).resolve()):
            raise DamagedRun(path, "leads out of the run folder", "Put the file itself there.")
        if not (path.exists() and path.is_file()):
            raise DamagedRun(path, "is not a file" if path.exists() else "is missing")
        size = path.stat().st_size if isinstance(path, Path) else path.root.getinfo(path.at).file_size
        if size > _LARGEST_FILE_BYTES:
            raise DamagedRun(path, f"is larger than the limit of {_LARGEST_FILE_BYTES // 10**9} GB")
        with path.open("rb") as file:
            return file.read(size)  # a zip file may understate it
    except (OSError, *_ZIP_ERRORS) as error:
        raise DamagedRun(path, f"cannot be read ({getattr(error, 'strerror', None) or error})") from None


def read_json(kind: type[_Record], folder: FolderOrZip, name: str) -> _Record:
    """Unknown keys are ignored, so that a later release can add some without changing the format."""
    try:  # msgspec's own parser refuses the infinities that a kernel's arguments may hold
        content = json.loads(read_bytes(folder, name))
    except (ValueError, RecursionError) as error:
        raise DamagedRun(folder / name, f"is damaged ({error})") from None
    return converted(content, kind, folder / name)


def converted(content: object, kind: type[_Record], path: FolderOrZip) -> _Record:
    """The JSON that was read from `path`, with its types checked."""
    try:
        return msgspec.convert(content, kind)
    except (RecursionError, msgspec.ValidationError) as error:
        raise DamagedRun(path, f"is damaged ({error})") from None


def digest_of(folder: FolderOrZip, name: str) -> str | None:
    """None if the file is missing or cannot be read."""
    try:
        return digest(read_bytes(folder, name))
    except DamagedRun:
        return None


def encode(value: Any, indent: int | None = 1) -> bytes:
    separators = (",", ": " if indent else ":")
    text = json.dumps(value, default=_plain, ensure_ascii=False, indent=indent, separators=separators)
    return f"{text}\n".encode(errors="backslashreplace")


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, frozenset):
        return sorted(value)
    return float(value)  # numpy's numbers and pytest-benchmark's decimals
