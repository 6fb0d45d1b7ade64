PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lint bench models picture sweeps operators pages real-targets recipes architectures

demo: $(VENV)/.padtool
	mkdir -p build
	$(BIN)/padtool inspect models/stem_same.onnx
	$(BIN)/padtool rewrite models/stem_same.onnx -o build/stem_explicit.onnx
	$(BIN)/padtool verify models/stem_same.onnx build/stem_explicit.onnx

test: $(VENV)/.dev
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

sweeps: $(VENV)/.dev
	PYTHONPATH=tests:models $(BIN)/python -m support.random_chains 5000
	PYTHONPATH=tests:models $(BIN)/python -m support.verdicts 2000
	PYTHONPATH=tests:models $(BIN)/python -m support.measured_fields 2000
	PYTHONPATH=tests:models $(BIN)/python -m support.frozen_exports
	PYTHONPATH=tests:models $(BIN)/python -m support.streaming 3000
	PYTHONPATH=tests:models $(BIN)/python -m support.staged_runs 0 2000
	PYTHONPATH=tests:models $(BIN)/python -m support.masking 2000
	PYTHONPATH=tests:models $(BIN)/python -m support.masking exports

operators: $(VENV)/.dev
	PYTHONPATH=tests:models $(BIN)/python -m support.node_cases
	PYTHONPATH=tests:models $(BIN)/python -m support.operator_cases
	PYTHONPATH=tests:models $(BIN)/python -m support.masking operators

pages: $(VENV)/.dev
	PYTHONPATH=tests:models $(BIN)/python -m support.page_agreement $(addprefix ../shared/,cases cures faults defaults)

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks $(ROWS)

models: $(VENV)/.dev
	$(BIN)/python models/build.py

picture: $(VENV)/.dev
	PYTHONPATH=tests $(BIN)/python docs/picture.py

real-targets: build/targets/.ready build/onnx2tf/.ready
	build/targets/bin/python -m pytest tests/targets/showcases.py
	PYTHONPATH=tests:models build/targets/bin/python -m support.real_targets.measure
	PYTHONPATH=tests:models build/targets/bin/python -m support.real_targets.measure --held-out
	PYTHONPATH=tests:models build/targets/bin/python -m support.real_targets.tiles

build/targets/.ready: pyproject.toml tests/support/real_targets/requirements.txt
	$(PYTHON) -m venv build/targets
	build/targets/bin/python -m pip install --quiet --editable '.[dev]' -r tests/support/real_targets/requirements.txt
	build/targets/bin/python -m pip install --quiet --no-deps onnx2torch==1.5.15 openvino==2026.5.1
	touch $@

# onnx2tf pins versions of onnx and numpy that the other targets cannot use.
build/onnx2tf/.ready:
	$(PYTHON) -m venv build/onnx2tf
	build/onnx2tf/bin/python -m pip install --quiet onnx2tf==1.29.24
	touch $@

recipes: build/recipes/.ready
	HEAVY_RECIPES=1 build/recipes/bin/python -m pytest tests/test_recipes.py

build/recipes/.ready: pyproject.toml tests/requirements-recipes.txt
	$(PYTHON) -m venv build/recipes
	build/recipes/bin/python -m pip install --quiet --editable '.[runtimes]' -r tests/requirements-recipes.txt
	touch $@

architectures: build/architectures/.ready
	PYTHONPATH=tests:models build/architectures/bin/python -m support.architectures.export build/exports
	PYTHONPATH=tests:models build/architectures/bin/python -m support.architectures.measure build/exports

build/architectures/.ready: pyproject.toml tests/support/architectures/requirements.txt
	$(PYTHON) -m venv build/architectures
	build/architectures/bin/python -m pip install --quiet --editable '.[runtimes]' -r tests/support/architectures/requirements.txt
	touch $@

$(VENV)/.padtool: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.padtool
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

$(VENV)/.bench: $(VENV)/.padtool
	$(BIN)/python -m pip install --quiet --editable '.[bench]'
	touch $@
