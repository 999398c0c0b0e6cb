"""The short cuts that tracing takes must change no estimate."""

import pytest

from study.targets.ascend_model import disk_cache
from study.targets.ascend_model.model import bitcode, interpreter, ir, relocation
from study.targets.ascend_model.model.events import ScalarWork
from study.targets.ascend_model.model.library import open_library
from study.targets.ascend_model.model.trace import trace
from study.targets.ascend_model.toolchain.compiler import Compiler
from tests.study.targets.ascend_model.model.launches import estimate, fact

pytestmark = pytest.mark.slow

# A counter in a variable, as later compilers keep one: three trips, of which the nth runs n inner trips.
COUNTING = """\
"builtin.module"() ({
  "func.func"() <{sym_name = "count"}> ({
  ^bb0(%arg0: i32 loc(unknown), %arg1: i32 loc(unknown), %arg2: i32 loc(unknown)):
    %0 = "arith.constant"() <{value = 0 : index}> : () -> index loc("kernel.py":1:0)
    %1 = "arith.constant"() <{value = 1 : index}> : () -> index loc("kernel.py":1:0)
    %2 = "arith.constant"() <{value = 3 : index}> : () -> index loc("kernel.py":1:0)
    %3 = "memref.alloca"() : () -> memref<1xindex> loc("kernel.py":2:0)
    "memref.store"(%1, %3, %0) : (index, memref<1xindex>, index) -> () loc("kernel.py":2:0)
    "scf.for"(%0, %2, %1) ({
    ^bb0(%arg3: index loc(unknown)):
      %4 = "memref.load"(%3, %0) : (memref<1xindex>, index) -> index loc("kernel.py":3:0)
      "scf.for"(%0, %4, %1) ({
      ^bb0(%arg4: index loc(unknown)):
        "hivm.hir.set_mask_norm"() : () -> () loc("kernel.py":9:0)
        "scf.yield"() : () -> () loc("kernel.py":4:0)
      }) : (index, index, index) -> () loc("kernel.py":4:0)
      %5 = "arith.addi"(%4, %1) : (index, index) -> index loc("kernel.py":5:0)
      "memref.store"(%5, %3, %0) : (index, memref<1xindex>, index) -> () loc("kernel.py":5:0)
      "scf.yield"() : () -> () loc("kernel.py":3:0)
    }) : (index, index, index) -> () loc("kernel.py":3:0)
    "func.return"() : () -> () loc("kernel.py":1:0)
  }) {hacc.entry} : () -> () loc("kernel.py":1:0)
}) : () -> () loc(unknown)
"""


def test_a_variable_holds_its_value_and_is_no_access_to_ub():
    traced = trace(ir.parse(COUNTING), [], [], (1,), 48, open_library(Compiler("Ascend910B3").library))
    events = traced.graph.tally({traced.programs[0]: 1})
    assert events[ScalarWork(9, "operation")] == 1 + 2 + 3
    assert {event.kind for event in events} == {"operation"} and not traced.warnings


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("pitch", [0, 1024, 1040])
def test_a_loop_that_is_moved_gives_what_running_it_again_gives(monkeypatch, pitch, masked):
    def traced():
        found = estimate("slabs", 60, pitch=pitch, size=50_000, MASKED=masked, TILE=128)
        return found.timing, found.trace.traffic

    runs = []

    def counted(loop, run, *rest):
        return relocation.RememberedLoop(loop, lambda: runs.append(1) or run(), *rest)

    monkeypatch.setattr(interpreter, "RememberedLoop", counted)
    moved = traced()
    monkeypatch.setattr(
        interpreter, "RememberedLoop", lambda _, run, *rest: lambda nodes: nodes.append(run())
    )
    assert moved == traced()
    assert len(runs) == (1 if pitch == 0 else 60 if masked else 512 // 64 if pitch == 1040 else 1)


def test_a_scalar_that_passes_through_ub_still_steers():
    found = estimate("ragged_stream", 2, compiler="tutorial", lengths="*i32=5,2", TILE=256)
    assert fact(found, "dma_bursts_of_1024_bytes") == (5 + 2) / 2 + 1 and not found.timing.warnings


def test_what_is_built_is_kept(monkeypatch, tmp_path):
    monkeypatch.setattr(disk_cache, "cache_folder", lambda: tmp_path)
    made = iter([[("code", "first")], [("code", "second")]])

    def code(key):
        return bitcode.cached_parts(key, lambda: next(made)).read("code")

    assert [code(b"key"), code(b"key"), code(b"other")] == [b"first", b"first", b"second"]
