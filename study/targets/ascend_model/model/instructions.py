"""Turns recorded hardware instructions into events. Bit fields follow the vendor library's packing."""

from __future__ import annotations

import functools
import math
import re
from dataclasses import dataclass
from typing import Literal

import numpy as np

from study.targets.ascend_model.model.events import (
    BLOCK_BYTES,
    LINE_BYTES,
    REPEAT_BYTES,
    Barrier,
    Copy,
    Event,
    Pipe,
    PipeFlag,
    ScalarKind,
    ScalarWork,
    Transfer,
    Vector,
)
from study.targets.ascend_model.model.ir import NotModelled
from study.targets.ascend_model.model.library import Instruction

_PIPES: dict[int, Pipe] = {0: "scalar", 1: "vector", 4: "load", 5: "store"}
_ALL_PIPES = 6
_COUNT_MODE_BIT = 56
_BANK_GROUPS = 16
_REGISTER_ACCESSES = re.compile(
    r"[GS]ET\.CTRL|SBITSET[01]|MOVEMASK|MOVEVA|SET\.(MOV\.PAD\.VAL|CMPMASK)|GET\.(MAX\.MIN\.CNT|ACC\.VAL|RSVD\.CNT)"
)


@dataclass(frozen=True)
class _Form:
    """How to decode a vector instruction, and the family that prices it."""

    family: str
    configuration: int  # which operand holds the repeat count and the strides
    stride_fields: tuple[tuple[int, int], ...] = ()  # first bit and width of each block stride


# These combine a repeat's lanes, so an idle block saves them nothing.
_ACROSS_LANES = ("reduce", "partial_reduce", "compress")
_TWO_SOURCES = ((0, 8), (8, 8), (16, 8))
_ONE_SOURCE = ((0, 16), (16, 16))
_FORMS = {
    mnemonic: form
    for mnemonics, form in {
        "VADD VSUB VMUL VMIN VMAX VAND VOR": _Form("binary", 3, _TWO_SOURCES),
        "VDIV": _Form("divide", 3, _TWO_SOURCES),
        "VSEL": _Form("select", 3, _TWO_SOURCES),
        "VCMPV": _Form("compare", 3, _TWO_SOURCES),
        "VADDS VMULS VMINS VMAXS VSHL VSHR VCMPVS": _Form("unary", 3, _ONE_SOURCE),
        "VNOT VABS VRELU VCOPY": _Form("unary", 2, _ONE_SOURCE),
        "MOVEV VBRCB": _Form("unary", 2, _ONE_SOURCE[:1]),
        "VEXP": _Form("exponential", 2, _ONE_SOURCE),
        "VLN VSQRT VRSQRT VREC": _Form("special", 2, _ONE_SOURCE),
        "VCONV": _Form("convert", 2, _ONE_SOURCE),
        "VCADD VCMAX VCMIN": _Form("reduce", 2),
        "VCGADD VCGMAX VCGMIN VCPADD": _Form("partial_reduce", 2),
        "VREDUCEv2": _Form("compress", 3),
        "VGATHER": _Form("gather", 2),
        "VNCHWCONV": _Form("transpose", 2),
        "VBS32 VMRGSORT": _Form("sort", 3),
    }.items()
    for mnemonic in mnemonics.split()
}


@dataclass(frozen=True)
class Caller:
    """The library call that issued an instruction. `elements` is the size of its largest operand."""

    function: str
    line: int
    site: int
    elements: int


@functools.cache
def scalar_kind(name: str) -> ScalarKind | None:
    """The kind of a scalar instruction whose cost does not depend on its operands, or else None."""
    if name in ("LOAD.UB", "STORE.UB"):
        return "ub_access"
    return "operation" if _REGISTER_ACCESSES.fullmatch(name) else None


