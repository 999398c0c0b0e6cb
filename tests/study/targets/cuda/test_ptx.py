"""Triton compiles for a named architecture with no GPU, but not in a process that interprets."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = """
import dataclasses, json, triton
from triton.backends.compiler import GPUTarget
from study.targets.cuda import ptx
from kernels import elementwise
from variants.running import load_kernel

def describe(plan):
    source = triton.compiler.ASTSource(
        load_kernel(plan.source, plan.kernel),
        {"x_ptr": "*fp32", "out_ptr": "*fp32", "BLOCK": "constexpr"},
        plan.constants,
        {(i,): [["tt.divisibility", 16]] for i in (0, 1)},
    )
    kernel = triton.compile(source, GPUTarget("cuda", 90, 32), dict(plan.options))
    facts = {f.name: f.value for f in ptx.access_facts(kernel.asm["ptx"])}
    return {"hash": ptx.code_hash(kernel), "opcodes": ptx.instruction_counts(kernel.asm["ptx"]), **facts}

plain = elementwise()
commented = plain.source.replace("    x =", "    # a comment\\n\\n    x =")
print(json.dumps({
    "plain": describe(plain),
    "renamed": describe(elementwise(name="add")),
    "moved": describe(dataclasses.replace(plain, source=commented)),
    "changed": describe(elementwise(result="x + 2")),
    "more_warps": describe(elementwise(num_warps=32)),
    "dependent": describe(elementwise(launch_pdl=True)),
}))
"""


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    script = tmp_path_factory.mktemp("ptx") / "describe.py"
    script.write_text(SCRIPT)
    here = Path(__file__).parent
    path = os.pathsep.join([str(here), str(here.parents[3]), os.environ.get("PYTHONPATH", "")])
    env = {**os.environ, "TRITON_INTERPRET": "0", "PYTHONPATH": path}
    return json.loads(subprocess.check_output([sys.executable, script], env=env))


@pytest.mark.parametrize("variant", ["renamed", "moved"])
def test_the_hash_ignores_names_and_line_numbers(compiled, variant):
    assert compiled[variant]["hash"] == compiled["plain"]["hash"]


@pytest.mark.parametrize("variant", ["changed", "more_warps", "dependent"])
def test_the_hash_follows_code_and_options(compiled, variant):
    assert compiled[variant]["hash"] != compiled["plain"]["hash"]


def test_instructions_are_counted_by_opcode(compiled):
    opcodes = compiled["plain"]["opcodes"]
    assert opcodes["ld.global.v4.b32"] == 2 and opcodes["ret"] == 1
    assert all("." in opcode or opcode == "ret" for opcode in opcodes)


def test_accesses_are_counted_with_their_sizes(compiled):
    assert (compiled["plain"]["global_loads"], compiled["plain"]["mean_load_size"]) == (2, 16)
    assert (compiled["more_warps"]["global_stores"], compiled["more_warps"]["mean_store_size"]) == (1, 4)
