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

from study.targets.ascend_model import disk_cache
from study.targets.ascend_model.toolchain import install
from study.targets.ascend_model.toolchain.compiler import Compiler
from study.targets.ascend_model.toolchain.install import find_toolchain
from study.targets.ascend_model.toolchain.pool import WorkerPool
from study.targets.protocol import DoesNotFit, NotCompiled
from tests.study.targets.ascend_model.plans import HEADER, STORE, plan_of
from variants.errors import MissingRequirement

CHIP = "Ascend910_9382"


@pytest.fixture(scope="module")
def compiler():
    return Compiler(CHIP, "released")


def test_final_ir_calls_the_library_and_keeps_source_lines(compiler):
    ir = compiler.compile(plan_of(STORE))
    assert "load_gm_to_ubuf_1d_float" in ir.text
    assert re.search(r'"func.call".*store_ubuf_to_gm_1d_float.*"kernel.py":14:', ir.generic)


def test_the_build_and_its_library_are_named_by_the_compiler_itself(compiler):
    assert (compiler.name, compiler.reconstructed, compiler.warnings) == ("released", False, ())
    assert re.fullmatch(r"1.1.0 \(\S+ 428ab8fdab46 2026-04-30\)", compiler.versions["bishengir-compile"])
    assert compiler.library.name == "meta_op.aiv.bc" and compiler.library.is_file()
    assert 'aiv_bitcode<"meta_op.aiv.bc">' in compiler.compile(plan_of(STORE)).text
    tutorial = Compiler(CHIP, "tutorial")
    assert tutorial.reconstructed and tutorial.versions["triton-adapter-opt"] == "3.2.0rc4"


def another_build(folder, script):
    """The released environment, with a script in front of its back end."""
    released = find_toolchain("released")
    (folder / "bin").mkdir()
    for name in ("lib", "pyvenv.cfg", "bin/python"):
        (folder / name).symlink_to(released.folder / name)
    wrapper = folder / "bin" / "bishengir-compile"
    wrapper.write_text(
        f'#!/bin/sh\n{script}\nexec "{released.packages}/ascendnpuir/bin/{wrapper.name}" "$@"\n'
    )
    wrapper.chmod(0o755)
    return str(folder)


def test_another_build_is_labelled_by_its_version_line_and_its_retreats_are_told(compiler, tmp_path):
    script = """
    [ "$1" = --version ] && { echo 'bishengir-compile 1.2.0 (/usr1/src 0123456789ab 2026-07-29) '; exit; }
    echo '[NOTE] Ub overflow detected; automatically set enable-auto-multi-buffer to false and retrying' >&2
    """
    other = Compiler(CHIP, another_build(tmp_path, script))
    assert other.name == "bishengir-compile 1.2.0 (0123456789ab 2026-07-29)"
    assert "not validated with bishengir-compile 1.2.0" in other.warnings[0]
    assert not compiler.compile(plan_of(STORE)).warnings
    assert "Two copies of the buffers did not fit" in other.compile(plan_of(STORE)).warnings[0]


@pytest.mark.parametrize(
    ("build", "is_the_readmes"), [("8796a8ac1508 2026-07-29", False), ("01ceb3ba84cb 2026-08-31", True)]
)
def test_the_newest_back_end_runs_and_is_labelled_by_its_build(build, is_the_readmes, tmp_path, monkeypatch):
    """The download is a script in front of the released back end, with a library folder of its own."""
    released, newest = find_toolchain("released"), install.Environment(tmp_path)
    files = tmp_path / "lib/python3.11/site-packages/ascendnpuir"
    (files / "bin").mkdir(parents=True)
    (record := files.with_name("ascendnpu_ir-1.2.0.dist-info")).mkdir()
    (record / "RECORD").touch()
    (files / "bin/bishengir-opt").symlink_to(released.back_end_files / "bin/bishengir-opt")
    (files / "bin/bishengir-compile").write_text(
        f"""#!/bin/sh
        [ "$1" = --version ] && {{ echo 'bishengir-compile 1.2.0 (/usr1/src {build})'; exit; }}
        echo 'automatically set only-in-the-newest to false' >&2
        exec "{released.back_end_files}/bin/bishengir-compile" "$@"
        """
    )
    (files / "bin/bishengir-compile").chmod(0o755)
    by_version = {"1.1.0": released, "1.2.0": newest}
    monkeypatch.setattr(install, "_installed", lambda download, _: by_version[download.pins["ascendnpu-ir"]])
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    compiler = Compiler(CHIP, "1.2.0")
    assert (compiler.name, compiler.reconstructed) == (f"bishengir-compile 1.2.0 ({build})", False)
    assert (compiler.versions["triton-ascend"], compiler.versions["ascendnpu-ir"]) == ("3.2.0", "1.2.0")
    assert "only-in-the-newest" in compiler.compile(plan_of(STORE)).warnings[0]
    assert compiler.library == files / "lib/meta_op.aiv.bc"
    assert "not validated" in compiler.warnings[-1]
    assert ("README is from a different compiler" in compiler.warnings[0]) != is_the_readmes


