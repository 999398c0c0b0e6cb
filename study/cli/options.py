"""Gives a command some of the flags in `study/flags.py`."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from study.flags import FLAGS, Flag

GivenFlags = dict[str, Any]  # the arguments of `read_flags`
Command = Callable[..., None]


def option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, show_default=False)


def variant(key: str, **changes: Any) -> Flag:
    """A copy of a flag with changes for one command, such as another help text."""
    return dataclasses.replace(FLAGS[key], **changes)


def taking(*flags: Flag | str) -> Callable[[Command], Command]:
    """Decorates a command so that it takes these flags, each given as a `Flag` or by its key.

    Typer sees them in place of the command's parameter `flags`, which gets all their values in a dictionary.
    If two flags have one name, the later is used.
    """
    declared = (FLAGS[each] if isinstance(each, str) else each for each in flags)
    by_key = {flag.key: flag for flag in declared}

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_flags(**values: Any) -> None:
            given = {key: _checked(flag, values.pop(key)) for key, flag in by_key.items()}
            command(flags=given, **values)

        parameters: list[inspect.Parameter] = []
        for own in inspect.signature(command, eval_str=True).parameters.values():
            if own.name == "flags":
                parameters += map(_parameter, by_key.values())
            else:
                parameters.append(own.replace(kind=own.KEYWORD_ONLY))
        with_flags.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        return with_flags

    return decorate


def _checked(flag: Flag, value: Any) -> Any:
    """Checks the value. If only this command takes the flag once, wraps it in the list that is expected."""
    flag.check(value)
    is_taken_once = FLAGS[flag.key].repeats and not flag.repeats
    return [value] if is_taken_once and value is not None else value


def _parameter(flag: Flag) -> inspect.Parameter:
    kind: Any = flag.type
    declared = typer.Option(
        f"--{flag.name}", metavar=flag.metavar or None, help=flag.whole_help, show_default=False
    )
    annotation = Annotated[(list[kind] if flag.repeats else kind) | None, declared]  # type: ignore[valid-type]
    return inspect.Parameter(flag.key, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
