# Every target sets up .venv first, so a machine needs only Python 3.11 and make.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# The fast test files of every part: about a minute.
QUICK := test_files.py test_parsers.py expr hardware solver/test_relax.py \
	$(addprefix layout/test_,layouts.py linear.py tirx_vectors.py) \
	$(addprefix notation/test_,cute_text.py expression_text.py layout_text.py objects.py) \
	$(addprefix claims/test_,accesses.py buffers.py) frontends/test_read.py synth/test_xor.py \
	$(addprefix sim/test_,barriers.py control.py faults.py integers.py launch.py memory.py) \
	$(addprefix codegen/test_,committed.py fusion.py) cuda/test_nvrtc.py runtime/test_stored.py \
	$(addprefix autotune/test_,cpu.py store.py) $(addprefix tracing/test_,arguments.py output.py) \
	picture/test_command.py cli/test_verify.py

.PHONY: demo quick test lint gate

demo: $(VENV)/installed
	$(BIN)/layoutsmt verify examples/proved/swizzled_tile.toml
	@echo; echo "The same tile with no swizzle must be refuted, with exit code 1:"
	$(BIN)/layoutsmt verify examples/refuted/unswizzled_tile.toml; test $$? -eq 1
	@echo
	$(BIN)/layoutsmt search gemm --m 512 --n 512 --k 512 --dtype bf16 --trials 4 -o out/demo

quick: $(VENV)/installed
	$(BIN)/pytest -q $(addprefix tests/,$(QUICK))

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
