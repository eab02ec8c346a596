# Every target sets up .venv first, so a machine needs only Python 3.11 and make.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint gate

demo: $(VENV)/installed
	$(BIN)/layoutsmt verify examples/proved/swizzled_tile.toml
	@echo; echo "The same tile with no swizzle must be refuted, with exit code 1:"
	$(BIN)/layoutsmt verify examples/refuted/unswizzled_tile.toml; test $$? -eq 1
	@echo
	$(BIN)/layoutsmt search gemm --m 512 --n 512 --k 512 --dtype bf16 --trials 4 -o out/demo

test: $(VENV)/installed
	$(BIN)/pytest -q -n auto --maxprocesses 8

gate: $(VENV)/installed
	$(BIN)/layoutsmt verify kernels examples/proved --format github -j 2

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[cuda,dev,ray]'
	touch $@
