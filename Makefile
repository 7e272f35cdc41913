PYTHON ?= python3
BIN = .venv/bin
PINNED = $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: run setup test lint wheel-check test-oldest cluster benchmark example docs

run: setup
	$(BIN)/mesa-ray run small

setup: .venv/installed

# Two at a time, in the folders' order: by default xdist leaves the files with few, long tests for last.
test: .venv/installed-dev
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Builds the wheel, installs it in a new environment, and runs `smoke` from another folder.
wheel-check:
	bash .ci/wheel-check $(PYTHON)

# The tests with every dependency at its lower bound.
test-oldest:
	$(PYTHON) -m venv build/oldest
	sed -n 's/^    "\([a-z][^[>]*\)[^>]*>=\([^,"]*\).*",$$/\1==\2/p' pyproject.toml > build/oldest.txt
	build/oldest/bin/python -m pip install --quiet --constraint build/oldest.txt --editable '.[dev]'
	build/oldest/bin/python -m pytest

cluster: setup
	$(BIN)/python cluster/local_cluster.py

benchmark: setup
	$(PINNED) --editable '.[benchmark]'
	for table in speed commands growth scale; do $(BIN)/python benchmarks/$$table.py || exit; done

docs: setup
	$(BIN)/python -X utf8 docs/list_tables.py > docs/tables.md

# Renews the committed example from a run of `small`: its notes, figures and summary tables.
example: run
	rm -rf results/example
	mkdir results/example
	cd results/small && tar --create --exclude='*.parquet' --exclude='*-costs.csv' --exclude=neuron-scores.csv \
		--exclude=frames.csv --exclude=patched-paths.csv \
		report.html *.md figures explorer phase5-selection-pressure phase6-controls phase6-explain phase6-replication/*.csv \
		phase6-v3-8/pairs.csv phase6-v3-8/axis-t-per-pc/reports phase6-v3-8/axis-u-* | tar --extract --directory ../example
	$(BIN)/python docs/shrink_figures.py results/example/figures

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PINNED) --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(PINNED) --editable '.[dev]'
	touch $@
