"""Estimates of the kernels in kernels.py."""

import functools
from pathlib import Path

import numpy as np

from study.estimate.arguments import make_plan
from study.estimate.excerpt import read_excerpt
from study.estimate.standalone import estimate_alone
from study.targets.ascend_model.estimator import AscendModel
from study.targets.protocol import Request

KERNELS = Path(__file__).with_name("kernels.py")
CORES = 48


@functools.cache
def model(cache="warm", chip=None, compiler="released"):
    return AscendModel(Request(chip=chip, cache=cache, draws=200, compiler=compiler))


def plan_of(kernel, programs, **arguments):
    given = [f"{name}={value}" for name, value in {"x": "*fp32", "out": "*fp32", **arguments}.items()]
    return make_plan(read_excerpt(KERNELS, kernel), str(programs), given)


def estimate(kernel, programs, cache="warm", chip=None, compiler="released", **arguments):
    return estimate_alone(model(cache, chip, compiler), plan_of(kernel, programs, **arguments))


def us(found):
    return float(np.median(found.timing.samples_us))


def fact(found, name):
    return next(each.value for each in found.timing.facts if each.name == name)
