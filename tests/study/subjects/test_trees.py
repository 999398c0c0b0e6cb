"""`--since` compares whole versions, each in a tree of its own. From end to end, on a fake card."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.study.run.driving import ablate, contents
from tests.variants.diff.test_versions import commit, git, write

pytestmark = pytest.mark.slow

BENCH = """\
import torch
import ops


def bench(device):
    x = torch.randn(1000)
    return lambda: ops.op(x)
"""


def ops(times, top=""):
    """Its operation takes `times` µs."""
    return f"""import os, pathlib, torch
{top}

def op(x):
    for _ in range({times}):
        x = x.clone()
    return x
"""


@pytest.fixture
def pull_request(tmp_path, monkeypatch):
    """Commits the old files to trunk, and the new ones to a branch. A new text of None removes its file."""
    (top := tmp_path / "checkout").mkdir()
    monkeypatch.chdir(top)

    def pull_request(old, new):
        git(top, "init -q -b trunk")
        commit(top, old)
        git(top, "checkout -qb pr")
        for path in (path for path, text in new.items() if text is None):
            (top / path).unlink()
        commit(top, {"bench.py": BENCH} | {path: text for path, text in new.items() if text is not None})
        return top

    return pull_request


@pytest.fixture
def run(tmp_path):
    def run(*flags, launcher="bench.py:bench"):
        words = ("--since", "trunk", "--target", "fake-card", "--blocks", 1, "--out", tmp_path / "run")
        return ablate("run", launcher, *words, *flags)

    return run


@pytest.fixture
def factors(tmp_path, run):
    """Each change's factor by its file, and the files of the hunks that leave the work as it was."""

    def factors(*flags, **options):
        ended = run(*flags, **options)
        assert ended.code == 0, ended.err
        [result] = json.loads((tmp_path / "run/attribution.json").read_text())["results"]
        files = {name: re.search(r"[\w/]+\.\w+", claim)[0] for name, claim in result["claims"].items()}
        found = {files[name]: round(each["speedup"], 6) for name, each in result["factors"].items()}
        idle = result["about_diff"]["idle"]
        return found | ({idle["claim"].partition(" in ")[2]: "idle"} if idle else {})

    return factors


TABLE = ops(
    "TIMES", "import json\nTIMES = json.loads(pathlib.Path(__file__).with_name('t.json').read_text())['n']"
)
BYTES = ops("TIMES", "TIMES = open('t.bin', 'rb').read()[1]")
OPERATOR = ops("{}").replace(
    "def op(x):",
    "@torch.library.custom_op('mine::op', mutates_args=())\ndef op(x: torch.Tensor) -> torch.Tensor:",
)
OPTIONAL = ops("TIMES", "try:\n    from fast import TIMES\nexcept ImportError:\n    TIMES = 4")
SETTINGS = """\
class S:
    def __init__(self):
        self.times = getattr(self, 'pick')()
    def pick(self):
        return {}
SETTINGS = S()"""
ON_IMPORT = ops("SETTINGS.times", SETTINGS)
ORDERED = ops("int(os.environ['TIMES'])", "{}")
SETTERS = {
    "slow.py": "import os\nos.environ['TIMES'] = '4'\n",
    "fast.py": "import os\nos.environ['TIMES'] = '1'\n",
}
FOUR_TIMES_FASTER = {
    "a table": ({"ops.py": TABLE, "t.json": '{"n": 4}'}, {"t.json": '{"n": 1}'}, "t.json"),
    "a binary file": ({"ops.py": BYTES, "t.bin": "\0\4"}, {"t.bin": "\0\1"}, "t.bin"),
    "an operator": ({"ops.py": OPERATOR.format(4)}, {"ops.py": OPERATOR.format(1)}, "ops.py"),
    "an added file": ({"ops.py": OPTIONAL}, {"fast.py": "TIMES = 1\n"}, "fast.py"),
    "a removed file": (
        {"ops.py": OPTIONAL.replace("= 4", "= 1"), "fast.py": "TIMES = 4\n"},
        {"fast.py": None},
        "fast.py",
    ),
    "the order of imports": (
        {"ops.py": ORDERED.format("import fast\nimport slow"), **SETTERS},
        {"ops.py": ORDERED.format("import slow\nimport fast")},
        "ops.py",
    ),
}


