import sys
from types import SimpleNamespace

import pytest
import torch

from variants.errors import DefinitionError
from variants.family.loading import run_file
from variants.launcher.launches import Launch, intercepting
from variants.launcher.on_cpu import without_a_card
from variants.launcher.stubs import stubbing
from variants.plan import Address
from variants.running import arguments

HEADER = "import torch\nimport triton\nimport triton.language as tl\n"
COPY = """
@triton.jit
def copy(x, out, N: tl.constexpr = 8):
    tl.store(out + tl.arange(0, N), tl.load(x + tl.arange(0, N)))
"""
KERNEL = "@triton.jit\ndef kernel(x, n: int, TILE, EVEN: tl.constexpr = False):\n    pass\n"
TUNED = "@autotune([triton.Config({'TILE': 64})], key=['n'])\n"
EVEN = "@triton.heuristics({'EVEN': lambda a: a['n'] % 2 == 0})\n"


@pytest.fixture
def captured(tmp_path, monkeypatch):
    """The last launch of `go`, given its body or its whole file. Other files may lie beside it."""
    monkeypatch.syspath_prepend(tmp_path)

    def captured(text, **others):
        if "def go" not in text:
            text = f"{COPY}def go():\n    {text}\n"
        for name, source in {"bench": text, **others}.items():
            (tmp_path / f"{name}.py").write_text(HEADER + source)
            monkeypatch.delitem(sys.modules, name, raising=False)
        launches = []
        with (
            without_a_card("Ascend910B3", 40),
            stubbing(["vllm", "vllm_ascend"]),
            intercepting(launches.append),
        ):
            result = run_file(tmp_path / "bench.py").go()
            plan, inputs = launches[-1].with_config(1).plan()
        return SimpleNamespace(plan=plan, inputs=inputs, offers=launches[-1].offers(), result=result)

    return captured


def test_a_launch_becomes_a_plan(captured):
    taken = captured(
        """
@triton.jit
def fill(Out, bias, keep, n, scale, on, TILE: tl.constexpr, MODE: tl.constexpr = "fast"):
    pass
def go():
    out, keep = torch.ones(3, 5).T, torch.tensor([True, False])
    grid = lambda meta: (triton.cdiv(meta["n"], meta["TILE"]), 2)
    fill[grid](out, None, keep, 15, 0.5, True, TILE=triton.next_power_of_2(3), num_warps=2)
"""
    )
    plan = taken.plan
    assert (plan.launch_grid, plan.options) == ((4, 2), {"num_warps": 2})
    assert plan.scalars == {"n": 15, "scale": 0.5, "on": True}
    assert plan.constants == {"bias": None, "TILE": 4, "MODE": "fast"}
    assert plan.pointers == {"Out": Address("Out", "float32"), "keep": Address("keep", "bool")}
    assert taken.inputs["keep"].tolist() == [True, False]


def test_tensors_that_share_memory_still_do_when_launched(captured):
    taken = captured("a = torch.arange(24.0); copy[(1,)](a[3:].view(torch.int32), a[4:20:2]); return a")
    assert taken.plan.pointers == {"x": Address("x+out", "int32", 12), "out": Address("x+out", "float32", 16)}
    placed = torch.cat([torch.zeros(7), taken.inputs["x+out"]])[7:]
    given = arguments(taken.plan, {"x+out": placed})
    assert (given["x"].dtype, given["x"].data_ptr()) == (torch.int32, placed[3:].data_ptr())
    assert given["out"].data_ptr() == placed[4:].data_ptr()


def test_a_wrapper_for_a_gpu_runs_without_one(captured):
    taken = captured(
        f"""{COPY}
def go():
    x = torch.ones(8, device="cuda")
    with torch.cuda.device(x.device.index):
        count = torch.cuda.get_device_properties(torch.cuda.current_device()).multi_processor_count
        again = triton.runtime.driver.active.utils.get_device_properties(0)["multiprocessor_count"]
        copy[(count, again)](x, x)
    torch.cuda.synchronize()
    assert not torch.cuda.is_current_stream_capturing()
    return x
"""
    )
    assert taken.plan.launch_grid == (40, 40)
    assert torch.cuda.synchronize.__module__ == "torch.cuda"


def test_a_kernel_may_be_wrapped_for_torch_compile(captured):
    taken = captured("x = torch.ones(8); torch.library.wrap_triton(copy)[(3,)](x, x); return x")
    assert taken.plan.launch_grid == (3,)


def test_warmup_says_what_to_do_instead(captured):
    with pytest.raises(TypeError, match="parameter `cores`"):
        captured("copy.warmup(torch.ones(8), torch.ones(8), grid=(1,))")


