"""A program written against the last release. Add to it at each release, and never take from it.

`written_then/` holds a user's files. Its keys.json has the JSON keys, file names and macros of past releases.
"""

import inspect
import json
import re
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from packaging.version import Version
from typer.testing import CliRunner

import analysis
import variants
from study.cli import app
from tests.study.run import driving

LAST_RELEASE = Version("0.1.0")
THEN = Path(__file__).with_name("written_then")
FORMAT_1, FORMAT_2 = (THEN.parents[1] / "fixtures" / name for name in ("format-1", "format-2.zip"))
STUDY = "--target --chip --cache --compiler --family --toggle-file --workload --vary --tile"
GRID = f"{STUDY} --device --toggles --on --off --blocks --reference --tolerance --timing --timeout"
LOOK = "--details --style --lang --label"
IMPORT = "--time --unit --by --toggles"
FLAGS = {
    "run": f"{GRID} {LOOK} --gate --draws --seed --out --resume",
    "report": f"{LOOK} {IMPORT} --out --json --draw --wide",
    "compare": f"{IMPORT} --json",
    "show": f"{STUDY} --diff --ir",
    "estimate": "--grid --arg --option --chip --compiler --cache --draws --seed --details --json",
    "validate": "--json",
    "doctor": GRID,
    "peers": "--target --workload --source --skip --device --timing --cache --blocks --chip --compiler "
    "--seed --out --json",
    "toggles": "--family --toggle-file",
    "toggles new": "--family",
}
OPERATOR = "x conv_state weight bias activation cache_seqlens conv_state_indices"
PARTS = "source ascend cuda tiles launch_grid arguments options layouts"
SIGNATURES = {
    "variants.causal_conv1d_update": f"{OPERATOR} * toggles",
    "variants.causal_conv1d_update_reference": OPERATOR,
    "variants.Buffer": "name dtype shape strides",
    "variants.Context": "workload dialect cores buffers tile",
    "variants.Toggle": f"* name claim requires excludes wins_over dialects {PARTS} "
    "refuses automated_by variations",
    "variants.Variation": f"* name about remainder {PARTS}",
    "variants.Family": "* name title template toggles workloads buffers reference tiles launch_grid "
    "arguments options inputs exact tolerance shrink default_toggles workload_groups published",
    "analysis.ToggleInfo": "name claim requires excludes factor level first_level",
    "analysis.tidy": "source * time unit by toggles",
    "analysis.cells": "timings toggles",
    "analysis.factors": "timings toggles",
    "analysis.effects": "timings toggles",
    "analysis.plot": "timings name toggles * wide ax title style lang labels grid",
}
# Their keys are a target's or the model's names for things, and change with it.
OPEN_ENDED = {"facts", "fact_units", "scenarios", "correlations", "versions", "settings", "calibrated"}
OPEN_ENDED |= {"by_mechanism", "by_source", "shares", "used", "fitted"}
FIGURES = "main factors cells waterfall lattice interactions across"
TABLE = pd.DataFrame({"fuse": [0, 1, 0, 1], "tile": [0, 0, 1, 1], "time_us": [1000, 500, 250, 125]})


def ablate(*arguments, status=0):
    ended = driving.ablate(*arguments)
    assert ended.code == status, ended.err
    return ended.out


def key_paths(value, path=""):
    if isinstance(value, list):
        return set().union(*(key_paths(item, path) for item in value))
    if not isinstance(value, dict) or path.rpartition(".")[2] in OPEN_ENDED:
        return {path}
    return {path}.union(*(key_paths(item, f"{path}.{key}") for key, item in value.items()))


def keys_then(name):
    return set(json.loads((THEN / "keys.json").read_bytes())[name])


def lost_keys(name, printed):
    return keys_then(name) - key_paths(json.loads(printed))


def test_the_version_has_risen():
    assert Version(ablate("--version").removeprefix("kernel-ablation ")) > LAST_RELEASE


@pytest.mark.parametrize("command", FLAGS)
def test_flags(command):
    assert set(FLAGS[command].split()) <= set(ablate(*command.split(), "--help").split())


@pytest.mark.parametrize("name", SIGNATURES)
def test_python_names(name):
    package, _, attribute = name.partition(".")
    assert attribute in sys.modules[package].__all__
    now = list(inspect.signature(getattr(sys.modules[package], attribute)).parameters)
    by_place, _, by_name = (part.split() for part in SIGNATURES[name].partition("*"))
    assert now[: len(by_place)] == by_place and set(by_name) <= set(now)


def test_a_reports_keys(tmp_path):
    assert not lost_keys("report", ablate("report", FORMAT_1, "--json", "--out", tmp_path))


@pytest.mark.parametrize(("name", "run"), [("compare", FORMAT_1), ("compare of format 2", FORMAT_2)])
def test_a_comparisons_keys(name, run):
    assert not lost_keys(name, ablate("compare", run, run, "--json"))


