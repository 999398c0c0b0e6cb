import errno
import json
import os
import shutil
import signal

import psutil
import pytest

from analysis.errors import AnalysisError
from analysis.folder import writing
from tests.study.run.driving import (
    MEASURE,
    RESUME,
    TINY,
    ablate,
    contents,
    read_results,
    start,
    toggle_file,
    wait_for,
)

RUN = (*MEASURE, "--blocks", 3, "--out")
TURNS = 8  # in a block: four cells, two controls, and a variation of two cells


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """A whole run, and its folder as a kill just after each write would have left it."""
    home, stops, write = tmp_path_factory.mktemp("history"), [], writing.write_atomically

    def write_and_copy(path, data):
        write(path, data)
        name = str(path.relative_to(home / "whole"))
        stops.append((name, shutil.copytree(home / "whole", home / str(len(stops)))))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writing, "write_atomically", write_and_copy)
        assert ablate(*RUN, home / "whole").code == 0
    return home / "whole", stops


@pytest.fixture
def stopped(history, tmp_path):
    """After its second block's JSON, and before the manifest knows of that."""
    return shutil.copytree(dict(history[1])["benchmarks/small.block-002.json"], tmp_path / "run")


def assert_resumes(folder, whole):
    kept = contents(folder / "benchmarks", "*.json")
    ended = ablate(*RESUME, folder)
    assert ended.code == 0, ended.err
    assert kept.items() <= contents(folder / "benchmarks").items()
    assert contents(folder).keys() == contents(whole).keys()
    for name in ("timings.csv", "facts.csv"):
        assert (folder / name).read_bytes() == (whole / name).read_bytes()
    assert (read_results(folder).partial, read_results(folder).warnings) == (False, ())


def test_a_run_killed_after_any_write_reads_as_partial(history):
    *stops, (_, finished) = history[1]
    for _, folder in stops:
        blocks = len(list(folder.glob("benchmarks/*.json")))
        try:
            results = read_results(folder)
        except AnalysisError as error:
            assert "partial" in str(error) and blocks <= 1
        else:
            assert results.partial and results.warnings == ()
            assert len(results.timings) in (TURNS * blocks, TURNS * (blocks - 1))
    assert not read_results(finished).partial


@pytest.mark.parametrize(
    "after", ["manifest.json", "kernels/small.plans.json", "benchmarks/small.block-003.json"]
)
def test_a_run_killed_after_this_write_resumes(history, after, tmp_path):
    folder = next(folder for name, folder in history[1] if name == after)
    assert_resumes(shutil.copytree(folder, tmp_path / "moved"), history[0])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_loses_only_the_block_in_flight_and_leaves_no_process(history, number, tmp_path):
    folder, pids = tmp_path / "run", tmp_path / "pids"
    run = start(*RUN, folder, env={"TMPDIR": str(tmp_path)}, pause_at=2 * TURNS + 3, pids=str(pids))
    try:
        wait_for(lambda: pids.exists() or run.poll() is not None)
        for arguments in ((*RESUME, folder), (*RUN, folder)):
            assert ablate(*arguments).code == 2
        assert "Another `ablate run` is writing" in ablate(*RESUME, folder).err
    finally:
        os.killpg(run.pid, number)
    _, err = run.communicate(timeout=60)
    keeper, *others = json.loads(pids.read_text())
    assert not any(map(psutil.pid_exists, others))
    wait_for(lambda: not psutil.pid_exists(keeper) or psutil.Process(keeper).status() == "zombie", 10)
    if number == signal.SIGINT:
        assert run.returncode == 130 and "--resume" in err and "Traceback" not in err
    assert set(read_results(folder).timings.block) == {1, 2}
    reported = ablate("report", folder)
    assert reported.code == 1 and "partial" in reported.out.lower()
    assert_resumes(folder, history[0])


def test_a_full_disk_loses_only_the_block_in_flight(history, tmp_path):
    def fsync(_):
        if list(tmp_path.glob("benchmarks/*003*")):
            raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        ended = ablate(*RUN, tmp_path)
    assert ended.code == 2
    assert "block-003.json: No space left" in ended.err and "--resume" in ended.err
    assert set(read_results(tmp_path).timings.block) == {1, 2}
    assert_resumes(tmp_path, history[0])


