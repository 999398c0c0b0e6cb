"""A user who follows the last release's manual, which is in manual.zip."""

import dataclasses
import json
import re
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import pandas as pd
import pytest
import torch

import analysis
import variants
from tests.study.run import driving

MANUAL = Path(__file__).with_name("manual.zip")
RUN = MANUAL.parents[1] / "fixtures" / "format-3.zip"
UPGRADING = (driving.ROOT / "docs" / "upgrading.md").read_text("utf-8")
with zipfile.ZipFile(MANUAL) as archive:
    PAGES = {
        Path(name).name: archive.read(name).decode() for name in archive.namelist() if name.endswith(".md")
    }
ESTIMATE = ("--target", "ascend-model", "--draws", 200, "--out", "run")
TABLE = pd.DataFrame({"fuse": [0, 1, 0, 1], "tile": [0, 0, 1, 1], "time_us": [1000, 500, 250, 125]})


def code_blocks(page, language):
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", PAGES[page], re.MULTILINE | re.DOTALL)
    return [text for kind, text in blocks if kind == language]


def commands():
    """The words after `ablate`, from each line of a code block that runs it."""
    lines = (line for text in PAGES.values() for line in text.splitlines())
    found = (re.match(r"(?:\w+=\S+ )*\S*\bablate (.*)", line) for line in lines if "`" not in line)
    return sorted({shlex.join(shlex.split(each[1], comments=True)) for each in found if each})


def names_in_table(page, after, nth=0):
    """Those in the first column of a table, which is the nth after these words."""
    table = re.findall(r"(?:^\|.*\n)+", PAGES[page].partition(after)[2], re.MULTILINE)[nth]
    return {name for row in table.splitlines() for name in re.findall(r"`([\w-]+)`", row.split("|")[1])}


def assert_kept(documented, now):
    """What is gone must have its step in the changelog."""
    assert documented
    assert not {name for name in documented - set(now) if f"`{name}`" not in UPGRADING}


def ablate(*arguments):
    ended = driving.ablate(*arguments)
    assert ended.code == 0, ended.err
    return ended.out


def first_result():
    return json.loads(Path("run/attribution.json").read_bytes())["results"][0]


@pytest.fixture(autouse=True)
def beside_the_manual(tmp_path, monkeypatch):
    with zipfile.ZipFile(MANUAL) as archive:
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("command", commands())
def test_a_commands_flags_are_known(command):
    name, *words = shlex.split(command)
    offered = ablate(name, *(["of-diff"] if name == "toggles" and "--since" in words else []), "--help")
    assert {word for word in words if word.startswith("--")} <= set(offered.split())


@pytest.mark.parametrize(
    ("command", "page", "heading", "tables"),
    [
        ("run", "running.md", "## Options", 3),
        ("report", "reports.md", "## Options of", 1),
        ("estimate", "model.md", "## Estimating any kernel", 1),
    ],
)
def test_the_flags_in_a_table_of_options(command, page, heading, tables):
    rows = "".join(re.findall(r"(?:^\|.*\n)+", PAGES[page].partition(heading)[2], re.MULTILINE)[:tables])
    assert_kept(set(re.findall(r"`(--[a-z-]+)", rows)), ablate(command, "--help").split())


@pytest.mark.parametrize(("kind", "row"), [(variants.Toggle, "`claim`"), (variants.Family, "`template`")])
def test_the_fields_of_a_toggle_and_a_family(kind, row):
    tables = re.findall(r"(?:^\|.*\n)+", PAGES["toggles.md"], re.MULTILINE)
    nth = next(place for place, table in enumerate(tables) if f"`name`, {row}" in table)
    assert_kept(names_in_table("toggles.md", "#", nth), (field.name for field in dataclasses.fields(kind)))


def test_a_reports_keys():
    report = json.loads(ablate("report", RUN, "--json", "--out", "report"))
    assert {"format", "finding", "files"} <= report.keys()
    [result, *_] = report["results"]
    assert_kept(names_in_table("reports.md", "### `attribution.json`"), result)
    for key, entry in (("cells", result["cells"][0]), ("factors", next(iter(result["factors"].values())))):
        [row] = re.findall(rf"^\| `{key}` \|(.*)", PAGES["reports.md"], re.MULTILINE)
        outside_brackets = re.sub(r"\(.*?\)", "", row)
        assert_kept(set(re.findall(r"`(\w+)`", outside_brackets)) - {"null"}, entry)