def test_a_build_that_cannot_start_is_named(tmp_path):
    with pytest.raises(MissingRequirement, match="does not start: no libz"):
        Compiler(CHIP, another_build(tmp_path, "echo no libz >&2; exit 127"))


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
    with pytest.raises(NotCompiled, match=r"^line 14: .*nothing is not defined.*x \+= nothing") as refusal:
        compiler.compile(plan_of("x += nothing", STORE))
    assert not isinstance(refusal.value, DoesNotFit)


def test_an_overflow_says_when_one_copy_would_fit(compiler):
    loop = (
        "for i in range(n):",
        "    tl.store(dst_ptr + i * TILE + at, tl.load(src_ptr + i * TILE + at) + 1)",
    )
    with pytest.raises(DoesNotFit, match=r"Two copies of the buffers did not fit.*multibuffer=False"):
        compiler.compile(plan_of(*loop, tile=48000))
    with pytest.raises(DoesNotFit, match=r"line 15: 800,000 bytes \(2 of 50000 f32, two copies\)[^.]*$"):
        compiler.compile(plan_of(*loop, tile=50000))


def test_an_overflow_names_the_line_whose_buffers_are_padded(compiler):
    lines = (
        "square = tl.load(src_ptr + tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :])",
        "tall = tl.permute(tl.reshape(square, (1, 4096)), (1, 0))",
        "tl.store(dst_ptr, tl.sum(tl.reshape(tall, (4096,)), 0))",
    )
    with pytest.raises(
        DoesNotFit, match=r"line 15: 262,144 bytes \(2 of 64×64×1 f32, padded 8-fold\)"
    ) as why:
        compiler.compile(plan_of(*lines))
    # No argument sizes these tiles, so nothing smaller was tried.
    assert "Try tiles 1/2 the size" in str(why.value) and "Padding comes from" in str(why.value)


def test_an_overflow_inside_tritons_own_function_names_the_users_line_and_a_size_that_fits(compiler):
    line = "tl.store(dst_ptr, tl.argmax(x, 0).to(tl.float32))"
    with pytest.raises(DoesNotFit) as refusal:
        compiler.compile(plan_of(line, n=100_000, tile=131072))
    assert set(re.findall(r"line (\d+)", str(refusal.value))) == {"13", "14"}
    tile = int(re.findall(r"It fits with TILE=(\d+)", str(refusal.value))[0])
    compiler.compile(plan_of(line, n=100_000, tile=tile))
    with pytest.raises(DoesNotFit):
        compiler.compile(plan_of(line, n=100_000, tile=2 * tile))


def test_an_overflow_shrinks_a_block_before_a_larger_size_of_the_problem(compiler):
    source = HEADER.replace("TILE: tl.constexpr", "TILE: tl.constexpr, DIM: tl.constexpr") + (
        "    square = at[:, None] * DIM + tl.arange(0, DIM)[None, :]\n"
        "    tl.store(dst_ptr + square, tl.load(src_ptr + square))\n"
    )
    with pytest.raises(DoesNotFit, match="It fits with TILE=32:"):
        compiler.compile(plan_of(source=source, constants={"TILE": 64, "DIM": 1024}))


def test_a_refusal_inside_tritons_own_function_names_the_users_line(compiler):
    with pytest.raises(NotCompiled, match=r"^line 14, `x = tl.cumsum\(x > 0, 0\)`: .*cumsum .* booleans"):
        compiler.compile(plan_of("x = tl.cumsum(x > 0, 0)", STORE))


def test_a_crash_of_the_compiler_is_called_one(compiler):
    pairs = plan_of(
        "start, h = src_ptr + tl.program_id(0) * 128 + 64, tl.arange(0, 32)",
        "tl.store(dst_ptr + h, tl.load(start + h * 2) * tl.load(start + h * 2 + 1))",
        STORE,
    )
    with pytest.raises(
        NotCompiled,
        match=r"^the Ascend compiler crashed on this kernel \(Interl.*stride of 2.*before line 15, `tl.st",
    ):
        compiler.compile(pairs)
    with pytest.raises(NotCompiled, match=r"crashed on this kernel \(Segmentation fault\)"):
        compiler.compile(dataclasses.replace(pairs, source="__import__('ctypes').string_at(0)"))


