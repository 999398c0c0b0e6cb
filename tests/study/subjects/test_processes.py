"""A launcher's cells in processes of their own, from end to end on a fake card."""

import json
import os
import signal
from collections import Counter, defaultdict
from pathlib import Path

import psutil
import pytest

from study.process import host_memory
from tests.study.run.driving import ablate, contents, read_results, start, wait_for

pytestmark = pytest.mark.slow

HEADER = """\
import os, signal, subprocess, time, torch
from tests.study.subjects.fake_card import log, others_alive, script

def copied(x, times):
    for _ in range(times):
        x = x.clone()
    return x
"""
PLAIN = """
def bench(device, a=False, b=False):
    log(f"called-{a:d}{b:d}")
    x = torch.randn(1000)
    return lambda: copied(x, 4 - a - 2 * b)
"""
CARD = ("--target", "fake-card")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("study.process.pool.MOST_ALIVE", 8)


def run(text, *flags, blocks=1, **script):
    Path("bench.py").write_text(HEADER + text)
    words = ("run", "bench.py:bench", *CARD, "--blocks", blocks, "--out", "run", *flags)
    return ablate(*words, log=str(Path("log").absolute()), **script)


def times_us():
    timings = read_results("run").timings.query("role == 'cell'")
    return timings.groupby("cell").time_us.median().to_dict()


def statuses():
    return read_results("run").timings.query("role == 'cell'").groupby("cell").status.last().to_dict()


def events():
    rows = (row.split() for row in Path("log").read_text().splitlines())
    return sorted((float(at), int(pid), word) for pid, word, at in rows)


def most_beside_a_timing():
    return max(int(word.rpartition("-")[2]) for _, _, word in events() if word.startswith("timed"))


LEAKS = {
    "a global": ("STATE['times'] = 1", "STATE['times']"),
    "the environment": ("os.environ.setdefault('TIMES', '1')", "int(os.environ.get('TIMES', 4))"),
    "a setting of torch's": ("torch.backends.cuda.matmul.fp32_precision = 'tf32'", "1 if is_tf32() else 4"),
    "an operator": ("define_once()", "1 if hasattr(torch.ops.mine, 'op') else 4"),
}


@pytest.mark.parametrize(("sets", "reads"), LEAKS.values(), ids=LEAKS)
def test_what_a_cell_does_to_its_process_stays_there(sets, reads):
    text = f"""
import functools
STATE, library = {{'times': 4}}, torch.library.Library('mine', 'FRAGMENT')
define_once = functools.cache(lambda: library.define('op(Tensor x) -> Tensor'))
is_tf32 = lambda: torch.backends.cuda.matmul.fp32_precision == 'tf32'

def bench(device, fast=False):
    if fast:
        {sets}
    x = torch.randn(1000)
    return lambda: copied(x, {reads})
"""
    assert run(text, blocks=2).code == 0
    assert times_us() == {"baseline": 4, "fast": 1}


def test_each_tuned_value_has_a_process_of_its_own():
    text = """
def bench(device, other=False, times=1):
    x, first = torch.randn(1000), int(os.environ.setdefault("TIMES", str(times)))
    return lambda: copied(x, first)
"""
    assert run(text, "--tune", "times=3,2,4").code == 0
    assert times_us() == {"baseline": 2, "other": 2}


def test_a_tuned_value_that_is_wrong_or_fails_gives_way_to_the_next_fastest():
    text = """
def bench(device, other=False, times=4):
    x = torch.randn(1000)
    return lambda: copied(x.neg_() if times == 1 else x.view(3, -1) if times == 2 else x, times)
"""
    assert run(text, "--tune", "times=5,1,2,4,3").code == 0
    assert times_us() == {"baseline": 3, "other": 3}
    report = Path("run/report.html").read_text("utf-8")
    assert (
        "cannot take times=1, with which it is wrong" in report
        and "times=2, with which it is failed" in report
    )


def test_every_timing_has_a_new_process_and_the_card_to_itself():
    assert run(PLAIN, blocks=3).code == 0
    cells, timing = defaultdict(set), None
    for _, pid, word in events():
        assert timing in (None, pid)
        timing = pid if word == "timing" else None if word.startswith("timed") else timing
        if word.startswith("called"):
            cells[pid].add(word)
    assert {len(each) for each in cells.values()} == {1}
    timed = Counter(cells[pid].pop() for pid in {pid for _, pid, word in events() if word == "timing"})
    assert timed == {"called-00": 6, "called-10": 3, "called-01": 3, "called-11": 6}  # the ends have controls
    assert most_beside_a_timing() == 6  # five other cells, and the target's own process


