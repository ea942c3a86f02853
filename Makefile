PYTHON ?= python3
OLDER_PYTHON ?= python3.12
BASE ?= main
BIN = .venv/bin

.PHONY: help test test-cuda lint demo notebooks pictures bench bench-quick bench-compare bench-smoke gate peers gpu

help:  ## List these targets
	@sed -n 's/^\([a-z-]*\):.*## /\1:/p' Makefile | awk -F: '{printf "%-14s %s\n", $$1, $$2}'

# Each stamp stands for an environment with one extra installed.
.venv/%.stamp: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

.venv/cuda/ready: pyproject.toml
	$(PYTHON) -m venv .venv/cuda
	.venv/cuda/bin/python -m pip install --quiet --editable ".[cuda]" hypothesis pytest
	touch $@

test: .venv/dev.stamp  ## Run the tests
	$(BIN)/pytest --numprocesses 2 --dist loadgroup

test-cuda: .venv/cuda/ready  ## Check the CUDA code, with no GPU
	.venv/cuda/bin/pytest tests/cuda

lint: .venv/dev.stamp  ## Run ruff and mypy
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

demo: .venv/demo.stamp  ## Fit a real table beside scikit-learn
	$(BIN)/python examples/demo.py

notebooks: .venv/dev.stamp  ## Run the notebooks, and save their outputs
	PATH="$(CURDIR)/$(BIN):$$PATH" jupyter execute --inplace notebooks/*.ipynb

pictures: .venv/dev.stamp  ## Draw the README's picture
	$(BIN)/python examples/three_paths.py docs/images/paths.png

bench: .venv/dev.stamp  ## Record this commit's times with asv
	@test -z "$$(git status --porcelain)" || { echo "Commit first: times are recorded under HEAD's name." >&2; exit 1; }
	$(BIN)/asv machine --yes
	$(BIN)/asv run --python=same --set-commit-hash $$(git rev-parse HEAD)
	$(BIN)/asv publish

bench-quick: .venv/dev.stamp  ## Time the kernels against the last run
	$(BIN)/pytest benchmarks -m kernel --benchmark-autosave --benchmark-compare --benchmark-columns=min,median

bench-compare: .venv/dev.stamp  ## Fail if slower than the commit BASE
	$(BIN)/python -m benchmarks.compare $(BASE)

bench-smoke: .venv/dev.stamp  ## Check that every benchmark runs
	FASTGD_BENCH_SHRINK=200 $(BIN)/pytest --quiet benchmarks --benchmark-disable
	$(BIN)/asv machine --yes
	FASTGD_BENCH_SHRINK=200 $(BIN)/asv run --python=same --quick --show-stderr --bench 'Auto|Threads|StartUp|Batch'

gate: .venv/dev.stamp  ## Fail if fits take more passes, memory or kernels
	$(BIN)/python -m benchmarks.gate

# adelie and Snap ML have no build for a later Python. The bounds are adelie's and intelex's.
.venv/older/ready:
	$(OLDER_PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet adelie==1.1.52 snapml==1.17.2 scikit-learn-intelex \
		"numpy<2" "scikit-learn<1.10"
	touch $@

peers: .venv/peers.stamp .venv/older/ready  ## Time other libraries, and rewrite docs/performance.md
	$(BIN)/python -m benchmarks.peers

# PyTorch, CuPy and Numba must all be built for one CUDA: 12, or 13 with `make gpu CUDA=13`.
CUDA ?= 12
EXTRA_12 = cuda
EXTRA_13 = cuda13
TORCH_12 = torch==2.9.1
TORCH_13 = torch>=2.11

.venv/gpu$(CUDA)/ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --editable ".[$(EXTRA_$(CUDA))]" hypothesis pytest \
		"$(TORCH_$(CUDA))" cupy-cuda$(CUDA)x
	touch $@

gpu: .venv/gpu$(CUDA)/ready  ## Test and time on a GPU
	.venv/gpu$(CUDA)/bin/python -m benchmarks.gpu
