import json

import psutil
import pytest
from study.process.crew import Crew

from analysis.folder.read import read_run
from study.run.design import Settings, UserFiles, make_design
from study.targets.protocol import CellFailure, Request
from tests.study.run.driving import ESTIMATE, TINY, ablate, contents, fake_targets, toggle_file, wait_for


def jobs(tmp_path, fault):
    """A sound cell, then a faulty one, which is where a helper starts."""
    mine = toggle_file(tmp_path, f"name='faulty', options={{'fault': '{fault}@time'}}")
    design = make_design(Settings(target="fake-model", toggles=()), UserFiles(TINY, (mine,)))
    [workload] = design.workloads.values()
    plans = [next(design.candidates(workload, cell, "cell", 4, tile=16)) for cell in design.grid.cells]
    return [(plan, design.inputs(workload, design.baseline)) for plan in plans]


def test_helpers_change_no_result(tmp_path, monkeypatch):
    for helpers in (0, 1):
        monkeypatch.setattr("study.run.runner.MOST_HELPERS", helpers)
        assert ablate(*ESTIMATE, "--workload", "rows=1,2,3", "--out", tmp_path / str(helpers)).code == 0
    assert contents(tmp_path / "0", "*.csv") == contents(tmp_path / "1", "*.csv")
    assert not read_run(tmp_path / "1")[0].partial


def test_a_helper_that_hangs_delays_no_other_cell_and_ends_with_the_crew(tmp_path):
    pids = tmp_path / "pids"
    with fake_targets(pids=str(pids)), Crew("fake-model", Request(draws=3), 600, helpers=1) as crew:
        sound, faulty = jobs(tmp_path, "hang")
        crew.warm_up()
        crew.work_ahead([sound, faulty])
        wait_for(pids.exists)
        assert len(crew.time(*sound).samples_us) == 3
    assert not any(map(psutil.pid_exists, json.loads(pids.read_text())))


def test_a_crash_in_a_helper_is_its_cells_failure(tmp_path):
    with fake_targets(), Crew("fake-model", Request(draws=3), 600, helpers=1) as crew:
        sound, faulty = jobs(tmp_path, "crash")
        crew.warm_up()
        crew.work_ahead([faulty])
        wait_for(lambda: all(each.done() for each in crew._ahead.values()))
        with pytest.raises(CellFailure, match="Segmentation fault"):
            crew.time(*faulty)
        assert len(crew.time(*sound).samples_us) == 3
