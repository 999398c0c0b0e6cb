"""What older releases wrote, brought up to today's format as it loads. No other module knows of formats."""

from dataclasses import replace

from analysis.folder import files
from analysis.folder.exports import LABELS, Exports
from analysis.folder.files import MANIFEST, DamagedRun, FolderOrZip
from analysis.folder.manifest import FORMAT, Manifest, checksum, level
from analysis.folder.record import read_records
from analysis.folder.schema import BlockFile
from analysis.results import RESERVED_COLUMNS, UNNAMED_MODEL, Background, ToggleInfo

_MODEL_TARGET = "ascend-model"


def read_manifest(folder: FolderOrZip) -> Manifest:
    """Keys that a format added need no step here if their defaults are right for older runs."""
    content, path = files.read_json(dict, folder, MANIFEST), folder / MANIFEST
    version = content.get("format")
    if type(version) is not int or version < 1:
        raise DamagedRun(path, "names no format, so `ablate run` did not write it as it is")
    if version > FORMAT:
        raise DamagedRun(
            path, f"has format {version}, and this release reads up to {FORMAT}", "Install a newer release."
        )
    manifest = files.converted(content, Manifest, path)
    toggles = [toggle.name for toggle in manifest.toggles]
    if len(set(toggles) - set(RESERVED_COLUMNS)) < len(toggles):
        raise DamagedRun(path, f"is damaged: its toggles cannot be {toggles}")
    if manifest.setup and not all(part.setup for part in manifest.other_compilers):
        raise DamagedRun(path, "is damaged: one of its compilers has no setup")
    if version < 2:
        manifest = _with_what_format_1_implied(manifest)
    if version < 4:
        manifest = _with_hashes_of_exports(manifest, folder, version)
    return manifest


def was_edited(folder: FolderOrZip) -> bool:
    """Whether the manifest differs from its checksum. Format 1 has none."""
    content = files.read_json(dict, folder, MANIFEST)
    return content["format"] > 1 and content.pop("checksum", "") != checksum(content)


def _with_what_format_1_implied(manifest: Manifest) -> Manifest:
    """There was one model and one way to time a GPU, and a workload's fields were only text."""
    setup = manifest.setup
    if setup and setup.target == _MODEL_TARGET:
        setup = replace(setup, settings={**setup.settings, "model": "1"})
    if setup and setup.target == "cuda":
        setup = replace(setup, timing="back-to-back")
    fields = {
        name: {key: level(value) for key, _, value in (pair.partition("=") for pair in text.split(","))}
        for name, text in manifest.workloads.items()
        if text
    }
    return replace(manifest, setup=setup, workload_fields=fields)


def _with_hashes_of_exports(manifest: Manifest, folder: FolderOrZip, version: int) -> Manifest:
    """Older runs kept no hashes of their CSV files, so hash the tables that their release would write."""
    if not manifest.setup:
        return manifest
    recorded = {name: sha256 for name, sha256 in manifest.files.items() if name.endswith(".json")}
    if any(files.digest_of(folder, name) != sha256 for name, sha256 in recorded.items()):
        return manifest  # the tables cannot be made again, and the reader names the damaged file
    labels = [] if version == 1 else [name for name in LABELS if name != "model_version"]
    tables = Exports(labels).tables(manifest, read_records(folder, manifest))
    if not manifest.finished:
        tables.pop(files.FACTS, None)  # the plans may have facts that were not exported yet
    return replace(manifest, exports={name: (files.digest(data),) for name, data in tables.items()})


def lone_blocks_background(block: BlockFile) -> Background:
    """The background of a block read without its run. Format 1 has none: its parameters are the toggles."""
    first = block.benchmarks[0]
    background = block.background or Background(
        toggles=tuple(ToggleInfo(name) for name in first.params if name != "role")
    )
    return replace(
        background, model_version=lone_files_model(background.model_version, first.extra_info.target)
    )


def lone_files_model(named: str, target: str) -> str:
    """The model's version for a file read without its run. Before format 4, only the manifest named it."""
    return UNNAMED_MODEL if target == _MODEL_TARGET and not named else named
