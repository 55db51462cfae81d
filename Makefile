PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
EXTRAS := dev,onnx,serve,lora,cluster,optuna,tensorboard,fasttext

.PHONY: demo test test-wheel test-light test-oldest test-slurm benchmark

demo: .venv/installed
	$(BIN)/kmhas train experiment=demo

test: .venv/installed-extras
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q -n 2 --dist worksteal

# Installs the wheel outside the checkout, and trains with that copy.
test-wheel: .venv/installed-extras
	bash tests/wheel.sh $(abspath $(BIN))

# Serves an ONNX export from an environment without torch.
test-light: .venv/installed-extras
	bash tests/light.sh $(abspath $(BIN))

# The oldest versions that pyproject.toml allows. We call some of torch's private functions.
test-oldest: .venv-oldest/installed
	.venv-oldest/bin/pytest -q -n 2 --dist worksteal

# Needs root, and Debian's slurm-wlm, munge and iproute2.
test-slurm: .venv/installed-extras
	bash tests/slurm/cluster.sh $(BIN)/pytest -q tests/slurm

# Needs no download. To change its settings: make benchmark ARGS="--encoder small --epochs 1"
benchmark: .venv/installed
	$(BIN)/python -m benchmarks.training $(ARGS)

.venv-oldest/installed: pyproject.toml
	$(PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/pip install -q uv
	.venv-oldest/bin/uv pip install -q -p .venv-oldest/bin/python 'torch==2.11.*' 'transformers==5.17.*' -e '.[$(EXTRAS)]'
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install -q -c constraints.txt -e .
	touch $@

.venv/installed-extras: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install -q uv  # it unpacks torch's 6 GB several times as fast as pip
	$(BIN)/uv pip install -q -p $(BIN)/python -c constraints.txt -e '.[$(EXTRAS)]'
	touch $@ .venv/installed