@pytest.mark.slow
def test_a_whole_reports_keys_files_and_macros(tmp_path):
    ended = CliRunner().invoke(app, ["report", str(FORMAT_2), "--json", "--out", str(tmp_path)])
    assert not lost_keys("report of format 2", ended.stdout)
    assert not keys_then("files") - set(driving.contents(tmp_path))
    macros = (tmp_path / "tables/macros.tex").read_text(encoding="utf-8")
    assert not keys_then("macros") - set(re.findall(r"Ablate\w+", macros))


@pytest.mark.slow
def test_an_estimates_keys():
    kernel = [f"{THEN}/kernel.py:double", "--grid", "8", "--arg", "x_ptr=*fp32", "--arg", "TILE=256"]
    assert not lost_keys("estimate", ablate("estimate", *kernel, "--json"))


@pytest.mark.slow
def test_the_validations_keys(monkeypatch):
    """On a few rows: some that supplied a constant and some that did not, with and without pipes' times."""
    from study.estimate import validation

    few = {(bool(case["supplied"]), bool(case["pipes_us"])): case for case in validation.read_cases()[::-1]}
    monkeypatch.setattr(validation, "read_cases", lambda: list(few.values()))
    assert not lost_keys("validate", ablate("validate", "--json"))


def test_a_notebook():
    assert analysis.factors(TABLE).set_index("toggle")["speedup"].to_dict() == pytest.approx(
        {"fuse": 2, "tile": 4}
    )
    assert {"cell", "time_us", "low_us", "high_us", "speedup", "grid"} <= set(analysis.cells(TABLE))
    assert analysis.effects(TABLE)["term"].tolist() == ["fuse", "tile", "fuse × tile"]
    assert set(analysis.tidy(TABLE)["kind"]) == {"imported"}
    with pytest.raises(analysis.AnalysisError):
        analysis.plot(TABLE, "pie")


@pytest.mark.slow
@pytest.mark.parametrize("name", FIGURES.split())
def test_a_notebooks_figure(name):
    assert analysis.plot(TABLE, name, ["fuse", "tile"], wide=True).axes


@pytest.mark.slow
def test_the_operator():
    pytest.importorskip("triton")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    x, state, weight = (torch.randn(shape, device=device) for shape in ((2, 256), (2, 256, 3), (256, 4)))
    theirs = state.clone()
    expected = variants.causal_conv1d_update_reference(x, theirs, weight, None, "silu")
    torch.testing.assert_close(variants.causal_conv1d_update(x, state, weight, None, "silu"), expected)
    assert torch.equal(state, theirs)
    with pytest.raises(variants.AblationError):
        variants.causal_conv1d_update(x, state, weight[:1])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "cells"),
    [
        (
            [
                f"{THEN}/launcher.py:scale",
                "--reference",
                f"{THEN}/launcher.py:expected",
                "--tolerance=1e-4",
                "--vary=RECIPROCAL",
                "--vary=STEP=128,512",
                "--workload=rows=8",
            ],
            {"", "RECIPROCAL", "STEP=512", "RECIPROCAL+STEP=512"},
        ),
        (
            ["--toggle-file", THEN / "spread.py", "--on", "cat,align", "--workload", "batch=2,dim=4096"],
            {"", "grid", "grid+spread"},
        ),
        (
            ["--family", THEN / "family.py", "--workload", "rows=64,cols=1024"],
            {"", "one_pass", "persistent", "one_pass+persistent"},
        ),
    ],
)
def test_a_launcher_a_toggle_file_and_a_family_file(flags, cells, tmp_path):
    ablate("run", "--target", "ascend-model", "--draws", 200, "--out", tmp_path, *flags)
    [result] = json.loads((tmp_path / "attribution.json").read_bytes())["results"]
    timed = {"+".join(n for n in c["on"] if n not in result["held_on"]) for c in result["cells"] if c["us"]}
    assert timed == cells
    assert {"workload", "kind", "cell", "role", "status", "time_us"} <= set(
        pd.read_csv(tmp_path / "timings.csv")
    )
    assert (tmp_path / "tables/macros.tex").exists()


def test_bad_input_ends_with_status_two():
    ablate("run", "--toggles", "nonesuch", status=2)


@pytest.mark.parametrize("name", ["strips", "by_column", "trans_2d", "branchless", "evict"])
def test_a_users_toggle_keeps_a_name_that_a_later_built_in_took(name, tmp_path):
    mine = tmp_path / "mine.py"
    mine.write_text((THEN / "spread.py").read_text().replace('"spread"', repr(name)))
    assert "task % TILES * TILE" in ablate("show", f"grid+{name}", "--target", "npu", "--toggle-file", mine)
