PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test quick lint

demo: .venv/installed
	$(BIN)/loadgate demo

# The second run repeats the core tests on the oldest supported Kubernetes.
test: lint
	$(BIN)/pytest -n 4 --dist worksteal
	LOADGATE_KUBERNETES_VERSION=1.30 $(BIN)/pytest -n 4 --dist worksteal -m core

quick: lint
	$(BIN)/pytest -n 2 --dist worksteal --quick

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "loadgate needs Python 3.11+: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[lab,dev]'
	@touch $@
