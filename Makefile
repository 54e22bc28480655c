# Each target sets up what it needs, in a local environment.
PYTHON ?= python3
BIN := .venv/bin
EXTRAS := data,hub,jax,onnx,ray,report,sklearn,tensorboard
NATIVE := $(shell find native -name '*.h' -o -name '*.cpp')
BUILD_INPUTS := pyproject.toml CMakeLists.txt $(NATIVE)

.PHONY: demo test lint format bench

demo: .venv/demo.stamp
	$(BIN)/lamina demo

test: lint
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest -n auto

lint: .venv/test.stamp
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/clang-format --dry-run --Werror $(NATIVE)
	$(BIN)/lint-imports
	$(BIN)/mypy

format: .venv/test.stamp
	$(BIN)/ruff format
	$(BIN)/clang-format -i $(NATIVE)

# The peers are large, so they have an environment of their own.
bench: .venv-bench/bench.stamp
	.venv-bench/bin/python -m compileall -q src
	.venv-bench/bin/python -m benchmarks $(ARGS)

.PRECIOUS: %/pyvenv.cfg
%/pyvenv.cfg:
	$(PYTHON) -m venv $*
	$*/bin/pip install --quiet "pip>=25.1"

.venv/demo.stamp: .venv/pyvenv.cfg $(BUILD_INPUTS)
	$(BIN)/pip install --quiet --editable ".[sklearn]"
	touch $@

.venv/test.stamp: .venv/pyvenv.cfg $(BUILD_INPUTS)
	$(BIN)/pip install --quiet --editable ".[$(EXTRAS)]" --group test
	touch $@ .venv/demo.stamp

.venv-bench/bench.stamp: .venv-bench/pyvenv.cfg $(BUILD_INPUTS)
	.venv-bench/bin/pip install --quiet --editable . --group bench
	touch $@
