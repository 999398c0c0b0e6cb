"""What a pull request's author gets: an early total, ladders, patches and a summary. On a fake card."""

import json
import re
import shlex
import subprocess
import sys

import pytest

from analysis.folder.read import read_run
from analysis.folder.upgrade import read_manifest
from study.subjects.diffs.trials import TreeTrials
from tests.study.run.driving import ablate, read_results
from tests.variants.diff.test_versions import commit, git, write

pytestmark = pytest.mark.slow

BENCH = """\
import torch
from pkg.ops import op


def bench(device, n=1000):
    x = torch.randn(n)
    return lambda: op(x)
"""
OLD = """\
def op(x):
    first = 4
    for _ in range(first):
        x = x.clone()
    second = 2
    for _ in range(second):
        x = x.clone()
    y = x.neg()
    return y
"""
FIRST, SECOND = ("first = 4", "first = 1"), ("second = 2", "second = 0")
NO_GAIN, FEATURE = ("x.neg()", "x.mul(-1)"), ("return y\n", "return y\n\n\ndef feature():\n    return 1\n")


def edited(*edits, text=OLD):
    for edit in edits:
        text = text.replace(*edit)
    return text


@pytest.fixture
def top(tmp_path, monkeypatch):
    (top := tmp_path / "checkout").mkdir()
    monkeypatch.chdir(top)
    git(top, "init -q -b trunk")
    commit(top, {"pkg/ops.py": OLD, "pkg/__init__.py": "", "bench.py": BENCH})
    git(top, "checkout -qb pr")
    return top


@pytest.fixture
def run(tmp_path):
    def run(*flags, since="trunk", launcher="bench.py:bench", **script):
        words = ("--since", since, "--target", "fake-card", "--blocks", 1, "--out", tmp_path / "run")
        return ablate("run", launcher, *words, *flags, **script)

    return run


def result(tmp_path):
    return json.loads((tmp_path / "run/attribution.json").read_text())["results"][0]


def test_the_total_comes_first_and_a_stop_leaves_it_and_resuming_repeats_no_trial(top, run, tmp_path):
    write(top, {"pkg/ops.py": edited(FIRST, SECOND, NO_GAIN)})
    usual, tried = TreeTrials.try_ahead, []

    def stopping(self, versions):
        if len(tried) == 2:
            raise KeyboardInterrupt
        usual(self, versions)
        tried.append(1)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TreeTrials, "try_ahead", stopping)
        stopped = run()
    assert stopped.code == 130
    assert stopped.err.index("is 3.50× faster") < stopped.err.index("will take") < stopped.err.index("Tried")
    summary = (tmp_path / "run/summary.md").read_text()
    assert "3.50× faster" in summary and "partial" in summary and "one change" not in summary
    assert "3.50× faster" in " ".join(ablate("report", tmp_path / "run").out.split())

    resumed = run("--resume")
    before, after = ({row for row in each.err.splitlines() if "Tried" in row} for each in (stopped, resumed))
    assert resumed.code == 0 and before and after and not before & after
    assert len(result(tmp_path)["cells"]) == 8 and "Tried" not in run("--resume").err


def test_what_only_half_of_a_diff_prints_stays_out_of_the_terminal(top, run):
    talking = edited(("    y = x.neg()\n", "    print('rounds:', first, second)\n    y = x.neg()\n"))
    commit(top, {"pkg/ops.py": talking})
    write(top, {"pkg/ops.py": edited(FIRST, SECOND, text=talking)})
    said = run(since="HEAD").err.partition("The changes:")[0]
    assert "Tried" in said and {*re.findall(r"rounds: (. .)", said)} == {"4 2", "1 0"}


def test_a_log_that_differs_only_in_its_time_and_tree_is_shown_once(top, run):
    logging = "import datetime\nprint(datetime.datetime.now(), __file__, 'is loaded')\n" + edited()
    commit(top, {"pkg/ops.py": logging})
    write(top, {"pkg/ops.py": edited(FIRST, text=logging)})
    assert run(since="HEAD").err.count("ops.py is loaded") == 1


def test_a_stop_between_workloads_leaves_the_changes_of_one_and_the_total_of_the_other(top, run, tmp_path):
    from study.run.recording import _CompilerRun

    write(top, {"pkg/ops.py": edited(FIRST, SECOND)})
    usual = _CompilerRun._prepare

    def stopping(self, name):
        if name == "n=2000" and not self.design.outline.divide:
            raise KeyboardInterrupt
        return usual(self, name)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_CompilerRun, "_prepare", stopping)
        assert run("--workload", "n=1000,2000").code == 130
    known = [({*each.timings.workload}, len(each.toggles)) for each in read_run(tmp_path / "run")]
    assert known == [({"n=1000"}, 2), ({"n=2000"}, 1)]
    assert "n=2000" in (tmp_path / "run/summary.md").read_text()


def test_out_of_time_the_total_stands_and_the_answer_says_why_it_is_not_split(top, run, tmp_path):
    write(top, {"pkg/ops.py": edited(FIRST, SECOND)})
    said = " ".join(run("--minutes", 0.001).out.split())
    assert "This diff is one change" in said and "--minutes allows more" in said
    assert result(tmp_path)["speedup"] == pytest.approx(3.5)


