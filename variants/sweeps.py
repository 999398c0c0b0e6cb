"""Reads values from the command line: one alone, a factor's levels, or a sweep like `batch=1,8,dim=64`."""

import ast
import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any

from variants.cells import Levels
from variants.errors import InputError
from variants.plan import Scalar

MAX_SWEEP = 256
_BOOLEANS = {"true": True, "yes": True, "on": True, "1": True}
_BOOLEANS |= {"false": False, "no": False, "off": False, "0": False}

Parser = Callable[[str, str, Any], Scalar]  # (name, text, default) -> value


def sweep(text: str, defaults: Mapping[str, Any], parse: Parser) -> dict[str, dict[str, Scalar]]:
    """Every combination of the listed values, by its label. In `batch=1,8`, the 8 belongs to `batch`."""
    listed: dict[str, list[Scalar]] = {}
    name = ""
    for item in filter(None, map(str.strip, text.split(","))):
        value = item
        if "=" in item:
            name, _, value = (part.strip() for part in item.partition("="))
            if name in listed:
                raise InputError(f"The workload {text!r} gives {name} twice. List its values: {name}=1,2.")
        if name not in defaults or not value or ("=" not in item and item in defaults):
            known = f"The fields are {written(defaults)}" if defaults else "There are none"
            raise InputError(f"{item!r} is not a workload's field. {known}.")
        listed.setdefault(name, []).append(parse(name, value, defaults[name]))
    if (count := math.prod(map(len, listed.values()))) > MAX_SWEEP:
        raise InputError(f"That sweep has {count:,} workloads; the limit is {MAX_SWEEP}. List fewer values.")
    names = [name for name in defaults if name in listed]
    combinations = itertools.product(*(listed[name] for name in names))
    points = [dict(zip(names, values, strict=True)) for values in combinations]
    return {written(point): point for point in points}


def parse_factor(text: str, default: Any, parse: Parser) -> Levels:
    """Reads `NAME=a,b,c`."""
    name, _, values = (part.strip() for part in text.partition("="))
    if "=" in values:
        raise InputError(f"{text!r} names two factors. Give each a --vary of its own.")
    levels = [parse(name, word, default) for word in filter(None, map(str.strip, values.split(",")))]
    for index, level in enumerate(levels):
        if level in levels[:index]:
            raise InputError(f"{name} has the level {level} twice. Keep one.")
        if "+" in str(level):
            raise InputError(f"{name} cannot be {level}, since + joins the parts of a cell's name. Avoid it.")
    if len(levels) < 2:
        raise InputError(f"{name} needs two levels or more to vary, the baseline's first: {name}=a,b.")
    return Levels(name, tuple(levels))


def parse_literal(text: str) -> Any:
    """The Python literal that the text spells, or else the text itself. `true` and `false` count too."""
    try:
        return ast.literal_eval(text.capitalize() if text in ("true", "false") else text)
    except (ValueError, SyntaxError, TypeError):
        return text


def parse_value(name: str, text: str, default: Any) -> Scalar:
    """Reads the text as the default's type. If that is no scalar, reads a number or else keeps the text."""
    if not isinstance(default, Scalar):
        literal = parse_literal(text)
        return literal if isinstance(literal, int | float) else text
    if isinstance(default, str):
        return text
    try:
        return _BOOLEANS[text.lower()] if isinstance(default, bool) else type(default)(text)
    except (KeyError, ValueError):
        expected = {bool: "true or false", int: "a whole number"}.get(type(default), "a number")
        raise InputError(f"{name} is {text!r}; it must be {expected}.") from None


def written(fields: Mapping[str, Any]) -> str:
    """The fields as they would be typed: `batch=8,bias=true`."""
    return ",".join(
        f"{name}={str(value).lower() if isinstance(value, bool) else value}" for name, value in fields.items()
    )
