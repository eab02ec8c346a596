"""The race detector against happens-before as a graph, on random programs.

A program is a list of steps, each of which some threads take. The oracle has a node for each
thread's step, and shares nothing with the simulator.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from layoutsmt.sim import run_ptx
from tests.sim.kernels import kernel

pytestmark = pytest.mark.slow

WARPS = 3
THREADS = range(32 * WARPS)
# Few threads and few bytes, so that they meet.
ACTORS = (0, 1, 16, 32, 33, 64)
MAX_STEPS = 12


class Touch(NamedTuple):
    thread: int
    op: str
    start: int
    size: int


class Sync(NamedTuple):
    """All of `waiters` come after all of `arrivers`."""

    op: str
    arrivers: frozenset[int]
    waiters: frozenset[int]


@st.composite
def touches(draw):
    op = draw(st.sampled_from(["ld", "ld", "st", "red", "copy"]))
    size = draw(st.sampled_from({"red": [4], "copy": [4, 8]}.get(op, [1, 2, 4, 8])))
    return Touch(
        draw(st.sampled_from(ACTORS)), op, size * draw(st.integers(0, 16 // size - 1)), size
    )


@st.composite
def syncs(draw):
    op = draw(st.sampled_from(["block", "named", "warp", "mbarrier"]))
    if op == "block":
        return Sync(op, frozenset(THREADS), frozenset(THREADS))
    if op == "named":
        roles = draw(st.lists(st.integers(0, 2), min_size=WARPS, max_size=WARPS))
        return Sync(op, *(frozenset(t for t in THREADS if roles[t // 32] > x) for x in (0, 1)))
    some = st.frozensets(st.sampled_from(ACTORS), min_size=1)
    if op == "warp":
        lanes = draw(some)
        members = frozenset(t for t in lanes if t // 32 == min(lanes) // 32)
        return Sync(op, members, members)
    return Sync(op, draw(some), draw(some))


def by(threads, instruction):
    """Lanes branch, so that those which wait hold no others back."""
    masks = [sum(1 << t % 32 for t in threads if t // 32 == warp) for warp in range(WARPS)]
    choose = "".join(f"@%p{4 + w} mov.b32 %r0, {mask};" for w, mask in enumerate(masks))
    return f"""{{ {choose} and.b32 %r1, %r0, %lanemask_eq; setp.eq.u32 %p0, %r1, 0;
        @%p0 bra skip; {instruction} skip: }}""".replace("\n", " ")


def instruction(number, step):
    if isinstance(step, Touch):
        at, bits = f"[base+{step.start}]", 8 * step.size
        # Each byte that is written is new, since two writes of one value are no race.
        text = {
            "ld": f"ld.shared.u{bits} %rd0, {at};",
            "st": f"st.shared.u{bits} {at}, {(number + 1) * 0x0909090909090909 % 2**bits};",
            "red": f"red.shared.add.u32 {at}, 0;",
            "copy": f"cp.async.ca.shared.global {at}, [out+{8 * number}], {step.size};"
            "cp.async.wait_all;",
        }
        return by([step.thread], text[step.op])
    if step.op == "block":
        return "barrier.sync 0;"
    if step.op == "warp":
        return by(step.waiters, "bar.warp.sync %r0;")
    if step.op == "named":
        operands = f"{number + 1}, {len(step.arrivers)};"
        signal = by(step.arrivers - step.waiters, f"barrier.arrive {operands}")
        return signal + by(step.waiters, f"barrier.sync {operands}")
    at = f"[base+{16 + 8 * number}]"
    wait = f"spin: mbarrier.try_wait.parity.shared.b64 %p1, {at}, 0; @!%p1 bra spin;"
    return by(step.arrivers, f"mbarrier.arrive.shared.b64 _, {at};") + by(step.waiters, wait)


def traced(steps, grid):
    """Each race's two steps and threads."""
    counts = [len(x.arrivers) if x.op == "mbarrier" else 1 for x in steps]
    inits = "".join(
        f"mbarrier.init.shared.b64 [base+{16 + 8 * i}], {n};" for i, n in enumerate(counts)
    )
    start = "".join(f"setp.eq.u32 %p{4 + warp}, %warpid, {warp};" for warp in range(WARPS))
    start += by([0], "st.shared.v4.u32 [base], {0, 0, 0, 0};" + inits) + "barrier.sync 0; // start"
    ptx = kernel("\n".join([start, *map(instruction, range(len(steps)), steps), "ret;"]))
    first_line = ptx[: ptx.index("// start")].count("\n") + 2
    source = (128 + np.arange(8 * MAX_STEPS)).astype(np.uint8)
    run = run_ptx(ptx, grid=grid, block=len(THREADS), shared_bytes=256, args=[source])
    assert {fault.kind for fault in run.faults} <= {"race"}
    return {
        frozenset(
            (line - first_line, thread.index)
            for line, thread in zip((fault.line, fault.other_line), fault.threads, strict=True)
        )
        for fault in run.faults
    }


def races(steps):
    ancestors = {}
    latest = {thread: frozenset() for thread in THREADS}
    for number, step in enumerate(steps):
        if isinstance(step, Touch):
            ancestors[number] = latest[step.thread]
            latest[step.thread] |= {number}
        else:
            before = frozenset().union(*(latest[thread] for thread in step.arrivers))
            latest |= {thread: latest[thread] | before for thread in step.waiters}
    return {
        frozenset([(i, a.thread), (j, b.thread)])
        for (i, a), (j, b) in combinations(((n, steps[n]) for n in ancestors), 2)
        if i not in ancestors[j]
        and max(a.start, b.start) < min(a.start + a.size, b.start + b.size)
        and {a.op, b.op} not in ({"ld"}, {"red"})
    }


def without_races(steps):
    """Drops the later access of each race. What is left leans on every barrier that it can."""
    while found := races(steps):
        later, _ = min(max(race) for race in found)
        steps = steps[:later] + steps[later + 1 :]
    return steps


@settings(max_examples=100)
@given(st.lists(touches() | syncs(), min_size=6, max_size=MAX_STEPS), st.sampled_from([1, 2]))
def test_against_the_graph(steps, grid):
    clean = without_races(steps)
    fewer_syncs = [clean[:i] + clean[i + 1 :] for i, x in enumerate(clean) if isinstance(x, Sync)]
    for program in (steps, clean, *filter(races, fewer_syncs)):
        found, expected = traced(program, grid), races(program)
        # A write hides the one before it, so not every pair is named.
        assert found <= expected
        assert bool(found) == bool(expected)
