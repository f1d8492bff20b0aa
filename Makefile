PYTHON ?= python3
BIN := .venv/bin

QUICK_TESTS := tests/test_files.py tests/test_stored_formats.py tests/test_target.py \
	tests/datasets/test_store.py tests/engines/test_variants.py tests/service/test_messages.py \
	tests/trainer/test_figures.py tests/trainer/test_losses.py

.PHONY: demo test test-quick lint

demo: .venv/.product
	$(BIN)/p3o demo

test: .venv/.tools
	$(BIN)/pytest --numprocesses logical --maxprocesses 4 --dist loadfile

test-quick: .venv/.tools
	$(BIN)/pytest $(QUICK_TESTS)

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
