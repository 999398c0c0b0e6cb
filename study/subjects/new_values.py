"""New input values for work that is already set up. Its launcher makes them, from other random draws."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import torch

from analysis.formats import listed
from study.gate.observation import scale
from study.gate.values import InputValues
from study.subjects.cell_code import CellCode
from study.subjects.inputs import known_to_host
from study.subjects.timed_work import OperationCopy
from study.subjects.watched_call import WatchedCall
from study.targets.memory import as_bytes, fingerprint
from variants.errors import InputError
from variants.launcher.calling import WorkTensors
from variants.launcher.draws import GeneratorStates

_MOST_TRIED_ALONE = 16  # trying a draw takes a call of the launcher, so more are tried in two groups
_MOST_LISTED = 12
_MOST_BYTES_ON_DEVICE = 1 << 30  # more stay on the host, since the work's own inputs may fill the device


class NewValues:
    """Calls the launcher on other draws, and keeps its inputs, to be written into work that exists already.

    `memory` has the bytes of each input that differs from that of the watched call.
    """

    def __init__(self, code: CellCode, watched: WatchedCall, values: InputValues) -> None:
        with code.on_import.changed(values.held, values.oddity):
            launcher_call = replace(code, drawn=values).called(filled=True)
            shared = {
                name: each.clone()
                for name, each in watched.shared.items()
                if values.halved or launcher_call.draws.sources([each])
            }
            self._on_host = {name: as_bytes(each).clone() for name, each in launcher_call.named_on_host}
        self.values, self.generators = values, GeneratorStates(code.executor.device)
        given = launcher_call.given_to_operation()
        self.known_to_host = known_to_host(launcher_call, given)
        tensors = {name: each for name, each in given.tensors.items() if name not in given.shared} | shared
        if values.halved:
            scale([each for name, each in tensors.items() if name not in given.blank], 0.5)
        large = sum(each.nbytes for each in tensors.values()) > _MOST_BYTES_ON_DEVICE
        self.memory = {
            name: as_bytes(each).cpu() if large else as_bytes(each)
            for name, each in tensors.items()
            if fingerprint(each) != watched.fingerprints.get(name) and not _holds_addresses(each, given)
        }

    def write(self, work: OperationCopy) -> None:
        """Overwrites the work's inputs in place, unnoticed by autograd or by a cache keyed on the tensor."""
        on_host = dict(work.launcher_call.named_on_host)
        for tensors, memory in ((work.tensors, self.memory), (on_host, self._on_host)):
            for name in tensors.keys() & memory.keys():
                if len(own := as_bytes(tensors[name])) == len(memory[name]):
                    own.copy_(memory[name])
        self.generators.rewind()


def _holds_addresses(tensor: torch.Tensor, given: WorkTensors) -> bool:
    """Whether it is a table of pointers, as a grouped matrix product has. That must not be overwritten."""
    if tensor.dtype not in (torch.int64, torch.uint64) or not tensor.numel():
        return False
    return given.holds_address(int(tensor.flatten()[0]))


def new_values_for(watched: WatchedCall, constants: Sequence[str]) -> InputValues:
    """The recipe for the baseline's new values: every draw is new, except those behind a --constant."""
    held: set[int] = set()
    for constant in constants:
        if not (named := [name for name in watched.sources if constant in (name, root_name(name))]):
            known = listed(list(dict.fromkeys(map(root_name, watched.sources))), _MOST_LISTED) or "none"
            raise InputError(
                f"--constant {constant} is no input of the baseline's operation. Those are {known}."
            )
        held.update(*(watched.sources[name] for name in named))
    return (
        InputValues(frozenset(held)) if any(watched.sources.values()) else InputValues(halved=not constants)
    )


def root_name(name: str) -> str:
    """`model` of `model.0.weight`."""
    return name.partition(".")[0].partition("[")[0]


def writable_values(code: CellCode, watched: WatchedCall, wanted: InputValues) -> NewValues:
    """New values that can be written in place.

    A draw that decides a shape or a Python number must keep its values. Such draws are found by trying.
    """
    if wanted.held is None:
        return NewValues(code, watched, wanted)
    every = frozenset(watched.is_integer)
    held = wanted.held | {draw for draw in watched.read_by_host if watched.is_integer[draw]}

    def made(held: frozenset[int]) -> NewValues:
        return NewValues(code, watched, InputValues(held))

    if (new := made(held)).known_to_host == watched.known_to_host:
        return new
    # Some numbers differ from call to call by themselves, such as a counter.
    steady = made(wanted.held | every).known_to_host.items() & watched.known_to_host.items()

    def fits(new: NewValues) -> bool:
        return steady <= new.known_to_host.items()

    if fits(new):
        return new
    del new
    groups = [frozenset({draw}) for draw in every - held]
    if len(groups) > _MOST_TRIED_ALONE:
        whole = frozenset(draw for draw in every if watched.is_integer[draw])
        groups = [whole - held, every - whole - held]
    held = held.union(*(group for group in groups if not fits(made(wanted.held | every - group))))
    return new if fits(new := made(held)) else made(wanted.held | every)
