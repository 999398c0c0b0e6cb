"""Today's code, with the real compiler, still gives the recorded estimates."""

import json

import pytest

from paper.recorded import RUNS, read_run
from tests.study.run.driving import ablate

STALE = "record again with paper/record-ascend.sh, then run `make paper`"


def test_the_default_run_is_the_recorded_one(tmp_path):
    assert ablate("run", "--target", "ascend-model", "--out", tmp_path).code == 0
    now, then = (read_run(folder).note for folder in (tmp_path, RUNS / "ascend"))
    assert [cell.us for cell in now.cells] == pytest.approx([cell.us for cell in then.cells], rel=1e-4), STALE
    assert now.published_speedup == then.published_speedup


def test_the_validation_is_the_recorded_one():
    now, then = (
        json.loads(ablate("validate", "--json").out),
        json.loads((RUNS / "validation.json").read_bytes()),
    )
    assert [row["us"] for row in now["rows"]] == pytest.approx([row["us"] for row in then["rows"]]), STALE
