"""Users' mistakes that only the real Ascend toolchain shows."""

import json
from pathlib import Path

import pytest

from analysis.results import MODEL_NUMBER
from tests.study.run.driving import ablate, read_results, toggle_file

RUN = ("run", "--target", "ascend-model", "--toggles", "mine", "--draws", "200")


@pytest.mark.parametrize("held", ["cat", "cat,align"], ids=["short stores", "flat stores"])
def test_a_kernel_that_skips_its_last_row_is_wrong(tmp_path, held):
    capped = "launch_grid=lambda c: (min(c.workload.batch, 48), c.workload.dim // c.tile)"
    file, out = toggle_file(tmp_path, f"name='mine', {capped}"), tmp_path / "run"
    ended = ablate(*RUN, "--on", held, "--toggle-file", file, "--workload", "batch=49,dim=128", "--out", out)
    cells = read_results(out).timings.groupby("cell").first()
    assert (ended.code, dict(cells["status"])) == (1, {"baseline": "ok", "mine": "wrong"})
    assert "out: 128 of 6,272 elements differ" in cells["reason"]["mine"]


def test_a_misspelt_option_stops_the_run_at_the_users_line(tmp_path):
    file, out = toggle_file(tmp_path, "name='mine', options={'multibufer': False}"), tmp_path / "run"
    ended = ablate(
        *RUN, "--on", "cat,align", "--toggle-file", file, "--workload", "batch=2,dim=128", "--out", out
    )
    assert (ended.code, out.exists()) == (2, False)
    assert "mine.py:2: this compiler has no option 'multibufer'" in ended.err


def test_a_toggle_that_only_reorders_constants_has_no_effect(tmp_path):
    silu = "{% macro silu(value) %}\\n{{ value }} * tl.sigmoid({{ value }})\\n{% endmacro %}"
    file, out = toggle_file(tmp_path, f"name='mine', source='{silu}'"), tmp_path / "run"
    ended = ablate(*RUN, "--on", "cat,align,grid", "--toggle-file", file, "--out", out)
    assert ended.code == 0 and [each.verdict for each in read_results(out).caveats] == ["no effect"]
    assert "mine has no effect" in ended.out
    assert read_results(out).model_version == str(MODEL_NUMBER) and "older model" not in ended.out


def test_an_operation_whose_launches_are_the_same_has_no_effect(tmp_path):
    (tmp_path / "bench.py").write_text("""
import torch, triton, triton.language as tl
@triton.jit
def copy(x, out, TILE: tl.constexpr):
    at = tl.program_id(0) * TILE + tl.arange(0, TILE)
    tl.store(out + at, tl.load(x + at))
def bench(device, wide=False, unused=False):
    x, tile = torch.randn(4096, device=device), 1024 if wide else 32
    def operation():
        out = torch.empty_like(x)
        copy[(4096 // tile,)](x, out, tile)
        return out
    return operation
""")
    ended = ablate("run", f"{tmp_path}/bench.py:bench", "--target", "ascend-model", "--out", tmp_path / "run")
    assert ended.code == 0 and [each.toggle for each in read_results(tmp_path / "run").caveats] == ["unused"]


@pytest.mark.parametrize(("flags", "anchored"), [((), True), (("--tile", "128"), False)])
def test_a_grid_without_a_published_kernel_says_that_it_is_not_anchored(tmp_path, flags, anchored):
    ended = ablate("run", "--toggles", "grid", "--on", "cat,align", "--draws", 200, *flags, "--out", tmp_path)
    said = " ".join(ended.out.split())
    assert ("for the 12 of grid" in said, "No kernel here is one whose time" in said) == (
        anchored,
        not anchored,
    )


def test_a_speedups_range_holds_a_weakness_that_strikes_one_cell_alone(tmp_path):
    launcher = f"{Path(__file__).with_name('widened_range.py')}:op"
    ended = ablate("run", launcher, "--target", "ascend-model", "--workload", "reqs=2,8", "--out", tmp_path)
    for found in json.loads((tmp_path / "attribution.json").read_text())["results"]:
        before, after = found["cells"]
        assert found["low"] <= before["low"] / after["us"] < 1
        assert found["high"] >= before["us"] / after["low"] > 10
    for text in (ended.out, *((tmp_path / name).read_text() for name in ("summary.md", "report.html"))):
        assert "the speedup may be anything from 0.0" in " ".join(text.split())
