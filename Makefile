PYTHON ?= python3
BIN := .venv/bin

# The loaders that `make test` covers: as many as fit CI's time.
LOADERS ?= pytorch webdataset
# The files that it runs; by default, all.
TESTS :=
# The tests' S3 server comes from conda-forge, unless it is on PATH.
WEED := $(shell command -v weed >/dev/null || { command -v micromamba >/dev/null && echo .venv/seaweedfs/bin/weed; })
# So does the server that the manual's specs name, and that a slow test measures.
LLAMA := $(shell command -v llama-server >/dev/null || { command -v micromamba >/dev/null && echo .venv/llama/bin/llama-server; })
PYTEST := PATH="$$PATH:$(CURDIR)/.venv/seaweedfs/bin:$(CURDIR)/.venv/llama/bin" $(BIN)/pytest --numprocesses 2

.PHONY: run test test-loaders test-slow test-floors lint install

run: install
	$(BIN)/benchlib run specs

test: .venv/.dev $(WEED) $(LLAMA)
	$(BIN)/benchlib install $(LOADERS)
	$(BIN)/benchlib install jax tensorflow
	LOADERS="$(LOADERS)" $(PYTEST) --dist loadscope $(TESTS)

# Only the files that ask tests/support/libraries.py which loaders to cover, since `make test` runs the rest just the same.
test-loaders:
	$(MAKE) test LOADERS=--all TESTS="$$(grep -rl '^from libraries import' --include 'test_*.py' tests | xargs)"

# One file holds most of these tests, so they are dealt out singly, but for those that share an `xdist_group`.
test-slow: .venv/.dev $(WEED) $(LLAMA)
	$(BIN)/benchlib install jax tensorflow
	$(PYTEST) --dist loadgroup -m slow

# Runs with the lowest versions that pyproject.toml allows, in an environment of some 7 GB that it then removes.
# They are pinned, since a resolver that is only asked for the lowest raises some without a word.
test-floors:
	scratch=$$(mktemp -d) && trap 'rm -r "$$scratch"' EXIT && \
	grep -oE '[A-Za-z0-9-]+>=[0-9.]+' pyproject.toml | sed 's/>=/==/' >"$$scratch/floors.txt" && \
	$(PYTHON) -m venv "$$scratch/venv" && "$$scratch/venv/bin/python" -m pip install uv && \
	"$$scratch/venv/bin/uv" pip install --no-cache --python "$$scratch/venv" --constraints "$$scratch/floors.txt" \
		--editable ".[webdataset,huggingface,loadgen,onnx,serve]" && \
	cd "$$scratch" && PYTHONPATH="$(CURDIR)/tests/support" venv/bin/python "$(CURDIR)/tests/floors.py"

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/snakefmt --check Snakefile rules
	scratch=$$(mktemp -d) && trap 'rm -r "$$scratch"' EXIT && $(BIN)/snakemake --lint --directory "$$scratch"

install: .venv/.installed

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --editable ".[webdataset,cluster,slurm]"
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --editable ".[webdataset,dev]"
	touch .venv/.installed $@

.venv/seaweedfs/bin/weed: | $(BIN)/pip
	micromamba create --yes --quiet --prefix "$(CURDIR)/.venv/seaweedfs" --channel conda-forge seaweedfs

.venv/llama/bin/llama-server: | $(BIN)/pip $(WEED)
	micromamba create --yes --quiet --prefix "$(CURDIR)/.venv/llama" --channel conda-forge "llama.cpp=*=cpu*"
