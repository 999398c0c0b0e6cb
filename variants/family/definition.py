"""A kernel family: one operator's template, toggles, workloads and reference."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from variants.errors import DefinitionError, InputError
from variants.family.toggle import LaunchGrid, Tiles, Toggle, Values, check_name
from variants.origin import Origin, constructor_call
from variants.plan import Buffer

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class Published:
    """Somebody else's time for one cell. It is shown on devices whose name starts with `chip`."""

    workload: str
    on: frozenset[str]
    time_us: float
    chip: str
    device: str
    source: str
    compiler: str = ""  # the compiler that it was measured with
    note: str = ""  # printed beside any answer that is scaled to this time


@dataclass(frozen=True, kw_only=True, eq=False)
class Family:
    """A template with its toggles, workloads and reference. docs/toggles.md describes each field.

    Every workload is an instance of one dataclass, and the first in `workloads` is the default.

    `reference` returns what every buffer that the kernel writes should hold afterwards. Those named in
    `exact` must match bit for bit, the others within one unit in the last place plus `tolerance` times
    their largest magnitude. `inputs` returns values for the buffers that must not be random normal.
    """

    name: str
    title: str = ""  # what reports call the kernel, if not `name`
    template: str | Path
    toggles: Sequence[Toggle]
    workloads: Mapping[str, Any]
    buffers: Callable[[Any], Sequence[Buffer]]
    reference: Callable[[Any, Mapping[str, torch.Tensor]], Mapping[str, torch.Tensor]]
    tiles: Tiles
    launch_grid: LaunchGrid
    arguments: Values = field(default_factory=dict)
    options: Values = field(default_factory=dict)
    inputs: Callable[[Any], Mapping[str, torch.Tensor]] | None = None
    exact: Sequence[str] = ()
    tolerance: float = 1e-5
    default_toggles: Sequence[str] | None = None
    workload_groups: Mapping[str, Sequence[str]] = field(default_factory=dict)
    published: Sequence[Published] = ()
    origin: Origin = field(default_factory=constructor_call, repr=False)

    def __post_init__(self) -> None:
        check_name(self.name, self.origin)
        named = isinstance(self.workloads, Mapping) and self.workloads
        if not named or not all(dataclasses.is_dataclass(workload) for workload in self.workloads.values()):
            raise DefinitionError(f"{self.origin}: `workloads` must map names to instances of a dataclass.")
        if not isinstance(self.toggles, list | tuple) or not all(isinstance(t, Toggle) for t in self.toggles):
            raise DefinitionError(f"{self.origin}: `toggles` must be a list of Toggle objects.")
        self._check_toggle_names()
        if self.default_toggles is None:
            object.__setattr__(self, "default_toggles", tuple(toggle.name for toggle in self.toggles))

    def toggle(self, name: str) -> Toggle:
        for toggle in self.toggles:
            if toggle.name == name:
                return toggle
        raise InputError(f"There is no toggle {name!r}. The toggles of {self.name} are {self._names()}.")

    def _names(self) -> str:
        return ", ".join(toggle.name for toggle in self.toggles)

    def _check_toggle_names(self) -> None:
        # Letter case is ignored because names become file names.
        seen: dict[str, Toggle] = {}
        for toggle in self.toggles:
            if first := seen.get(toggle.name.lower()):
                raise DefinitionError(
                    f"{toggle.origin}: the name {toggle.name!r} is taken by {first.origin}. Choose another."
                )
            seen[toggle.name.lower()] = toggle
        names = {toggle.name for toggle in self.toggles}
        for toggle in self.toggles:
            for relation in ("requires", "excludes", "wins_over"):
                for name in getattr(toggle, relation):
                    if name not in names - {toggle.name}:
                        raise DefinitionError(
                            f"{toggle.origin}: `{relation}` names {name!r}, which is not another toggle. "
                            f"The toggles are {self._names()}; add others with --toggle-file."
                        )