@pytest.mark.parametrize(("old", "new", "place"), FOUR_TIMES_FASTER.values(), ids=FOUR_TIMES_FASTER)
def test_any_change_gets_its_own_gain_and_the_rest_is_one_more(pull_request, factors, old, new, place):
    pull_request({**old, "README.md": "Slow.\n"}, {**new, "README.md": "Fast.\n", "test_ops.py": "print 1\n"})
    assert factors() == {place: 4, "README.md, test_ops.py": "idle"}


def test_what_seems_unreached_and_acts_is_split_from_the_rest(pull_request, factors):
    spare = "def spare():\n    return {}\n"
    pull_request(
        {"ops.py": ON_IMPORT.format(4) + spare.format(1), "a.txt": "1", "z.txt": "1"},
        {"ops.py": ON_IMPORT.format(1) + spare.format(2), "a.txt": "2", "z.txt": "2"},
    )
    assert factors() == {"ops.py": 4, "a.txt, ops.py, z.txt": "idle"}


def test_a_diff_that_seems_wholly_unreached_is_run_and_the_answer_says_so(pull_request, run):
    pull_request({"ops.py": ops(4), "a.txt": "1"}, {"a.txt": "2"})
    ended = run()
    assert ended.code == 0 and "No workload was seen to reach" in " ".join(ended.out.split())


def test_a_wrong_new_version_of_an_operator_does_not_pass(pull_request, run):
    pull_request(
        {"ops.py": OPERATOR.format(4)}, {"ops.py": OPERATOR.format(4).replace("return x", "return -x")}
    )
    ended = run()
    assert ended.code == 1 and "The new version itself has no time: its status is wrong" in ended.err


def test_an_untracked_file_counts_only_if_it_is_read_and_an_ignored_one_is_in_every_tree(
    pull_request, factors, tmp_path
):
    top = pull_request({"ops.py": OPTIONAL + "import built\n", ".gitignore": "built.py\n"}, {})
    write(top, {"fast.py": "TIMES = 1\n", "built.py": "", "secret.txt": "mine", "scratch.py": "mine"})
    assert factors() == {"fast.py": 4}
    assert not [name for name, data in contents(tmp_path / "run").items() if data == b"mine"]


def test_a_new_helper_of_the_launcher_is_lent_to_the_old_version(pull_request, run):
    bench = BENCH.replace("import ops", "import ops\nfrom helpers.sizes import N").replace("1000", "N")
    new = {"ops.py": ops(1), "bench.py": bench, "helpers/__init__.py": "", "helpers/sizes.py": "N = 1000\n"}
    pull_request({"ops.py": ops(4)}, new)
    words = " ".join(run().out.split())
    assert "4.00× faster" in words and "without helpers/__init__.py and helpers/sizes.py" in words


def test_a_launcher_that_names_a_renamed_file_is_refused(pull_request, run):
    pull_request(
        {"ops.py": ops(4)}, {"ops.py": None, "quick.py": ops(1), "bench.py": BENCH.replace("ops", "quick")}
    )
    ended = run()
    assert ended.code == 2 and "does not run on the old version without quick.py" in ended.err


FINDER = """\
import importlib.util, sys
class Finder:
    def find_spec(self, name, *_):
        if name == "ops":
            return importlib.util.spec_from_file_location(name, {!r})
sys.meta_path.append(Finder())
"""


