"""A launcher's parameters: which of them vary, which make the workload, and their values in a cell."""

from __future__ import annotations

import enum
import inspect
import math
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from variants.cells import Levels, full_grid
from variants.errors import DefinitionError, InputError
from variants.family.toggle import RESERVED_NAMES
from variants.launcher.options import AUTOTUNE, TUNED, Arguments, Choices, LauncherOptions
from variants.origin import Origin
from variants.plan import Scalar
from variants.sweeps import parse_factor, parse_value, sweep, written

DEVICE, CORES = "device", "cores"
DEFAULT_WORKLOAD = "default"
MAX_TUNINGS = 256
_REQUIRED = inspect.Parameter.empty


class Parameters:
    """Reads the user's flags against a launcher's signature.

    We supply `device`, and `cores` if it has no default, so no flag can set those. Every launcher also
    accepts `autotune`, the number of its kernel's config, whether or not it has such a parameter.
    """

    def __init__(self, function: Callable[..., Any], origin: Origin) -> None:
        self._name, self._origin = function.__name__, origin
        self._scope = getattr(inspect.unwrap(function), "__globals__", {})
        self.defaults = named_parameters(function)
        self.given_by_us = {DEVICE} & self.defaults.keys()
        if self.defaults.get(CORES) is _REQUIRED:
            self.given_by_us.add(CORES)
        for name in self.given_by_us:
            del self.defaults[name]
        self._settable = {**self.defaults, AUTOTUNE: self.defaults.get(AUTOTUNE, 1)}

    def settle(self, options: LauncherOptions) -> Choices:
        """The grid, the workloads and the values to tune that the flags ask for."""
        points = self._workload_fields(options.workloads)
        in_workloads = {name for point in points.values() for name in point}
        on, off = self._checked_toggles(options.on, "--on"), self._checked_toggles(options.off, "--off")
        if both := set(on) & set(off):
            raise InputError(f"{min(both)} is held both on and off. Choose one.")
        tuned = self._tuned(options.tune)
        taken = in_workloads | {each.name for each in tuned}
        default_toggles = [
            name for name, value in self.defaults.items() if value is False and name not in taken
        ]
        asked = options.vary or ([] if options.fixed else default_toggles)
        factors = [each for each in self._factors(asked) if each.name not in (*on, *off)]
        if not (factors or options.fixed):
            raise InputError(
                f"Nothing of {self._name} varies. Give it a parameter that defaults to False, or name one "
                f"with its levels: --vary NAME=a,b. {self._parameters_sentence()}"
            )
        varied = {factor.name for factor in factors}
        if twice := in_workloads & {*varied, *on, *off}:
            raise InputError(f"{min(twice)} is set by --workload, and also varied or held. Choose one.")
        if twice := {each.name for each in tuned} & {*in_workloads, *varied, *on, *off}:
            raise InputError(
                f"{min(twice)} is tuned, and also varied, held or set by --workload. Choose one."
            )
        # Compared as text, since the levels (0, 1) equal (False, True) and are no toggle.
        toggles = [factor.name for factor in factors if repr(factor.levels) == "(False, True)"]
        if reserved := [name for name in toggles if name.lower() in RESERVED_NAMES]:
            raise DefinitionError(
                f"{self._origin}: {reserved[0]!r} is the name of a column or a cell. Rename that parameter."
            )
        grid = full_grid(toggles, on, [factor for factor in factors if factor.name not in toggles])
        if len(grid.cells) * len(points) > options.max_calls:
            raise InputError(
                f"{len(grid.cells):,} cells and {len(points):,} workloads make more than this run's limit of "
                f"{options.max_calls:,} launches. Vary less, or split the workloads."
            )
        chosen = (*varied, *on, *(each.name for each in tuned))
        fixed = {name: value for name, value in self.defaults.items() if name not in chosen}
        fixed |= dict.fromkeys(off, False)
        workloads = {}
        for label, point in points.items():
            fields = {**fixed, **point}
            if missing := [name for name, value in fields.items() if value is _REQUIRED]:
                raise DefinitionError(
                    f"{self._origin}: {self._name} needs a value for {missing[0]}. Give it a default, "
                    f"or add --workload {missing[0]}=VALUE. The device goes to a parameter named {DEVICE}."
                )
            shown = {name: _shown(value) for name, value in fields.items()}
            workloads[label] = Arguments(shown, {**dict.fromkeys(off, False), **point})
        return Choices(self._name, grid, workloads, tuned)

    def values(self, levels: Mapping[str, Scalar]) -> dict[str, Any]:
        """The launcher's arguments at these levels, without those that we supply."""
        return {**self.defaults, **{name: self._object_for(name, level) for name, level in levels.items()}}

    def _tuned(self, texts: Sequence[str]) -> tuple[Levels, ...]:
        if bare := [text for text in texts if "=" not in text and text != AUTOTUNE]:
            raise InputError(f"--tune {bare[0]}: give the values to try, as in --tune {bare[0]}=64,128,256.")
        tuned = self._factors([text for text in texts if text != AUTOTUNE], "--tune")
        if math.prod(len(each.levels) for each in tuned) > MAX_TUNINGS:
            raise InputError(f"--tune makes more than the limit of {MAX_TUNINGS} choices. List fewer values.")
        return (*tuned, Levels(AUTOTUNE, (TUNED,))) if AUTOTUNE in texts else tuple(tuned)

    def _workload_fields(self, choices: Sequence[str]) -> dict[str, dict[str, Scalar]]:
        points: dict[str, dict[str, Scalar]] = {}
        for choice in map(str.strip, choices or [DEFAULT_WORKLOAD]):
            if choice == DEFAULT_WORKLOAD:
                points[choice] = {}
            elif "=" in choice:
                settable = self._settable if f"{AUTOTUNE}=" in choice else self.defaults
                points |= sweep(
                    choice, {name: _shown(value) for name, value in settable.items()}, self._parse_level
                )
            else:
                raise InputError(
                    f"There is no workload {choice!r}. Give fields: NAME=VALUE. {self._parameters_sentence()}"
                )
        return points

    def _checked_toggles(self, names: Sequence[str], option: str) -> list[str]:
        """The names in the signature's order. Each must be a parameter that can be False or True."""
        for name in names:
            default = self._default(name, option)
            if not isinstance(default, bool | None) and default is not _REQUIRED:
                example = (
                    f"--vary {name}={_shown(default)},..." if option == "--vary" else f"--workload {name}=..."
                )
                raise InputError(f"{option} {name}: that is no False/True parameter. Give values: {example}")
        return [name for name in self._settable if name in names]

    def _factors(self, texts: Sequence[str], option: str = "--vary") -> list[Levels]:
        factors: dict[str, Levels] = {}
        for text in texts:
            name = text.partition("=")[0].strip()
            if name in factors:
                raise InputError(f"{option} names {name} twice. List its levels once: {option} {name}=a,b.")
            if "=" in text:
                factors[name] = parse_factor(text, self._default(name, option), self._parse_level)
            else:
                factors[name] = Levels(self._checked_toggles([name], "--vary")[0], (False, True))
        return [factors[name] for name in self._settable if name in factors]

    def _default(self, name: str, option: str) -> Any:
        if name not in self._settable:
            raise InputError(
                f"{option} {name}: {self._name} ({self._origin}) has no such parameter. Add it there, and "
                f"pass it on to the kernel. {self._parameters_sentence()}"
            )
        return self._settable[name]

    def _parameters_sentence(self) -> str:
        shown = written({name: _shown(value) for name, value in self.defaults.items()})
        return f"Its parameters are {shown}." if shown else "It has no parameters."

    def _parse_level(self, name: str, text: str, _: Any) -> Scalar:
        """The level as a run records it: a number, a truth value, or text for `_object_for` to look up."""
        default = self._settable[name]
        if isinstance(default, bool | float | str) and text != "None":
            return parse_value(name, text, default)
        # A default of 1 does not rule out 0.5, and the level 16 of a shape means (16,).
        level = text if isinstance(default, tuple) else parse_value(name, text, default=None)
        self._object_for(name, level)  # refuses a name that means nothing
        return level

    def _object_for(self, name: str, level: Scalar) -> Any:
        """The object that a level stands for, such as a dtype, a shape or a name in the launcher's file."""
        default = self._settable[name]
        if level == "None" and name != AUTOTUNE:
            return None
        if not isinstance(level, str) or isinstance(default, str):
            return level
        if isinstance(default, int):
            raise InputError(f"{name} is {level!r}; it must be a number.")
        if isinstance(default, tuple) and re.fullmatch(r"\d+(x\d+)*", level):
            return tuple(map(int, level.split("x")))
        word = level.rpartition(".")[2]
        if isinstance(default, enum.Enum) and word in type(default).__members__:
            return type(default)[word]
        if level in self._scope:
            return self._scope[level]
        if level.startswith("tl.") or _is_tritons(default):
            found = getattr(sys.modules.get("triton.language"), word, None)
        else:
            found = dtype if isinstance(dtype := vars(torch).get(word), torch.dtype) else None
        if found is None and default is not None and default is not _REQUIRED:
            raise InputError(
                f"{name} is {level!r}, which names nothing like its default, {_shown(default)}. Give a type "
                f"such as float16, or a name that {self._origin.file} defines."
            )
        return level if found is None else found


