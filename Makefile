# Each target first sets up what it needs, in .venv. Needs Python 3.11 or later.
PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
INSTALL := $(BIN)/python -m uv pip install --quiet --compile-bytecode --python $(BIN)/python

.PHONY: demo test test-all lint bench

demo: .venv/installed
	$(BIN)/edgeport convert models/shapes.onnx --int8
	$(BIN)/edgeport eval output/shapes_vela.tflite --data calib/shapes --float models/shapes.onnx

test: .venv/tests-installed
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadgroup -m "not slow" $(PYTEST_FLAGS)

test-all:
	$(MAKE) test PYTEST_FLAGS="-m ''"

lint: .venv/tests-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict edgeport

bench: .venv/tests-installed
	$(BIN)/python -m benchmarks $(BENCH)

.venv/installed: pyproject.toml
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv
	$(INSTALL) --editable .
	touch $@

.venv/tests-installed: .venv/installed
	$(INSTALL) --editable ".[keras,caffe]" --group test
	touch $@