def test_the_module_stands_alone_and_computes_the_same(captured, monkeypatch):
    pytest.importorskip("triton")
    from variants.running import launch

    taken = captured(
        """
import math
import limits
from limits import helper as theirs
STEP = tl.constexpr(2) * 3
WIDE = tl.float32
@triton.jit
def helper(x):
    return x + STEP
def make(offset):
    @triton.jit(do_not_specialize=["grid"])
    def kernel(self, grid, ACT: tl.constexpr, KIND: tl.constexpr, N: tl.constexpr = offset):
        at = tl.arange(0, N)
        x = theirs(helper(tl.load(self + at).to(WIDE))) + limits.Sizes.BIAS + math.pi
        tl.store(self + at, ACT(x).to(KIND) + grid + offset)
    return kernel
def go():
    x = torch.arange(4.0)
    make(4)[(1,)](x, 1000, limits.negate, tl.int32)
    return x
""",
        limits="""
STEP = tl.constexpr(10)
class Sizes:
    BIAS = 100
@triton.jit
def helper(x):
    return x * STEP
@triton.jit
def negate(x):
    return -x
""",
    )
    assert taken.plan.source.split("\n")[14].startswith("def kernel(")  # the user's line 15
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    monkeypatch.setitem(sys.modules, "limits", None)
    launch(taken.plan, taken.inputs)
    assert taken.inputs["self_"].tolist() == [1004 - ((x + 6) * 10 + 103) for x in range(4)]


def test_autotune_gives_its_first_config_and_heuristics_are_computed(captured):
    taken = captured(
        """
CONFIGS = [triton.Config({"TILE": 64, "U": 1}, num_warps=2), triton.Config({"TILE": 32, "U": 1})]
@triton.autotune(CONFIGS, key=["n"])
@triton.heuristics({"EVEN": lambda a: a["n"] % a["TILE"] == 0})
@triton.jit
def kernel(x, n, TILE: tl.constexpr, U: tl.constexpr, EVEN: tl.constexpr):
    pass
def go():
    x = torch.ones(96)
    kernel[lambda meta: (triton.cdiv(96, meta["TILE"]),)](x, 96, U=3)
    return x
""",
    )
    assert (taken.plan.constants, taken.plan.launch_grid) == ({"TILE": 64, "U": 3, "EVEN": False}, (2,))
    assert taken.plan.options["num_warps"] == 2
    assert [(offer["TILE"], "U" in offer) for offer in taken.offers] == [(64, False), (32, False)]
    assert "autotune" not in taken.plan.source and "heuristics" not in taken.plan.source


def test_ascends_names_work_whatever_is_installed_and_leave_no_trace(captured):
    before = sys.modules.get("triton")
    taken = captured(
        """
import torch_npu
import triton.runtime.driver as driver
from triton.language.extra.cann.extension import extract_slice
from triton.runtime.libentry import libentry
@libentry()
@triton.jit
def kernel(x):
    extract_slice(tl.load(x))
def go():
    x = torch.ones(4).npu()
    cores = driver.active.utils.get_device_properties(torch.npu.current_device())["num_vectorcore"]
    kernel[(cores,)](x, multibuffer=True)
    torch_npu.npu.synchronize()
    return x
"""
    )
    assert (taken.plan.launch_grid, taken.plan.options) == ((40,), {"multibuffer": True})
    assert "from triton.language.extra.cann.extension import extract_slice\n" in taken.plan.source
    assert sys.modules.get("triton") is before and "torch_npu" not in sys.modules


def test_a_helper_without_its_decorator_is_named(captured):
    with pytest.raises(DefinitionError, match=r"bench.py:7: kernel uses `helper`, which is a plain Python"):
        captured("def helper(): ...\n@triton.jit\ndef kernel():\n    helper()\ndef go(): kernel[(1,)]()")


def test_a_file_copied_from_vllm_ascend_gets_tritons_names_from_the_stubs(captured):
    taken = captured(
        """
from vllm.triton_utils import tl, triton
from vllm_ascend.ops.triton.triton_utils import get_vectorcore_num, insert_slice
@triton.jit
def kernel(x: torch.Tensor):
    insert_slice(tl.load(x))
def go():
    kernel[(get_vectorcore_num(),)](x := torch.ones(4))
    return x
"""
    )
    assert taken.plan.launch_grid == (40,)
    assert "from triton.language import insert_slice\n" in taken.plan.source
    assert "vllm" not in taken.plan.source and "import torch" not in taken.plan.source


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("copy[(1,)](x)", "missing a required argument: 'out'"),
        ("copy[4](x, x)", "the launch grid is 4. It must be a tuple"),
        ("copy[(-1,)](x, x)", "positive whole numbers"),
        ("copy[(1,)](x, [x])", "holds a Tensor.* pass each tensor by itself"),
        ("triton.autotune([], [])(copy)[(1,)](x)", r"copy has configs=\[\].* pass out="),
        ("import torch_npu; torch_npu.npu_rms_norm(x)", "torch_npu.npu_rms_norm is a compiled operator"),
        ("import torch_npu; torch_npu._npu_add(a=x)", "torch_npu._npu_add is a compiled operator"),
        ("from vllm.triton_utils import N; copy[(1,)](x, x, N)", "--stub vllm.triton_utils.N=VALUE"),
        ("from vllm.triton_utils import N; copy[(1,)](x, x, (N, 1))", "--stub vllm.triton_utils.N=VALUE"),
        ("copy[(1,)](x, triton.tools.TensorDescriptor(x))", "the result of triton.tools.TensorDescriptor"),
        ("torch.ops._C_ascend.rope()", "torch.ops._C_ascend.rope is a compiled operator"),
        ("torch.ops.npu.npu_swiglu(x)", "torch.ops.npu.npu_swiglu is a compiled operator"),
    ],
)
def test_a_mistake_is_told_with_the_users_line(captured, body, words):
    with pytest.raises(DefinitionError, match=rf"bench.py:9: .*{words}"):
        captured(f"x = torch.ones(8); {body}")


