PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint install

run: install
	$(BIN)/benchlib run specs

test: .venv/.dev
	$(BIN)/pytest

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/snakefmt --check Snakefile rules
	scratch=$$(mktemp -d) && trap 'rm -r "$$scratch"' EXIT && $(BIN)/snakemake --lint --directory "$$scratch"

install: .venv/.installed

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable ".[webdataset]"
	touch $@

.venv/.dev: .venv/.installed
	$(BIN)/python -m pip install --editable ".[webdataset,dev]"
	touch $@
