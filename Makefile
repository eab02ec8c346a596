# Every target sets up .venv first, so a machine needs only Python 3.11 and make.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# With torch installed, each search in the suite would import it, and time it as a baseline.
# So the libraries that we compare with get an environment of their own.
UPSTREAM_VENV := $(VENV)-upstream
PARALLEL := -n auto --maxprocesses 8

.PHONY: demo quick test upstream lint gate

demo: $(VENV)/installed
	$(BIN)/layoutsmt verify examples/proved/swizzled_tile.toml
	@echo; echo "The same tile with no swizzle must be refuted, with exit code 1:"
	$(BIN)/layoutsmt verify examples/refuted/unswizzled_tile.toml; test $$? -eq 1
	@echo
	$(BIN)/layoutsmt search gemm --m 512 --n 512 --k 512 --dtype bf16 --trials 4 -o out/demo

quick: $(VENV)/installed
	$(BIN)/pytest -q $(PARALLEL) -m "not slow and not upstream"

test: $(VENV)/installed
	$(BIN)/pytest -q $(PARALLEL)

upstream: $(UPSTREAM_VENV)/installed
	$(UPSTREAM_VENV)/bin/pytest -q $(PARALLEL) -m upstream --no-skips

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

# The tests import little of these libraries, so compiling all of them would be wasted.
$(UPSTREAM_VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(UPSTREAM_VENV)
	$(UPSTREAM_VENV)/bin/pip install --quiet --no-compile --editable '.[cuda,dev,upstream]'
	touch $@