def test_a_subclass_of_the_autotuner_runs_and_sees_the_heuristics(captured):
    own = """
from triton.runtime.autotuner import Autotuner
class Own(Autotuner):
    def __init__(self, fn, configs, key):
        super().__init__(fn, fn.arg_names, configs, key, None, None, warmup=None)
        assert not (self.user_defined_pre_hook or self.reset_to_zero or self.cache)
    def run(self, *arguments, **keywords):
        return super().run(*arguments, seen=f"{self.keys} {keywords['EVEN']}", **keywords)
autotune = lambda configs, key: lambda fn: Own(fn, configs, key)
"""
    plan = captured(f"{own}{EVEN}{TUNED}{KERNEL}def go(): kernel[(1,)](None, 4)").plan
    assert (plan.options["seen"], plan.constants["EVEN"], plan.scalars["TILE"]) == ("['n'] True", True, 64)


@pytest.mark.parametrize("home", ["triton", "triton.runtime.autotuner", "triton.backends.ascend.runtime"])
def test_fn_skips_one_decorator(captured, home):
    text = f"from {home} import autotune\n{TUNED}{EVEN}{KERNEL}def go(): kernel"
    launches = ("[(1,)](None, 4)", ".fn[(1,)](None, 4, 8)", ".fn.fn[(1,)](None, 4, 8)")
    plans = [captured(text + launch).plan for launch in launches]
    assert [(each.scalars["TILE"], each.constants["EVEN"]) for each in plans] == [
        (64, True),
        (8, True),
        (8, False),
    ]


def test_tritons_classes_work_in_unions_and_isinstance(captured):
    go = """def go():
    import typing; kind = triton.runtime.JITFunction
    kernel[(1,)](None, 4, 8)
    assert typing.get_args(kind | int) == (kind, int)
    assert isinstance(tl.constexpr(1), tl.tensor | tl.constexpr)
    return [isinstance(each, kind) for each in (kernel, kernel.fn)]"""
    assert captured(EVEN + KERNEL + go).result == [False, True]


def test_a_constexpr_value_makes_its_parameter_a_constant(captured):
    plan = captured(f"{KERNEL}def go(): kernel[(1,)](3, tl.constexpr(4), TILE=tl.constexpr(8))").plan
    assert (plan.scalars, plan.constants) == ({"x": 3}, {"n": 4, "TILE": 8, "EVEN": False})
    assert "kernel(x, n: tl.constexpr, TILE: tl.constexpr, EVEN" in plan.source


def test_a_named_tuple_keeps_its_fields(captured):
    tile = "import typing\nclass Tile(typing.NamedTuple):\n    rows: int\n    cols: tuple\n"
    kernel = KERNEL.replace("pass", "TILE.rows")
    source = captured(f"{tile}{kernel}def go(): kernel[(1,)](None, 4, Tile(2, (8,)))").plan.source
    assert "TILE_rows = tl.constexpr(2)" in source and source.endswith("    TILE_rows\n")
    again = captured(f"{source}def go(): kernel[(1,)](None, 4); return kernel.values['TILE'](0)")
    assert (again.result.rows, again.result.cols) == (2, (8,))


def test_every_tensor_of_a_starred_parameter_is_seen():
    def kernel(n, *ptrs, TILE):
        pass

    first, second = torch.ones(2), torch.ones(3)
    tuned = SimpleNamespace(
        fn=SimpleNamespace(fn=kernel), configs=[SimpleNamespace(all_kwargs=lambda: {"TILE": 8})]
    )
    launch = Launch(tuned, (1,), (5, first, second), {}, ())
    assert {name: len(each) for name, each in launch.tensors().items()} == {"ptrs": 2, "ptrs[1]": 3}
    assert launch.overridden() == []


def test_the_model_refuses_a_starred_parameter(captured):
    with pytest.raises(DefinitionError, match=r"kernel takes \*sizes.*a parameter of its own"):
        captured("@triton.jit\ndef kernel(x, *sizes):\n    pass\ndef go(): kernel[(1,)](torch.ones(2), 1, 2)")


def test_on_an_installed_triton_a_config_is_picked_without_tuning(tmp_path, monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    configs = "[triton.Config({'N': n}) for n in (2, 4)]"
    (tmp_path / "bench.py").write_text(f"{HEADER}{COPY}tuned = triton.autotune({configs}, [])(copy)\n")
    tuned, x, out = run_file(tmp_path / "bench.py").tuned, torch.ones(8), torch.zeros(8)
    made = []
    with intercepting(lambda launch: made.append(launch.run()[0].plan()[0]), config=2):
        tuned[(1,)](x, out)
    assert (out.sum(), [plan.constants for plan in made]) == (4, [{"N": 4}])
