import importlib
import inspect
import sys

import pytest

from variants.diff.overlay import overlaid, traced

SOURCE = "def f(x):\n    if x:\n        return {}\n    return None\n"


@pytest.fixture
def package(tmp_path, monkeypatch):
    """It has no __init__.py."""
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs/ops.py").write_text(SOURCE.format("'disk'"))
    monkeypatch.syspath_prepend(tmp_path)
    return tmp_path / "theirs"


def ops():
    return __import__("theirs", fromlist=["ops"]).ops


def test_each_version_keeps_its_own_modules_and_text(package):
    versions = [({str(package / "ops.py"): SOURCE.format(number)}, {}) for number in (1, 2)]
    seen = []
    for overlay, modules in [*versions, ({}, {}), versions[0]]:
        with overlaid(overlay, modules):
            seen.append(ops())
            assert f"return {ops().f(True)!r}" in inspect.getsource(ops().f)
    assert [module.f(True) for module in seen] == [1, 2, "disk", 1] and seen[0] is seen[3]
    assert "theirs" not in sys.modules and [path.name for path in package.iterdir()] == ["ops.py"]


def test_a_file_can_be_hidden_and_a_deleted_one_imported(package):
    with overlaid({str(package / "ops.py"): None, str(package / "gone/__init__.py"): "x = 1"}, {}):
        assert importlib.import_module("theirs.gone").x == 1
        with pytest.raises(ModuleNotFoundError):
            importlib.import_module("theirs.ops")


def test_an_edit_during_the_run_reaches_no_cell(package):
    for _ in range(2):
        with overlaid({}, {}):
            assert ops().f(True) == "disk"
        (package / "ops.py").write_text(SOURCE.format("'edited'"))


def test_the_rows_that_ran_are_noted(package):
    with overlaid({}, {}):
        function = ops().f
        with traced({}) as rows:
            function(False)
    assert rows[str(package / "ops.py")] == {2, 4}
