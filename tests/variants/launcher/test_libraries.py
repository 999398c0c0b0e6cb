"""Which libraries could be imported before the user's code, and find all as they did after it."""

import importlib
import os
import sys
from unittest import mock

import pytest

from study.subjects.diffs.libraries import shared_libraries
from variants.launcher.libraries import Imported, noting_imports

LIBRARIES = {
    "early": "import inner\n\ndef f(): pass\ndef g(): pass\ncalls = 0\n",
    "inner": "",
    "late": "",
    "plugged": "import mine\n",
    "wrapping": "import functools\n\ndef wrap(f):\n    return functools.wraps(f)(lambda: f())\n",
}


@pytest.fixture
def libraries_of(tmp_path, monkeypatch):
    (site := tmp_path / "site-packages").mkdir()
    for name, text in LIBRARIES.items():
        (site / f"{name}.py").write_text(text)
    (tmp_path / "mine.py").write_text("")

    def libraries_of(between):
        text = f"import os, sys, types\nimport early\n{between}\nimport late\n"
        (tmp_path / "users.py").write_text(text)
        monkeypatch.syspath_prepend(site)
        monkeypatch.syspath_prepend(tmp_path)
        with mock.patch.dict(sys.modules), mock.patch.dict(os.environ), noting_imports() as noted:
            importlib.import_module("users")
        return [each.name for each in noted]

    return libraries_of


@pytest.mark.parametrize("between", ["", "import mine", "early.calls = 1", "sys.path.append('src')"])
def test_only_the_outermost_are_listed(libraries_of, between):
    assert libraries_of(between) == ["early", "late"]


def test_a_librarys_own_wrapper_is_no_patch(libraries_of):
    assert libraries_of("import wrapping\nearly.f = wrapping.wrap(early.f)") == ["early", "wrapping", "late"]


@pytest.mark.parametrize(
    "between",
    [
        "os.environ['LATE_MODE'] = 'fast'",
        "early.f = lambda: 1",
        "early.f = early.g",
        "del early.f",
        "sys.modules['absent'] = types.ModuleType('absent')",
        "sys.modules['absent'] = None",
        "import mine\nsys.modules['inner'] = mine",
        "import plugged",
    ],
)
def test_none_is_listed_after_the_users_code_could_have_changed_it(libraries_of, between):
    assert libraries_of(between) == ["early"]


def test_two_versions_share_what_comes_before_their_first_difference():
    first, second, third = (Imported(name, f"{name}.py") for name in "abc")
    assert shared_libraries([first, second, third], [first, third, second]) == [first]