def assert_refused(folder, message, *arguments, **script):
    before = contents(folder, "[!.]*")
    ended = ablate(*arguments, **script)
    assert ended.code == 2
    assert message in ended.err
    assert contents(folder, "[!.]*") == before


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--blocks", 5), "--blocks was '3' and is now '5'"),
        (("--seed", 1), "--seed was '0' and is now '1'"),
        (("--cache", "warm"), "--cache was 'cold' and is now 'warm'"),
        (("--toggles", "a"), "--toggles was 'a,b' and is now 'a'"),
        (("--tile", 16), "--tile was not set and is now '16'"),
        (("--workload", "wide"), "--workload was 'small' and is now 'wide'"),
        (("--target", "fake-model"), "--target was 'fake' and is now 'fake-model'"),
    ],
)
def test_other_settings_are_refused(stopped, flags, message):
    assert_refused(stopped, message, *RESUME, stopped, *flags)


def test_the_same_settings_in_other_words_are_accepted(stopped):
    flags = ("--toggles", "b,a", "--cache", "cold", "--workload", "small", "--seed", 0)
    assert ablate(*RUN, stopped, "--resume", *flags).code == 0


def test_another_device_is_refused(stopped):
    assert_refused(stopped, "device was 'Fake 1' and is now 'Fake 2'", *RESUME, stopped, device="Fake 2")


def test_the_users_files_are_asked_for_and_compared_but_never_taken_from_the_run(stopped, tmp_path):
    assert_refused(stopped, "Give them again: --family tiny.py", "run", "--resume", "--out", stopped)
    changed = tmp_path / "tiny.py"
    changed.write_text(TINY.read_text() + "raise SystemExit('it was run')")
    assert_refused(stopped, f"{changed} differs", "run", "--resume", "--family", changed, "--out", stopped)
    assert_refused(
        stopped, "--toggle-file", *RESUME, stopped, "--toggle-file", toggle_file(tmp_path, "name='c'")
    )


def test_a_kernel_that_is_now_generated_differently_is_refused(stopped, monkeypatch):
    monkeypatch.setattr("variants.family.render._header", lambda *_: "# another release\n")
    assert_refused(stopped, "the source of kernels/small.baseline.py has changed", *RESUME, stopped)


def test_a_damaged_block_is_named_and_can_be_timed_again(history, stopped):
    block = stopped / "benchmarks/small.block-001.json"
    block.write_bytes(block.read_bytes()[:-50])
    assert_refused(stopped, f"{block} has changed", *RESUME, stopped)
    block.unlink()
    assert_resumes(stopped, history[0])


def test_a_lost_block_makes_a_finished_run_partial(history, tmp_path):
    run = shutil.copytree(history[0], tmp_path / "run")
    (run / "benchmarks/small.block-002.json").unlink()
    results = read_results(run)
    assert results.partial and set(results.timings.block) == {1, 3}
    assert results.warnings == (
        "Missing or changed since the run, and left out: benchmarks/small.block-002.json.",
    )


@pytest.mark.parametrize("name", ["timings.csv", "facts.csv"])
def test_an_edited_export_is_kept_when_the_run_writes_it_again(history, stopped, name):
    edited = (stopped / name).read_bytes() + b"my own row\n"
    (stopped / name).write_bytes(edited)
    ended = ablate(*RESUME, stopped)
    [copy] = stopped.glob("*.edited-*.csv")
    assert copy.read_bytes() == edited and copy.name in ended.err
    assert (stopped / name).read_bytes() == (history[0] / name).read_bytes()
    assert read_results(stopped).warnings == ()


def test_an_export_that_a_kill_left_stale_is_not_taken_for_an_edit(history, tmp_path):
    names = [name for name, _ in history[1]]
    name, folder = history[1][names.index("benchmarks/small.block-002.json") + 1]
    assert name == "manifest.json"
    assert_resumes(shutil.copytree(folder, tmp_path / "run"), history[0])
