import contextlib
import json

import psutil
import pytest

from analysis.folder.manifest import Settings
from analysis.folder.read import read_run
from study.process.parallel import Targets
from study.run.design import make_design
from study.subjects.protocol import UserFiles
from study.targets.protocol import CellFailure
from tests.study.run.driving import ESTIMATE, TINY, ablate, contents, fake_targets, toggle_file, wait_for


@contextlib.contextmanager
def with_a_helper(tmp_path, fault):
    """The target, and the jobs of a sound cell and of a faulty one, which is where a helper starts."""
    mine = toggle_file(tmp_path, f"name='faulty', options={{'fault': '{fault}@time'}}")
    with Targets(600) as targets:
        settings = Settings(target="fake-model", toggles=(), draws=3)
        design = make_design(settings, UserFiles(TINY, (mine,)), targets)
        [target], [workload] = targets.open(design.settings), design.workloads
        target.add_helpers(1)
        yield target, *(each.time for each in design.subject.prepare(target, workload, design.kernels()))


def test_helpers_change_no_result(tmp_path, monkeypatch):
    for helpers in (0, 1):
        monkeypatch.setattr("study.run.recording.MOST_HELPERS", helpers)
        assert ablate(*ESTIMATE, "--workload", "rows=1,2,3", "--out", tmp_path / str(helpers)).code == 0
    assert contents(tmp_path / "0", "*.csv") == contents(tmp_path / "1", "*.csv")
    assert not read_run(tmp_path / "1")[0].partial


def test_a_helper_that_hangs_delays_no_other_cell_and_ends_with_the_target(tmp_path):
    pids = tmp_path / "pids"
    with fake_targets(pids=str(pids)), with_a_helper(tmp_path, "hang") as (target, sound, faulty):
        target.work_ahead([sound, faulty])
        wait_for(pids.exists)
        assert len(target.do(sound).samples_us) == 3
    assert not any(map(psutil.pid_exists, json.loads(pids.read_text())))


def test_a_crash_in_a_helper_is_its_cells_failure(tmp_path):
    with fake_targets(), with_a_helper(tmp_path, "crash") as (target, sound, faulty):
        target.work_ahead([faulty])
        wait_for(lambda: all(each.done() for each in target._ahead.values()))
        with pytest.raises(CellFailure, match="Segmentation fault"):
            target.do(faulty)
        assert len(target.do(sound).samples_us) == 3