def test_the_summary_is_one_screen_with_the_lines_folded_away(top, run, tmp_path):
    comment = ("    second = 0", "    # No <b>second</b> copy is | made at all.\n    second = 0")
    write(top, {"pkg/ops.py": edited(FIRST, SECOND, NO_GAIN, FEATURE, comment)})
    assert run("--workload", "n=1000,4000").code == 0
    screen, _, folded = (tmp_path / "run/summary.md").read_text().partition("<details>")
    assert len(screen.splitlines()) <= 24 and "```" not in screen and "+    first = 1" in folded
    assert "| n=4000 | 28 | 8 | 3.50× |" in screen.replace(".00", "").replace(".0 ", " ")
    assert "| first | ops.py:2 `first = 4` → `1` |" in screen
    assert r"ops.py:6 No \<b\>second\</b\> copy is \| made at all" in screen
    assert "buys no time on this workload" in screen and "needed" not in screen
    assert "| the rest | 1 other hunk in ops.py | same work |" in screen
    page = (tmp_path / "run/report.html").read_text()
    assert "ops.py:2 <code>first = 4</code> → <code>1</code>" in page and "No &lt;b&gt;second" in page


def test_a_change_is_not_called_after_new_code_that_never_runs(top, run, tmp_path):
    other_path = "def for_small(x):\n" + "".join(f"    x = x + {n}\n" for n in range(30)) + "    return x\n"
    choice = (
        "    second = 2",
        "    if len(x) < 9:\n        return for_small(x)\n    return -x\n    second = 2",
    )
    write(top, {"pkg/ops.py": f"{edited(choice)}\n\n{other_path}"})
    assert run().code == 0
    [change] = read_manifest(tmp_path / "run").toggles
    assert change.claim == "ops.py:5 adds `if len(x) < 9`, and 1 more"
    assert "small" not in change.name and "def for_small" in change.diff


def test_commits_are_a_labelled_ladder_without_those_that_are_idle_or_broken(top, run, tmp_path):
    for title, files in {
        "Copy less at first": {"pkg/ops.py": edited(FIRST)},
        "Say so": {"README.md": "Fast.\n"},
        "Half done": {"pkg/ops.py": edited(FIRST, ("second = 2", "second = two"))},
        "perf: drop the second copy": {"pkg/ops.py": edited(FIRST, SECOND)},
    }.items():
        write(top, files)
        git(top, "add .")
        subprocess.run([*shlex.split("git -c user.name=a -c user.email=a@b commit -qm"), title], check=True)
    ended = run("--commits")
    found = result(tmp_path)
    assert ended.code == 0 and len(found["cells"]) == 3
    steps = {each["name"]: round(each["speedup"], 6) for each in found["steps"]}
    assert steps == {"copy_less_first": 1.75, "drop_second_copy": 2}
    assert (round(found["speedup"], 6), found["end"]) == (3.5, found["cells"][-1]["name"])
    assert found["about_diff"]["idle"]["claim"].endswith(" Say so")
    summary = (tmp_path / "run/summary.md").read_text()
    assert "Copy less at first | 1.75× |" in summary and "for this order only" in summary
    assert "does not pass the gate is part of the next step" in summary


def test_a_step_may_be_a_folder_and_uncommitted_edits_are_the_last(top, run, tmp_path):
    write(top, {"pkg/ops.py": edited(FIRST, SECOND)})
    write(tmp_path / "halfway", {"pkg/ops.py": edited(SECOND)})
    assert run("--step", tmp_path / "halfway").code == 0
    steps = {each["name"]: round(each["speedup"], 6) for each in result(tmp_path)["steps"]}
    assert steps == {"halfway": 1.4, "new_version": 2.5}


def test_commits_from_before_a_merge_of_the_base_get_no_step_that_would_undo_it(top, run, tmp_path):
    commit(top, {"README.md": "Fast.\n"})
    git(top, "checkout -q trunk")
    commit(top, {"pkg/ops.py": edited(SECOND)})
    git(top, "checkout -q pr")
    git(top, "-c user.name=a -c user.email=a@b merge -q --no-edit trunk")
    commit(top, {"pkg/ops.py": edited(FIRST, SECOND)})
    assert run("--commits").code == 0
    assert [round(each["us"], 6) for each in result(tmp_path)["cells"]] == [5, 2]


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--commits", "--step", "HEAD"], "takes no --commits"),
        (["--commits", "--test", "true"], "takes no --test"),
        (["--step", "nowhere"], "--step nowhere is not a folder"),
        (["--commits"], "HEAD has 0 since"),
        (["--change", "a"], "write a short name"),
        (["--test", " "], "--test is empty"),
        (["--test", "pip install -e . && pytest"], "break your environment"),
        (["--minutes", 0], "must be a positive number"),
    ],
)
def test_a_bad_flag_is_refused_before_any_of_the_users_code_runs(top, run, tmp_path, flags, said):
    write(top, {"bench.py": f"open({str(tmp_path / 'ran')!r}, 'w')\n{BENCH}"})
    ended = run(*flags)
    assert ended.code == 2 and said in " ".join(ended.err.split())
    assert not (tmp_path / "ran").exists() and not (tmp_path / "run").exists()


