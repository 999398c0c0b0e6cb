PYTHON ?= python3
# The release that the tests run on. `make TORCH=torch` takes the newest.
TORCH ?= torch==2.13.0
# Tests that time a device need it to themselves.
JOBS ?= $(if $(shell command -v nvidia-smi npu-smi),0,2)

.PHONY: study test lint paper

study: .venv/.base
	.venv/bin/ablate run $(ARGS)

test: .venv/.dev
	.venv/bin/pytest -n $(JOBS) --dist loadfile $(ARGS)

lint: .venv/.dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

paper: .venv/.paper
	.venv/bin/python -m paper.build $(if $(CARD),"$(CARD)")

.venv/bin/pip:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml | .venv/bin/pip
	.venv/bin/pip install --quiet --disable-pip-version-check '$(TORCH)' --editable .
	touch $@

.venv/.dev .venv/.paper: .venv/.%: pyproject.toml | .venv/bin/pip
	.venv/bin/pip install --quiet --disable-pip-version-check '$(TORCH)' --editable '.[$*]'
	touch $@
