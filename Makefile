PYTHON ?= python3
WORKERS ?= 5
BIN := .venv/bin
READY := .venv/.ready
# A second environment, with the Python that Lambda has. The sandbox fetches that.
AS_LAMBDA := .venv/as-lambda
FETCH := import sys; from node_drainer_sandbox.tools import fetch; print(fetch(lambda news: print(news, file=sys.stderr)))
DEV := PYTHONPATH=dev $(BIN)/python -m
LOCK := $(BIN)/uv pip compile --quiet --generate-hashes --no-header --no-annotate
# `make test KUBERNETES=1.31.4` runs the sandbox with that version.
ifdef KUBERNETES
export NODE_DRAINER_SANDBOX_KUBERNETES := $(KUBERNETES)
endif

define install
	$(BIN)/uv pip install --quiet --python $(1) --compile-bytecode --require-hashes -r requirements-dev.txt
	$(BIN)/uv pip install --quiet --python $(1) --no-deps --no-build-isolation -e .
endef

.PHONY: missing setup demo quick test lint bench simulate matrix chaos terraform placement picture lock

setup: $(READY)

$(READY): pyproject.toml requirements-dev.txt
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "Python 3.11 or later is needed: make PYTHON=python3.13")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet "$$(grep -o '^uv==[0-9.]*' requirements-dev.txt)"
	$(call install,$(BIN)/python)
	touch $@

# Its Python lives in a cache, which may have been cleared.
$(AS_LAMBDA)/.ready: $(READY) sandbox/node_drainer_sandbox/tools.py $(if $(realpath $(AS_LAMBDA)/bin/python),,missing)
	tools=$$($(BIN)/python -c '$(FETCH)') && $(BIN)/uv venv --quiet --clear --python "$$tools/bin/python" $(AS_LAMBDA)
	$(call install,$(AS_LAMBDA)/bin/python)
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

# Most tests run the function in their own process, so they need Lambda's Python. Each worker has a sandbox.
test: lint $(AS_LAMBDA)/.ready
	$(AS_LAMBDA)/bin/pytest $(or $(ARGS),--numprocesses $(WORKERS))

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
