"""--anchor from the command line, in a run and in a later report."""

import json

import pytest

from tests.study.run.driving import ESTIMATE, MEASURE, ablate


def anchored(folder):
    [result] = json.loads((folder / "attribution.json").read_text())["results"]
    return result["anchored"] and round(result["anchored"]["speedup"], 6)


def test_a_run_keeps_its_anchors_and_a_report_may_give_others(tmp_path):
    ended = ablate(*ESTIMATE, "--anchor", "baseline=140,all=20", "--out", tmp_path)
    assert ended.code == 0 and anchored(tmp_path) == 7
    assert "the model gives 6.00×, which is 1.2 times too low" in " ".join(ended.out.split())
    assert "--anchor baseline=140,all=20" in json.loads((tmp_path / "manifest.json").read_text())["command"]
    assert ablate("report", tmp_path, "--anchor", "baseline=100,a+b=20").code == 0 and anchored(tmp_path) == 5
    missed = ablate("report", tmp_path, "--anchor", "baseline=120,all=110")
    assert missed.code == 0 and anchored(tmp_path) is None
    assert "Caution: There is no anchored split" in missed.out
    assert ablate("report", tmp_path).code == 0 and anchored(tmp_path) == 7


@pytest.mark.parametrize(
    ("command", "anchor", "said"),
    [
        (ESTIMATE, "baseline=fast", "needs CELL=TIME"),
        (ESTIMATE, "c=12", "no toggle of this grid"),
        ((*ESTIMATE, "--workload", "small", "--workload", "wide"), "all=12", "--anchor small:all=12"),
        ((*ESTIMATE, "--compiler", "one", "--compiler", "two"), "all=12", "times of one compiler"),
        (MEASURE, "all=12", "--anchor is for estimates"),
    ],
)
def test_a_bad_anchor_is_refused_before_anything_is_timed(tmp_path, command, anchor, said):
    ended = ablate(*command, "--anchor", anchor, "--out", tmp_path / "run")
    assert ended.code == 2 and said in ended.err and not (tmp_path / "run").exists()
