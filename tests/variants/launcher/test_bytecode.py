import importlib
import sys
from importlib.util import cache_from_source
from pathlib import Path

from variants.launcher.bytecode import hooks_caching_in


def test_a_hook_is_sent_to_the_runs_folder_and_python_writes_nothing(tmp_path, monkeypatch):
    (tmp_path / "uncached.py").write_text("N = 3")
    monkeypatch.syspath_prepend(tmp_path)
    with hooks_caching_in(tmp_path / "run"):
        assert importlib.import_module("uncached").N == 3
        assert not sys.dont_write_bytecode
        assert Path(cache_from_source(tmp_path / "uncached.py")).is_relative_to(tmp_path / "run")
    del sys.modules["uncached"]
    assert not list(tmp_path.rglob("*.pyc"))
