import dataclasses
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import torch

from study.targets.ascend_model.toolchain.compiler import Compiler
from study.targets.memory import GUARD_BYTES, whole_storage
from study.targets.protocol import CellFailure, DoesNotFit, NotCompiled
from tests.study.placing import place_all
from tests.study.targets.ascend_model.plans import STORE, plan_of


def interpreted(compiler, plan, values=None):
    values = torch.arange(48.0) if values is None else values
    tensors = place_all(plan, {"src": values, "dst": torch.zeros_like(values)})
    compiler.interpret(plan, tensors)
    return tensors["dst"]


@pytest.fixture(scope="module")
def compiler():
    return Compiler("Ascend910_9382")


def test_final_ir_calls_the_library_and_keeps_source_lines(compiler):
    ir = compiler.compile(plan_of(STORE))
    assert "load_gm_to_ubuf_1d_float" in ir.text
    assert re.search(r'"func.call".*store_ubuf_to_gm_1d_float.*"kernel.py":14:', ir.generic)
    assert compiler.library_bitcode.is_file()
    assert compiler.versions == {"triton-ascend": "3.2.0", "ascendnpu-ir": "1.2.0"}


def test_arguments_are_specialized_as_in_a_launch(compiler):
    plain = compiler.compile(plan_of(STORE))
    awkward = compiler.compile(plan_of(STORE, scalars={"n": 47, "step": 3}))
    assert plain.parameters == ("src_ptr", "dst_ptr", "n")
    assert awkward.parameters == ("src_ptr", "dst_ptr", "n", "step")
    assert plain.text.count("tt.divisibility") == awkward.text.count("tt.divisibility") + 1


def test_hash_ignores_name_and_lines_but_not_code(compiler):
    plan = plan_of(STORE)
    moved = dataclasses.replace(plan, kernel="load", source="\n\n" + plan.source.replace("copy", "load"))
    with ThreadPoolExecutor(3) as pool:
        first, second, third = pool.map(compiler.compile, [plan, moved, plan_of("x += 1", STORE)])
    assert first.code_hash == second.code_hash != third.code_hash


def test_options_reach_the_compiler(compiler):
    loop = (
        "for i in range(n):",
        "    tl.store(dst_ptr + i * TILE + at, tl.load(src_ptr + i * TILE + at) * 2)",
    )
    on, off = (compiler.compile(plan_of(*loop, options={"multibuffer": flag})) for flag in (True, False))
    assert on.code_hash != off.code_hash
    with pytest.raises(NotCompiled, match="no_such_option"):
        compiler.compile(plan_of(STORE, options={"no_such_option": 1}))


def test_only_ub_overflow_does_not_fit(compiler):
    with pytest.raises(DoesNotFit, match="262,144 bytes, and the chip has 196,608"):
        compiler.compile(plan_of(STORE, n=65536, tile=65536))
    with pytest.raises(NotCompiled, match=r"nothing is not defined.*x \+= nothing") as refusal:
        compiler.compile(plan_of("x += nothing", STORE))
    assert not isinstance(refusal.value, DoesNotFit)


@pytest.mark.parametrize("home", ["", "tl."])
def test_slices_compile_and_interpret(compiler, home):
    plan = plan_of(
        f"head = {home}extract_slice(x, (0,), (8,), (1,))",
        f"x = {home}insert_slice(x, head, (16,), (8,), (1,))",
        STORE,
    )
    expected = torch.arange(48.0).view(2, 24)
    expected[:, 16:] = expected[:, :8]
    assert compiler.compile(plan).text
    assert torch.equal(interpreted(compiler, plan), expected.flatten())


def test_ascends_other_operations_work_from_their_newer_home(compiler):
    plan = plan_of(
        "for _ in range(n // 24):",
        "    x += extension.get_element(x, (1,))",
        "x = tl.gather(x, TILE - 1 - tl.arange(0, TILE), 0)",
        STORE,
    )
    plan = dataclasses.replace(
        plan, source=f"from triton.language.extra.cann import extension\n{plan.source}"
    )
    expected = torch.arange(48.0).view(2, 24)
    assert compiler.compile(plan).text
    assert torch.equal(interpreted(compiler, plan), (expected + 3 * expected[:, 1:2]).flip(1).flatten())


