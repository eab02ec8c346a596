"""Blackwell's tensor core instructions, `tcgen05`, which work on tensor memory."""

from layoutsmt.sim.isa.tcgen05 import control, mma, move  # noqa: F401
