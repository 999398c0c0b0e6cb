"""Today's code, with the real compilers, still gives the recorded estimates."""

import json

import pytest

from paper.recorded import RUNS, read_recorded_zip
from tests.study.run.driving import ablate

STALE = "record again with paper/record-ascend.sh, then run `make paper`"


def test_the_study_is_the_recorded_one(tmp_path):
    assert ablate("run", "--compiler", "tutorial", "--compiler", "released", "--out", tmp_path).code == 0
    now, then = (read_recorded_zip(path).grids for path in (tmp_path, RUNS / "ascend.zip"))
    for ours, recorded in zip(now, then, strict=True):
        times_us = [[cell.us for cell in (*a.cells, *a.answer.cells)] for a in (ours, recorded)]
        assert times_us[0] == pytest.approx(times_us[1], rel=1e-4), STALE


def test_the_validation_is_the_recorded_one():
    now, then = (
        json.loads(ablate("validate", "--json").out),
        json.loads((RUNS / "validation.json").read_bytes()),
    )
    assert [row["name"] for row in now["refused"]] == [row["name"] for row in then["refused"]]
    assert [row["us"] for row in now["rows"]] == pytest.approx([row["us"] for row in then["rows"]]), STALE
    for name in ("speedups", "times"):
        errors = [found["left_out"][name]["median_error"] for found in (now, then)]
        assert errors[0] == pytest.approx(errors[1], rel=0.005), STALE
    assert now["spreads"]["used"] == pytest.approx(now["spreads"]["fitted"], abs=0.011)
