"""A program written against the last release. Add to it at each release, and never take from it.

`written_then/` holds a user's files, and the keys of the JSON that the last release printed for them.
"""

import inspect
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch

import analysis
import variants

THEN = Path(__file__).with_name("written_then")
ROOT = Path(variants.__file__).parents[1]
STUDY = "--target --chip --cache --family --toggle-file --workload"
FLAGS = {
    "run": f"{STUDY} --device --toggles --on --off --tile --blocks --draws --seed --timeout --out --resume",
    "report": "--out --json --draw --wide",
    "compare": "--json",
    "show": f"{STUDY} --diff --ir --tile",
    "estimate": "--grid --arg --option --chip --cache --draws --seed --json",
    "validate": "--json",
    "doctor": f"{STUDY} --device --toggles --on --blocks",
    "peers": "--workload --device --cache --blocks --seed --out --json",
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
    "variants.Family": "* name template toggles workloads buffers reference tiles launch_grid "
    "arguments options inputs exact tolerance shrink default_toggles workload_groups published",
    "analysis.ToggleInfo": "name claim requires excludes",
    "analysis.tidy": "source",
    "analysis.cells": "timings toggles",
    "analysis.factors": "timings toggles",
    "analysis.effects": "timings toggles",
    "analysis.plot": "timings name toggles * wide",
}
# Their keys are a target's or the model's names for things, and change with it.
OPEN_ENDED = {"facts", "fact_units", "scenarios", "correlations", "versions", "settings", "calibrated"}
TABLE = pd.DataFrame({"fuse": [0, 1, 0, 1], "tile": [0, 0, 1, 1], "time_us": [1000, 500, 250, 125]})


def ablate(*arguments, status=0):
    command = [sys.executable, "-m", "study", *map(str, arguments)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, encoding="utf-8")
    assert done.returncode == status, done.stderr
    return done.stdout


def key_paths(value, path=""):
    if isinstance(value, list):
        return set().union(*(key_paths(item, path) for item in value))
    if not isinstance(value, dict) or path.rpartition(".")[2] in OPEN_ENDED:
        return {path}
    return {path}.union(*(key_paths(item, f"{path}.{key}") for key, item in value.items()))


def printed_json(name, folder):
    run = shutil.copytree(ROOT / "tests/fixtures/format-1", folder / name)
    commands = {
        "report": [run],
        "compare": [run, run],
        "estimate": [f"{THEN}/kernel.py:double", "--grid", "8", "--arg", "x_ptr=*fp32", "--arg", "TILE=256"],
    }
    return json.loads(ablate(name, *commands[name], "--json"))


def keys_then(name):
    return set(json.loads((THEN / "keys.json").read_bytes())[name])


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


@pytest.mark.parametrize("name", ["report", "compare", "estimate"])
def test_json_keys(name, tmp_path):
    assert not keys_then(name) - key_paths(printed_json(name, tmp_path))


def test_the_validations_keys():
    recorded = json.loads((ROOT / "paper/runs/validation.json").read_bytes())
    assert not keys_then("validate") - key_paths(recorded)


def test_a_notebook():
    assert analysis.factors(TABLE).set_index("toggle")["speedup"].to_dict() == pytest.approx(
        {"fuse": 2, "tile": 4}
    )
    assert {"cell", "time_us", "low_us", "high_us", "speedup", "grid"} <= set(analysis.cells(TABLE))
    assert analysis.effects(TABLE)["term"].tolist() == ["fuse", "tile", "fuse × tile"]
    assert set(analysis.tidy(TABLE)["kind"]) == {"imported"}
    for name in ("factors", "cells", "waterfall", "lattice", "interactions", "across"):
        assert analysis.plot(TABLE, name, ["fuse", "tile"], wide=True).axes
    with pytest.raises(analysis.AnalysisError):
        analysis.plot(TABLE, "pie")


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


@pytest.mark.parametrize(
    ("flags", "cells"),
    [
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
def test_a_toggle_file_and_a_family_file(flags, cells, tmp_path):
    ablate("run", "--target", "ascend-model", "--draws", 200, "--out", tmp_path, *flags)
    [result] = json.loads((tmp_path / "attribution.json").read_bytes())["results"]
    timed = {"+".join(n for n in c["on"] if n not in result["held_on"]) for c in result["cells"] if c["us"]}
    assert timed == cells
    assert {"workload", "kind", "cell", "role", "status", "time_us"} <= set(
        pd.read_csv(tmp_path / "timings.csv")
    )
    assert (tmp_path / "figures/cells.pdf").exists() and (tmp_path / "tables/macros.tex").exists()


def test_bad_input_ends_with_status_two():
    ablate("run", "--toggles", "nonesuch", status=2)


@pytest.mark.parametrize("name", ["strips", "by_column", "trans_2d", "branchless", "evict"])
def test_a_users_toggle_keeps_a_name_that_a_later_built_in_took(name, tmp_path):
    mine = tmp_path / "mine.py"
    mine.write_text((THEN / "spread.py").read_text().replace('"spread"', repr(name)))
    assert "task % TILES * TILE" in ablate("show", f"grid+{name}", "--target", "npu", "--toggle-file", mine)
