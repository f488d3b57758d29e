PYTHON ?= python3
WORKERS ?= 5
BIN := .venv/bin
READY := .venv/.ready
DEV := PYTHONPATH=dev $(BIN)/python -m
LOCK := $(BIN)/uv pip compile --quiet --generate-hashes --no-header --no-annotate
# `make test KUBERNETES=1.31.4` runs the sandbox with that version.
ifdef KUBERNETES
export NODE_DRAINER_SANDBOX_KUBERNETES := $(KUBERNETES)
endif

.PHONY: setup demo quick test lint bench simulate matrix chaos terraform placement picture lock

setup: $(READY)

$(READY): pyproject.toml requirements-dev.txt
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "Python 3.11 or later is needed: make PYTHON=python3.13")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet "$$(grep -o '^uv==[0-9.]*' requirements-dev.txt)"
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --require-hashes -r requirements-dev.txt
	$(BIN)/uv pip install --quiet --python $(BIN)/python --no-deps --no-build-isolation -e .
	touch $@

demo: $(READY)
	$(BIN)/node-drainer demo

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

quick: lint
	$(BIN)/pytest tests/pure tests/template --numprocesses 2 $(ARGS)

# Each worker has a sandbox of its own, and mostly waits for it.
test: lint
	$(BIN)/pytest $(or $(ARGS),--numprocesses $(WORKERS))

bench: $(READY)
	$(DEV) node_drainer_dev.bench $(PARTS)

simulate: $(READY)
	$(DEV) node_drainer_dev.simulation $(SEEDS) $(ARGS)

matrix: $(READY)
	MATRIX=all $(BIN)/pytest tests/cluster/action/test_matrix.py

chaos: matrix
	$(DEV) node_drainer_dev.chaos $(SEEDS) $(ARGS)

terraform: $(READY)
	$(BIN)/pytest tests/terraform/check_module.py $(ARGS)

placement: $(READY)
	$(DEV) node_drainer_dev.placement $(RUNS)

picture: $(READY)
	$(DEV) node_drainer_dev.picture docs/demo.svg

# Pins are versions and hashes only, so they work with any package index.
lock: $(READY)
	$(LOCK) --universal --python-version 3.11 --all-extras --group dev pyproject.toml -o requirements-dev.txt
	$(LOCK) --no-deps --python-version 3.13 -c requirements-dev.txt \
		infra/node_drainer_cdk/requirements.in -o infra/node_drainer_cdk/requirements.txt
