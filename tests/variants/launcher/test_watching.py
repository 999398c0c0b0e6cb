"""Watching operators whose work is hidden, as a C++ kernel's is, and code under torch.compile."""

import os
import sys
import types

import pytest
import torch
from torch.utils._python_dispatch import _disable_current_modes, is_in_torch_dispatch_mode

from variants.launcher.draws import RandomDraws
from variants.launcher.watching import TorchWatch
from variants.launcher.widening import widening

CPU = torch.device("cpu")


def double_into(x, out):
    with _disable_current_modes():
        torch.mul(x, 2, out=out)


@torch.library.custom_op("watched::allocating_unseen", mutates_args=())
def allocating_unseen(x: torch.Tensor) -> torch.Tensor:
    with _disable_current_modes():
        return x * 2


@torch.library.custom_op("watched::allocating_in_view", mutates_args=())
def allocating_in_view(x: torch.Tensor) -> torch.Tensor:
    double_into(x, out := torch.empty_like(x))
    return out


@torch.library.custom_op("watched::writing", mutates_args=("out",))
def writing(x: torch.Tensor, out: torch.Tensor) -> None:
    double_into(x, out)


def writing_an_argument(x):
    writing(x, out := torch.empty_like(x))
    return out


every_operator = pytest.mark.parametrize(
    "operator", [allocating_unseen, allocating_in_view, writing_an_argument]
)


@every_operator
def test_a_hidden_kernels_result_is_written_and_comes_from_its_input(operator):
    draws = RandomDraws()
    with TorchWatch(CPU, draws=draws) as watch:
        x = torch.randn(8)
        out = operator(x)
    assert not watch.holds(out).blank
    assert draws.sources([out]) == draws.sources([x]) != frozenset()


@every_operator
def test_an_input_is_touched_before_a_hidden_kernel_reads_it(operator):
    x = torch.zeros(8)
    with TorchWatch(CPU, touch=lambda tensor: tensor is x and tensor.fill_(3)):
        out = operator(x)
    assert out.tolist() == [6] * 8


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["of the installed torch", "of torch 2.7"])
def test_a_function_that_is_first_called_while_watched_is_compiled(monkeypatch, rule):
    torch.compiler.reset()
    if rule == "of torch 2.7":
        monkeypatch.setattr(
            "torch._dynamo.convert_frame.any_torch_dispatch_mode_on_stack",
            lambda: is_in_torch_dispatch_mode(include_infra_modes=False),
            raising=False,
        )

    def backend(graph, inputs):
        return lambda x: [torch.full_like(x, 7)]  # a result that only the compiled function gives

    compiled, x = torch.compile(lambda x: x + 1, backend=backend), torch.zeros(1)
    with TorchWatch(CPU):
        watched = compiled(x)
    assert (watched.item(), compiled(x).item()) == (7, 7)


def test_operations_that_torchs_compiler_runs_on_import_are_not_the_users(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch._dynamo", types.ModuleType("half imported"))
    steps = []
    with TorchWatch(CPU, on_step=steps.append):
        torch.ones(1)
    assert steps == []


def test_widening_changes_one_variable_and_only_on_an_idle_device(monkeypatch):
    events = []
    monkeypatch.delenv("TRITON_F32_DEFAULT", raising=False)
    with monkeypatch.context() as patch:
        patch.setattr(os, "putenv", lambda name, value: events.append((name, value)))
        patch.setattr(os, "unsetenv", events.append)
        with widening({torch.float16}, lambda: events.append("idle")):
            pass
    assert events == ["idle", (b"TRITON_F32_DEFAULT", b"ieee"), "idle", b"TRITON_F32_DEFAULT"]
