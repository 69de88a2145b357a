PYTHON ?= python3
WORK ?= build/default
BIN := .venv/bin

.PHONY: demo test lint benchmark default install

demo: install
	$(BIN)/curvescan demo

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: install
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[bench]'
	$(BIN)/python -m benchmarks.speed $(ARGS)

default: install
	$(BIN)/python -m jobs.rebuild $(WORK) $(DATA)

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet 'pip>=26'
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable '.[dev]'
	@# On every core, where pip uses one. Some packages ship files that do not compile; tests and tools can do without.
	$(BIN)/python -W ignore -m compileall -qq -j 0 -x '/(tests|moto|mypyc?|pip|playwright)/' .venv/lib || true
	touch $@
