PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/.product
	$(BIN)/p3o demo

test: .venv/.tools
	$(BIN)/pytest

lint: .venv/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/.torch:
	$(PYTHON) -m venv .venv
	$(BIN)/python scripts/install_torch.py
	touch $@

.venv/.product: .venv/.torch pyproject.toml
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.tools: .venv/.torch pyproject.toml
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@ .venv/.product
