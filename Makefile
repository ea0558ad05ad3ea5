PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
KERNELS := .venv/kernels
COMPILED := agents grid models streams

.DEFAULT_GOAL := help
.PHONY: help demo test faults lint bench pins

help:
	@grep -E '^[a-z]+:.*##' Makefile | sed -E 's/:.*## /\t/'

demo: $(INSTALLED) $(KERNELS) ## Run the whole service here, with a simulated utility
	$(BIN)/gridwarden demo $(ARGS)

test: $(INSTALLED)-dev $(KERNELS) ## Run the tests, against a real Redis and the Kafka protocol
	$(BIN)/python -m gridwarden.cli.redis_server
	$(BIN)/pytest $(or $(ARGS),--numprocesses 3 --dist worksteal)

faults: $(INSTALLED)-dev $(KERNELS) ## Inject over 200 faults, and compare with undisturbed runs
	GRIDWARDEN_TEST_FAULTS=200 $(BIN)/pytest tests/faults $(ARGS)

lint: $(INSTALLED)-dev ## Check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(INSTALLED)-bench $(KERNELS) build/peers/installed ## Measure speed and memory beside the floor and the peers
	$(BIN)/python -m benchmarks $(ARGS)

pins: ## Rewrite constraints.txt with the newest versions that work together
	$(PYTHON) -m venv --clear build/pins
	build/pins/bin/pip install --quiet -e '.[dev,bench]'
	build/pins/bin/pip freeze --all --exclude pip --exclude-editable > constraints.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"Gridwarden needs Python 3.11 or newer. Name one with: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv .venv
	@# mypy cannot follow setuptools' mapping of folders to packages, but it follows a link.
	@mkdir -p .venv/checkout && ln -sfn ../.. .venv/checkout/gridwarden

$(INSTALLED): pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet -c constraints.txt -e .
	@touch $@

$(INSTALLED)-%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[$*]'
	@touch $@

# Quix Streams needs other versions of two libraries, so the peers get an environment of their own.
build/peers/installed: benchmarks/peers/requirements.txt pyproject.toml constraints.txt
	$(PYTHON) -m venv --clear build/peers
	grep -vE '^(confluent-kafka|pydantic)' constraints.txt > build/peers/constraints.txt
	build/peers/bin/pip install --quiet -c build/peers/constraints.txt -r $< -e .
	@touch $@

# numba's cache misses a change to a constant or function that a kernel takes from another file.
$(KERNELS): $(shell find $(COMPILED) -name '*.py') | $(BIN)/python
	@find $(COMPILED) -name '*.nb[ic]' -delete
	@touch $@
