"""The options of `test_grid.py`. pytest takes options only from a conftest.py or a plugin."""

from typing import Any

import pytest

from study.flags import STUDY_FLAGS, Flag

_LAUNCHER = Flag("launcher", "FILE.py:FUNCTION", "Study the operation that this function returns.")
_RENAMED = {"timeout": "cell-timeout"}  # pytest-timeout has that name


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("ablate", "the grid to time, as for `ablate run`")
    for flag in (_LAUNCHER, *STUDY_FLAGS):
        reading: dict[str, Any] = {"action": "store_true"}
        if flag.type is not bool:
            action = "append" if flag.repeats else "store"
            reading = {"action": action, "type": flag.type, "metavar": flag.metavar}
        name = _RENAMED.get(flag.name, flag.name)
        key = name.replace("-", "_")
        group.addoption(f"--{name}", dest=f"ablate_{key}", default=None, help=flag.whole_help, **reading)


@pytest.hookimpl(optionalhook=True)
def pytest_benchmark_update_machine_info(machine_info: dict[str, Any]) -> None:
    machine_info.pop("node", None)  # drops the host's name, since results get published
