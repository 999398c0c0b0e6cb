import sys

import pytest
import torch

from variants.errors import DefinitionError
from variants.family.loading import run_file
from variants.launcher.capture import capture, intercepting
from variants.plan import Address, Returned
from variants.running import arguments

HEADER = "import torch\nimport triton\nimport triton.language as tl\n"
COPY = """
@triton.jit
def copy(x, out, N: tl.constexpr = 8):
    tl.store(out + tl.arange(0, N), tl.load(x + tl.arange(0, N)))
"""


@pytest.fixture
def captured(tmp_path, monkeypatch):
    """Captures `go` of a file, beside which others may lie. Its body is given, or the whole file."""
    monkeypatch.syspath_prepend(tmp_path)

    def captured(text, installed=False, **others):
        if "def go" not in text:
            text = f"{COPY}def go():\n    {text}\n"
        for name, source in {"bench": text, **others}.items():
            (tmp_path / f"{name}.py").write_text(HEADER + source)
            monkeypatch.delitem(sys.modules, name, raising=False)
        with intercepting() if installed else intercepting("Ascend910B3", 40):
            return capture(run_file(tmp_path / "bench.py").go)

    return captured


def test_a_launch_becomes_a_plan_with_the_values_before_it(captured):
    taken = captured(
        """
@triton.jit
def fill(Out, bias, keep, n, scale, on, TILE: tl.constexpr, MODE: tl.constexpr = "fast"):
    pass
def go():
    out, keep = torch.ones(3, 5).T, torch.tensor([True, False])
    grid = lambda meta: (triton.cdiv(meta["n"], meta["TILE"]), 2)
    fill[grid](out, None, keep, 15, 0.5, True, TILE=triton.next_power_of_2(3), num_warps=2)
    return {"out": out[1:], "tile": 4}
"""
    )
    plan = taken.plan
    assert (plan.launch_grid, plan.options) == ((4, 2), {"num_warps": 2})
    assert plan.scalars == {"n": 15, "scale": 0.5, "on": True}
    assert plan.constants == {"bias": None, "TILE": 4, "MODE": "fast"}
    assert plan.pointers == {"Out": Address("Out", "float32"), "keep": Address("keep", "bool")}
    assert plan.returned == (Returned("Out", (4, 3), (1, 5), 1),)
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
    return x
"""
    )
    assert taken.plan.launch_grid == (40, 40)
    assert torch.cuda.synchronize.__module__ == "torch.cuda"


def test_a_second_launch_through_one_helper_names_both_calls(captured):
    helper = "def helper(x):\n    copy[(1,)](x, x)\n    return x\n"
    with pytest.raises(DefinitionError, match=r"bench.py:13: copy is a second launch, after .*bench.py:12"):
        captured(f"{COPY}{helper}def go():\n    x = helper(torch.ones(8))\n    return helper(x)\n")


def test_a_kernel_may_be_wrapped_for_torch_compile(captured):
    taken = captured("x = torch.ones(8); torch.library.wrap_triton(copy)[(3,)](x, x); return x")
    assert taken.plan.launch_grid == (3,)


def test_warmup_says_what_to_do_instead(captured):
    with pytest.raises(TypeError, match="parameter `cores`"):
        captured("copy.warmup(torch.ones(8), torch.ones(8), grid=(1,))")


def test_values_do_not_depend_on_their_type_and_empty_is_seeded():
    def made(real, whole):
        with intercepting("Ascend910B3", 40):
            torch.manual_seed(0)
            ids = torch.randint(100, (50,), dtype=whole, device=torch.device("npu:0"))
            return (
                ids.npu(),
                torch.empty(50, dtype=real),
                torch.randn(50, dtype=real, device="cuda").to("npu"),
            )

    for wide, narrow in zip(made(torch.float64, torch.int64), made(torch.bfloat16, torch.int8), strict=True):
        assert torch.equal(wide.to(narrow.dtype), narrow)
        assert len(set(narrow.tolist())) > 20


@pytest.mark.parametrize("installed", [False, True])
def test_the_module_stands_alone_and_computes_the_same(captured, monkeypatch, installed):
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
        installed,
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


@pytest.mark.parametrize("installed", [False, True])
def test_autotune_gives_its_first_config_and_heuristics_are_computed(captured, installed):
    pytest.importorskip("triton")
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
        installed,
    )
    assert (taken.plan.constants, taken.plan.launch_grid) == ({"TILE": 64, "U": 3, "EVEN": False}, (2,))
    assert taken.plan.options["num_warps"] == 2
    assert [config.split(",")[0] for config in taken.configs] == ["TILE=64", "TILE=32"]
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


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("return x", "returns without launching a Triton kernel. Call one"),
        ("copy[(1,)](x, x); copy[(1,)](x, x); return x", r"second launch, after copy at .*bench.py:9"),
        ("copy[(1,)](x, x)", "returns no tensor.* Return those that copy writes"),
        ("copy[(1,)](x, x); return x, x.sum()", r"copy did not write \(result 2\)"),
        ("copy[(1,)](x, x); return x.mul_(2)", "changes x.out after the launch"),
        ("copy[(1,)](x); return x", "missing a required argument: 'out'"),
        ("copy[4](x, x); return x", "the launch grid is 4. It must be a tuple"),
        ("copy[(0,)](x, x); return x", "positive whole numbers"),
        ("copy[(1,)](x, [x]); return x", "holds a Tensor. Pass each tensor by itself"),
    ],
)
def test_a_mistake_is_told_with_the_users_line(captured, body, words):
    with pytest.raises(DefinitionError, match=rf"bench.py:[89]: .*{words}"):
        captured(f"x = torch.ones(8); {body}")


def test_a_helper_without_its_decorator_is_named(captured):
    with pytest.raises(DefinitionError, match=r"bench.py:7: kernel uses `helper`, which is a plain Python"):
        captured("def helper(): ...\n@triton.jit\ndef kernel():\n    helper()\ndef go(): kernel[(1,)]()")


def test_a_file_copied_from_vllm_ascend_needs_no_vllm(captured):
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