@pytest.mark.parametrize("how", ["path", "finder", "sys.path.insert"])
def test_imports_of_the_checkout_lead_to_the_tree(pull_request, factors, tmp_path, monkeypatch, how):
    package = {"src/ops/__init__.py": "from .kernels import op\n"}
    top = pull_request(package | {"src/ops/kernels.py": ops(4)}, {"src/ops/kernels.py": ops(1)})
    first = {
        "path": "",
        "finder": FINDER.format(str(top / "src/ops/__init__.py")),
        "sys.path.insert": f"import sys\nsys.path.insert(0, {str(top / 'src')!r})\n",
    }
    if how == "path":
        monkeypatch.syspath_prepend(top / "src")
    git(top, "rm -q bench.py")
    write(tmp_path, {"elsewhere/bench.py": first[how] + BENCH})
    monkeypatch.chdir(top / "src/ops")
    assert factors(launcher=f"{tmp_path}/elsewhere/bench.py:bench") == {"kernels.py": 4}


def test_an_installed_copy_is_refused(pull_request, run, tmp_path, monkeypatch):
    pull_request({"src/ops/__init__.py": ops(4)}, {"src/ops/__init__.py": ops(1)})
    write(tmp_path, {"site-packages/ops/__init__.py": ops(1)})
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    ended = run()
    assert ended.code == 2 and "site-packages/ops/__init__.py, and not src/ops/__init__.py" in ended.err


@pytest.mark.parametrize("reads", ["open({!r}).read()", "subprocess.check_output(['cat', {!r}])"])
def test_reading_a_changed_file_in_the_checkout_is_an_error_even_if_it_is_caught(
    pull_request, run, tmp_path, reads
):
    file = str(tmp_path / "checkout/t.txt")
    top = f"import subprocess\ntry:\n    TIMES = int({reads.format(file)})\nexcept Exception:\n    TIMES = 1"
    pull_request({"ops.py": ops("TIMES", top), "t.txt": "4"}, {"t.txt": "1"})
    ended = run()
    assert ended.code == 2 and f"ops.py:4: a cell reads {file} in your checkout" in ended.err


def test_what_a_cell_writes_stays_in_its_tree_and_an_edit_of_the_checkout_reaches_none(
    pull_request, factors, tmp_path
):
    notes = "if {0} == 1:\n    open('n.txt', 'w').write('1')\nTIMES = int(open('n.txt').read())"
    edit = f"\nos.system('echo broken > {tmp_path}/checkout/helper.py')\nimport helper"
    old = {"ops.py": ops("TIMES", notes.format(4) + edit), "n.txt": "4", "helper.py": ""}
    top = pull_request(old, {"ops.py": ops("TIMES", notes.format(1) + edit)})
    assert factors() == {"ops.py": 4} and (top / "n.txt").read_text() == "4"


LOADS = ops(
    "TIMES", "import ctypes\nTIMES = ctypes.CDLL(str(pathlib.Path(__file__).with_name('lib.so'))).count()"
)
BUILD = "cc -shared -fPIC -o lib.so count.c"


@pytest.fixture
def compiled(pull_request):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    source = "int first = {0};\nint second = {1};\nint count() {{ return first * second; }}\n"
    old = {"ops.py": LOADS, "count.c": source.format(2, 3), ".gitignore": "lib.so\n"}
    top = pull_request(old, {"count.c": source.format(1, 1)})
    subprocess.run(BUILD, shell=True, cwd=top, check=True)
    return top


def test_changed_source_of_a_built_library_is_refused_without_build(compiled, run):
    ended = run()
    assert ended.code == 2 and f"count.c changed, but every cell would load {compiled}/lib.so" in ended.err
    assert "--build" in ended.err


