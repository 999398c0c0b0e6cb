"""Launchers and their operations through the gate and a timing, on the model and on a GPU if there is one."""

import runpy
import statistics
from pathlib import Path

import psutil
import pytest
import torch

from analysis.folder.manifest import Settings
from study.process.parallel import Targets
from study.run.design import make_design
from study.subjects.protocol import UserFiles
from study.targets.protocol import CannotReplay, CellFailure
from tests.study.run.driving import ablate, read_results
from variants.cells import cell_name
from variants.errors import AblationError
from variants.launcher.calling import LauncherCall

pytestmark = pytest.mark.slow
OPERATIONS = Path(__file__).with_name("operations.py")
HEADER = "import subprocess, time, pathlib, torch, triton\nimport triton.language as tl\n"


class Study:
    """Each cell's record by its name, and its timing on request."""

    def __init__(self, target, launcher, reference=None, check=None, timeout_s=300, **flags):
        repeats = {"draws": 200} if target == "ascend-model" else {}
        self.targets = Targets(timeout_s)
        try:
            files = UserFiles(launcher=launcher, reference=reference, check=check)
            self.design = make_design(Settings(target=target, **repeats, **flags), files, self.targets)
            [self.target], [workload] = self.targets.open(self.design.settings), self.design.workloads
            prepared = self.design.subject.prepare(self.target, workload, self.design.kernels())
        except BaseException:
            self.targets.close()
            raise
        self.ready = {cell_name(each.record.on): each for each in prepared}
        self.statuses = {name: each.record.status for name, each in self.ready.items()}

    def __getitem__(self, cell):
        return self.ready[cell].record

    def time(self, cell):
        return self.ready[cell].time(self.target)

    def us(self, cell):
        return statistics.median(self.time(cell).samples_us)


