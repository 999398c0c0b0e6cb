import dataclasses
from types import SimpleNamespace

import pytest

from analysis.folder.manifest import Settings
from analysis.folder.schema import CELL
from study.process.parallel import Targets
from study.run.design import make_design
from study.subjects.protocol import UserFiles
from variants.errors import AblationError


def design(files=None, **flags):
    return make_design(Settings(target="ascend-model", **flags), files or UserFiles(), Targets(1))


def test_a_familys_tile_is_a_factor_and_no_published_time_is_its():
    made = design(toggles=("cat",), tiles=(256, 512, 128))
    tiles = {
        "+".join(cell): next(made.subject.candidates("note", cell, CELL, 48)).tile for cell in made.grid.cells
    }
    assert tiles == {"": 256, "cat": 256} | {f"{on}TILE={n}": n for on in ("", "cat+") for n in (512, 128)}
    assert [(i.name, i.factor, i.level, i.first_level, i.excludes) for i in made.outline.toggles][1:] == [
        ("TILE=512", "TILE", 512, 256, ("TILE=128",)),
        ("TILE=128", "TILE", 128, 256, ("TILE=512",)),
    ]
    chip = SimpleNamespace(device="Ascend910_9392", compiler="tutorial")
    assert design().subject.background(chip)[0] and not made.subject.background(chip)[0]


@pytest.mark.parametrize(
    "flags",
    [
        {"vary": ("cat", "TILE=64,128"), "workload": ("batch=1,2",)},
        {"off": ("cat", "align", "grid"), "tiles": (64, 128)},
    ],
)
def test_a_designs_settings_give_it_again(flags):
    first = design(**flags)
    as_typed = dataclasses.replace(first.settings, toggles=first.settings.toggles or None)
    assert make_design(as_typed, UserFiles(), Targets(1)).outline == first.outline


@pytest.mark.parametrize(
    ("files", "flags", "words"),
    [
        (UserFiles(), {"vary": ("batch=1,2",)}, "only a family's tile has levels"),
        (UserFiles(), {"tiles": (64, 0)}, "--tile is 0"),
        (UserFiles(reference="a.py:b"), {}, "--reference goes with a launcher"),
        (UserFiles(launcher="a.py:b"), {"tile": 64}, "--vary TILE=256,512"),
        (UserFiles(), {"tune": ("TILE=1,2",)}, "--tune goes with a launcher"),
    ],
)
def test_a_mistake_names_its_fix(files, flags, words):
    with pytest.raises(AblationError, match=words):
        design(files, **flags)