@pytest.mark.parametrize(
    ("script", "beside"),
    [({"room_gib": 0}, 0), ({"room_gib": 9, "process_gib": 4}, 2), ({"room_gib": 3, "process_gib": 4}, 1)],
    ids=["one holds the card", "two fit", "one is too large"],
)
def test_no_more_processes_live_than_the_device_holds(script, beside):
    assert run(PLAIN, **script).code == 0
    assert most_beside_a_timing() == beside and times_us() == {"baseline": 4, "a": 3, "b": 2, "a+b": 1}


def test_no_more_processes_live_than_the_host_holds(monkeypatch):
    monkeypatch.setattr(host_memory, "free_bytes", lambda: 2 << 30)
    assert run(PLAIN).code == 0 and most_beside_a_timing() == 1


def test_processes_give_way_when_the_hosts_memory_runs_out(monkeypatch):
    def free_bytes():
        opened = {pid for _, pid, word in events() if word == "open"} if Path("log").exists() else ()
        return 0 if sum(map(psutil.pid_exists, opened)) > 2 else 100 << 30

    monkeypatch.setattr(host_memory, "free_bytes", free_bytes)
    assert run(PLAIN.replace("    x =", "    time.sleep(0.1)\n    x =")).code == 0
    assert most_beside_a_timing() == 1 and len(times_us()) == 4


def test_a_cell_is_blamed_for_running_out_of_memory_only_if_it_does_so_alone():
    text = """
def bench(device, a=False, b=False):
    if others_alive() > 1 or (a and b):
        raise torch.OutOfMemoryError
    x = torch.randn(1000)
    return lambda: copied(x, 1)
"""
    assert run(text).code == 1
    assert statuses() == {"baseline": "ok", "a": "ok", "b": "ok", "a+b": "not-launchable"}


@pytest.mark.parametrize("script", [{}, {"room_gib": 0}], ids=["side by side", "one at a time"])
def test_rounding_is_measured_on_a_baseline_in_another_process(script, monkeypatch):
    monkeypatch.setattr("study.subjects.cell_runs._RECORDED_AHEAD", ())
    text = """
def bench(device, how="plain"):
    x = torch.randn(8192)
    x -= x.mean()
    sums = {"plain": x.sum, "reordered": lambda: x.view(64, -1).sum(0).sum(), "short": x[1:].sum}
    return lambda: sums[how]()
"""
    run(text, "--vary", "how=plain,reordered,short", **script)
    assert statuses() == {"baseline": "ok", "how=reordered": "ok", "how=short": "wrong"}


def test_a_process_that_does_other_work_than_the_gated_one_is_gated_too():
    text = """
SECOND = os.path.exists("gated")
def bench(device, drifts=False):
    x = torch.randn(1000)
    if drifts:
        open("gated", "w").close()
    return lambda: x + 1 if drifts and SECOND else x.clone()
"""
    assert run(text).code == 1 and statuses() == {"baseline": "ok", "drifts": "wrong"}


def test_an_autotuner_times_once_with_the_card_to_itself_and_every_process_takes_its_choice():
    pytest.importorskip("triton")
    text = """
os.environ["TRITON_INTERPRET"] = "1"
import triton, triton.language as tl

def timed(call, quantiles):
    log("timing"), log("tuned"), time.sleep(0.1), log("timed-beside-0")
    return [int.from_bytes(os.urandom(4), "big")] * 3

@triton.autotune([triton.Config({"TILE": 16 << n}) for n in range(4)], key=[], do_bench=timed)
@triton.jit
def copy(x, out, TILE: tl.constexpr):
    at = tl.program_id(0) * TILE + tl.arange(0, TILE)
    tl.store(out + at, tl.load(x + at))

def bench(device, a=False, b=False):
    x, out = torch.randn(128), torch.empty(128)
    def operation():
        copy[lambda given: (128 // given["TILE"],)](x, out)
        log(f"chose-{copy.best_config.kwargs['TILE']}")
        return out
    return operation
"""
    assert run(text, blocks=2).code == 0
    (next(Path("run/benchmarks").glob("*002.json"))).unlink()
    assert (
        ablate("run", "bench.py:bench", "--resume", "--out", "run", log=str(Path("log").absolute())).code == 0
    )
    words, timing = Counter(word for _, _, word in events()), None
    assert words["tuned"] == 4 and len([word for word in words if word.startswith("chose")]) == 1
    for _, pid, word in events():
        assert timing in (None, pid)
        timing = pid if word == "timing" else None if word.startswith("timed") else timing


def test_what_every_process_prints_is_shown_once():
    ended = run('print("a banner")\n' + PLAIN, blocks=2)
    assert ended.err.count("a banner") == 1 and "a banner" not in ended.out


def test_each_cell_has_its_own_folder_for_extensions():
    text = PLAIN.replace('f"called-{a:d}{b:d}"', """f"{a:d}{b:d}:{os.environ['TORCH_EXTENSIONS_DIR']}" """)
    assert run(text).code == 0
    pairs = {tuple(word.split(":")) for _, _, word in events() if ":" in word}
    assert len(pairs) == len({folder for _, folder in pairs}) == 4


