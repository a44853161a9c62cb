PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test faults lint

install: .venv/installed

demo: install
	$(BIN)/python train.py model=nezha trainer.devices=2

test: install
	$(BIN)/pytest -q -n 2 --dist worksteal

faults: install
	$(BIN)/python tests/kill_at_random.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
