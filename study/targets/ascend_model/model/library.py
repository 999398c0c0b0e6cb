"""The vendor's library of vector operations, run on this machine to see which instructions a call issues.

The bitcode is retargeted to the host. Every hardware instruction, and every scalar access to UB or global
memory, appends a record instead of being performed. Faulty input can crash the process.
"""

from __future__ import annotations

import ctypes
import functools
import hashlib
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import llvmlite.binding as llvm
import numpy as np

from study.targets.ascend_model.model.bitcode import TYPES, Symbols, cached_parts
from study.targets.ascend_model.model.ir import NotModelled
from study.targets.ascend_model.model.views import View

_ENTRY = "_mlir_ciface_"
_OPERANDS = 5
_WORDS = 4 + _OPERANDS  # in a record: the instruction's number, CTRL, MASK0, MASK1 and the operands
_PARAMETERS = 16
_MAX_RECORDS = 1 << 22
_SYMBOL = re.compile(r"@([\w.$]+)")
_POINTER = r"ptr addrspace\((?P<space>[16])\) (?P<address>%[\w.]+|null)"
_LOAD = re.compile(rf"(?P<result>%[\w.]+) = load (?:volatile )?(?P<type>[^,]+), {_POINTER}.*")
_PLAIN_LOAD = re.compile(r"(?P<head>(?P<result>%[\w.]+) = load [^,]+, ptr )(?P<address>%[\w.]+)")
_STORE = re.compile(rf"store [^,]+, {_POINTER}.*")
_LINKAGE = re.compile(r"^define (?:(?:dso_local|linkonce_odr|weak_odr|weak|internal) )*")
# UB address 0 is real, so the library spells its null pointer as -1 in an address space of its own.
_NULL = "addrspacecast (ptr addrspace(10) inttoptr (i64 -1 to ptr addrspace(10)) to ptr addrspace(6))"
_SCALAR_ACCESSES = {"LOAD.GM": "load.1", "LOAD.UB": "load.6", "STORE.GM": "store.1", "STORE.UB": "store.6"}

# `state` holds the log's address, its capacity and its length, then the registers CTRL, MASK0 and MASK1.
_RECORDER = f"""
@state = global [6 x i64] zeroinitializer
define internal void @record(i64 %w0, {", ".join(f"i64 %w{4 + i}" for i in range(_OPERANDS))}) noinline {{
  %log = load ptr, ptr @state
  %capacity = load i64, ptr getelementptr (i64, ptr @state, i64 1)
  %length = load i64, ptr getelementptr (i64, ptr @state, i64 2)
  {"".join(f"%w{i} = load i64, ptr getelementptr (i64, ptr @state, i64 {2 + i}) " for i in (1, 2, 3))}
  %longer = add i64 %length, 1
  store i64 %longer, ptr getelementptr (i64, ptr @state, i64 2)
  %slot = urem i64 %length, %capacity
  {"".join(f"%p{i} = getelementptr [{_WORDS} x i64], ptr %log, i64 %slot, i64 {i} " for i in range(_WORDS))}
  {"".join(f"store i64 %w{i}, ptr %p{i} " for i in range(_WORDS))}
  ret void
}}
"""
# The bitcode is unoptimized and has dead loads through null pointers, which `readable` diverts. No float's
# value is ever used, so the conversions that a host may lack can return anything.
_HOST_SUPPORT = """
@zeros = internal constant [64 x i64] zeroinitializer
define internal ptr @readable(ptr %p) {
  %null = icmp ult ptr %p, inttoptr (i64 4096 to ptr)
  %r = select i1 %null, ptr @zeros, ptr %p
  ret ptr %r
}
define float @__extendhfsf2(half %x) { ret float 0.0 }
define half @__truncsfhf2(float %x) { ret half 0.0 }
define half @__truncsfbf2(float %x) { ret half 0.0 }
"""
# The few instructions that are also performed, since the library relies on their effects.
_EMULATED = {
    "GET.CTRL": "%r = load i64, ptr getelementptr (i64, ptr @state, i64 3) ret i64 %r",
    "SET.CTRL": "store i64 %a0, ptr getelementptr (i64, ptr @state, i64 3) ret void",
    "MOVEMASK": "%p = getelementptr i64, ptr getelementptr (i64, ptr @state, i64 4), i64 %a0 "
    "store i64 %a1, ptr %p ret void",
    "SBITSET0": "%b = shl i64 1, %a1 %n = xor i64 %b, -1 %r = and i64 %a0, %n ret i64 %r",
    "SBITSET1": "%b = shl i64 1, %a1 %r = or i64 %a0, %b ret i64 %r",
}


