"""Gives `pytest --pyargs study.test_grid` its options, since pytest reads them before it finds a conftest.

Every pytest run in the environment loads this. So it is installed at the top level, under a name that no
other project has, and imports nothing of ours unless the grid is asked for.
"""

import importlib
import importlib.util
from pathlib import Path

import pytest


def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> None:
    if any(argument.startswith("study.test_grid") for argument in args) and _study_is_ours():
        options = importlib.import_module("study.conftest")
        early_config.pluginmanager.register(options, options.__file__)  # as pytest names a conftest


def _study_is_ours() -> bool:
    found = importlib.util.find_spec("study")
    return bool(found and found.origin and Path(found.origin).with_name("kernel_ablation_plugin").is_dir())
