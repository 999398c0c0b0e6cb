"""`--since` from end to end. The operations are torch's alone, which the model prices without compiling."""

import json
import shutil
import subprocess
from types import SimpleNamespace

import pytest

from study.subjects.diffs.patching import smallest_working
from tests.study.run.driving import ablate, read_results

pytestmark = pytest.mark.slow

BENCH = """\
import torch
from ops import op


def bench(device, n=65536):
    x = torch.rand(n, device=device)
    return lambda: op(x)
"""
OLD = """\
import os


def op(x):
    y = x.clone().clone()
    label = "old"
    y = y + 1
    y = y.neg()
    y = y + 1
    if label == "crash":
        os._exit(1)
    return y


def unused():
    return 1
"""
NEW = """\
import os


def op(x):
    y = x  # ```<b>never written</b>
    label = "crash"
    y = y + 2
    y = y.neg()
    y = y + 2
    if label == "never":
        os._exit(1)
    return y


def unused():
    return 2
"""


def git(folder, words):
    done = subprocess.run(["git", *words.split()], cwd=folder, check=True, capture_output=True, text=True)
    return done.stdout


def repository(folder, old, new):
    (folder / "ops.py").write_text(old)
    for words in ("init -q -b trunk", "add .", "-c user.name=a -c user.email=a@b commit -qm old"):
        git(folder, words)
    (folder / "ops.py").write_text(new)
    (folder / "bench.py").write_text(BENCH)
    return folder


def run(folder, *flags):
    launcher, out = f"{folder}/bench.py:bench", folder / "run"
    return ablate("run", launcher, "--target", "ascend-model", "--draws", 200, "--out", out, *flags)


@pytest.fixture(scope="module")
def studied(tmp_path_factory):
    folder = repository(tmp_path_factory.mktemp("repository"), OLD, NEW)
    return folder, run(folder, "--since", "trunk", "--change", "copies=1", "--change", "crash=2")


def test_the_diff_is_split_by_what_works_and_a_crash_costs_only_itself(studied):
    folder, ended = studied
    assert ended.code == 0, ended.err
    results = read_results(folder / "run")
    toggles = {each.diff.partition("\n")[0]: each for each in results.toggles}
    assert set(toggles) == {"hunk 1", "hunk 5", "hunk 2"}
    assert toggles["hunk 2"].requires == (toggles["hunk 5"].name,)
    assert toggles["hunk 1"].name == "copies"
    assert "\n-    y = x.clone().clone()\n+    y = x  # ```<b>never written</b>\n" in toggles["hunk 1"].diff
    assert "6 cells" in ended.err and set(results.timings.status) == {"ok"}
    assert results.about_diff.idle.diff.startswith("hunks 3-4, 6\n")


def test_the_checkout_is_only_read_and_there_is_no_patch_without_tests(studied):
    folder, _ = studied
    assert git(folder, "status --short").split() == ["M", "ops.py", "??", "bench.py", "??", "run/"]
    assert not list((folder / "run").glob("*.patch")) and not (folder / "run/ends").exists()


def test_the_patch_is_of_a_cell_that_works_on_every_workload():
    def workload(enough, *failing):
        cells = {
            on: SimpleNamespace(on=tuple(on), status="unsupported" if on in failing else "ok")
            for on in ("", "a", "b", "c", "ab", "ac", "abc")
        }
        return SimpleNamespace(enough=enough, cells=cells.values(), cell=cells.get)

    assert smallest_working([workload("a"), workload("b")]) == ("a", "b")
    assert smallest_working([workload("a"), workload("b", "ab")]) == ("a", "b", "c")
    assert smallest_working([workload("b"), workload("c")]) == ("a", "b", "c")
    assert smallest_working([workload("a"), workload("b", "ab", "abc")]) == ()


@pytest.fixture(scope="module")
def wrong(tmp_path_factory):
    new = OLD.replace("x.clone().clone()", "x").replace("y.neg()", "y.abs()")
    folder = repository(tmp_path_factory.mktemp("wrong"), OLD, new)
    return folder, run(folder, "--since", "trunk")


def test_a_wrong_new_version_is_a_fault_and_the_rest_is_still_timed(wrong):
    folder, ended = wrong
    assert ended.code == 1 and ended.err.index("its status is wrong") < ended.err.index("Tried")
    assert list(read_results(folder / "run").timings.drop_duplicates("cell").status) == ["ok", "ok", "wrong"]


def test_a_run_resumes_against_the_commit_that_it_began_with(wrong, tmp_path):
    folder = shutil.copytree(wrong[0], tmp_path / "copy")
    git(folder, "-c user.name=a -c user.email=a@b commit -qam new")
    [block] = (folder / "run/benchmarks").iterdir()
    block.unlink()
    assert run(folder, "--resume").code == 1 and block.exists()
    assert (folder / "run/timings.csv").read_text() == (wrong[0] / "run/timings.csv").read_text()


def test_a_rewrite_in_the_launchers_own_file_is_said_to_be_one_change(tmp_path):
    bench = BENCH.replace("from ops import op\n", "")
    for version, text in (
        ("old", OLD),
        ("new", bench + OLD.replace("y + 1", "y + 2", 1).replace("y + 1", "y.add(1).add(1)")),
    ):
        (tmp_path / version).mkdir()
        (tmp_path / version / "bench.py").write_text(text)
    ended = run(tmp_path / "new", "--since", tmp_path / "old")
    assert ended.code == 0, ended.err
    assert "This diff is one change" in " ".join(ended.out.split())
    assert len(json.loads((tmp_path / "new/run/manifest.json").read_text())["toggles"]) == 1


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        (OLD, OLD.replace("return 1", "return 1  # one"), "No code that bench runs has changed since"),
        (OLD.replace("def op", "def gone"), OLD, "The old version itself fails"),
        (OLD, OLD.replace("neg()", "nag()"), "The new version itself fails"),
    ],
    ids=["comments", "old", "new"],
)
def test_a_diff_that_cannot_be_studied_is_refused(tmp_path, old, new, said):
    ended = run(repository(tmp_path, old, new), "--since", "trunk")
    assert ended.code == 2 and said in ended.err and not (tmp_path / "run").exists()


def test_part_of_a_diff_must_return_the_old_versions_shape_or_the_new_ones(tmp_path):
    text = "def op(x):\n    y = x{}\n    z = y + 1\n    z = z * 2\n    z = z.neg()\n    return z{}\n"
    old, new = text.format(".clone()", ".clone()"), text.format(".view(64, -1)", ".flatten()")
    ended = run(repository(tmp_path, old, new), "--since", "trunk")
    assert ended.code == 0 and "the result has the shape [64, 1024], not" in " ".join(ended.err.split())
    assert read_results(tmp_path / "run").timings.cell.nunique() == 3
    assert not [each for each in read_results(tmp_path / "run").cautions if "shape" in each.text]


def test_toggles_numbers_the_hunks(studied):
    ended = ablate("toggles", "--since", "trunk", f"{studied[0]}/bench.py:bench", "--target", "ascend-model")
    assert '`"crash"`\n  hunk 2 in op\n    - label = "old"\n    + label = "crash"\n' in ended.out
