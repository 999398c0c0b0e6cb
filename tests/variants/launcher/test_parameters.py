import enum

import pytest
import torch

from variants.errors import AblationError
from variants.launcher.options import LauncherOptions
from variants.launcher.parameters import Parameters
from variants.origin import Origin


class Mode(enum.Enum):
    SLOW, FAST = 1, 2


def old(): ...
def new(): ...


def bench(
    device, cores, n=8, shape=(2, 3), fuse=False, skip=False, safe=True, TILE=64, dtype=torch.int64,
    kernel=old, mode=Mode.SLOW, limit=None, order="rows",
): ...  # fmt: skip


def settled(function=bench, **flags):
    parameters = Parameters(function, Origin("bench.py", 3))
    choices = parameters.settle(LauncherOptions(launcher="", **flags))
    return parameters, choices.grid, choices.workloads


@pytest.mark.parametrize(
    ("flags", "cells"),
    [
        ({}, ["", "fuse", "skip", "fuse+skip"]),
        ({"on": ["skip"]}, ["skip", "skip+fuse"]),
        ({"off": ["skip"]}, ["", "fuse"]),
        ({"tune": ["skip=false,true"]}, ["", "fuse"]),
        ({"workloads": ["skip=true"]}, ["", "fuse"]),
        ({"vary": ["safe=true,false"]}, ["", "safe=False"]),
        ({"vary": ["safe=False,True"]}, ["", "safe"]),
        ({"vary": ["TILE=0,1"]}, ["", "TILE=1"]),
        ({"vary": ["TILE=8,4,2", "fuse"]}, ["", "fuse", "TILE=4", "TILE=2", "fuse+TILE=4", "fuse+TILE=2"]),
    ],
)
def test_the_flags_choose_the_cells(flags, cells):
    assert ["+".join(cell) for cell in settled(**flags)[1].cells] == cells


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("dtype=int32,torch.bool", [torch.int32, torch.bool]),
        ("kernel=new,old", [new, old]),
        ("mode=FAST,SLOW", [Mode.FAST, Mode.SLOW]),
        ("limit=None,128,0.5,float16,relu", [None, 128, 0.5, torch.float16, "relu"]),
        ("order=cols,int8,7", ["cols", "int8", "7"]),
        ("shape=4x8,16", [(4, 8), (16,)]),
    ],
)
def test_a_level_is_read_as_its_default_suggests(text, values):
    parameters, grid, _ = settled(vary=[text])
    [factor] = grid.factors
    assert [parameters.values({factor.name: level})[factor.name] for level in factor.levels] == values


def test_a_workload_records_all_that_does_not_vary_and_its_name_gives_it_again():
    _, _, workloads = settled(vary=["fuse"], workloads=["dtype=int8,n=1,2,order=Cols"])
    assert list(workloads) == ["n=1,dtype=int8,order=Cols", "n=2,dtype=int8,order=Cols"]
    assert workloads["n=2,dtype=int8,order=Cols"].fields == {
        **{"n": 2, "shape": "2x3", "skip": False, "safe": True, "TILE": 64, "dtype": "int8"},
        **{"kernel": "old", "mode": "SLOW", "limit": "None", "order": "Cols"},
    }
    assert settled(vary=["fuse"], workloads=list(workloads))[2] == workloads


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"vary": ["FUSE"]}, r"bench \(bench.py:3\) has no such parameter.* n=8,shape=2x3,fuse=false"),
        ({"vary": ["TILE"]}, "Give values: --vary TILE=64,"),
        ({"vary": ["TILE=64"]}, "two levels or more"),
        ({"vary": ["TILE=64,64"]}, "64 twice"),
        ({"vary": ["TILE=64,big"]}, "must be a number"),
        ({"vary": ["TILE=1,2,n=3,4"]}, "--vary of its own"),
        ({"vary": ["TILE=1,2", "TILE=3,4"]}, "TILE twice"),
        ({"vary": ["dtype=int64,int33"]}, "names nothing like its default, int64"),
        ({"vary": ["TILE=1,2"], "workloads": ["TILE=4"]}, "TILE is set by --workload, and also varied"),
        ({"tune": ["TILE"]}, "--tune TILE: give the values to try"),
        ({"tune": ["SIZE=1,2"]}, "--tune SIZE: bench .* has no such parameter"),
        ({"tune": ["TILE=1,2"], "workloads": ["TILE=4"]}, "TILE is tuned, and also"),
        ({"tune": ["autotune"], "vary": ["autotune=1,2"]}, "autotune is tuned, and also"),
        ({"on": ["fuse"], "off": ["skip"]}, "Nothing of bench varies"),
        ({"workloads": ["n=1,2,3"], "max_calls": 11}, "4 cells and 3 workloads .* limit of 11"),
        ({"workloads": ["large"]}, "no workload 'large'"),
        ({"workloads": ["m=1"]}, "'m=1' is not a workload's field"),
        (
            {"vary": [f"{name}={','.join(map(str, range(65)))}" for name in ("n", "TILE")]},
            "4,225 cells.*4,096",
        ),
        ({"function": lambda device, size, fuse=False: 0}, "bench.py:3: .* --workload size=VALUE"),
        ({"function": lambda device, cache=False: 0}, "'cache' is the name of a column"),
    ],
)
def test_a_bad_choice_names_its_fix(flags, words):
    with pytest.raises(AblationError, match=words):
        settled(**flags)
