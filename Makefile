PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PEERS := .venv-peers
# implicit has no build for Python 3.15.
IMPLICIT := .venv-implicit
# Otherwise each process that a test or a benchmark starts would compile the source anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-spark lint options bench bench-defaults bench-shop bench-scale bench-spark bench-kernels bench-accuracy bench-lists bench-newcomers bench-goals bench-rules bench-nights bench-databases

demo: $(VENV)/has-recsql
	$(BIN)/recsql demo

test: $(VENV)/has-test
	$(BIN)/pytest -n auto --dist loadfile -m "not slow and not spark"

test-slow: $(VENV)/has-test
	$(BIN)/pytest -n auto --dist loadfile -m "slow and not spark"

test-spark: $(VENV)/has-test $(VENV)/has-spark
	$(BIN)/pytest -m spark tests/test_spark.py

lint: $(VENV)/has-test $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/sqlfluff lint sql

options: $(VENV)/has-recsql
	$(BIN)/python docs/make_options.py > docs/options.md

bench: $(VENV)/has-recsql $(PEERS)/has-peers $(IMPLICIT)/has-implicit
	$(BIN)/python -m benchmarks.speed

bench-defaults: $(VENV)/has-recsql
	$(BIN)/python -m benchmarks.defaults

bench-shop: $(VENV)/has-serve
	$(BIN)/python -m benchmarks.shop

bench-scale: $(VENV)/has-recsql
	$(BIN)/python -m benchmarks.scale

bench-spark: $(VENV)/has-spark
	$(BIN)/python -m benchmarks.spark

bench-kernels: $(VENV)/has-recsql
	$(BIN)/python -m benchmarks.kernels

bench-accuracy: $(VENV)/has-recsql $(PEERS)/has-peers
	$(BIN)/python -m benchmarks.accuracy

bench-newcomers: $(VENV)/has-recsql
	$(BIN)/python -m benchmarks.newcomers

bench-lists: $(VENV)/has-recsql
	$(BIN)/python -m benchmarks.lists

bench-rules: $(VENV)/has-recsql
	$(BIN)/python -m benchmarks.rules

bench-nights: $(VENV)/has-recsql
	$(BIN)/python -m benchmarks.nights

bench-goals: $(VENV)/has-recsql
	$(BIN)/python -m benchmarks.goals

bench-databases: $(VENV)/has-postgres
	$(BIN)/python -m benchmarks.databases

$(VENV)/has-recsql: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/has-test $(VENV)/has-lint $(VENV)/has-serve $(VENV)/has-spark $(VENV)/has-postgres: $(VENV)/has-%: $(VENV)/has-recsql
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@

$(PEERS)/has-peers:
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install --quiet pandas scikit-surprise cornac myfm
	touch $@

$(IMPLICIT)/has-implicit:
	python3.14 -m venv $(IMPLICIT)
	$(IMPLICIT)/bin/pip install --quiet pandas implicit
	touch $@
