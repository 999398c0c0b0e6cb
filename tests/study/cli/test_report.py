"""`ablate report` and `ablate compare` on a user's own tables."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from analysis.errors import AnalysisError
from study.cli import app

TABLE = "fuse,tile,time (us)\n0,0,100\n1,0,50\n0,1,20\n1,1,10\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("analysis.report.write.find_spec", lambda name: None)  # figures are tested elsewhere
    Path("mine.csv").write_text(TABLE)


def ablate(*words):
    return CliRunner().invoke(app, words, catch_exceptions=False)


def test_json_is_all_that_is_printed_and_is_what_is_saved():
    done = ablate("report", "mine.csv", "--json")
    assert done.exit_code == 0
    assert done.stdout == Path("mine-report/attribution.json").read_text()
    (result,) = json.loads(done.stdout)["results"]
    assert (result["kind"], result["factors"]["tile"]["speedup"]) == ("imported", pytest.approx(5))


def test_a_missing_cell_exits_with_1():
    Path("gap.csv").write_text(TABLE.replace("1,0,50\n", ""))
    done = ablate("report", "gap.csv")
    assert done.exit_code == 1
    assert "no time for fuse (missing)" in " ".join(done.stdout.split())


def test_a_table_in_the_way_of_the_report_is_kept():
    Path("report.html").write_text("mine")
    with pytest.raises(AnalysisError, match="--out"):
        ablate("report", "mine.csv", "--out", ".")
    assert Path("report.html").read_text() == "mine"


def test_another_runs_report_is_kept():
    Path("run").mkdir()
    for name in ("manifest.json", "timings.csv"):
        Path("run", name).touch()
    with pytest.raises(AnalysisError, match="is a run folder"):
        ablate("report", "mine.csv", "--out", "run")


def test_a_path_that_does_not_exist():
    with pytest.raises(AnalysisError, match="absent does not exist"):
        ablate("report", "absent")


def test_compare():
    assert "Unchanged" in ablate("compare", "mine.csv", "mine.csv").stdout
    (comparison,) = json.loads(ablate("compare", "mine.csv", "mine.csv", "--json").stdout)["comparisons"]
    assert [cell["ratio"] for cell in comparison["cells"]] == [1, 1, 1, 1]


def test_a_report_needs_neither_torch_nor_a_plotting_library_nor_a_unicode_terminal(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[3]))
    blocked = "import sys; sys.modules.update(dict.fromkeys(['torch', 'triton', 'matplotlib', 'seaborn']))"
    program = f"{blocked}; from study.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", program, "report", "mine.csv"], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert "10.0x" in done.stdout


def test_two_tables_are_named_by_their_files():
    Path("yours.csv").write_text(TABLE)
    results = json.loads(ablate("report", "mine.csv", "yours.csv", "--json").stdout)["results"]
    assert [result["label"] for result in results] == ["mine.csv", "yours.csv"]
    assert "from yours.csv" in ablate("report", "mine.csv", "yours.csv").stdout


def test_a_label_is_used_and_a_malformed_one_is_refused():
    assert "Fused+tile" in ablate("report", "mine.csv", "--label", "fuse=Fused", "--details").stdout
    with pytest.raises(AnalysisError, match="OLD=NEW"):
        ablate("report", "mine.csv", "--label", "fuse")


def test_options_settle_how_a_table_is_read_and_the_report_says_how():
    Path("two.csv").write_text("fuse,causal,best,compile_s\n0,0,8,2\n1,0,4,3\n0,1,9,2\n1,1,3,3\n")
    options = ["--time", "best", "--unit", "ms", "--by", "causal", "--toggles", "fuse"]
    results = json.loads(ablate("report", "two.csv", *options, "--json").stdout)["results"]
    assert [result["speedup"] for result in results] == pytest.approx([2, 3])
    assert "Times: 'best', in ms." in ablate("report", "two.csv", *options).stdout


def test_compare_takes_the_options_that_its_refusals_name():
    Path("bare.csv").write_text(TABLE.replace("time (us)", "median"))
    with pytest.raises(AnalysisError, match="--unit"):
        ablate("compare", "bare.csv", "mine.csv")
    assert ablate("compare", "bare.csv", "bare.csv", "--time", "median", "--unit", "us").exit_code == 0
