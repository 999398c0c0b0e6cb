import importlib
import py_compile
import sys
from importlib.util import cache_from_source
from pathlib import Path

from variants.launcher.bytecode import caching_in


def test_a_hook_is_sent_to_the_runs_folder_and_python_writes_nothing(tmp_path, monkeypatch):
    (tmp_path / "uncached.py").write_text("N = 3")
    monkeypatch.syspath_prepend(tmp_path)
    with caching_in(tmp_path / "run"):
        assert importlib.import_module("uncached").N == 3
        assert not sys.dont_write_bytecode
        assert Path(cache_from_source(tmp_path / "uncached.py")).is_relative_to(tmp_path / "run")
    del sys.modules["uncached"]
    assert not list(tmp_path.rglob("*.pyc"))


def test_a_package_installed_without_bytecode_is_compiled_into_the_runs_folder(tmp_path, monkeypatch):
    (site := tmp_path / "site-packages").mkdir()
    for name in ("bare", "compiled"):
        (site / f"{name}.py").write_text("N = 3")
    py_compile.compile(site / "compiled.py")
    monkeypatch.syspath_prepend(site)
    with caching_in(tmp_path / "run"):
        assert importlib.import_module("bare").N == importlib.import_module("compiled").N == 3
    del sys.modules["bare"], sys.modules["compiled"]
    kept = {file.name.split(".")[0]: file.relative_to(tmp_path).parts[0] for file in tmp_path.rglob("*.pyc")}
    assert kept == {"bare": "run", "compiled": "site-packages"}
