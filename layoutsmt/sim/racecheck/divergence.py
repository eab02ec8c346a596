"""The race detector's barrier divergence check: a `__syncthreads` that only some threads reach.

The hardware lets such a barrier pass, as the others exit or come to another one. Two sound idioms
look much the same, and are left alone: threads that return early, and warps with different jobs
that each have a barrier of their own.
"""

from collections.abc import Mapping, Sequence
from typing import Protocol

from layoutsmt.sim.faults import FaultLog, Thread
from layoutsmt.sim.profile.metrics import Site


class Visitor(Protocol):
    """A warp, as this check sees it. `visits` has the lanes that ran each memory instruction."""

    live_bits: int
    visits: dict[Site, int]

    def first_thread(self, bits: int) -> Thread: ...


class DivergenceWatch:
    def __init__(self, log: FaultLog) -> None:
        self._log = log
        # A warp and a barrier's line: a thread that waited there while the warp waited elsewhere.
        self._passed_without: dict[tuple[Visitor, int], tuple[int, Thread]] = {}
        # An access that only exited threads have run: the barrier they missed, and one of them.
        self._beyond: dict[Site, tuple[int, Thread]] = {}

    def complete(
        self, warps: Sequence[Visitor], waits: Mapping[Visitor, Mapping[int, int]], *, is_full: bool
    ) -> None:
        """Checks an aligned barrier of the whole block. `waits` has each warp's lanes by line."""
        threads = {
            line: warp.first_thread(bits)
            for warp, by_line in waits.items()
            for line, bits in by_line.items()
        }
        if len(threads) > 1 or self._passed_without:
            for warp, by_line in waits.items():
                self._compare(warp, by_line, threads)
        if threads and not is_full:
            self._note_exits(warps, min(threads))

    def visit(self, warp: Visitor, site: Site, bits: int) -> None:
        warp.visits[site] = warp.visits.get(site, 0) | bits
        if site in self._beyond:
            barrier_line, other = self._beyond.pop(site)
            waiter = warp.first_thread(bits)
            message = f"{waiter} waits at this barrier, but {other} skips it and runs what follows"
            if _is_output(site):
                message += " (or it stores and returns early, and the compiler joined two stores)"
            self._log.report("divergence", message, barrier_line, site.line, (waiter, other))

    def _compare(
        self, warp: Visitor, by_line: Mapping[int, int], waiters: dict[int, Thread]
    ) -> None:
        (line, bits), *others = by_line.items()
        own = warp.first_thread(bits)
        if others:
            other = warp.first_thread(others[0][1])
            message = f"{own} waits at this barrier, and {other} of the same warp at another"
            self._log.report("divergence", message, line, others[0][0], (own, other))
        elif (warp, line) in self._passed_without:
            extra_line, other = self._passed_without.pop((warp, line))
            message = f"{own} waits at this barrier, but {other} skips it and waits at a later one"
            self._log.report("divergence", message, extra_line, line, (own, other))
        else:
            for other_line in waiters.keys() - {line}:
                self._passed_without[warp, other_line] = line, waiters[other_line]

    def _note_exits(self, warps: Sequence[Visitor], barrier_line: int) -> None:
        usual = {site for w in warps for site, bits in w.visits.items() if bits & w.live_bits}
        for warp in warps:
            for site in warp.visits.keys() - usual:
                thread = warp.first_thread(warp.visits.pop(site))
                if not self._is_joined(site, barrier_line):
                    self._beyond[site] = barrier_line, thread

    def _is_joined(self, site: Site, barrier_line: int) -> bool:
        """Whether the compiler tail-merged this store with one before an early return.

        The flow graph is then that of a skipped barrier, but the store often has no source line.
        """
        has_lines = self._log.locations.at(barrier_line) is not None
        return has_lines and _is_output(site) and self._log.locations.at(site.line) is None


def _is_output(site: Site) -> bool:
    return site.opcode.mnemonic == "st" and not site.opcode.is_shared
