# Each target makes the virtual environment that it needs. Python 3.11 or later must be installed.
PYTHON ?= python3
VENV ?= .venv
LOWEST_VENV ?= .venv-lowest
API_VENV ?= .venv-api
INSTALL ?= pip install
# The tests of one file share their Spark session, so each file stays in one process.
PYTEST_OPTIONS := -rfEs -m "not catalog" --numprocesses auto --maxprocesses 4 --dist loadfile
BIN := $(VENV)/bin

export PATH := $(abspath $(BIN)):$(PATH)

.PHONY: demo test test-lowest test-catalog lint docs

demo: $(VENV)/installed-demo
	$(BIN)/python -m mlflow_project.demo

test: $(VENV)/installed-test
	$(BIN)/python -m pytest $(PYTEST_OPTIONS)

# The same tests with every dependency at the lower bound that setup.cfg states.
test-lowest: $(LOWEST_VENV)/installed
	PATH="$(abspath $(LOWEST_VENV))/bin:$$PATH" python -m pytest $(PYTEST_OPTIONS)

test-catalog: $(VENV)/installed-test $(API_VENV)/installed
	tests/support/with_api.sh $(API_VENV) $(BIN)/python -m pytest -m catalog

# mypy reads the types of the optional packages, which the tests' environment has.
lint: $(VENV)/installed-test $(VENV)/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The API reference in docs/api. A test fails until it follows a changed docstring.
docs: $(VENV)/installed-docs
	$(BIN)/python -m docs.scripts.api

$(VENV)/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=...")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed-%: setup.cfg | $(VENV)/pyvenv.cfg
	$(BIN)/python -m $(INSTALL) --quiet --editable ".[$*]"
	@$(BIN)/python -m compileall -q stac_hsi_ae
	@touch $@

# uv installs these, since pip takes many minutes to find versions of the other packages that suit them.
$(LOWEST_VENV)/installed: setup.cfg
	$(PYTHON) -m venv --clear $(LOWEST_VENV)
	sed -nE 's/^ +([A-Za-z0-9_-]+)(\[.*\])?>=/\1==/p' setup.cfg > $(LOWEST_VENV)/lowest.txt
	$(LOWEST_VENV)/bin/python -m pip install --quiet uv
	$(LOWEST_VENV)/bin/python -m uv pip install --quiet --constraint $(LOWEST_VENV)/lowest.txt --editable ".[test]"
	@touch $@

$(API_VENV)/installed:
	$(PYTHON) -m venv $(API_VENV)
	$(API_VENV)/bin/python -m pip install --quiet "stac-fastapi-pgstac[server]" "pypgstac[psycopg]"
	@touch $@
