"""Where a peer's code comes from: an installed package, its wheel, or the one file that has its kernel."""

import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from importlib import metadata
from pathlib import Path

from study.targets.versions import installed_version
from variants.errors import InputError
from variants.peers.contest import OwnCell, Peer

_LARGEST_FILE_BYTES = 10_000_000


@dataclass(frozen=True)
class Source:
    peer: Peer | OwnCell
    version: str
    given: Path | None = None

    def path(self) -> Path:
        """An installed package is not imported, only looked into."""
        if self.given:
            return self.given
        name, package = self.peer.name, self.peer.package
        if self.version:
            file = Path(str(metadata.distribution(package).locate_file(self.peer.file)))
            if file.is_file():
                return file
        raise ModuleNotFoundError(
            f"{self.peer.file} is not installed. Fetch it with `pip download --no-deps {package}`, and add "
            f"--source {name}=WHEEL."
        )


Sources = Mapping[str, Source]


def find_sources(peers: Sequence[Peer | OwnCell], choices: Sequence[str], scratch: Path) -> Sources:
    """Each choice is NAME=PATH. A wheel's file is unpacked into `scratch`."""
    sources = {peer.name: Source(peer, installed_version(peer.package, absent="")) for peer in peers}
    from_files = {peer.name: peer for peer in peers if peer.file}
    for choice in choices:
        name, _, given = choice.partition("=")
        if name not in from_files or not given:
            forms = " or ".join(f"{name}=PATH" for name in from_files)
            raise InputError(f"--source is {choice!r}; on this target it should be {forms}.")
        peer, path = from_files[name], Path(given).expanduser()
        try:
            sources[name] = (
                _from_wheel(peer, path, scratch) if path.suffix == ".whl" else _from_file(peer, path)
            )
        except (OSError, KeyError, ValueError, zipfile.BadZipFile) as error:
            raise InputError(
                f"--source {choice}: {getattr(error, 'strerror', None) or error.args[0]}. Give a wheel of "
                f"{peer.package}, or its file {peer.file}."
            ) from None
    return sources


def _from_file(peer: Peer | OwnCell, path: Path) -> Source:
    _check_size(path.stat().st_size)
    if path.suffix != ".py" or not path.is_file():
        raise ValueError("it is not a Python file")
    return Source(peer, f"file {sha256(path.read_bytes()).hexdigest()[:12]}", path.resolve())


def _from_wheel(peer: Peer | OwnCell, path: Path, scratch: Path) -> Source:
    with zipfile.ZipFile(path) as wheel:
        _check_size(wheel.getinfo(peer.file).file_size)
        file = Path(wheel.extract(peer.file, scratch))
    versions = [each.version for each in metadata.distributions(path=[str(path)])]
    return Source(peer, versions[0] if versions else _from_file(peer, file).version, file)


def _check_size(size: int) -> None:
    if size > _LARGEST_FILE_BYTES:
        raise ValueError(f"the file is larger than the limit of {_LARGEST_FILE_BYTES // 10**6} MB")