class Instruction(NamedTuple):
    """One instruction, with the registers as it found them. Floats and addresses in UB read as 0."""

    name: str
    control: int
    mask: int
    operands: Sequence[int]


class Library:
    def __init__(self, bitcode: Path) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        self._bitcode = bitcode.read_bytes()
        self._key = hashlib.sha256(self._bitcode + Path(__file__).read_bytes()).hexdigest()
        self._engines: list[llvm.ExecutionEngine] = []
        self._entries: dict[str, tuple[Callable[..., None], ctypes.Array[ctypes.c_int64], list[str]]] = {}
        self._log = np.empty((1 << 14, _WORDS), np.uint64)

    @functools.cached_property
    def _symbols(self) -> Symbols:
        return Symbols(self._bitcode)

    def prepare(self, called: Iterable[str]) -> None:
        """Build the functions that a kernel calls, or take them from an earlier run. They share helpers."""
        functions = sorted(set(called) - set(self._entries))
        if not functions:
            return
        key = repr([self._key, llvm.get_process_triple(), functions]).encode()
        built = cached_parts(key, lambda: _Build(self._symbols, functions).parts())
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly("", llvm.create_context()), _machine())
        engine.add_object_file(llvm.ObjectFileRef.from_data(built.read("code")))
        engine.finalize_object()
        self._engines.append(engine)
        state = (ctypes.c_int64 * 6).from_address(engine.get_global_value_address("state"))
        signature, names = ctypes.CFUNCTYPE(None, ctypes.c_void_p), built.read("names").decode().split()
        for function in functions:
            self._entries[function] = signature(engine.get_function_address(f"call.{function}")), state, names

    def call(self, function: str, arguments: Sequence[View | int]) -> bytes:
        """The log of one call. Trailing parameters that the IR leaves out are 0, or an empty memref."""
        words = [0] * (2 * _PARAMETERS)
        for position, argument in enumerate(arguments):
            if isinstance(argument, View):
                words[position] = len(words) - _PARAMETERS
                words += [argument.base, argument.base, argument.offset, *argument.sizes, *argument.strides]
            else:
                words[position] = argument
        entry, state, _ = self._entries[function]
        while True:
            state[:] = [self._log.ctypes.data, len(self._log), 0, 0, -1, -1]
            entry((ctypes.c_int64 * len(words))(*words))
            if state[2] <= len(self._log):
                break
            if state[2] > _MAX_RECORDS:
                raise NotModelled(f"one call of {function} issues more than {_MAX_RECORDS:,} instructions")
            self._log = np.empty((state[2], _WORDS), np.uint64)
        return self._log[: state[2]].tobytes()

    def instructions(self, function: str, log: bytes) -> list[Instruction]:
        names, rows = self._entries[function][2], np.frombuffer(log, np.uint64).reshape(-1, _WORDS).tolist()
        return [Instruction(names[row[0]], row[1], row[2] | row[3] << 64, row[4:]) for row in rows]


open_library = functools.cache(Library)


def _machine() -> llvm.TargetMachine:
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(opt=0)


