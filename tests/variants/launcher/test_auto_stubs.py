"""`--stub auto` gets a file imported, and changes nothing that would have gone on without it."""

import contextlib
import sys
from pathlib import Path

import pytest

from variants.errors import DefinitionError
from variants.launcher.auto_stubs import AutoStubs
from variants.launcher.importing import UserCode
from variants.launcher.stand_in import standing_in
from variants.launcher.stubs import given_values, stubbing

NOT_BUILT = "import ctypes\nctypes.CDLL(__path__[0] + '/not_built.so')\n"


@pytest.fixture
def imported(tmp_path, monkeypatch):
    """Imports `bench` beside the package `lib`. Returns its globals, and the stubs."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [str(tmp_path / "site-packages"), *sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    surroundings = contextlib.ExitStack()

    def imported(bench, files=None, stubs=("auto",), withheld=()):
        for name, text in {
            "lib/__init__.py": "",
            "bench.py": f"{bench}\ndef op(): ...",
            **(files or {}),
        }.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text)
        auto = AutoStubs(given_values(stubs), withheld)
        surroundings.enter_context(stubbing(stubs))
        if "auto" in stubs:
            surroundings.enter_context(auto.active())
        return UserCode(stubs).function("bench.py:op").__globals__, auto

    with surroundings:
        yield imported
    for name in [name for name in sys.modules if name.partition(".")[0] in ("lib", "installed")]:
        del sys.modules[name]


@pytest.mark.parametrize(
    ("text", "missing"),
    [
        ("import absent.a.b\nlog = absent.a.b.logger()", "absent"),
        ("import absent.a.b as b\nfrom absent import __version__, c", "absent"),
        ("import importlib\nimportlib.import_module('absent.a').setup()", "absent"),
        ("try:\n    import absent\nexcept ImportError as e:\n    raise RuntimeError from e", "absent"),
        ("try:\n    import absent\nexcept KeyError:\n    pass", "absent"),
        ("try:\n    import other\nexcept ImportError:\n    import absent", "absent"),
        ("import lib._C\nadd = lib._C.add", "lib._C"),
        ("from ._version import __version__", "lib._version"),
        ("from . import _build\nchip = getattr(_build, '__chip__', 'any')", "lib._build"),
    ],
)
def test_what_is_missing_is_stubbed_and_listed(imported, text, missing):
    names, auto = imported("from lib.ops import DONE", {"lib/ops.py": f"{text}\nDONE = 1"})
    assert (names["DONE"], auto.so_far().modules, auto.so_far().skipped) == (1, {missing}, ())


@pytest.mark.parametrize("place", ["lib/ops.py", "site-packages/installed.py"])
@pytest.mark.parametrize(
    "probe",
    [
        "try:\n    import absent\n    has = True\nexcept (OSError, ImportError):\n    has = False",
        "try:\n    from lib import _C\n    has = True\nexcept Exception:\n    has = False",
        "try:\n    import lib.needs_it\n    has = True\nexcept:\n    has = False",
        "try:\n    import lib.native\n    has = True\nexcept OSError:\n    has = False",
        "import contextlib as c\nhas = False\n"
        "with c.suppress(ImportError):\n    import absent\n    has = True",
        "import importlib.util\nhas = importlib.util.find_spec('absent') is not None",
        "import sys\nhas = 'absent' in sys.modules",
    ],
)
def test_a_probe_still_misses_what_was_stubbed_before(imported, probe, place):
    module = place.removeprefix("site-packages/").removesuffix(".py").replace("/", ".")
    files = {place: probe, "lib/needs_it.py": "import absent", "lib/native/__init__.py": NOT_BUILT}
    names, _ = imported(f"import absent, lib._C\nfrom {module} import has", files)
    assert names["has"] is False


def test_an_import_during_a_call_is_stubbed_and_may_not_work_on_tensors(imported):
    names, auto = imported("import torch\ndef call():\n    import late\n    late.norm(torch.ones(2))")
    assert not auto.so_far().modules
    with pytest.raises(DefinitionError, match=r"late\.norm is a stub, so its work .* left out"):
        names["call"]()
    assert auto.so_far().modules == {"late"}


def test_the_rest_of_an_init_runs_after_a_statement_that_fails(imported):
    init = f"from __future__ import annotations\n{NOT_BUILT}from .ops import N\nlater: Unknown = N + 1"
    names, auto = imported("from lib import later", {"lib/__init__.py": init, "lib/ops.py": "N = 3"})
    [skipped] = auto.so_far().skipped
    assert (names["later"], skipped.file, skipped.line, skipped.lacks_dependency) == (
        4,
        "lib/__init__.py",
        3,
        True,
    )
    assert skipped.error.startswith("OSError: not_built.so")


def test_a_circular_import_through_a_parent_is_got_past(imported):
    files = {
        "lib/device.py": "from lib.ops.norm import N\nKIND = N",
        "lib/ops/__init__.py": "import lib.ops.other",
        "lib/ops/other.py": "from lib.device import KIND",
        "lib/ops/norm.py": "N = 3",
    }
    assert imported("from lib.device import KIND", files)[0]["KIND"] == 3


def test_a_value_that_needs_a_stub_is_an_error_only_when_used(imported):
    files = {"lib/ops.py": "import absent\nTILE = 8\nif absent.envs.WIDE:\n    TILE = 64"}
    names, _ = imported("from lib.ops import TILE", files)
    with pytest.raises(DefinitionError, match=r"lib/ops.py:3 failed .* --stub absent\.envs\.WIDE=VALUE"):
        names["TILE"] * 2


def test_it_works_beside_named_stubs_and_values(imported):
    bench = "import absent, lib.ops\nfrom lib._build import __chip__\nn = absent.N + lib.ops.N"
    stubs = ("auto", "lib.ops", "N=2", "__chip__=A3")
    names, auto = imported(bench, {"lib/ops.py": "N = 100"}, stubs)
    assert (names["n"], names["__chip__"], auto.so_far().modules) == (4, "A3", {"absent", "lib._build"})


@pytest.mark.parametrize(
    ("bench", "files", "words"),
    [
        ("from lib import dobule\nfast = dobule is not None", {}, "cannot import name 'dobule'"),
        ("from lib.ops import dobule", {"lib/ops.py": ""}, "cannot import name 'dobule'"),
        ("from lib import confg\nconfg.set_tile(4)", {}, "cannot import name 'confg'"),
        ("from lib.confg import set_tile\nset_tile(4)", {}, "No module named 'lib.confg'"),
        ("from lib.bsae import Base\nclass Own(Base): ...", {}, "No module named 'lib.bsae'"),
        ("import lib.ops", {"lib/__init__.py": "setup()", "lib/ops.py": ""}, "NameError"),
        ("import lib.ops", {"lib/ops.py": "N = 1 // 0"}, "ZeroDivisionError"),
        ("import lib.ops", {"lib/ops.py": "import absent, os\nos.TILE = absent.N + 1"}, "absent.N=VALUE"),
        ("from lib import f\nf()", {"lib/__init__.py": "f = print\nf = 1 // 0"}, "ZeroDivisionError"),
    ],
)
def test_a_mistake_is_still_an_error(imported, bench, files, words):
    with pytest.raises(DefinitionError, match=words):
        imported(bench, files)


@pytest.mark.parametrize(
    ("text", "path", "words"),
    [
        ("import lib.patch", "src/lib/patch.py", "No module named 'lib.patch'"),
        ("from . import patch", "lib/patch", "cannot import name 'patch'"),
        ("import helper", "helper.py", "No module named 'helper'"),
        ("open(__path__[0] + '/tiles.json')", "lib/tiles.json", "No such file"),
    ],
)
def test_what_only_another_version_has_stays_missing(imported, text, path, words):
    with pytest.raises(DefinitionError, match=words) as error:
        imported("import lib", {"lib/__init__.py": text}, withheld=[path])
    assert "--stub" not in str(error.value)


@pytest.mark.parametrize("init", ["from lib import _written_at_build", NOT_BUILT, "import absent"])
def test_without_it_the_error_names_it_and_not_the_users_package(imported, init):
    with pytest.raises(DefinitionError, match=r"add --stub auto\.$"):
        imported("import lib.ops", {"lib/__init__.py": init, "lib/ops.py": ""}, stubs=())


def test_a_finder_of_the_users_does_not_get_round_the_stand_in(monkeypatch):
    class Greedy:
        def find_spec(self, name, *_):
            assert name != "triton"

    with standing_in("", 0), monkeypatch.context() as patch:
        patch.setattr(sys, "meta_path", [Greedy(), *sys.meta_path])
        import triton

        assert triton.cdiv(5, 2) == 3


@pytest.mark.parametrize("module", ["vllm.triton_utils", "vllm_ascend.ops.triton.triton_utils"])
def test_a_file_copied_from_vllm_is_told_of_auto_and_imports_with_it(imported, module):
    with standing_in("Ascend910B4", 40):
        with pytest.raises(DefinitionError, match=r"No module named 'vllm.*add --stub auto"):
            imported(f"from {module} import get_vectorcore_num", stubs=())
        names, _ = imported(f"from {module} import get_vectorcore_num")
        assert names["get_vectorcore_num"]() == 40
