import sys

import pytest
import torch

from variants.errors import DefinitionError, InputError
from variants.family.loading import run_file
from variants.launcher.source import write_module
from variants.launcher.stand_in import standing_in
from variants.launcher.stubs import stubbing

IMPORTS = """
import dataclasses, typing
import engine.logs.format as formats
from engine.layers import Layer, Config, register, REGISTRY, init_logger, timed
from engine.kernels import tl, triton, tldevice, HAS_TRITON, get_vectorcore_num
logger = init_logger(__name__)
logger.info("imported %s", formats.plain)
@register("norm")
@dataclasses.dataclass
class Norm(Layer[int], formats.Mixin):
    config: typing.Optional[Config] = Config.default
    others: list[Config] | Layer | None = None
    either: typing.Union[Config, Layer, int] = 0
REGISTRY["norm"] = Norm
@timed
def twice(x: Config | None):
    with timed("twice"):
        return 0 if isinstance(x, Config) else 2 * x
"""


def test_a_file_imports_and_its_own_code_works(tmp_path):
    (tmp_path / "norm.py").write_text(IMPORTS)
    with standing_in("Ascend910B3", 40), stubbing(["engine"]):
        norm = run_file(tmp_path / "norm.py")
        assert (norm.twice(3), norm.Norm(either=5).either) == (6, 5)
        assert (norm.triton, norm.tl) == (sys.modules["triton"], sys.modules["triton.language"])
        assert norm.tldevice.__name__ == "triton.language.extra.ascend.libdevice"
        assert (norm.HAS_TRITON, norm.get_vectorcore_num()) == (True, 40)
    assert not [name for name in sys.modules if name.startswith("engine")]


@pytest.mark.parametrize(
    "use",
    [
        *(
            "PAD + 1",
            "2 * PAD",
            "-PAD",
            "PAD | 4",
            "PAD < 3",
            "PAD == -1",
            "'a' != PAD",
            "PAD == engine.OTHER",
        ),
        *("not PAD", "PAD[0]", "PAD[1:]", "[1][PAD]", "range(PAD)", "float(PAD)", "[*PAD]", "3 in PAD"),
        *("x + PAD", "x == PAD", "x[PAD]", "x.to(PAD)", "torch.zeros(PAD)", "torch.full((2,), PAD)"),
        *(
            "torch.zeros(2, PAD)",
            "torch.ones(2, dtype=PAD)",
            "torch.cat([x, PAD])",
            "PAD.data_ptr()",
        ),
    ],
)
def test_a_computation_names_the_stub_its_line_and_the_fix(use):
    words = r"^user.py:2: engine.PAD is a stub.* --stub engine.PAD=VALUE"
    with stubbing(["engine"]), pytest.raises(DefinitionError, match=words):
        names = {"x": torch.ones(2), "torch": torch}
        exec(compile(f"import engine; from engine import PAD\n{use}", "user.py", "exec"), names)


@pytest.mark.parametrize("call", ["norm(x)", "norm(out=x)", "norm(1, [x])", "Norm(8).forward({'x': x})"])
def test_work_on_tensors_is_never_skipped(call):
    with stubbing(["fast"]), pytest.raises(DefinitionError, match=r"fast\..* would be left out"):
        exec(f"import fast; fast.{call}", {"x": torch.ones(2)})


@pytest.mark.parametrize("name", ["torch", "json", "variants", "study", "analysis"])
def test_a_package_that_the_study_needs_is_not_stubbed(name):
    with pytest.raises(InputError, match=f"the study itself needs {name}"), stubbing([name]):
        pass


def test_a_kernels_global_needs_a_value(tmp_path):
    text = "import triton\nfrom engine.slots import PAD\n@triton.jit\ndef kernel(x):\n    x + PAD\n"
    (tmp_path / "kernel.py").write_text(text)
    with standing_in("", 0):
        with (
            stubbing(["engine"]),
            pytest.raises(DefinitionError, match=r"py:5: .*--stub engine\.slots\.PAD=VALUE"),
        ):
            write_module(run_file(tmp_path / "kernel.py").kernel)
        with stubbing(["engine", "PAD=-1"]):
            assert "PAD = tl.constexpr(-1)" in write_module(run_file(tmp_path / "kernel.py").kernel)


def test_values_go_by_the_end_of_a_name():
    values = ["__version__=0.23.0", "envs.FAST=false", "fp8()=torch.int8", "N=0", "TILE=tl.constexpr(8)"]
    with standing_in("", 0), stubbing(["engine", *values]):
        import engine

        assert (engine.__version__, engine.envs.FAST, engine.a.N) == ("0.23.0", False, 0)
        assert (engine.platform.fp8(), engine.TILE.value) == (torch.int8, 8)
        for other in (engine.FAST, engine.MIN):
            with pytest.raises(DefinitionError):
                bool(other)


def test_a_dotted_name_stubs_only_that_even_if_it_is_installed(tmp_path, monkeypatch):
    (tmp_path / "mixed").mkdir()
    for name, text in {"__init__": "", "_C": "raise SystemExit", "_Config": "N = 3"}.items():
        (tmp_path / "mixed" / f"{name}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    with stubbing(["mixed._C"]):
        from mixed import _C, _Config

        assert _C not in [torch, _Config]
        assert _Config.N == 3 and "mixed._C.add is a stub" in repr(_C.add)


@pytest.mark.parametrize(
    "given", ["", "vllm-ascend", "a,b", "torch", "triton", "os", "PAD=1", "a b=", "a =1"]
)
def test_a_bad_option_is_refused_before_anything_is_imported(given):
    with pytest.raises(InputError, match="--stub"):
        stubbing(given.split(" "))