def test_build_runs_once_in_each_tree_and_never_in_the_checkout(compiled, run, tmp_path):
    before, command = contents(compiled), f"{BUILD} && pwd >> {tmp_path}/built"
    ended = run("--build", command)
    assert ended.code == 0, ended.err
    [result] = json.loads((tmp_path / "run/attribution.json").read_text())["results"]
    assert {name: round(each["speedup"], 6) for name, each in result["factors"].items()} == {
        "first": 2,
        "second": 3,
    }
    folders = (tmp_path / "built").read_text().split()
    assert len(folders) == len(set(folders)) == 4 and contents(compiled) == before
    assert "Give that again" in ablate("run", "bench.py:bench", "--resume", "--out", tmp_path / "run").err


def test_a_new_source_file_that_the_build_names_is_lent_to_the_old_version(compiled, run):
    write(compiled, {"binding.c": "int bound;\n"})
    ended = run("--build", f"{BUILD} binding.c")
    words = " ".join(ended.out.split())
    assert "6.00× speedup" in words and "without binding.c" in words


def test_source_that_the_build_never_reads_is_not_split(compiled, factors, tmp_path):
    (probe := tmp_path / "probe").write_text("x")
    os.utime(probe, (0, 1))
    if probe.read_text() and not probe.stat().st_atime:
        pytest.skip("this file system does not record reads")
    commit(compiled, {"test_a.c": "int a;\n", "test_b.c": "int b;\n"})
    assert factors("--build", BUILD)["test_a.c, test_b.c"] == "idle"


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("cc absent.c", "The new version itself fails: --build ended with status 1: "),
        ("pip install -e .", "break your environment"),
        ("true", "--build left lib.so as it was"),
    ],
)
def test_a_build_that_cannot_serve_is_refused(compiled, run, command, said):
    ended = run("--build", command)
    assert ended.code == 2 and said in ended.err


def test_a_part_that_hangs_or_crashes_costs_only_itself(pull_request, factors):
    def steps(first, second):
        waits = "    while a < b:\n        pass\n    if a > b:\n        os._exit(1)\n"
        return ops("a").replace("    for", f"    a = {first}\n    int()\n    b = {second}\n{waits}    for")

    pull_request({"ops.py": steps(4, 4)}, {"ops.py": steps(1, 1)})
    assert factors("--timeout", 3) == {"ops.py": 4}


def test_a_run_is_not_resumed_after_any_changed_file_was_edited(pull_request, run, tmp_path):
    top = pull_request({"ops.py": TABLE, "t.json": '{"n": 4}'}, {"t.json": '{"n": 1}'})
    assert run().code == 0
    write(top, {"log.txt": "is no part of the diff"})
    resume = ("run", "bench.py:bench", "--resume", "--out", tmp_path / "run")
    assert ablate(*resume).code == 0
    write(top, {"t.json": '{"n": 2}'})
    ended = ablate(*resume)
    assert ended.code == 2 and "versions/new/t.json has changed" in ended.err
    write(top, {"t.json": '{"n": 1}', "ops.py": TABLE.replace("x.clone()", "x + 0")})  # one more hunk
    assert "ops.py has changed" in ablate(*resume).err


def test_an_environment_in_the_checkout_is_no_part_of_it_and_bulky_data_is_only_read(
    pull_request, run, monkeypatch
):
    monkeypatch.setattr("variants.diff.trees.MOST_FILES_IN_A_FOLDER", 2)
    top = "import installed as it\nassert '/checkout/.venv/' in it.__file__ and 'trees' not in it.__file__"
    top += "\nassert open('data/0').read() == '0'\nif {}:\n    open('data/0', 'w')"
    checkout = pull_request({"ops.py": ops(4, top.format(False))}, {"ops.py": ops(1, top.format(True))})
    write(
        checkout,
        {".venv/pyvenv.cfg": "", ".venv/lib/installed.py": "", **{f"data/{n}": str(n) for n in range(3)}},
    )
    monkeypatch.syspath_prepend(checkout / ".venv/lib")
    ended = run()
    assert f"would write {checkout}/data/0 in your checkout" in ended.err
    assert Path("data/0").read_text() == "0"
