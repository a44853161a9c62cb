PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-oldest faults gpu-check lint

install: .venv/installed

demo: install
	$(BIN)/python train.py model=nezha trainer.devices=2

test: install
	$(BIN)/pytest -q -n 2 --dist worksteal

test-oldest: install
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip compile --quiet --resolution lowest-direct --extra lora --extra rhyme --extra onnx --extra optuna --extra serve pyproject.toml -o .venv/oldest.txt
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv/oldest
	$(BIN)/uv pip install --quiet --python .venv/oldest --constraint .venv/oldest.txt --editable '.[dev]'
	.venv/oldest/bin/pytest -q -n 2 --dist worksteal

faults: install
	$(BIN)/python tests/kill_at_random.py 32-true
	$(BIN)/python tests/kill_at_random.py bf16-mixed

gpu-check: install
	@$(BIN)/python -c "import sys, lit_s2s.hardware as h; sys.exit(0 if h.this_machine().gpu else 'torch finds no GPU.')"
	$(BIN)/pytest -q -m gpu tests/test_gpu.py; tests=$$?; $(BIN)/python -m benchmarks --generated --work 5 && exit $$tests

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