@pytest.mark.parametrize("table", code_blocks("importing.md", "csv"))
def test_a_table_of_times(table):
    Path("timings.csv").write_text(table)
    [result] = json.loads(ablate("report", "timings.csv", "--json"))["results"]
    assert (result["kind"], result["speedup"]) == ("imported", pytest.approx(140.2 / 40.3))


@pytest.mark.slow
@pytest.mark.parametrize("page", ["figures.md", "importing.md", "calling.md"])
def test_a_pages_python(page, monkeypatch):
    if page == "calling.md":
        pytest.importorskip("triton")
        monkeypatch.setenv("TRITON_INTERPRET", "0" if torch.cuda.is_available() else "1")
    monkeypatch.setenv("PYTHONPATH", str(driving.ROOT))
    Path("page.py").write_text("\n".join(code_blocks(page, "python")))
    ended = subprocess.run([sys.executable, "page.py"], capture_output=True, text=True, check=False)
    assert ended.returncode == 0, ended.stderr


def test_a_notebooks_tables():
    factors = analysis.factors(TABLE, toggles=["fuse", analysis.ToggleInfo("tile")])
    assert factors.set_index("toggle")["speedup"].to_dict() == pytest.approx({"fuse": 2, "tile": 4})
    assert {"cell", "time_us", "low_us", "high_us", "speedup", "grid"} <= set(analysis.cells(TABLE))
    assert analysis.effects(TABLE)["term"].tolist() == ["fuse", "tile", "fuse × tile"]
    with pytest.raises(analysis.AnalysisError):
        analysis.plot(TABLE, "pie")


@pytest.mark.slow
def test_a_style_file_and_the_macros():
    Path("style.toml").write_text(code_blocks("figures.md", "toml")[0])
    words = [sys.executable, "-m", "study", "report", RUN, "--style", Path("style.toml").absolute()]
    subprocess.run([*words, "--out", Path("report").absolute()], cwd=driving.ROOT, check=True)
    assert Path("report/figures/main.pdf").exists()
    assert {"AblateKind", "AblateSpeedup"} <= set(
        re.findall(r"\w+", Path("report/tables/macros.tex").read_text())
    )


@pytest.mark.slow
def test_the_estimate_of_a_bare_kernel():
    Path("add.py").write_text(code_blocks("model.md", "python")[0])
    [command] = (each for each in commands() if each.startswith("estimate add.py"))
    estimate = json.loads(ablate(*shlex.split(command), "--json"))
    assert estimate["kind"] == "estimated" and estimate["low"] < estimate["us"] < estimate["high"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "toggles"),
    [
        ("docs/examples/fusion.py:add_relu --workload n=65536", 2),
        ("docs/examples/pull_request/new/bench.py:bench --since docs/examples/pull_request/old", 3),
        ("--toggle-file spread.py --on cat,align --workload qwen3-next-tp1-b4", 2),
        ("--family docs/examples/rms_norm.py", 2),
    ],
)
def test_a_study_of_each_kind(words, toggles):
    Path("spread.py").write_text(code_blocks("toggles.md", "python")[0])
    ablate("run", *words.split(), *ESTIMATE)
    result = first_result()
    assert result["complete"] and len(result["toggles"]) >= toggles
    assert_kept(names_in_table("files.md", "## `timings.csv`"), pd.read_csv("run/timings.csv"))


@pytest.mark.parametrize("name", ["strips", "evict"])
def test_a_users_toggle_keeps_a_name_that_a_later_built_in_took(name):
    Path("mine.py").write_text(code_blocks("toggles.md", "python")[0].replace('"spread"', repr(name)))
    assert "task % TILES * TILE" in ablate(
        "show", f"grid+{name}", "--target", "npu", "--toggle-file", "mine.py"
    )