def python(code):
    return shlex.join(
        [
            sys.executable,
            "-I",
            "-c",
            f"import os, sys; sys.path[:0] = os.environ['PYTHONPATH'].split(':'); {code}",
        ]
    )


def test_a_tested_patch_takes_out_only_what_buys_no_time_and_applies_from_a_subfolder(top, run, tmp_path):
    new = edited(FIRST, NO_GAIN, FEATURE)
    write(top, {"pkg/ops.py": new, "README.md": "Fast.\n"})
    assert "--test COMMAND" in run().err and not list((tmp_path / "run").glob("*.patch"))
    tests = python("import pkg.ops; assert 'neg' in open(pkg.ops.__file__).read(); open('pkg/ops.py', 'w')")
    ended = run("--resume", "--test", tests)
    assert "agrees with the new version at 4 other sizes" in ended.err
    assert (top / "pkg/ops.py").read_text() == new
    subprocess.run(
        ended.err.partition("To apply it: ")[2].splitlines()[0], shell=True, check=True, cwd=top / "pkg"
    )
    assert (top / "pkg/ops.py").read_text() == edited(FIRST, FEATURE)
    git(top, "checkout -q .")
    git(top, f"apply {tmp_path}/run/fastest.patch")
    assert (top / "pkg/ops.py").read_text() == edited(FIRST, FEATURE)


def test_a_patch_for_a_folder_inside_a_repository_applies_in_that_folder(top, run, tmp_path):
    for version, text in (("old", OLD), ("new", edited(FIRST, NO_GAIN))):
        write(top / "examples" / version, {"pkg/ops.py": text, "pkg/__init__.py": "", "bench.py": BENCH})
    assert run("--test", "true", since="./examples/old", launcher="examples/new/bench.py:bench").code == 0
    for version, patch in (("old", "fastest"), ("new", "trim")):
        git(top / "examples" / version, f"apply {tmp_path}/run/{patch}.patch")
        assert (top / "examples" / version / "pkg/ops.py").read_text() == edited(FIRST)


@pytest.mark.parametrize(
    ("old", "bench", "tests", "said"),
    [
        (
            OLD,
            BENCH,
            python("import pkg.ops; assert 'mul' in open(pkg.ops.__file__).read()"),
            "tests then fail",
        ),
        (OLD, BENCH, "echo No GPU; false", "fail on the new version itself, with status 1, after 'No GPU'"),
        (edited(("x.neg()", "x[:1024].neg()")), BENCH, "true", "differs from the new version at n=3000"),
        (OLD, edited((", n=1000", ""), ("(n)", "(1000)"), text=BENCH), "true", "at no other size"),
    ],
    ids=["its tests", "all tests", "a larger size", "no sizes"],
)
def test_there_is_no_patch_that_is_not_proved(top, run, tmp_path, old, bench, tests, said):
    commit(top, {"pkg/ops.py": old, "bench.py": bench, "README.md": ""})
    write(top, {"pkg/ops.py": edited(FIRST, NO_GAIN)})
    ended = run("--test", tests, since="HEAD")
    assert ended.code == 0 and said in ended.err and not list((tmp_path / "run").glob("*.patch"))
    assert len(read_results(tmp_path / "run").toggles) == 2


SLOW_LIBRARY = """\
import os, threading, time

time.sleep(1.05)
with open({log!r}, "a") as log:
    log.write("imported\\n")
COPIES = int(os.environ.get("SLOW_COPIES", 4))
helper = threading.Thread(target=time.sleep, args=(99,), daemon=True)
"""


@pytest.mark.parametrize(
    ("edit", "last_line", "check", "is_shared"),
    [
        (("slow.COPIES", "1"), "", "", True),
        (("import slow", "os.environ['SLOW_COPIES'] = '1'\nimport slow"), "", "", False),
        (("slow.COPIES", "1"), "helper.start()", "assert slow.helper.is_alive()", False),
    ],
    ids=["plain", "set before its import", "with a thread"],
)
def test_a_slow_library_is_imported_once_unless_that_would_change_it(
    top, run, tmp_path, monkeypatch, edit, last_line, check, is_shared
):
    log = tmp_path / "imports.log"
    write(tmp_path, {"site-packages/slow.py": SLOW_LIBRARY.format(log=str(log)) + last_line})
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    old = f"import os\nimport slow\n{check}\n" + edited(("first = 4", "first = slow.COPIES"))
    commit(top, {"pkg/ops.py": old})
    write(top, {"pkg/ops.py": edited(edit, text=old)})
    ended = run(since="HEAD", no_graphs=is_shared)
    assert ended.code == 0, ended.err
    assert result(tmp_path)["speedup"] == pytest.approx(7 / 4)
    assert ("timed by the profiler" in ended.err) is is_shared
    # Each end is imported and traced. The fifth import serves all later processes, the profiler's too.
    assert (len(log.read_text().split()) == 5) is is_shared