def named_parameters(function: Callable[..., Any]) -> dict[str, Any]:
    """The default of each parameter, or `inspect.Parameter.empty`. *args and **kwargs are left out."""
    parameters = inspect.signature(function).parameters.values()
    return {p.name: p.default for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}


def names_taken_by(function: Callable[..., Any]) -> frozenset[str] | None:
    """The names of its parameters, or None if it has **kwargs and so takes any name."""
    parameters = inspect.signature(function).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    return None if takes_any else frozenset(parameters)


def taken_by(function: Callable[..., Any], values: Mapping[str, Any]) -> dict[str, Any]:
    names = names_taken_by(function)
    return {name: value for name, value in values.items() if names is None or name in names}


def call_with(function: Callable[..., Any], values: Mapping[str, Any]) -> Any:
    """Passes those values that the function takes."""
    parameters, taken = inspect.signature(function).parameters, taken_by(function, values)
    positional = [name for name, each in parameters.items() if each.kind is each.POSITIONAL_ONLY]
    return function(*[taken.pop(name) for name in positional if name in taken], **taken)


def _is_tritons(value: Any) -> bool:
    return (value.__name__ if inspect.ismodule(value) else type(value).__module__).startswith("triton.")


def _shown(value: Any) -> Scalar:
    """The value as the user would type it. With no memory address, it is the same in every process."""
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, Scalar):
        return value
    if isinstance(value, tuple | list):
        return "x".join(str(_shown(item)) for item in value)
    if value is _REQUIRED:
        return "VALUE"
    named = value is None or isinstance(value, torch.dtype) or type(value).__module__.startswith("triton.")
    dotted = getattr(value, "__name__", None) or (str(value) if named else type(value).__name__)
    return dotted.rpartition(".")[2]
