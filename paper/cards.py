"""Adding a run from an Ascend card to the recorded ones."""

import re
import shutil
from pathlib import Path

from paper.recorded import CARD_PREFIX, NOTE, read_run
from study.folder.files import RAW
from variants.conv1d.family import FAMILY
from variants.errors import InputError

# Raw profiles name the host, and the rest is the report, which can be rebuilt.
_LEFT_OUT = shutil.ignore_patterns(RAW, "figures", "tables", "report.html", "attribution.json", ".*")


def add_card(folder: Path, runs: Path) -> Path:
    run = read_run(folder)
    found, settings = run.grids.get(NOTE), run.results.provenance
    fix = "Record one with: ablate run --target npu"
    if not found or (found.target, settings["family"]) != ("npu", FAMILY.name):
        raise InputError(f"{folder} is no run of the workload {NOTE} on a card. {fix}")
    if (
        found.toggles != tuple(FAMILY.default_toggles or ())
        or found.held_on
        or "--tile" in settings["command"]
    ):
        raise InputError(f"{folder} does not time the paper's cells: it ran `{settings['command']}`. {fix}")
    if found.partial:
        raise InputError(f"{folder} is partial. Finish it with: ablate run --resume --out {folder}")
    home = runs / (CARD_PREFIX + re.sub(r"[^\w-]", "_", folder.resolve().name))
    if home.exists():
        raise InputError(
            f"{home} exists and is never overwritten. Rename {folder}, or remove the old record."
        )
    return shutil.copytree(folder, home, ignore=_LEFT_OUT)
