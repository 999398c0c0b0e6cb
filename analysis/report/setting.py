"""The words for a time's setting: whether it is measured or estimated, on what, and how."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Protocol

from analysis.formats import COMPILER_PROGRAM

# A version line: "1.1.0 (path commit 2026-04-30)".
_VERSION_AND_DATE = re.compile(r"(\d+\.\d[\w.]*) .*(\d{4}-\d\d-\d\d)")
Say = Callable[..., str]  # fills in a template, in the reader's language


class HowTimed(Protocol):
    """A target's setup, or a grid's attribution."""

    @property
    def kind(self) -> str: ...
    @property
    def target(self) -> str: ...
    @property
    def device(self) -> str: ...
    @property
    def compiler(self) -> str: ...
    @property
    def reconstructed(self) -> bool: ...
    @property
    def versions(self) -> Mapping[str, str]: ...
    @property
    def cache(self) -> str: ...
    @property
    def timing(self) -> str | None: ...


def describe_setting(
    timed: HowTimed, *, compiler: bool = True, subject: Iterable[str] = (), say: Say = str.format
) -> str:
    """'Measured on NVIDIA H100 (cuda), cold cache, timed in context'. `subject` says what was timed."""
    parts = [_origin(timed, say), describe_compiler(timed, say) if compiler else "", *subject]
    if timed.cache:
        parts.append(say("{state} cache", state=say(timed.cache)))
    if timed.timing == "profiler":
        parts.append(say("device times summed from the profiler"))
    elif timed.timing:
        parts.append(say("timed {method}", method=say(timed.timing.replace("-", " "))))
    return say(", ").join(filter(None, parts))


def describe_compiler(timed: HowTimed, say: Say = str.format) -> str:
    """'compiler 1.1.0 (2026-04-30)'. A reconstruction gets no date, since that would be a release's."""
    if not timed.compiler:
        return ""
    if timed.reconstructed:
        return say("{name} compiler (reconstructed)", name=timed.compiler)
    if build := _VERSION_AND_DATE.search(timed.versions.get(COMPILER_PROGRAM, timed.compiler)):
        return say("compiler {build}", build=f"{build[1]} ({build[2]})")
    if timed.compiler[0].isalpha():
        return say("{name} compiler", name=timed.compiler)
    return say("compiler {build}", build=timed.compiler)


def _origin(timed: HowTimed, say: Say) -> str:
    place = timed.device or timed.target
    if not place:
        return say("{kind} times", kind=say(timed.kind).capitalize())
    if timed.device and timed.target:
        place = f"{timed.device} ({timed.target})"
    if timed.kind == "measured":
        return say("Measured on {device}", device=place)
    if timed.kind in ("estimated", "anchored"):
        return say("Estimated for {device}", device=place)
    return say("Imported times from {device}", device=place)
