"""The real Ascend compiler, reached through workers in its own environment."""

from __future__ import annotations

import functools
import hashlib
import json
import os
import re
import subprocess
import threading
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from study.targets.ascend_model import disk_cache
from study.targets.ascend_model.lines import name_lines
from study.targets.ascend_model.toolchain.choice import FLAT_LOAD, RELEASED
from study.targets.ascend_model.toolchain.diagnosis import (
    DUMP_FLAGS,
    first_failing_line,
    fitting_size,
    largest_buffers,
)
from study.targets.ascend_model.toolchain.install import BACK_END, FRONT_END, Toolchain, find_toolchain
from study.targets.ascend_model.toolchain.pool import WorkerPool
from study.targets.ascend_output import compile_failure, overflow, shrink_factor
from study.targets.protocol import DoesNotFit, NotCompiled, UnknownOption
from variants.errors import MissingRequirement
from variants.plan import Buffer, Plan

_VALIDATED_COMMIT = "428ab8fdab46"  # ascendnpu-ir 1.1.0, on x86-64 and aarch64 alike
# That build tries a failing compile five times, always with the same result, so this flag stops it. Later
# builds change their flags between tries, and are left to retry.
_NO_RETRY_FLAG = "--enable-tuning-mode=true"
# Warnings, by commit, for builds that are easily taken for another of the same version.
_WARNINGS_BY_COMMIT = {
    "8796a8ac1508": "This is x86-64's 1.2.0, of 2026-07-29. The 1.2.0 column in kernel-ablation's README is "
    "from a different compiler: aarch64's build of 2026-08-31."
}
_LIBRARY_FOLDER = re.compile(r'(?<=_bitcode<")[^"]*/')
_TWO_COPIES = "Two copies of the buffers did not fit in UB"
_SMALLEST_PLAN = Plan(
    "fill",
    "import triton\nimport triton.language as tl\n@triton.jit\n"
    "def fill(out_ptr):\n    tl.store(out_ptr + tl.arange(0, 8), 1.0)\n",
    (1,),
    (Buffer("out", "float32", (8,), (1,)),),
    {},
    {},
)


@dataclass(frozen=True)
class FinalIR:
    text: str  # what the compiler's last stage is handed
    generic: str  # the same in MLIR's generic form; a location "kernel.py":N is line N of the plan's source
    parameters: tuple[str, ...]  # the run-time arguments that remain, in the IR's order
    code_hash: str  # ignores the kernel's name, its line numbers and the order of its constants
    # Like `code_hash`, but the order of the constants counts. It seeds the launch's own error in the draws.
    text_hash: str
    warnings: tuple[str, ...] = ()