def decode(record: Instruction, caller: Caller) -> Event:
    """Any instruction but a scalar access to global memory, whose cost depends on the cache."""
    name, operands, line = record.name, record.operands, caller.line
    if kind := scalar_kind(name):
        return ScalarWork(line, kind)
    if name == "BARRIER" and (operands[0] in _PIPES or operands[0] == _ALL_PIPES):
        return Barrier(line, _PIPES.get(operands[0], "all"))
    if name in ("SET.FLAG.IMM", "WAIT.FLAG.IMM") and operands[0] in _PIPES and operands[1] in _PIPES:
        action: Literal["set", "wait"] = "set" if name.startswith("SET") else "wait"
        return PipeFlag(line, action, _PIPES[operands[0]], _PIPES[operands[1]], operands[2])
    if name.startswith("MOV.UB.TO.UB"):
        return Copy(line, _field(operands[2], 4, 12), _field(operands[2], 16, 16) * BLOCK_BYTES)
    if name.startswith(("MOV.OUT.TO.UB.ALIGN", "MOV.UB.TO.OUT.ALIGN")):
        return _transfer(record, caller)
    mnemonic = name.removeprefix("S.").partition(".")[0]
    if mnemonic in _FORMS:
        return _vector(record, mnemonic, caller)
    raise NotModelled(f"line {line}: the model does not know the instruction {name} (in {caller.function})")


def bursts(record: Instruction) -> tuple[np.ndarray, int]:
    """Where each burst of a transfer starts in global memory, and the bytes in one."""
    target, source, configuration, gaps = record.operands[:4]
    size = _field(configuration, 16, 21)
    address, gap = (source, _field(gaps, 0, 32)) if _is_load(record) else (target, gaps >> 32)
    return address + np.arange(_field(configuration, 4, 12)) * (size + gap), size


def _is_load(record: Instruction) -> bool:
    return record.name.startswith("MOV.OUT")


def _field(word: int, first_bit: int, width: int) -> int:
    return word >> first_bit & (1 << width) - 1


def _transfer(record: Instruction, caller: Caller) -> Transfer:
    starts, size = bursts(record)
    moved = (-(-(starts + size) // BLOCK_BYTES) - starts // BLOCK_BYTES) * BLOCK_BYTES
    misaligned = moved[starts % LINE_BYTES != 0].sum() if size >= LINE_BYTES else 0
    pipe: Literal["load", "store"] = "load" if _is_load(record) else "store"
    atomic = pipe == "store" and _field(record.control, 6, 3) != 0
    adjacent = len(starts) > 1 and bool(starts[1] - starts[0] < size + BLOCK_BYTES)
    sizes = len(starts), size, int(moved.sum()), int(misaligned)
    return Transfer(caller.line, pipe, caller.site, *sizes, atomic, adjacent)


@functools.cache
def _element_bytes(name: str) -> int:
    """The widest type in a name such as VCONV.bf162f32.v220."""
    return max(int(bits) for bits in re.findall(r"[fsub](8|16|32|64)", name)) // 8


def _vector(record: Instruction, mnemonic: str, caller: Caller) -> Vector:
    form, size = _FORMS[mnemonic], _element_bytes(record.name)
    word, lanes = record.operands[form.configuration], REPEAT_BYTES // size
    repeats, ragged = word >> 56, False
    if mnemonic == "VREDUCEv2":
        repeats = repeats << 8 | _field(word, 0, 8)
    if mnemonic == "VMRGSORT":
        merged = sum(_field(record.operands[2], 16 * run, 16) for run in range(4)) * _field(word, 0, 8)
        repeats = math.ceil(merged / 32)
    if form.family in ("transpose", "sort") or mnemonic in ("VBRCB", "VCMPV", "VCMPVS"):
        elements = repeats * lanes  # these ignore the mask
    elif _field(record.control, _COUNT_MODE_BIT, 1):
        count = _field(record.mask, 0, 64)
        rows = repeats if mnemonic in ("VCOPY", "VREDUCEv2") else 1
        elements, repeats = rows * count, rows * math.ceil(count / lanes)
        ragged = form.stride_fields == _TWO_SOURCES and count % lanes != 0
    else:
        elements = repeats * _field(record.mask, 0, min(lanes, 128)).bit_count()
    blocks = math.ceil(elements * size / (BLOCK_BYTES * max(repeats, 1)))
    strides = [_field(word, *field) or 1 for field in form.stride_fields]
    groups = _BANK_GROUPS // max((math.gcd(stride, _BANK_GROUPS) for stride in strides), default=1)
    used_bytes = min(elements, caller.elements) * size
    per_bank = max(1, math.ceil(blocks / groups))
    busy_share = 1.0 if form.family in _ACROSS_LANES else blocks * BLOCK_BYTES / REPEAT_BYTES
    family = "pick" if form.family == "compress" and blocks == 1 else form.family
    return Vector(caller.line, family, repeats, used_bytes, ragged, per_bank, busy_share)
