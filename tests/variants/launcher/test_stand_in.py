import pytest
import torch

from variants.errors import DefinitionError
from variants.family.loading import run_file
from variants.launcher.jitted import listeners
from variants.launcher.source import write_module
from variants.launcher.stand_in import standing_in

HEADER = "import torch, torch_npu, triton, triton.language as tl\n"
KERNEL = "@triton.jit\ndef kernel(x, n: int, TILE, EVEN: tl.constexpr = False):\n    pass\n"
TUNED = "@autotune([triton.Config({'TILE': 64})], key=['n'])\n"
EVEN = "@triton.heuristics({'EVEN': lambda a: a['n'] % 2 == 0})\n"


@pytest.fixture
def launches(tmp_path):
    """Imports a file, whose `go` is called. Gives the kernel and the keywords of each launch."""

    def launches(text, go):
        (tmp_path / "bench.py").write_text(f"{HEADER}{text}def go(x):\n    {go}\n")
        made = []
        run = run_file(tmp_path / "bench.py").go
        listeners.append(lambda kernel, grid, arguments, keywords: made.append((kernel, keywords)))
        try:
            run(torch.ones(4))
        finally:
            listeners.pop()
        return made

    with standing_in("Ascend910B3", 40):
        yield launches


def test_a_subclass_of_the_autotuner_runs_and_sees_the_heuristics(launches):
    own = """
from triton.runtime.autotuner import Autotuner
class Own(Autotuner):
    def __init__(self, fn, configs, key):
        super().__init__(fn, fn.arg_names, configs, key, None, None, warmup=None)
        assert not (self.user_defined_pre_hook or self.reset_to_zero or self.cache)
    def run(self, *arguments, **keywords):
        return super().run(*arguments, seen=(self.keys, keywords["EVEN"]), **keywords)
autotune = lambda configs, key: lambda fn: Own(fn, configs, key)
"""
    ((kernel, keywords),) = launches(own + EVEN + TUNED + KERNEL, "kernel[(1,)](x, 4)")
    assert keywords == {"seen": (["n"], True), "EVEN": True}
    assert [step.configs[0].kwargs for step in kernel.steps] == [{"TILE": 64}]


@pytest.mark.parametrize("home", ["triton", "triton.runtime.autotuner", "triton.backends.ascend.runtime"])
def test_fn_skips_one_decorator(launches, home):
    go = "kernel[(1,)](x, 4); kernel.fn[(1,)](x, 4, 8); kernel.fn.fn[(1,)](x, 4, 8)"
    made = launches(f"from {home} import autotune\n{TUNED}{EVEN}{KERNEL}", go)
    assert [(len(kernel.steps), keywords) for kernel, keywords in made] == [
        (2, {}),
        (0, {"EVEN": True}),
        (0, {}),
    ]


def test_tritons_classes_work_in_unions_and_isinstance(launches):
    go = """import typing; kind = triton.runtime.JITFunction
    assert typing.get_args(kind | int) == (kind, int)
    assert isinstance(tl.constexpr(1), tl.tensor | tl.constexpr)
    kernel.fn[(1,)](x, 4, 8, found=[isinstance(each, kind) for each in (kernel, kernel.fn)])"""
    assert launches(EVEN + KERNEL, go)[0][1] == {"found": [False, True]}


def test_with_no_configs_it_says_what_to_pass(launches):
    text = f"import triton.backends.ascend.runtime\n@triton.autotune(configs=[], key=['n'])\n{KERNEL}"
    assert launches(text, "kernel[(1,)](x, 4, TILE=8)")[0][1] == {"TILE": 8}
    with pytest.raises(DefinitionError, match=r"bench.py:8: kernel has configs=\[\].* pass TILE="):
        launches(text, "kernel[(1,)](x, 4)")


def test_a_constexpr_value_makes_its_parameter_a_constant_for_that_launch(launches):
    go = "kernel[(1,)](x, tl.constexpr(4), TILE=tl.constexpr(8)); kernel[(1,)](x, 4, 8)"
    (constant, _), (usual, _) = launches(KERNEL, go)
    assert "kernel(x, n: tl.constexpr, TILE: tl.constexpr, EVEN" in write_module(constant)
    assert "constexpr" in constant.signature.parameters["TILE"].annotation
    assert "kernel(x, n: int, TILE, EVEN" in write_module(usual)


def test_a_named_tuple_keeps_its_fields(launches, tmp_path):
    text = f"import typing\nclass Tile(typing.NamedTuple):\n    rows: int\n    cols: tuple\n{KERNEL}"
    ((kernel, keywords),) = launches(text, "kernel[(1,)](x, 4, TILE=Tile(2, (8,)))")
    (tmp_path / "written.py").write_text(write_module(kernel, keywords))
    tile = run_file(tmp_path / "written.py").kernel.values["TILE"]({})
    assert (tile.rows, tile.cols) == (2, (8,))


@pytest.mark.parametrize(
    "name",
    ["torch_npu.npu_rms_norm", "torch_npu._npu_add", "torch.ops._C_ascend.rope", "torch.ops.npu.npu_swiglu"],
)
def test_a_compiled_operator_is_refused_when_it_is_called(launches, name):
    with pytest.raises(DefinitionError, match=rf"bench.py:4: {name} is a compiled operator"):
        launches(f"operator = {name}\n", "operator(x)")