FAULTS = {
    "wrong": ("x = x + 1", "wrong", "differ from the baseline"),
    "raises": ("x.view(3, -1)", "failed", "bench.py:"),
    "crashes": ("os.kill(os.getpid(), signal.SIGSEGV)", "crashed", "Segmentation fault"),
    "exits": ("os._exit(3)", "crashed", "exit status 3"),
    "hangs": ("time.sleep(600)", "hung", "no answer within 3 s"),
    "crashes_when_timed": ("is_timed() and os._exit(4)", "crashed", "exit status 4"),
    "hangs_when_timed": ("is_timed() and time.sleep(600)", "hung", "no answer within 3 s"),
}


def test_a_fault_costs_only_its_cell():
    steps = "".join(
        f"        if how == {name!r}:\n            {step}\n" for name, (step, *_) in FAULTS.items()
    )
    text = f"""
is_timed = lambda: f"{{os.getpid()}} timing" in open(script()["log"]).read()
def bench(device, how="sound"):
    def operation(x=torch.randn(1000)):
{steps}        return x.clone()
    return operation
"""
    ended = run(text, "--vary", f"how=sound,{','.join(FAULTS)},also_sound", "--timeout", 3, blocks=2)
    rows = read_results("run").timings.query("role == 'cell'").groupby("cell").last()
    for name, (_, status, words) in FAULTS.items():
        assert rows.status[f"how={name}"] == status and words in rows.reason[f"how={name}"]
    assert ended.code == 1 and rows.time_us.dropna().to_dict() == {"baseline": 1, "how=also_sound": 1}


def test_a_file_that_is_edited_during_the_run_stops_it():
    text = PLAIN.replace("    x =", "    if a and b:\n        print('#', file=open(__file__, 'a'))\n    x =")
    ended = run(text)
    assert ended.code == 2 and "bench.py changed during the run" in ended.err


CALLS_OPS = """
import torch, ops
def bench(device, other=False):
    x = torch.randn(1000)
    return lambda: ops.op(x)
"""
PAUSES = """
def op(x):
    if os.path.exists(script().get("pause", "")):
        helper = subprocess.Popen(["sleep", "600"], start_new_session=True)
        log(f"paused-{helper.pid}")
        time.sleep(600)
    return copied(x, 4)
"""


@pytest.mark.parametrize("flags", [("--vary", "other"), ("--since", "../old")], ids=["flags", "diff"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "SIGKILL"])
def test_a_stopped_run_leaves_nothing_behind_and_resumes(tmp_path, monkeypatch, flags, number):
    for version, times in (("old", "4"), ("new", "1")):
        Path(version).mkdir()
        Path(version, "ops.py").write_text(HEADER + PAUSES.replace("x, 4", f"x, {times}"))
    Path("new/bench.py").write_text(CALLS_OPS)
    (scratch := tmp_path / "scratch").mkdir()
    blocks = tmp_path / "run/benchmarks"
    words = ("run", "bench.py:bench", "--out", tmp_path / "run")
    script = {"log": str(tmp_path / "log"), "pause": str(blocks / "default.block-001.json")}
    command = start(*words, *flags, *CARD, "--blocks", 2, cwd="new", env={"TMPDIR": str(scratch)}, **script)
    wait_for(lambda: Path("log").exists() and "paused" in Path("log").read_text())
    os.killpg(command.pid, number)
    command.communicate()
    paused = [int(word.partition("-")[2]) for _, _, word in events() if word.startswith("paused")]
    pids = {*paused, *(pid for _, pid, _ in events())}
    wait_for(lambda: not any(map(psutil.pid_exists, pids)) and not list(scratch.iterdir()), 30)
    first = contents(blocks)
    monkeypatch.chdir("new")
    ended = ablate(*words, "--resume")
    assert ended.code == 0, ended.err
    assert len(first) == 1 and first.items() < contents(blocks).items()
    [result] = json.loads((tmp_path / "run/attribution.json").read_text())["results"]
    assert result["speedup"] == (4 if "--since" in flags else 1)


def test_a_cache_that_only_the_host_gains_by_is_in_the_answer_and_in_the_saved_run():
    text = """
import time
def bench(device, cached=False):
    x = torch.randn(1000)
    return lambda: (cached or time.sleep(0.003), x * 2)[1]
"""
    ended = run(text, blocks=3, host_clock=True)
    assert ended.code == 0 and "Called from Python" in " ".join(ended.out.split())
    host_us = read_results("run").host_us
    assert len(host_us) == 3 * 4 and host_us["default", "baseline", "cell", 1] >= 3000
