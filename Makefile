# Everything is installed under .venv and .tools. Only the set-up targets use the network.
PYTHON ?= python3
UV := .tools/uv/bin/uv
BIN := .venv/bin
MODEL := HuggingFaceTB/SmolLM2-135M-Instruct
# Without bytecode every vLLM process starts three times slower.
unexport PYTHONDONTWRITEBYTECODE

.DEFAULT_GOAL := demo
.PHONY: demo setup test test-setup lint test-faults bench lock

demo: setup
	$(BIN)/davit rehearse -f examples/demo.yaml --once

setup: .venv/.installed .venv/.model

test: test-setup lint
	$(BIN)/pytest --durations=15

test-faults: setup
	$(BIN)/pytest -m faults --durations=0

# The files in mk/ add what their tests need.
test-setup: setup

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: setup
	scripts/isolate $(BIN)/python -m benchmarks $(BENCH)

lock: $(UV)
	$(UV) pip compile -q pyproject.toml requirements-dev.in --all-extras --python-version 3.11 \
	  --no-header --no-annotate -o requirements-dev.txt

$(UV):
	$(PYTHON) -m venv .tools/uv
	.tools/uv/bin/pip install -q uv==0.13.15

.venv/.installed: requirements-dev.txt pyproject.toml | $(UV)
	$(UV) venv -q --allow-existing --python $(PYTHON) .venv
	$(UV) pip install --python $(BIN)/python --compile-bytecode -q -r requirements-dev.txt
	$(UV) pip install --python $(BIN)/python -q --no-deps --no-build-isolation -e .
	touch $@

.venv/.model: | .venv/.installed
	$(BIN)/hf download $(MODEL) --include '*.json' --include '*.safetensors' --include '*.txt' \
	  --exclude 'onnx/*'
	touch $@

include $(wildcard mk/*.mk)
