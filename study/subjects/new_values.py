"""New values for work that is already set up: those that its launcher makes from other draws."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import torch

from analysis.formats import listed
from study.gate.observation import scale
from study.gate.values import Values
from study.subjects.cell_code import CellCode
from study.subjects.inputs import known_to_host
from study.subjects.survey import Survey
from study.subjects.timed_work import OperationCopy
from study.targets.memory import as_bytes, fingerprint
from variants.errors import InputError
from variants.launcher.calling import Given
from variants.launcher.draws import GeneratorStates

_MOST_TRIED_ALONE = 16  # draws, each with one call of the launcher
_MOST_LISTED = 12
_MOST_BYTES_ON_DEVICE = 1 << 30  # the work's own inputs may fill it


class NewValues:
    """From one call of the launcher. `memory` has the bytes of each input that differs from the surveyed."""

    def __init__(self, code: CellCode, survey: Survey, values: Values) -> None:
        with code.on_import.changed(values.held, values.oddity):
            calling = replace(code, drawn=values).called(filled=True)
            shared = {
                name: each.clone()
                for name, each in survey.shared.items()
                if values.halved or calling.draws.sources([each])
            }
            self._on_host = {name: as_bytes(each).clone() for name, each in calling.named_on_host}
        self.values, self.generators = values, GeneratorStates(code.executor.device)
        given = calling.given_to_operation()
        self.known_to_host = known_to_host(calling, given)
        tensors = {name: each for name, each in given.tensors.items() if name not in given.shared} | shared
        if values.halved:
            scale([each for name, each in tensors.items() if name not in given.blank], 0.5)
        large = sum(each.nbytes for each in tensors.values()) > _MOST_BYTES_ON_DEVICE
        self.memory = {
            name: as_bytes(each).cpu() if large else as_bytes(each)
            for name, each in tensors.items()
            if fingerprint(each) != survey.fingerprints.get(name) and not _holds_addresses(each, given)
        }

    def write(self, work: OperationCopy) -> None:
        """In place, where neither autograd nor a cache that goes by identity notices it."""
        on_host = dict(work.calling.named_on_host)
        for tensors, memory in ((work.tensors, self.memory), (on_host, self._on_host)):
            for name in tensors.keys() & memory.keys():
                if len(own := as_bytes(tensors[name])) == len(memory[name]):
                    own.copy_(memory[name])
        self.generators.rewind()


def _holds_addresses(tensor: torch.Tensor, given: Given) -> bool:
    """As a grouped product's table of pointers does. Those must stay the work's own."""
    if tensor.dtype not in (torch.int64, torch.uint64) or not tensor.numel():
        return False
    return given.holds_address(int(tensor.flatten()[0]))


def first_choice(survey: Survey, constants: Sequence[str]) -> Values:
    """The baseline's: all is drawn anew, but for what the constants come from."""
    held: set[int] = set()
    for constant in constants:
        if not (named := [name for name in survey.sources if constant in (name, stem(name))]):
            known = listed(list(dict.fromkeys(map(stem, survey.sources))), _MOST_LISTED) or "none"
            raise InputError(
                f"--constant {constant} is no input of the baseline's operation. Those are {known}."
            )
        held.update(*(survey.sources[name] for name in named))
    return Values(frozenset(held)) if any(survey.sources.values()) else Values(halved=not constants)


def stem(name: str) -> str:
    """`model` of `model.0.weight`."""
    return name.partition(".")[0].partition("[")[0]


def fitting_values(code: CellCode, survey: Survey, wanted: Values) -> NewValues:
    """Holds also the draws that decide a shape or one of Python's numbers, which cannot change in place."""
    if wanted.held is None:
        return NewValues(code, survey, wanted)
    every = frozenset(survey.is_whole)
    held = wanted.held | {draw for draw in survey.read_by_host if survey.is_whole[draw]}

    def made(held: frozenset[int]) -> NewValues:
        return NewValues(code, survey, Values(held))

    if (new := made(held)).known_to_host == survey.known_to_host:
        return new
    # Some numbers differ from call to call by themselves, such as a counter.
    steady = made(wanted.held | every).known_to_host.items() & survey.known_to_host.items()

    def fits(new: NewValues) -> bool:
        return steady <= new.known_to_host.items()

    if fits(new):
        return new
    del new
    groups = [frozenset({draw}) for draw in every - held]
    if len(groups) > _MOST_TRIED_ALONE:
        whole = frozenset(draw for draw in every if survey.is_whole[draw])
        groups = [whole - held, every - whole - held]
    held = held.union(*(group for group in groups if not fits(made(wanted.held | every - group))))
    return new if fits(new := made(held)) else made(wanted.held | every)