class Compiler:
    """Safe to share among threads. `name` is one of `choice.COMPILERS` or an environment's folder."""

    def __init__(self, chip: str, name: str | None = None, timeout_s: float = 300) -> None:
        self._chip = chip
        self._toolchain = toolchain = find_toolchain(name)
        self._version_line = _version_line(toolchain)
        # The version line, less the folder that the vendor built in.
        self.name = toolchain.name or re.sub(r"\(/\S+ ", "(", self._version_line)
        self._validated = _VALIDATED_COMMIT in self._version_line
        self.reconstructed = bool(toolchain.edits)
        self._fingerprint = _fingerprint(toolchain, self._version_line)
        self._workers = WorkerPool(toolchain, timeout_s)
        self._replies: dict[str, dict[str, Any]] = {}
        self._locks: dict[str, threading.Lock] = {}
        # Compiled plans with their replies, under a key that ignores the run-time scalars.
        self._similar_plans: dict[str, list[tuple[Plan, dict[str, Any]]]] = {}

    @property
    def versions(self) -> Mapping[str, str]:
        versions = {
            FRONT_END: self._toolchain.version(FRONT_END),
            BACK_END: self._toolchain.back_end.version(BACK_END),
        }
        if old := self._toolchain.old_front_end:
            versions["triton-adapter-opt"] = old.version(FRONT_END)
        return {**versions, "bishengir-compile": self._version_line.removeprefix("bishengir-compile ")}

    @property
    def warnings(self) -> tuple[str, ...]:
        warnings = [said for commit, said in _WARNINGS_BY_COMMIT.items() if commit in self._version_line]
        if not self._validated:
            warnings.append(
                f"The model was not validated with {self._version_line}. Builds can differ severalfold in "
                f"the code that they emit; --compiler {RELEASED} is the validated one."
            )
        return tuple(warnings)

    @functools.cached_property
    def library(self) -> Path:
        """The vendor's library of vector operations that this compiler links for this chip."""
        where = f"The compiler in {self._toolchain.back_end.folder}"
        try:
            named = re.search(r'#hivm\.aiv_bitcode<"([^"]+)"', self.compile(_SMALLEST_PLAN).text)
        except NotCompiled as error:
            raise MissingRequirement(f"{where} compiles nothing for {self._chip}: {error}") from None
        if not named:
            raise MissingRequirement(
                f"{where} names no library of vector operations, and the model needs one. "
                f"Use {BACK_END} 1.1.0 or later, as --compiler {RELEASED} does."
            )
        return self._toolchain.back_end_files / "lib" / named[1]

    def compile(self, plan: Plan) -> FinalIR:
        """Raises `DoesNotFit` if the unified buffer overflows, and `NotCompiled` for any other refusal."""
        try:
            reply = self._reply(plan, front_end_only=False)
        except DoesNotFit:
            raise self._overflow(plan) from None
        except UnknownOption:
            raise
        except NotCompiled as failure:
            raise NotCompiled(self._with_line(plan, str(failure))) from None
        text, generic, bare = (_LIBRARY_FOLDER.sub("", reply[form]) for form in ("text", "generic", "bare"))
        nameless = re.sub(rf"@{re.escape(plan.kernel)}(?=\(|_infer)", "@", bare)
        code_hash = hashlib.sha256(_inline_constants(nameless).encode()).hexdigest()
        text_hash = hashlib.sha256(nameless.encode()).hexdigest()
        parameters = tuple(reply["parameters"])
        return FinalIR(
            text, generic, parameters, code_hash, text_hash, _dropped_feature_warnings(reply["said"])
        )

    def _overflow(self, plan: Plan) -> DoesNotFit:
        """The error for a plan that overflows UB, with a remedy that further compiles have confirmed.

        Only a family's plan has a `tile`. Its caller goes on to the next tile anyway, so we search for no
        size that fits, and try `multibuffer=False` only if the plan asked for multibuffering.
        """
        request = self._request(plan, front_end_only=False)
        output, remedy = self._cached_reply(plan, request)["error"], ""
        single = replace(plan, options={**plan.options, "multibuffer": False})
        if plan.options.get("multibuffer", not plan.tile) and self._compiles(single):
            remedy = f"{_TWO_COPIES}; with multibuffer=False it compiles"
        if plan.tile:
            return overflow(output, remedy)
        if not remedy and (size := fitting_size(plan, shrink_factor(output), self._compiles)):
            remedy = f"It fits with {size}: cover the rest with a loop, or with more programs"
        dump = self._cached_reply(plan, {**request, "flags": request["flags"] + DUMP_FLAGS})
        return DoesNotFit(f"{overflow(output, remedy)}{largest_buffers(dump.get('error', ''), plan.source)}")

    def _with_line(self, plan: Plan, reason: str) -> str:
        """Adds the user's line to a failure. If the compiler names none, it is found by bisection."""
        if named := re.match(r"line (\d+): ", reason):
            quoted = "" if "`" in reason else f", {_quoted(plan, int(named[1]))}"
            return f"{name_lines(plan.source, [int(named[1])])}{quoted}: {reason[named.end() :]}"
        if reason.startswith("took more than"):
            return reason
        line = first_failing_line(
            plan.source, plan.kernel, lambda source: self._compiles(replace(plan, source=source))
        )
        if line is None:
            return reason
        where = f"line {line}, {_quoted(plan, line)}: look at that line and the values that it uses"
        return f"{reason.removesuffix('.')}. The kernel compiles if it ends before {where}"

    def _compiles(self, plan: Plan) -> bool:
        try:
            self._reply(plan, front_end_only=False)
        except NotCompiled:
            return False
        return True

    def triton_ir(self, plan: Plan) -> tuple[str, tuple[str, ...]]:
        """Triton's own IR in generic form, before any edit, and its parameters. No back end runs."""
        reply = self._replies.get(self._key(plan, self._request(plan, front_end_only=False)), {})
        if "ttir" not in reply:
            reply = self._reply(plan, front_end_only=True)
        return reply["ttir"], tuple(reply["parameters"])

    def _request(self, plan: Plan, front_end_only: bool) -> dict[str, Any]:
        old = self._toolchain.old_front_end
        return {
            "chip": self._chip,
            "kernel": plan.kernel,
            "arguments": {**plan.scalars, **plan.constants},
            "buffers": {
                name: {"dtype": at.dtype, "offset_bytes": at.offset_bytes}
                for name, at in plan.pointers.items()
            },
            "options": dict(plan.options),
            "flags": [_NO_RETRY_FLAG] if self._validated else [],
            "front_end_only": front_end_only,
            "old_adapter": old and str(old.packages / "triton/backends/ascend/triton-adapter-opt"),
            "flat_loads": FLAT_LOAD in self._toolchain.edits,
        }

    def _key(self, plan: Plan, request: dict[str, Any]) -> str:
        parts = [self._fingerprint, plan.source, request]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()

    def _reply(self, plan: Plan, front_end_only: bool) -> dict[str, Any]:
        reply = self._cached_reply(plan, self._request(plan, front_end_only))
        if "error" in reply:
            raise compile_failure(reply["error"])
        return reply

    def _cached_reply(self, plan: Plan, request: dict[str, Any]) -> dict[str, Any]:
        key = self._key(plan, request)
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._replies:
                self._replies[key] = self._read_or_compile(key.encode(), plan, request)
        return self._replies[key]

    def _read_or_compile(self, key: bytes, plan: Plan, request: dict[str, Any]) -> dict[str, Any]:
        if cached := disk_cache.read(key):
            return json.loads(cached)
        if request["front_end_only"]:
            reply = self._workers.ask(plan.source, request)
        else:
            reply = self._compile_fully(plan, request)
        if _is_repeatable(reply) and reply.get("self_contained"):
            disk_cache.write(key, json.dumps(reply).encode())
        return reply

    def _compile_fully(self, plan: Plan, request: dict[str, Any]) -> dict[str, Any]:
        """Runs the front and back ends. Plans with the same Triton IR, as in most sweeps, share one reply."""
        alike = self._similar_plans.setdefault(
            self._key(plan, {**request, "arguments": dict(plan.constants)}), []
        )
        for other, reply in alike:
            if self.triton_ir(other) == self.triton_ir(plan):
                return reply
        reply = self._workers.ask(plan.source, request)
        if _is_repeatable(reply):
            alike.append((plan, reply))
        return reply


