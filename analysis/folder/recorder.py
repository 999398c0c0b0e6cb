"""Writing a run as it goes. The manifest, the plans and the blocks are its record."""

import dataclasses
from pathlib import Path
from typing import Any

from analysis.folder import files
from analysis.folder.exports import Exports
from analysis.folder.manifest import Manifest, encode_manifest
from analysis.folder.record import RawRecord
from analysis.folder.writing import write_bytes


class Recorder:
    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.folder = folder
        self.manifest = manifest
        self.records = [RawRecord(part) for part in manifest.parts]
        self._hashes = dict(manifest.files)
        self._exports = Exports()

    def update(self, **changes: Any) -> None:
        """Change the manifest, bring it up to date with the records' parts, and write it."""
        first, *others = (record.part for record in self.records)
        self.manifest = dataclasses.replace(
            self.manifest, **vars(first), other_compilers=tuple(others), files=dict(self._hashes), **changes
        )
        write_bytes(self.folder, files.MANIFEST, encode_manifest(self.manifest))

    def write(self, name: str, data: bytes) -> None:
        """Write a file whose hash the manifest keeps."""
        write_bytes(self.folder, name, data)
        self.adopt(name, data)

    def adopt(self, name: str, data: bytes) -> None:
        """Keep the hash of a file that is already there."""
        self._hashes[name] = files.digest(data)

    def checkpoint(self) -> list[str]:
        """Write the manifest and the exports. Returns the copies made of exports that somebody had edited."""
        tables = self._exports.tables(self.manifest, self.records)
        hashes, copies = dict(self.manifest.exports), []
        for name, data in tables.items():
            hashes[name] = (files.digest(data),)
            on_disk = files.digest_of(self.folder, name)
            if on_disk is None or on_disk in hashes[name]:
                continue
            if on_disk in self.manifest.exports.get(name, ()):
                # Our own earlier table. It must not look edited if the run stops before it is replaced.
                hashes[name] += (on_disk,)
            else:
                copies.append(f"{Path(name).stem}.edited-{on_disk[:8]}.csv")
                write_bytes(self.folder, copies[-1], files.read_bytes(self.folder, name))
        self.update(finished=False, exports=hashes)
        for name, data in tables.items():
            write_bytes(self.folder, name, data)
        return copies