@pytest.mark.parametrize(
    ("imported", "call"),
    [
        ("import triton.language.extra.cann.libdevice as maths", "maths.tan(x)"),
        ("from triton.language.extra.cann import libdevice", "libdevice.tan(x)"),
        ("from vllm.triton_utils import tldevice", "tldevice.tan(x)"),
        ("from triton.language.extra.cann import extension", "x + extension.get_element(x, (1,))"),
        ("from vllm_ascend.ops.triton.triton_utils import get_element", "x + get_element(x, (1,))"),
        ("import vllm_ascend.ops.triton.triton_utils as utils", "x + utils.get_element(x, (1,))"),
    ],
)
def test_ascends_operations_are_found_in_their_other_homes(compiler, imported, call):
    def code(imported, call):
        plan = plan_of(f"x = {call}", STORE)
        return compiler.compile(dataclasses.replace(plan, source=f"{imported}\n{plan.source}")).code_hash

    usual = "libdevice.tan(x)" if "tan" in call else "x + tl.get_element(x, (1,))"
    assert code(imported, call) == code("from triton.language.extra.ascend import libdevice", usual)


def test_a_hang_is_cut_short():
    with pytest.raises(NotCompiled, match="more than 1 s to compile"):
        Compiler(CHIP, timeout_s=1).compile(
            dataclasses.replace(plan_of(), source="__import__('time').sleep(600)")
        )


@pytest.fixture
def compiles(monkeypatch, tmp_path):
    """What the workers are asked, with nothing on disk at first."""
    asked, plain = [], WorkerPool.ask
    monkeypatch.setattr(disk_cache, "cache_folder", lambda: tmp_path)
    monkeypatch.setattr(WorkerPool, "ask", lambda *given: asked.append(given) or plain(*given))
    return asked


def test_a_later_run_compiles_only_what_changed(compiles):
    plan, too_large = plan_of(STORE), plan_of(STORE, tile=65536, options={"multibuffer": False})
    results = []
    for later in (Compiler(CHIP, "released"), Compiler(CHIP, "released")):
        results.append(later.compile(plan))
        with pytest.raises(DoesNotFit):
            later.compile(too_large)
    assert results[0] == results[1] and len(compiles) == 4  # an overflow: also its buffers, and a size

    later.compile(plan_of("x += 1", STORE))
    later.compile(plan_of(STORE, dtype="float16"))
    later.compile(plan_of(STORE, options={"multibuffer": False}))
    Compiler("Ascend910B4", "released").compile(plan)
    Compiler(CHIP, "tutorial").compile(plan)
    assert len(compiles) == 9


def test_a_kernel_that_imports_a_users_file_is_compiled_anew(compiles, tmp_path):
    plan = plan_of("x += STEP", STORE)
    opening = f"import sys; sys.path.append({str(tmp_path)!r}); from mine import STEP\n"
    hashes = set()
    for step in ("1", "22"):
        (tmp_path / "mine.py").write_text(f"import triton.language as tl\nSTEP = tl.constexpr({step})")
        hashes.add(Compiler(CHIP).compile(dataclasses.replace(plan, source=opening + plan.source)).code_hash)
    assert len(hashes) == 2


def test_the_users_folder_and_shell_change_nothing(compiler, tmp_path, monkeypatch):
    folder = tmp_path / "我的 kernels"
    (folder / "analysis").mkdir(parents=True)
    for name in ("study.py", "numpy.py", "triton.py", "analysis/__init__.py"):
        (folder / name).write_text("raise SystemExit('imported from the current folder')")
    plan = plan_of("x += 2  # 加二", STORE)
    expected = compiler.compile(plan)
    monkeypatch.setattr(disk_cache, "cache_folder", lambda: folder)
    monkeypatch.chdir(folder)
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    for name, value in {"PYTHONPATH": folder, "TRITON_ALL_BLOCKS_PARALLEL": 1, "TRITON_INTERPRET": 1}.items():
        monkeypatch.setenv(name, str(value))
    elsewhere = Compiler(CHIP, "released")
    assert elsewhere.compile(plan) == expected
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


def test_sizes_share_a_run_of_the_back_end_only_if_triton_specializes_them_alike(monkeypatch):
    monkeypatch.setattr(disk_cache, "read", lambda _: b"")
    whole, ask = [], WorkerPool.ask

    def noted(pool, source, request):
        if not request["front_end_only"]:
            whole.append(request["arguments"]["n"])
        return ask(pool, source, request)

    monkeypatch.setattr(WorkerPool, "ask", noted)
    fresh = Compiler(CHIP, "released")
    hashes = {n: fresh.compile(plan_of(STORE, n=n)).code_hash for n in (48, 96, 50, 1)}
    assert whole == [48, 50, 1]
    assert hashes[48] == hashes[96] != hashes[1]