def _quoted(plan: Plan, line: int) -> str:
    text = "".join(plan.source.split("\n")[line - 1 : line])
    return f"`{text.strip()}`"


def _is_repeatable(reply: dict[str, Any]) -> bool:
    """True for a success or an overflow. Another failure, such as a full disk, may not happen again."""
    return "error" not in reply or isinstance(compile_failure(reply["error"]), DoesNotFit)


def _dropped_feature_warnings(said: str) -> tuple[str, ...]:
    """Builds after 1.1.0 turn features off until a kernel fits. Triton hides their note, so we warn."""
    dropped = dict.fromkeys(re.findall(r"automatically set (\S+) to false", said))
    if "enable-auto-multi-buffer" in dropped:
        return (f"{_TWO_COPIES}, so the compiler turned multibuffering off.",)
    return tuple(f"The kernel did not fit in UB until the compiler turned {name} off." for name in dropped)


def _version_line(toolchain: Toolchain) -> str:
    """The first line of `bishengir-compile --version`.

    The package's version does not identify a build: it may be a different one on each architecture.
    """
    variables = {**os.environ, "PATH": toolchain.search_path}
    try:
        done = subprocess.run(
            ["bishengir-compile", "--version"],
            env=variables,
            capture_output=True,
            errors="replace",
            timeout=120,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        said = str(error)
    else:
        if done.returncode == 0 and done.stdout.strip():
            return done.stdout.strip().splitlines()[0].strip()
        said = done.stderr.strip() or f"it ended with status {done.returncode}"
    raise MissingRequirement(
        f"bishengir-compile in {toolchain.back_end.folder} does not start: {said}. "
        "It needs glibc 2.28 or later, and must be built for this machine's architecture."
    )


def _fingerprint(toolchain: Toolchain, version_line: str) -> str:
    """All that bears on a reply besides the request: the vendor's files, and our scripts."""
    here = Path(__file__).parent
    files = [*sorted(here.glob("worker*.py")), here / "pool.py", here / "stand_in" / "hivmc"]
    files += [toolchain.record(FRONT_END), toolchain.back_end.record(BACK_END)]
    return hashlib.sha256(b"".join([version_line.encode(), *map(Path.read_bytes, files)])).hexdigest()


def _inline_constants(text: str) -> str:
    """Writes each constant's value where it is used, so that the order of their definitions is lost."""
    values: dict[str, str] = {}
    lines = []
    for line in text.splitlines():
        name, defines, value = line.strip().partition(" = arith.constant ")
        if defines:
            values[name] = f"({value})"
        else:
            lines.append(re.sub(r"%[\w-]+", lambda use: values.get(use[0], use[0]), line))
    return "\n".join(lines)
