"""Faults: what a kernel does wrong as it runs. Bad input is an error instead."""

from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.ptx.debug_info import Locations, calls_to
from layoutsmt.sim.lanes import Dim3

FaultKind = Literal[
    "out-of-bounds",
    "misaligned",
    "overflow",
    "unwritten",
    "absent-lane",
    "race",
    "in-flight",
    "input-changed",
    "unfenced",
    "wgmma",
    "tmem",
    "lane-quarter",
    "mbarrier",
    "cluster",
    "registers",
    "divergence",
    "deadlock",
    "trap",
    "step-limit",
]
UNDEFINED_KINDS = ("unwritten", "absent-lane", "out-of-bounds", "overflow")


@dataclass(frozen=True, slots=True)
class Thread:
    """A thread of a block. `index` counts through the block, x fastest."""

    block: Dim3
    index: int

    def __str__(self) -> str:
        warp, lane = divmod(self.index, WARP_LANES)
        return f"thread {self.index} (warp {warp}, lane {lane})"


@dataclass(frozen=True, slots=True)
class Fault:
    """Something that a kernel must not do, at a line of its PTX (counted from 1).

    `source` is that line's origin, such as "kernel.cu:12", if the PTX has line information.
    Where two instructions clash, as in a race, `other_line` and `other_source` give the second.
    `threads` are those that are known to be at fault: the one at `line`, then the other.
    `stack` and `other_stack` have each inlined frame of the two instructions, innermost first.
    """

    kind: FaultKind
    message: str
    line: int
    source: str | None = None
    other_line: int | None = None
    other_source: str | None = None
    threads: tuple[Thread, ...] = ()
    stack: tuple[str, ...] = ()
    other_stack: tuple[str, ...] = ()
    ends_run: bool = False

    def __str__(self) -> str:
        text = f"{_place(self.source, self.line)}: {self.kind}: {self.message}"
        if self.other_line is None:
            return text
        return f"{text}; the other is at {_place(self.other_source, self.other_line)}"


def _place(source: str | None, line: int) -> str:
    return f"{source} (PTX line {line})" if source else f"PTX line {line}"


class FatalFaultError(Exception):
    """A fault that ends the launch. Whoever catches it knows the line and the warp.

    Memory knows only which `address` is bad, so its caller fills in the `lane`.
    """

    def __init__(
        self,
        kind: FaultKind,
        message: str,
        address: int | None = None,
        *,
        other_line: int | None = None,
        threads: Sequence[Thread] = (),
    ) -> None:
        super().__init__(message)
        self.kind: FaultKind = kind
        self.address = address
        self.lane: int | None = None
        self.other_line = other_line
        self.threads = threads


class DoubtError(Exception):
    """A batch has met what may be a fault, or what it cannot run.

    `threads` are numbered through the blocks that are run. `blocks` are numbered through the grid.
    """

    def __init__(self, reason: str, threads: Iterable[int] = ()) -> None:
        super().__init__(reason)
        self.threads = list(threads)
        self.blocks: set[int] = set()


class TimedAccess(NamedTuple):
    """One of two accesses that clash, at a time of its own cluster."""

    thread: Thread
    line: int
    time: int


class FaultLog:
    """Keeps the first fault of a kind between two lines. The scheduler sets `line` and `actor`."""

    def __init__(self, locations: Locations) -> None:
        self.locations = locations
        self.line = 0
        self.actor = ""
        # What a check had to assume, since it reached one of its limits.
        self.assumptions: set[str] = set()
        self._faults: dict[Hashable, Fault] = {}
        # The faults in which every clash so far had a dead load, with the clashes yet to be judged.
        self._maybe_dead: dict[Hashable, set[tuple[TimedAccess, ...]]] = {}

    def report(
        self,
        kind: FaultKind,
        message: str,
        line: int | None = None,
        other_line: int | None = None,
        threads: Sequence[Thread] = (),
        accesses: Sequence[TimedAccess] = (),
        *,
        ends_run: bool = False,
    ) -> None:
        """Logs a fault. A message with `threads` names them itself, so it gets only their block."""
        line = line or self.line
        key = kind, line, other_line, calls_to(line), calls_to(other_line), ends_run
        if key not in self._faults:
            text = f"{f'block {threads[0].block}' if threads else self.actor}: {message}"
            places = line, self._source(line), other_line, self._source(other_line)
            stacks = self._stack(line), self._stack(other_line)
            self._faults[key] = Fault(kind, text, *places, tuple(threads), *stacks, ends_run)
            if accesses:
                self._maybe_dead[key] = set()
        if key in self._maybe_dead:
            self._maybe_dead[key].add(tuple(accesses))

    def note_dead_loads(
        self, blocks: Container[Dim3], is_dead_load: Callable[[TimedAccess], bool]
    ) -> None:
        """Judges the clashes that these blocks came upon, now that they have exited."""
        for key, clashes in list(self._maybe_dead.items()):
            due = {accesses for accesses in clashes if accesses[0].thread.block in blocks}
            clashes -= due
            if not all(any(map(is_dead_load, accesses)) for accesses in due):
                del self._maybe_dead[key]

    def faults(self) -> list[Fault]:
        """Returns the first of each kind for each pair of call sites, or else of PTX lines.

        One bug can show twice. A read that overtakes the write it races with also finds nothing
        written, and a wgmma that reads a copy in flight also finds that its input has changed.
        """
        groups: dict[tuple[FaultKind, frozenset[Hashable], bool], list[Hashable]] = {}
        for key, fault in self._faults.items():
            # One undefined value is one bug, wherever it goes.
            other_line = None if fault.kind in UNDEFINED_KINDS else fault.other_line
            places = self._site(fault.line), self._site(other_line)
            groups.setdefault((fault.kind, frozenset(places), fault.ends_run), []).append(key)
        # By instruction, since a line that copies between arrays may have one bug in each.
        races = (x for x in self._faults.values() if x.kind == "race")
        racing = {line for x in races for line in (x.line, x.other_line)}
        return [
            self._summary(keys)
            for (kind, places, _), keys in groups.items()
            if not (kind == "unwritten" and any(self._faults[x].line in racing for x in keys))
            and not (kind == "input-changed" and ("in-flight", places, False) in groups)
        ]

    def _site(self, line: int | None) -> Hashable:
        """An inferred stack may be wrong, so it matches only one with the same alternatives."""
        return self.locations.stacks(line) if line and self.locations.stack(line) else line

    def _summary(self, keys: Sequence[Hashable]) -> Fault:
        fault = self._faults[keys[0]]
        if all(self._maybe_dead.get(key) == set() for key in keys):
            return replace(fault, message=f"{fault.message}; the loaded value is unused")
        return fault

    def _stack(self, line: int | None) -> tuple[str, ...]:
        return tuple(map(str, self.locations.stack(line))) if line else ()

    def _source(self, line: int | None) -> str | None:
        location = self.locations.at(line) if line else None
        return str(location) if location else None
