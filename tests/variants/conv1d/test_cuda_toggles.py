"""What each CUDA toggle changes in the code compiled for an H100. No GPU is needed."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from variants import causal_conv1d_update
from variants.conv1d.fastest import FASTEST_ON_CUDA, OVERLAP
from variants.errors import UnsupportedInput

# Triton does not compile in a process that interprets.
COMPILE = """
import json, sys, triton
from triton.backends.compiler import GPUTarget
from variants.family.grid import make_cell
from variants.conv1d import FAMILY
from variants.conv1d.workloads import Workload
from variants.running import load_kernel
from variants.family.planning import Machine, candidate_plans

def ptx(cell, seqlen=1):
    workload = Workload(seqlen=seqlen)
    plan = next(candidate_plans(FAMILY, workload, make_cell(FAMILY, cell), Machine("cuda", 132)))
    types = {b.parameter: "*i32" if b.name == "indices" else "*bf16" for b in plan.buffers}
    types |= dict.fromkeys(plan.scalars, "i32") | dict.fromkeys(plan.constants, "constexpr")
    aligned = {(i,): [["tt.divisibility", 16]] for i in range(len(plan.buffers))}
    source = triton.compiler.ASTSource(load_kernel(plan.source, plan.kernel), types, plan.constants, aligned)
    return triton.compile(source, GPUTarget("cuda", 90, 32), dict(plan.options)).asm["ptx"]

print(json.dumps({name: ptx(*cell) for name, cell in json.loads(sys.argv[1]).items()}))
"""
PLAIN = ("cat", "align", "narrow", "late_store", "in_order")
CELLS = {
    "aligned": [("cat", "align")],
    "plain": [PLAIN],
    "fastest": [PLAIN + OVERLAP],
    "four tokens": [PLAIN, 4],
    "masked": [(*FASTEST_ON_CUDA, "branchless")],
}
MEMORY_INSTRUCTION = r"\b(?:ld|st|prefetch)\.\S*(?:global|shared)\S*|griddepcontrol\.\w+|shfl\S*"


@pytest.fixture(scope="module")
def code():
    output = subprocess.check_output(
        [sys.executable, "-c", COMPILE, json.dumps(CELLS)],
        env={**os.environ, "TRITON_INTERPRET": "0"},
        cwd=Path(__file__).parents[3],
    )
    return {name: re.findall(MEMORY_INSTRUCTION, ptx) for name, ptx in json.loads(output).items()}


@pytest.mark.parametrize(
    ("cell", "accesses"),
    [
        ("aligned", {"ld.global.v4.b32", "st.global.v4.b32"}),
        ("plain", {"ld.global.v4.b32", "ld.global.v2.b32", "st.global.v2.b32"}),
    ],
)
def test_all_but_the_index_moves_in_vectors_and_is_rearranged_in_registers(code, cell, accesses):
    assert set(code[cell][1:]) == accesses


def test_a_thread_moves_four_tokens_of_x_and_of_the_output_in_one_access_each(code):
    wide = [instruction[:2] for instruction in code["four tokens"] if ".v4." in instruction]
    assert wide == ["ld", "ld", "st", "st"]  # x and the weights; the output, and a padded row's


def test_branchless_has_one_store_of_the_output_and_evict_marks_only_the_states(code):
    stores = [instruction for instruction in code["masked"] if instruction.startswith("st")]
    assert ["evict_first" in instruction for instruction in stores] == [False, True, True, True]
    assert all(instruction.endswith("v2.b32") for instruction in stores)


def test_late_store_puts_every_load_before_the_first_store(code):
    def verbs(cell):
        return "".join(instruction[0] for instruction in code[cell])

    assert "sl" in verbs("aligned").strip("s")
    assert "sl" not in verbs("plain").strip("s")


def test_only_hints_come_before_the_wait_and_everything_is_read_after_it(code):
    wait = code["fastest"].index("griddepcontrol.wait")
    assert set(code["fastest"][:wait]) == {"prefetch.global.L2", "ld.volatile.global.b32"}
    assert code["fastest"][wait + 1] == "griddepcontrol.launch_dependents"
    assert sorted(code["fastest"][wait + 2 :]) == sorted(code["plain"])


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs the interpreter")
def test_dependent_launch_is_refused_by_name_where_there_is_none():
    state = torch.ones(1, 16, 3)
    with pytest.raises(UnsupportedInput, match="compute capability"):
        causal_conv1d_update(torch.zeros(1, 16), state, torch.ones(16, 4), toggles={"pdl"})
    assert state.eq(1).all()