def test_a_slice_outside_its_tensor_is_refused(compiler):
    with pytest.raises(CellFailure, match=r"line 14.*leaves an axis of 24"):
        interpreted(compiler, plan_of("extract_slice(x, (20,), (8,), (1,))"))


def test_bfloat16_arithmetic_rounds_as_torch_does(compiler):
    values = torch.randn(48, generator=torch.Generator().manual_seed(0)).bfloat16()
    plan = plan_of("x = tl.where(x > 0, x * x, (x.to(tl.float32) / 3).to(x.dtype))", STORE, dtype="bfloat16")
    assert torch.equal(interpreted(compiler, plan, values), torch.where(values > 0, values**2, values / 3))


def test_writes_to_guard_bands_come_back(compiler):
    written = interpreted(compiler, plan_of("tl.store(dst_ptr - 1, 7.0)"))
    assert whole_storage(written)[GUARD_BYTES // 4 - 1] == 7


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("tl.store(dst_ptr + at + 100000, x)", "far outside its buffers"),
        ("tl.load(src_ptr - 100000)", "far outside its buffers"),
        ("__import__('ctypes').string_at(0)", "crashed .Segmentation fault"),
    ],
)
def test_a_wild_kernel_costs_only_itself(compiler, line, reason):
    with pytest.raises(CellFailure, match=reason):
        interpreted(compiler, plan_of(line))
    assert torch.equal(interpreted(compiler, plan_of(STORE)), torch.arange(48.0))


def test_a_hang_is_cut_short():
    with pytest.raises(CellFailure, match="more than 1 s to interpret"):
        interpreted(Compiler("Ascend910_9382", timeout_s=1), plan_of("__import__('time').sleep(600)"))


def test_the_users_folder_and_shell_change_nothing(compiler, tmp_path, monkeypatch):
    folder = tmp_path / "我的 kernels"
    (folder / "analysis").mkdir(parents=True)
    for name in ("study.py", "numpy.py", "triton.py", "analysis/__init__.py"):
        (folder / name).write_text("raise SystemExit('imported from the current folder')")
    plan = plan_of("x += 2  # 加二", STORE)
    expected = compiler.compile(plan)
    monkeypatch.chdir(folder)
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    for name, value in {"PYTHONPATH": folder, "TRITON_ALL_BLOCKS_PARALLEL": 1, "TRITON_INTERPRET": 1}.items():
        monkeypatch.setenv(name, str(value))
    elsewhere = Compiler("Ascend910_9382")
    assert elsewhere.compile(plan) == expected
    assert torch.equal(interpreted(elsewhere, plan), torch.arange(48.0) + 2)
    assert not list(folder.glob("ablate-*"))


def test_no_worker_or_file_outlives_a_killed_parent(tmp_path):
    started = tmp_path / "started"
    script = f"""
import dataclasses
from study.targets.ascend_model.toolchain.compiler import Compiler
from tests.study.targets.ascend_model.plans import plan_of
hang = "import subprocess; subprocess.run('touch {started}; sleep 600', shell=True)"
Compiler("Ascend910_9382").compile(dataclasses.replace(plan_of(), source=hang))
"""
    variables = os.environ | {"TMPDIR": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    parent = subprocess.Popen([sys.executable, "-c", script], env=variables)
    while not started.exists():
        assert parent.poll() is None
        time.sleep(0.05)
    family = psutil.Process(parent.pid).children(recursive=True)
    assert len(family) >= 3
    parent.kill()
    parent.wait()
    for _ in range(400):
        if not (left := [process for process in family if is_alive(process)]):
            break
        time.sleep(0.05)
    assert not left
    assert list(tmp_path.iterdir()) == [started]


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