@pytest.fixture(params=["ascend-model", "cuda"])
def target(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")
    return request.param


@pytest.fixture
def study(tmp_path, monkeypatch):
    """Of a function of operations.py, or of `bench` in the text."""
    made = []
    monkeypatch.chdir(tmp_path)

    def study(target, function, **flags):
        if "\n" in function:
            Path("测试.py").write_text(HEADER + function, encoding="utf-8")
        launcher = "测试.py:bench" if "\n" in function else f"{OPERATIONS}:{function}"
        made.append(Study(target, launcher, **flags))
        return made[-1]

    yield study
    for each in made:
        each.targets.close()


def test_all_of_an_operations_work_is_timed_and_split_by_kernel(study, target):
    fusion = study(target, "fusion")
    unfused, fused = fusion.time("baseline"), fusion.time("fuse")
    assert [(each.calls, each.rough) for each in unfused.kernels] == [(1, target != "cuda"), (1, False)]
    assert "add" in unfused.kernels[0].name and [each.name for each in fused.kernels] == ["relu"]
    assert statistics.median(unfused.samples_us) > 1.2 * statistics.median(fused.samples_us)
    facts = {fact.name: fact.value for fact in (*fusion["fuse"].facts, *fused.facts)}
    assert facts["tensor_bytes"] == 3 * 4 << 16 and facts["copy_time"] > 0
    assert not fusion["fuse"].cautions and "def relu(" in "".join(fusion.ready["fuse"].files.values())


def test_untimed_work_that_differs_is_refused_with_its_line_and_the_fix(study, target):
    line = OPERATIONS.read_text().split("\n").index("        x, r = x + r, None") + 1
    with pytest.raises(AblationError, match=rf"Cell fuse .* add at operations.py:{line}.*return lambda:"):
        study(target, "fusion_untimed")


def test_the_model_prices_a_launch_alike_whether_tensors_or_a_function_are_returned(study):
    launch, operation = (
        study("ascend-model", "narrow", workload=(f"returns={r}",)) for r in ("tensor", "function")
    )
    assert [each.name for each in launch.time("baseline").kernels] == ["relu"]
    assert launch.us("baseline") == operation.us("baseline")


def test_what_a_launcher_does_to_its_result_after_the_launch_counts_in_the_gate(study, target):
    assert study(target, "edit_after").statuses == {"baseline": "ok", "skip": "wrong"}


@pytest.mark.parametrize(
    ("function", "words"),
    [("two_launches", "relu is a second launch"), ("cast_after", "a tensor that relu did not write")],
)
def test_more_than_a_launch_is_refused_with_the_way_to_time_it(study, function, words):
    with pytest.raises(AblationError, match=rf"operations.py:\d+: .*{words}.*return lambda: op\(x\)"):
        study("ascend-model", function)


def test_a_backward_pass_is_judged_by_its_gradients_and_adds_to_no_earlier_one(study, target):
    backward = study(target, "backward", vary=("how=torch,own,doubled",))
    assert backward.statuses == {"baseline": "ok", "how=own": "ok", "how=doubled": "wrong"}
    assert "the gradient of" in backward["how=doubled"].reason
    assert len(backward.time("baseline").kernels) == 1


def test_the_tensors_that_an_operation_changes_are_its_results(study, target):
    update = study(target, "update", vary=("how=torch,triton,short,spoils,raises",))
    assert list(update.statuses.values()) == ["ok", "ok", "wrong", "wrong", "failed"]
    assert update["how=short"].reason.startswith("x: ")
    assert update["how=spoils"].reason.startswith("r: changed, but the baseline leaves it alone")
    assert update["how=raises"].reason.startswith("operations.py:")


def test_the_model_refuses_a_product_and_says_that_a_wait_is_not_priced(study):
    update = study("ascend-model", "update", vary=("how=torch,product,waits",))
    with pytest.raises(CellFailure, match=r"operations.py:\d+: .* aten.mm"):
        update.time("how=product")
    timing = update.time("how=waits")
    assert "wait for the host at operations.py:" in timing.cautions[0] and timing.unsure


def test_a_run_with_rough_estimates_opens_again_and_prices_a_compiled_function_as_one_launch(tmp_path):
    (tmp_path / "bench.py").write_text(f"""{HEADER}
def bench(device, compiled=False):
    x, steps = torch.randn(1 << 20), lambda x: (x * 2 + 1).relu()
    return lambda: (torch.compile(steps) if compiled else steps)(x)
""")
    flags = ("--target", "ascend-model", "--draws", 200, "--stub", "absent", "--out", tmp_path / "run")
    ended = ablate("run", f"{tmp_path}/bench.py:bench", *flags)
    assert ended.code == 0, ended.err
    results = read_results(tmp_path / "run")
    [fused], eager = results.kernels["default", "compiled"], results.kernels["default", "baseline"]
    assert (fused.name, fused.rough) == ("torch.compile", True)
    assert [each.us for each in eager] == pytest.approx([fused.us] * 3)
    assert "by its bytes alone" in " ".join(ended.out.split()) and "stubbed: absent" in results.warnings[0]


def test_the_model_finds_the_last_of_many_configs(study):
    text = """
CONFIGS = [triton.Config({"TILE": t}, num_warps=w, num_stages=s)
           for t in (32, 4096) for w in (1, 2, 4, 8) for s in range(1, 6)]
@triton.autotune(CONFIGS, key=[])
@triton.jit
def copy(x, out, TILE: tl.constexpr):
    at = tl.program_id(0) * TILE + tl.arange(0, TILE)
    tl.store(out + at, tl.load(x + at))
def bench(device, other=False):
    x, out = torch.randn(16384), torch.empty(16384)
    copy[lambda given: (16384 // given["TILE"],)](x, out)
    return out
"""
    assert "TILE=4096" in study("ascend-model", text)["baseline"].tuned["copy"]


def test_each_cell_takes_its_fastest_value(study, target):
    tuned = study(target, "fusion", tune=("TILE=16,1024,32",))
    assert [tuned[cell].tuned for cell in ("baseline", "fuse")] == [{"TILE": 1024}] * 2
    assert "TILE" not in tuned.design.workloads["default"]


@pytest.mark.parametrize(
    ("returns", "flags"), [("function", {}), ("tensors", {}), ("tensors", {"tune": ("autotune",)})]
)
def test_an_autotuner_chooses_whatever_the_launcher_returns(study, target, returns, flags):
    record = study(target, "autotuned", workload=(f"returns={returns}",), **flags)["fuse"]
    assert "TILE=1024" in record.tuned["relu"] and not record.warnings


def test_tensors_from_outside_the_launcher_start_each_call_as_they_were(study, target):
    text = """
STATE = {}
def bench(device, other=False):
    state = STATE.setdefault("x", torch.arange(4096.0, device=device) / 7)
    return (lambda: state.mul_(2)) if other else (lambda: state.add_(state))
"""
    shared = study(target, text)
    assert shared.statuses == {"baseline": "ok", "other": "ok"} and shared.us("other") > 0


def test_a_launcher_may_cache_its_random_weights(study, target):
    text = """
import functools
weights = functools.cache(lambda device: torch.randn(4096, device=device))
def bench(device, other=False):
    w, x = weights(device), torch.randn(4096, device=device)
    return (lambda: x * w) if other else (lambda: w * x)
"""
    assert study(target, text).statuses == {"baseline": "ok", "other": "ok"}


@pytest.fixture
def called(tmp_path):
    """A call of a launcher that has a parameter `w` and returns the `operation` in the text."""

    def called(text):
        (tmp_path / "bench.py").write_text("import torch\nw = torch.nn.Parameter(torch.zeros(2))\n" + text)
        calling = LauncherCall(torch.device("cpu"), None)
        calling.result = runpy.run_path(str(tmp_path / "bench.py"))["operation"]
        return calling

    return called


def test_an_optimizer_finds_the_gradients_that_the_launcher_made(called):
    text = "w.grad, sgd = torch.ones(2), torch.optim.SGD([w], lr=1)\n"
    _, result = called(text + "operation = lambda w=w, sgd=sgd: (sgd.step(), w)").operate()
    assert result.tolist() == [-1, -1]


@pytest.mark.parametrize(
    "text",
    [
        "operation = torch.enable_grad()(lambda w=w: w.sum().backward())",
        "class Step:\n def __init__(s): s.w = w\n def run(s): s.w.sum().backward()\noperation = Step().run",
    ],
)
def test_gradients_are_found_behind_a_decorator_and_in_an_object(called, text):
    calling = called(text)
    calling.operate()
    calling.operate()
    [(_, gradient)] = calling.gradients()
    assert gradient.tolist() == [1, 1]


def test_random_values_do_not_depend_on_their_type_and_other_draws_are_named(study):
    text = """
def bench(device, narrow=False, flipped=False):
    ids = torch.randint(100, (50,), dtype=torch.int8 if narrow else torch.int64, device="npu:0")
    shape, dtype = (30, 20) if flipped else (20, 30), torch.bfloat16 if narrow else torch.float64
    x = torch.randn(shape, dtype=dtype, device="cuda").bfloat16()
    return lambda: (ids.int() + 1, (x.T if flipped else x) + 1)
"""
    drawn = study("ascend-model", text)
    assert (drawn.statuses["narrow"], drawn.statuses["flipped"]) == ("ok", "wrong")
    assert "tensor of shape (30, 20) where the baseline draws (20, 30)" in drawn["flipped"].reason


def test_a_launcher_may_have_packages_with_our_names(study):
    Path("variants").mkdir()
    files = {"variants/__init__.py": "", "variants/errors.py": "import study\nTWO = study.ONE * 2\n"}
    for name, text in {**files, "study.py": "ONE = 1\n", "analysis.py": "SIZE = 64\n"}.items():
        Path(name).write_text(text)
    text = """
import variants.errors
def bench(device, other=False):
    from analysis import SIZE
    x = torch.randn(SIZE)
    return lambda: x * (variants.errors.TWO if other else 2)
"""
    own = study("ascend-model", text)
    assert own.statuses == {"baseline": "ok", "other": "ok"} and own.us("other") > 0
    assert {"errors.py", "study.py", "analysis.py"} <= {path.name for path in own.design.subject.user_files()}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("@triton.jit\ndef bench(x): pass", "the kernel itself"),
        ("def other(): ...\n", "no function 'bench'.* It has other"),
        ("import absent.part\n", r"^测试.py:3: ModuleNotFoundError.*--stub auto"),
        (
            "def bench(a=False):\n    torch.ones(4).reshape(3)",
            r"^测试.py:4: RuntimeError: .*in cell baseline",
        ),
        ("def bench(a=False):\n    torch.randn(1 << 20, 1 << 20)", r"^测试.py:4: .* limit is 1,024 MiB"),
        ("def bench(a=False):\n    return torch.ones(4)", "without launching a Triton kernel.*return lambda"),
        ("def bench(a=False):\n    return lambda x: x", r"^测试.py:4: .* no arguments, but this needs x"),
        ("def bench(a=False):\n    raise NotImplementedError", "The baseline cannot be left out"),
    ],
)
def test_a_mistake_names_its_place_and_its_fix(study, text, words):
    with pytest.raises(AblationError, match=words):
        study("ascend-model", text)


