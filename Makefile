PYTHON ?= python3
BIN = .venv/bin
PINNED = $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: run setup test lint wheel-check test-oldest cluster benchmark

run: setup
	$(BIN)/mesa-ray run small

setup: .venv/installed

test: .venv/installed-dev
	$(BIN)/python -m pytest

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Builds the wheel, installs it in a new environment, and runs `smoke` from another folder.
wheel-check: .venv/installed-dev
	bash .ci/wheel-check $(PYTHON)

# The tests with every dependency at its lower bound.
test-oldest:
	$(PYTHON) -m venv build/oldest
	sed -n 's/^    "\([a-z][^[>]*\)[^>]*>=\(.*\)",$$/\1==\2/p' pyproject.toml > build/oldest.txt
	build/oldest/bin/python -m pip install --quiet --constraint build/oldest.txt --editable '.[dev]'
	build/oldest/bin/python -m pytest

cluster: setup
	$(BIN)/python cluster/local_cluster.py

benchmark: setup
	$(PINNED) --editable '.[benchmark]'
	$(BIN)/python benchmarks/speed.py

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PINNED) --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(PINNED) --editable '.[dev]'
	touch $@
