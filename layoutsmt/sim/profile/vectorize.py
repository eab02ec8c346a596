"""Kept until the decoder no longer asks for runs."""

from collections.abc import Mapping

from layoutsmt.ptx.cfg import ControlFlowGraph
from layoutsmt.sim.profile.metrics import Site

Run = tuple[Site, ...]


def find_runs(_cfg: ControlFlowGraph, _sites: Mapping[int, Site]) -> tuple[Run, ...]:
    return ()
