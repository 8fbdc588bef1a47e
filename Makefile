PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test sweep lint bench parity

demo: $(VENV)/.runtime-installed
	$(BIN)/python examples/demo.py

test: $(VENV)/.dev-installed
	$(BIN)/python -m pytest -n 2 -m "not slow" $(ARGS)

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
