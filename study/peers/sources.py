"""Where a peer's code comes from: an installed package, its wheel, or the one file that has its kernel."""

import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from importlib import metadata
from pathlib import Path

from study import __version__
from variants.errors import InputError
from variants.peers.contest import OURS, Peer

_LARGEST_FILE_BYTES = 10_000_000


@dataclass(frozen=True)
class Source:
    version: str = ""
    file: Path | None = None


def find_sources(peers: Sequence[Peer], choices: Sequence[str], scratch: Path) -> dict[str, Source]:
    """Each choice is NAME=PATH. A wheel's file is unpacked into `scratch`."""
    sources = {peer.name: _installed(peer) for peer in peers}
    from_files = {peer.name: peer for peer in peers if peer.file}
    for choice in choices:
        name, _, given = choice.partition("=")
        if name not in from_files or not given:
            forms = " or ".join(f"{name}=PATH" for name in from_files)
            raise InputError(f"--source is {choice!r}; on this target it should be {forms}.")
        peer, path = from_files[name], Path(given).expanduser()
        try:
            sources[name] = _from_wheel(peer, path, scratch) if path.suffix == ".whl" else _from_file(path)
        except (OSError, KeyError, ValueError, zipfile.BadZipFile) as error:
            raise InputError(
                f"--source {choice}: {getattr(error, 'strerror', None) or error.args[0]}. Give a wheel of "
                f"{peer.package}, or its file {peer.file}."
            ) from None
    return sources


def _installed(peer: Peer) -> Source:
    """Finds the version and the kernel's file from the package's metadata, without importing it."""
    if peer.package == OURS:
        return Source(__version__)
    try:
        package = metadata.distribution(peer.package)
    except (metadata.PackageNotFoundError, ValueError):  # a floor names no package
        return Source()
    file = Path(str(package.locate_file(peer.file)))
    return Source(package.version, file if file.is_file() else None)


def _from_file(path: Path) -> Source:
    _check_size(path.stat().st_size)
    if path.suffix != ".py" or not path.is_file():
        raise ValueError("it is not a Python file")
    return Source(f"file {sha256(path.read_bytes()).hexdigest()[:12]}", path.resolve())


def _from_wheel(peer: Peer, path: Path, scratch: Path) -> Source:
    with zipfile.ZipFile(path) as wheel:
        _check_size(wheel.getinfo(peer.file).file_size)
        file = Path(wheel.extract(peer.file, scratch))
    versions = [each.version for each in metadata.distributions(path=[str(path)])]
    return Source(versions[0], file) if versions else _from_file(file)


def _check_size(size: int) -> None:
    if size > _LARGEST_FILE_BYTES:
        raise ValueError(f"the file is larger than the limit of {_LARGEST_FILE_BYTES // 10**6} MB")
