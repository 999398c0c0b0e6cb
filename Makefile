PYTHON ?= python3
# The release that the tests run on. `make TORCH=torch` takes the newest.
TORCH ?= torch==2.13.0
# Without an NVIDIA GPU, torch's CPU build saves gigabytes of CUDA libraries. Empty: take pip's own choice.
TORCH_INDEX ?= $(if $(shell nvidia-smi -L 2>/dev/null | grep '^GPU'),,https://download.pytorch.org/whl/cpu)
# Tests that time a device need it to themselves.
JOBS ?= $(if $(shell command -v nvidia-smi npu-smi),0,2)
CHOSEN = $(ABLATE_TOOLCHAIN)$(filter --compiler% --resume cuda npu --target=cuda --target=npu,$(ARGS))
PIP = .venv/bin/pip install --quiet --disable-pip-version-check

.PHONY: study quick test lint paper

study: .venv/.base
	.venv/bin/ablate run $(if $(CHOSEN),,--compiler tutorial --compiler released) $(ARGS)

quick: .venv/.dev
	.venv/bin/pytest -n 2 --dist worksteal --quick $(ARGS)

test: .venv/.dev
	.venv/bin/pytest -n $(JOBS) --dist worksteal $(ARGS)

lint: .venv/.dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

paper: .venv/.paper
	.venv/bin/python -m paper.build $(if $(CARD),"$(CARD)")

.venv/bin/pip:
	$(PYTHON) -m venv .venv
ifneq ($(TORCH_INDEX),)
	$(PIP) --no-deps --retries 0 --timeout 5 --index-url '$(TORCH_INDEX)' '$(TORCH)' 2>/dev/null \
		|| echo "torch's CPU build cannot be had from $(TORCH_INDEX), so pip's own choice is taken."
endif

.venv/.base: pyproject.toml | .venv/bin/pip
	$(PIP) '$(TORCH)' --editable .
	touch $@

.venv/.dev .venv/.paper: .venv/.%: pyproject.toml | .venv/bin/pip
	$(PIP) '$(TORCH)' --editable '.[$*]'
	touch $@
