"""`--stub auto` from end to end. The operations are torch's alone, so nothing is compiled."""

import json

import pytest

from study.subjects.stubbed import unshared_failure
from study.subjects.worker import _withheld
from tests.study.run.driving import ablate, read_results
from variants.diff.redirect import Tree
from variants.launcher.options import Skipped, Stubbed

FILES = {
    "mylib/__init__.py": "import torch\ntorch.ops.load_library(__path__[0] + '/not_built.so')\n",
    "mylib/ops.py": "from mylib import _written_at_build\ndef double(x):\n    return x + x\n",
    "bench.py": """\
import torch
from mylib.ops import double

def op(device, logged=False):
    x = torch.randn(4096, device=device)
    def call():
        if logged:
            import late_logger
        return double(x)
    return call
""",
}


@pytest.mark.slow
def test_what_it_did_in_any_cell_is_one_note(tmp_path, monkeypatch):
    (tmp_path / "mylib").mkdir()
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    flags = ("bench.py:op", "--stub", "auto", "--draws", 200)
    ended = ablate("run", *flags, "--target", "ascend-model", "--out", "run")
    assert ended.code == 0, ended.err
    [note] = [text for text in read_results(tmp_path / "run").warnings if "stub" in text]
    assert note.startswith(
        "--stub auto stubbed late_logger and mylib._written_at_build, "
        "and skipped mylib/__init__.py:2 (OSError"
    )
    estimated = json.loads(ablate("estimate", *flags, "--workload", "logged=true", "--json").out)
    assert estimated["assumptions"] == [note]
    assert not list(tmp_path.rglob("*.pyc"))


def test_a_cell_may_not_get_past_a_mistake_that_the_baseline_lacks():
    def failing(line, lacks_dependency=False):
        return Stubbed(skipped=(Skipped("lib/__init__.py", line, "TypeError: no", lacks_dependency),))

    assert "lib/__init__.py:3 fails on import, with TypeError" in unshared_failure(failing(3), Stubbed())
    assert not unshared_failure(failing(3), failing(5))
    assert not unshared_failure(failing(3, lacks_dependency=True), Stubbed())


def test_a_version_is_denied_the_diffs_files_and_folders_that_it_lacks(tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/ops.py").touch()
    tree = Tree(tmp_path, tmp_path / "checkout", frozenset({"lib/ops.py", "lib/new/fast.py"}), ())
    assert _withheld(tree) == {"lib/new", "lib/new/fast.py"}