class _Build:
    """Some functions as the host's object code, and the names of the instructions that they record."""

    def __init__(self, symbols: Symbols, functions: Sequence[str]) -> None:
        if absent := [name for name in functions if _ENTRY + name not in symbols]:
            raise NotModelled(f"the kernel calls {absent[0]}, which the vendor's vector library lacks")
        self._names: list[str] = []
        self._texts = [symbols[TYPES], _RECORDER, _HOST_SUPPORT, *self._closure(symbols, functions)]
        self._texts += [_caller(function, symbols[_ENTRY + function]) for function in functions]
        for name, hook in _SCALAR_ACCESSES.items():
            self._texts.append(self._instruction(name, hook, "void", [f"ptr addrspace({hook[-1]})"]))

    def parts(self) -> list[tuple[str, str | bytes]]:
        machine, module = _machine(), llvm.parse_assembly("\n".join(self._texts), llvm.create_context())
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(0)))
        return [("code", machine.emit_object(module)), ("names", " ".join(self._names))]

    def _closure(self, symbols: Symbols, functions: Iterable[str]) -> list[str]:
        """The functions and all that they reach, rewritten for the host."""
        waiting = [_ENTRY + function for function in functions]
        parts = {}
        while waiting:
            name = waiting.pop()
            if name in parts:
                continue
            text = symbols[name]
            if text.startswith("define"):
                waiting += _SYMBOL.findall(text)
                text = _retarget(text)
            elif text.startswith("declare") and not re.match(r"llvm\.(?!hivm)", name):
                result = text[: text.index(" @")].split()[-1]
                result = result if result in ("void", "i64") else "ptr"
                hook = name.replace("llvm.hivm.", "hivm.")
                text = self._instruction(name.removeprefix("llvm.hivm."), hook, result, _parameters(text))
            parts[name] = text
        return list(parts.values())

    def _instruction(self, name: str, symbol: str, result: str, types: Sequence[str]) -> str:
        if name not in self._names:
            self._names.append(name)
        body, words = [], ["0"] * _OPERANDS
        for index, kind in enumerate(types[:_OPERANDS]):
            if kind == "ptr addrspace(1)":
                body.append(f"%w{index} = ptrtoint {kind} %a{index} to i64")
                words[index] = f"%w{index}"
            elif kind == "i64":
                words[index] = f"%a{index}"
        body.append(f"call void @record(i64 {self._names.index(name)}, i64 {', i64 '.join(words)})")
        body.append(_EMULATED.get(name, "ret void" if result == "void" else f"ret {result} zeroinitializer"))
        parameters = ", ".join(f"{kind} %a{index}" for index, kind in enumerate(types))
        return f"define internal {result} @{symbol}({parameters}) {{ {' '.join(body)} }}"


def _caller(function: str, definition: str) -> str:
    """LLVM IR for a wrapper that gives every library function the same signature: an array of words.

    Word i is argument i if that is an integer. For a memref, it is where the descriptor starts, counted from
    the end of the first `_PARAMETERS` words. Floats are passed as 1.0.
    """
    body, arguments = [f"%memrefs = getelementptr i64, ptr %words, i64 {_PARAMETERS}"], []
    for index, kind in enumerate(_parameters(definition)):
        body.append(f"%p{index} = getelementptr i64, ptr %words, i64 {index}")
        body.append(f"%w{index} = load {kind if kind[0] == 'i' else 'i64'}, ptr %p{index}")
        if kind == "ptr":
            body.append(f"%m{index} = getelementptr i64, ptr %memrefs, i64 %w{index}")
        arguments.append(f"{kind} " + {"p": f"%m{index}", "i": f"%w{index}"}.get(kind[0], "1.0"))
    body.append(f"call void @{_ENTRY}{function}({', '.join(arguments)}) ret void")
    return f"define void @call.{function}(ptr %words) {{ {' '.join(body)} }}"


def _parameters(function: str) -> list[str]:
    header = function.partition("\n")[0]
    listed = header[header.index("(", header.index("@")) + 1 :]
    return re.findall(r"(?:^|, )(ptr(?: addrspace\(\d+\))?|i\d+|half|bfloat|float|double)", listed)


def _retarget(function: str) -> str:
    header, _, body = function.partition("\n")
    header = _LINKAGE.sub("define internal ", header[: header.rindex(")") + 1])
    body = body.replace("@llvm.hivm.", "@hivm.").replace(_NULL, "inttoptr (i64 -1 to ptr addrspace(6))")
    pointer = r"ptr addrspace(\g<space>) \g<address>"
    zero = r"\g<result> = freeze \g<type> zeroinitializer"
    body = _LOAD.sub(rf"call void @load.\g<space>({pointer}) {zero}", body)
    body = _STORE.sub(rf"call void @store.\g<space>({pointer})", body)
    variables = set(re.findall(r"(%[\w.]+) = alloca", body))

    def guard(load: re.Match[str]) -> str:
        if load["address"] in variables:
            return load[0]
        safe = f"%safe.{load['result'][1:]}"
        return f"{safe} = call ptr @readable(ptr {load['address']}) {load['head']}{safe}"

    return f"{header} {{\n{_PLAIN_LOAD.sub(guard, body)}"
