import dataclasses
from pathlib import Path

import pytest

from analysis.folder.manifest import Settings
from analysis.folder.schema import CELL
from study.run.design import UserFiles, make_design
from variants.errors import AblationError

LAUNCHERS = """\
import torch, triton

@triton.jit
def kernel(x):
    pass

def raises(device, fuse=False):
    x = torch.ones(4).reshape(3 if fuse else 4)
    kernel[(1,)](x)
    return x

def checks(device, fuse=False):
    kernel[(1,)](x := torch.ones(4))
    assert x.sum() == 8

def huge(device, fuse=False):
    torch.randn(1 << 20, 1 << 20)

def orders(device, ordered=False, flipped=False):
    x = torch.randn(3, 2).T if flipped else torch.randn(2, 3)
    kernel[(1,)](x := x.sort().values if ordered else x)
    return x
"""


def design(files=None, **flags):
    return make_design(Settings(target="ascend-model", **flags), files or UserFiles())


def test_a_familys_tile_is_a_factor_and_no_published_time_is_its():
    made = design(toggles=("cat",), tiles=(256, 512, 128))
    tiles = {
        "+".join(cell): next(made.candidates(made.workloads["note"], cell, CELL, 48)).tile
        for cell in made.grid.cells
    }
    assert tiles == {"": 256, "cat": 256} | {f"{on}TILE={n}": n for on in ("", "cat+") for n in (512, 128)}
    assert [(i.name, i.factor, i.level, i.first_level, i.excludes) for i in made.toggle_infos()][1:] == [
        ("TILE=512", "TILE", 512, 256, ("TILE=128",)),
        ("TILE=128", "TILE", 128, 256, ("TILE=512",)),
    ]
    assert design().published() and not made.published()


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
    assert make_design(as_typed, UserFiles()) == first


@pytest.mark.parametrize(
    ("files", "flags", "words"),
    [
        (UserFiles(), {"vary": ("batch=1,2",)}, "only a family's tile has levels"),
        (UserFiles(), {"tiles": (64, 0)}, "--tile is 0"),
        (UserFiles(reference="a.py:b"), {}, "--reference goes with a launcher"),
        (UserFiles(launcher="a.py:b"), {"tile": 64}, "--vary TILE=256,512"),
        (UserFiles(launcher="bench.py:kernel"), {}, "the kernel itself"),
        (UserFiles(launcher="bench.py:rases"), {}, "no function 'rases'.* raises, checks, huge"),
        (UserFiles(launcher="bench.py:raises"), {}, r"^bench.py:8: RuntimeError: shape .*in cell fuse"),
        (UserFiles(launcher="bench.py:checks"), {}, r"^bench.py:14: AssertionError.* only recorded here"),
        (UserFiles(launcher="bench.py:huge"), {}, r"^bench.py:17: .* limit is 1,024 MiB"),
    ],
)
def test_a_mistake_names_its_place_and_its_fix(tmp_path, monkeypatch, files, flags, words):
    monkeypatch.chdir(tmp_path)
    Path("bench.py").write_text(LAUNCHERS)
    with pytest.raises(AblationError, match=words):
        design(files, **flags)


def test_cells_that_differ_only_in_values_are_told_apart(tmp_path):
    (tmp_path / "bench.py").write_text(LAUNCHERS)
    made = design(UserFiles(launcher=f"{tmp_path}/bench.py:orders"))
    workload = made.workloads["default"]
    plain, ordered = (next(made.candidates(workload, cell, CELL, 48)) for cell in made.grid.cells[:2])
    assert plain.source == ordered.source and plain.buffers != ordered.buffers
    assert made.inputs(workload, ())["x"].sort().values.equal(made.inputs(workload, ("ordered",))["x"])
    [note] = made.notes()
    assert "flipped draws a random tensor of shape (3, 2) where the baseline draws (2, 3)" in note
