# Each target makes the virtual environment that it needs. Python 3.11 or later must be installed.
PYTHON ?= python3
VENV ?= .venv
LOWEST_VENV ?= .venv-lowest
API_VENV ?= .venv-api
BIN := $(VENV)/bin

export PATH := $(abspath $(BIN)):$(PATH)

.PHONY: demo test test-lowest test-catalog lint

demo: $(VENV)/installed-demo
	$(BIN)/python -m mlflow_project.demo

test: $(VENV)/installed-test
	$(BIN)/python -m pytest -rfEs -m "not catalog"

# The same tests with every dependency at the lower bound that setup.cfg states.
test-lowest:
	$(MAKE) test VENV=$(LOWEST_VENV) PIP_OPTIONS="--constraint $(LOWEST_VENV)/lowest.txt"

test-catalog: $(VENV)/installed-test $(API_VENV)/installed
	tests/support/with_api.sh $(API_VENV) $(BIN)/python -m pytest -m catalog

# mypy reads the types of the optional packages, which the tests' environment has.
lint: $(VENV)/installed-test $(VENV)/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(VENV)/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=...")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed-%: setup.cfg | $(VENV)/pyvenv.cfg
	sed -nE 's/^ +([A-Za-z0-9_-]+)(\[.*\])?>=/\1==/p' setup.cfg > $(VENV)/lowest.txt
	$(BIN)/python -m pip install --quiet $(PIP_OPTIONS) --editable ".[$*]"
	@touch $@

$(API_VENV)/installed:
	$(PYTHON) -m venv $(API_VENV)
	$(API_VENV)/bin/python -m pip install --quiet "stac-fastapi-pgstac[server]" "pypgstac[psycopg]"
	@touch $@
