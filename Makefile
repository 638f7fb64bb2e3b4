# Each target installs what it needs into .venv. Choose the Python with `make test PYTHON=python3.13`.
PYTHON ?= python3
BIN := .venv/bin
PEERS := .tools/bench
DBT := .tools/dbt
NEWEST := .tools/newest
NEWEST_PYTHON ?= python3.14
PIP := -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
PINS := pyproject.toml constraints.txt

.PHONY: demo test test-newest census lint bench
.NOTPARALLEL:

# Load a made-up Census sample from a server on this machine, twice.
demo: .venv/.core
	$(BIN)/python examples/census/demo.py build/demo

# For some of the tests: make test ARGS="-k census"
# Many tests start a process, which would compile ketl again where Python may not write bytecode.
test: .venv/.test $(DBT)/.ready
	$(BIN)/python -m compileall -q ketl
	$(BIN)/python -m pytest -n 2 --dist worksteal $(ARGS)

# The core tests, with the newest Python and libraries instead of the pinned ones.
test-newest:
	test -x $(NEWEST)/bin/pip || $(NEWEST_PYTHON) -m venv $(NEWEST)
	$(NEWEST)/bin/python -m pip install --quiet --disable-pip-version-check --upgrade \
		--upgrade-strategy eager --editable '.[duckdb,excel,pandera]' --group newest
	$(NEWEST)/bin/python -m pytest -n 2 tests/versions tests/released tests/load/database/test_modes.py \
		tests/load/database/test_values.py tests/load/database/test_schema.py \
		-k 'not (postgres or mariadb or mysql or unknown)' $(ARGS)

# Load the real tables from census.gov. The settings are in examples/census/README.md.
census: .venv/.census
	$(BIN)/ketl run examples/census/pipeline.py $(ARGS)

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# For the options: make bench ARGS=--help
bench: .venv/.test $(PEERS)/.ready
	$(BIN)/python -m benchmarks $(ARGS)

# The pip that comes with Python may be too old for --group.
.venv/.pip $(PEERS)/.pip $(DBT)/.pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "ketl needs Python 3.11 or later. Name one: make PYTHON=python3.11")'
	test -x $(@D)/bin/pip || $(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(PIP) 'pip>=25.1'
	@touch $@

.venv/.core: .venv/.pip $(PINS)
	$(BIN)/python $(PIP) --editable .
	@touch $@

.venv/.census: .venv/.pip $(PINS)
	$(BIN)/python $(PIP) --editable '.[postgres]' matplotlib
	@touch $@

.venv/.test .venv/.lint: .venv/.%: .venv/.pip $(PINS)
	$(BIN)/python $(PIP) --editable '.[all]' --group $*
	@touch $@

# The other loaders stay apart, so that ketl cannot come to lean on their dependencies.
$(PEERS)/.ready: $(PEERS)/.pip $(PINS)
	$(PEERS)/bin/python $(PIP) --group bench
	@touch $@

# dbt has pins of its own, which differ from those in constraints.txt.
$(DBT)/.ready: $(DBT)/.pip pyproject.toml
	$(DBT)/bin/python -m pip install --quiet --disable-pip-version-check --group dbt
	@touch $@
