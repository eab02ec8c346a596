"""Runs the kernels in `cuda/`. Each file is compiled once."""

from pathlib import Path

from layoutsmt.cuda.names import entries, select
from layoutsmt.cuda.source import KernelSource, build
from layoutsmt.sim import run_ptx

SOURCES = Path(__file__).with_name("cuda")

_MODULES = {}


def trace(file, kernel, grid, block, *args, **options):
    if file not in _MODULES:
        _MODULES[file], _ = build(
            KernelSource((SOURCES / f"{file}.cu").read_text()), kernel, "sm_90"
        )
    ptx = _MODULES[file]
    symbol = select(entries(ptx), kernel).symbol
    return run_ptx(ptx, kernel=symbol, grid=grid, block=block, args=args, **options)


def launch(*arguments, **options):
    run = trace(*arguments, **options)
    assert run.faults == []
    return run