def test_a_call_that_hangs_costs_its_cell_and_is_stopped_with_what_it_started(study):
    text = """
def bench(device, stuck=False):
    if stuck:
        helper = subprocess.Popen(["sleep", "600"])
        pathlib.Path("helper").write_text(str(helper.pid))
        helper.wait()
    x = torch.randn(64)
    return lambda: x * 2
"""
    stuck = study("ascend-model", text, timeout_s=4)
    assert stuck.statuses == {"baseline": "ok", "stuck": "hung"}
    assert stuck["stuck"].reason.startswith("测试.py:8: no answer within 4 s")
    assert not psutil.pid_exists(int(Path("helper").read_text()))


def test_an_import_that_hangs_is_stopped_at_its_line(study):
    with pytest.raises(
        AblationError, match=r"Importing 测试.py:bench failed: 测试.py:3: no answer within 2 s"
    ):
        study("ascend-model", "time.sleep(600)\n", timeout_s=2)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
class TestOnAGpu:
    def test_a_wait_for_the_host_needs_the_profiler(self, study):
        with pytest.raises(CannotReplay, match=r"Cell wait .* waits for the host at operations.py:"):
            study("cuda", "waits")
        profiled = study("cuda", "waits", timing="profiler")
        assert profiled.us("wait") > profiled.us("baseline")

    def test_a_variable_that_the_launcher_sets_reaches_its_kernel_alone(self, study):
        precise = study("cuda", "precise", tolerance=0.01)
        assert precise["baseline"].code_hash != precise["ieee"].code_hash
        assert "TRITON_F32_DEFAULT='ieee'" in "".join(precise.ready["ieee"].files.values())

    def test_a_constant_of_another_module_gives_its_cell_a_binary_of_its_own(self, study):
        kernel = """
import sizes, triton, triton.language as tl
@triton.jit
def copy(x, out):
    for start in range(0, 4096, sizes.TILE):
        at = start + tl.arange(0, sizes.TILE)
        tl.store(out + at, tl.load(x + at))
"""
        Path("sizes.py").write_text("")
        Path("copying.py").write_text(kernel)  # ptxas takes no kernel from a file with a Chinese name
        text = """
import sizes
from copying import copy
def bench(device, wide=False):
    sizes.TILE = tl.constexpr(4096 if wide else 32)
    x, out = torch.randn(2, 4096, device=device).clone()
    return lambda: (copy[(1,)](x, out), out)[1]
"""
        tiles = study("cuda", text)
        assert tiles.us("baseline") > 3 * tiles.us("wide")

    def test_cells_that_make_the_same_launch_take_the_same_config_in_every_process(self, study):
        tuned = study("cuda", "autotuned")
        assert tuned["baseline"].choices == tuned["fuse"].choices != {}
        assert not [warning for warning in tuned.time("fuse").warnings if "process" in warning]

    def test_a_kernel_that_reads_shared_memory_that_it_never_wrote_is_wrong(self, study):
        pytest.importorskip("cupy")
        text = """
import cupy
SOURCE = '''extern "C" __global__ void add(float* x, int clear) {
    __shared__ volatile float zeros[1024];
    if (clear) zeros[threadIdx.x] = 0;
    x[blockIdx.x * 1024 + threadIdx.x] += zeros[threadIdx.x];
}'''
def bench(device, lazy=False):
    x, add = torch.randn(512, 1024, device=device), cupy.RawKernel(SOURCE, "add")
    def operation():
        with cupy.cuda.ExternalStream(torch.cuda.current_stream().cuda_stream):
            add((512,), (1024,), (x.data_ptr(), cupy.int32(not lazy)))
        return x
    return operation
"""
        assert study("cuda", text).statuses == {"baseline": "ok", "lazy": "wrong"}

    def test_tensors_may_be_larger_than_the_hosts_limit(self, study):
        huge = study("cuda", "huge", workload=("gib=2",))
        assert huge.us("triton_kernel") == pytest.approx(huge.us("baseline"), rel=0.3)
