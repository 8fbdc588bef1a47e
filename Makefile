PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
EMULATED ?= .emulated
TESTS ?= @tests/platforms/portable.txt
MACH_O_TESTS ?= @tests/platforms/mach_o.txt

.PHONY: demo test test-arm test-windows sweep lint bench parity

demo: $(VENV)/.runtime-installed
	$(BIN)/python examples/demo.py

test: $(VENV)/.dev-installed
	$(BIN)/python -m pytest -n 2 -m "not slow" $(ARGS)

# Two threads are asked for, so that the pool is used even on a machine with one core.
EMULATED_PYTEST = -m pytest -p no:cacheprovider -m "not slow" $(ARGS)
test-arm test-windows: export TRACEJIT_NUM_THREADS = 2

test-arm: $(EMULATED)/arm/python
	$< $(EMULATED_PYTEST) $(TESTS)
	$< $(EMULATED_PYTEST) -p mach_o $(MACH_O_TESTS)

test-windows: $(EMULATED)/windows/python
	$< $(EMULATED_PYTEST) $(TESTS)

sweep: $(VENV)/.dev-installed
	$(BIN)/python -m pytest -n 2 -m slow $(ARGS)

lint: $(VENV)/.dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# JAX and torch.compile join in once installed: .venv/bin/pip install -e ".[peers]"
bench: $(VENV)/.dev-installed
	$(BIN)/python -m bench $(ARGS)

parity: $(VENV)/.parity-installed
	$(BIN)/python -m tools.parity $(ARGS)

$(EMULATED)/%/python: tools/emulation/%.sh tools/emulation/common.sh pyproject.toml
	PYTHON=$(PYTHON) $< $(@D)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.runtime-installed: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet -e .
	touch $@

$(VENV)/.dev-installed: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet -e ".[dev]"
	touch $@ $(VENV)/.runtime-installed

$(VENV)/.parity-installed: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet -e ".[parity]"
	touch $@ $(VENV)/.runtime-installed
