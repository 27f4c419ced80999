PYTHON ?= python3
BIN := .venv/bin

# The loaders that `make test` covers: as many as fit CI's time.
LOADERS ?= pytorch webdataset
# The tests' S3 server comes from conda-forge, unless it is on PATH.
WEED := $(shell command -v weed >/dev/null || { command -v micromamba >/dev/null && echo .venv/seaweedfs/bin/weed; })

.PHONY: run test test-loaders test-slow lint install

run: install
	$(BIN)/benchlib run specs

test: .venv/.dev $(WEED)
	$(BIN)/benchlib install $(LOADERS)
	$(BIN)/benchlib install jax tensorflow
	PATH="$$PATH:$(CURDIR)/.venv/seaweedfs/bin" LOADERS="$(LOADERS)" $(BIN)/pytest --numprocesses 2 --dist loadscope

test-loaders:
	$(MAKE) test LOADERS=--all

test-slow: .venv/.dev
	$(BIN)/benchlib install jax tensorflow
	$(BIN)/pytest -m slow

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
	$(BIN)/python -m pip install --editable ".[webdataset,slurm]"
	touch $@

.venv/.dev: .venv/.installed
	$(BIN)/python -m pip install --editable ".[webdataset,dev]"
	touch $@

.venv/seaweedfs/bin/weed: | .venv/.installed
	micromamba create --yes --quiet --prefix "$(CURDIR)/.venv/seaweedfs" --channel conda-forge seaweedfs
