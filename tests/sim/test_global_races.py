"""Races in global memory: idioms both ways, and random programs against a graph.

The oracle keeps the set of accesses that come before each thread, and shares nothing with the
simulator.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from layoutsmt.sim import run_ptx
from layoutsmt.sim.racecheck import global_shadow, sparse
from tests.sim.kernels import kinds, run_grid

WRITE, READ = "st.global.u32 [data], 7;", "ld.global.u32 %r1, [data];"


def messages(body, **options):
    run = run_grid(body, **options)[0]
    assert kinds(run) <= {"race"}
    return [fault.message for fault in run.faults]


def poll(load):
    return f"{{ again: {load}; setp.eq.u32 %p0, %r0, 0; @%p0 bra again; }}"


def either(first, second):
    """Block 0 runs one piece of code, and the other blocks another."""
    return f"@!first bra other; {first} ret; other: {second}"


@pytest.mark.parametrize(
    ("one", "other", "races"),
    [
        (WRITE, "st.global.u32 [data], 8;", True),
        (WRITE, WRITE, False),
        (WRITE, READ, True),
        (WRITE + READ, WRITE + READ, False),
        (READ, READ, False),
        (READ, "st.global.u32 [data], 0;", True),
        (WRITE, "ld.volatile.global.u32 %r1, [data];", True),
        (WRITE, "st.u32 [data], 8;", True),
        (WRITE, "ld.global.u8 %r1, [data+3];", True),
        (WRITE, "ld.global.v4.u32 {%r1, %r2, %r3, %r4}, [data];", True),
        ("st.global.u8 [data], 1;", "st.global.u8 [data+1], 2;", False),
        ("st.global.u32 [data], 0;", "red.global.add.u32 [data], 0;", True),
        ("red.global.add.u32 [data], 1;", "red.global.add.u32 [data], 1;", False),
        ("red.global.add.u32 [data], 1;", "red.global.add.u32 [data], 1;" + READ, True),
        ("red.global.add.u32 [data], 1;", "red.cta.global.add.u32 [data], 1;", True),
        ("red.global.add.u32 [data], 1;", "ld.relaxed.cluster.global.u32 %r1, [data];", True),
        ("st.volatile.global.u32 [data], 1;", "st.relaxed.gpu.global.u32 [data], 2;", False),
        ("red.global.add.u32 [data], 1;", READ + "atom.cas.b32 %r2, [data], %r1, 5;", False),
        (WRITE, "cp.async.ca.shared.global [base], [data], 4; cp.async.wait_all;", True),
    ],
)
def test_two_blocks_in_either_order(one, other, races):
    for body in (either(one, other), either(other, one)):
        assert bool(messages(body, block=1)) == races


def test_a_race_names_both_threads_and_the_byte():
    (message,) = messages(either("@leader st.global.u32 [data+8], 7;", "ld.u32 %r1, [word];"))
    assert message.startswith("block (1, 0, 0): at byte 8 of args[0], thread 2 (warp 0, lane 2)")
    assert "reads what thread 0 (warp 0, lane 0) of block (0, 0, 0) wrote" in message


@pytest.mark.parametrize(
    ("between", "partner", "races"),
    [
        ("", 32, True),
        ("bar.warp.sync -1;", 32, True),
        ("membar.gl;", 32, True),
        ("bar.sync 0;", 32, False),
        ("", 1, True),
        ("bar.warp.sync -1;", 1, False),
        ("", 0, False),
    ],
)
def test_scratch_within_a_block(between, partner, races):
    other = f"xor.b32 %r0, tid, {partner}; mad.wide.u32 %rd0, %r0, 4, data;"
    store, load = "st.global.u32 [word], tid;", "ld.global.u32 %r1, [%rd0];"
    for body in (store + between + load, load + between + store):
        assert bool(messages(other + body, grid=1, block=64)) == races


def test_lanes_of_one_store():
    assert "in the same instruction" in messages("st.global.u32 [data], tid;", grid=1)[0]
    assert not messages(WRITE, grid=1)


def test_a_block_scope_atomic_is_enough_within_a_block():
    assert not messages("red.cta.global.add.u32 [data], 1;", grid=1, block=64)


VOLATILE = "st.volatile.global.u32 [flag], 1;"
RELEASE = "st.release.gpu.global.u32 [flag], 1;"
SEE, ACQUIRE = poll("ld.volatile.global.u32 %r0, [flag]"), poll("ld.acquire.gpu.u32 %r0, [flag]")


@pytest.mark.parametrize(
    ("send", "receive", "lack"),
    [
        (WRITE + RELEASE, ACQUIRE + READ, None),
        (WRITE + "membar.gl;" + VOLATILE, SEE + "membar.gl;" + READ, None),
        (WRITE + "fence.release.sys;" + VOLATILE, SEE + "fence.acquire.gpu;" + READ, None),
        (WRITE + RELEASE, SEE + "ld.volatile.global.u32 %r1, [data];", None),
        (WRITE + RELEASE, SEE + "ld.global.cg.u32 %r1, [data];", None),
        (WRITE + RELEASE, SEE + "st.global.u32 [data], 8;", None),
        (READ + RELEASE, ACQUIRE + WRITE, None),
        (WRITE + RELEASE, ACQUIRE + "st.global.u32 [flag], 0;", None),
        (WRITE + VOLATILE, ACQUIRE + READ, "fence and flag"),
        ("membar.gl;" + WRITE + VOLATILE, ACQUIRE + READ, "fence and flag"),
        (WRITE + "membar.cta;" + VOLATILE, ACQUIRE + READ, "fence and flag"),
        (WRITE + "fence.acquire.gpu;" + VOLATILE, ACQUIRE + READ, "fence and flag"),
        (RELEASE + WRITE, ACQUIRE + READ, "fence and flag"),
        (WRITE + RELEASE, "ld.acquire.gpu.u32 %r9, [flag];" + READ, "fence and flag"),
        (WRITE + RELEASE, SEE + READ, "acquire"),
        (WRITE + RELEASE, "membar.gl;" + SEE + READ, "acquire"),
        (WRITE + RELEASE, SEE + "membar.cta;" + READ, "acquire"),
        (WRITE + RELEASE, SEE + "fence.release.gpu;" + READ, "acquire"),
        (WRITE + RELEASE, poll("atom.add.u32 %r0, [flag], 0") + READ, "acquire"),
        (RELEASE.replace("gpu", "cta"), ACQUIRE, "scope"),
        (RELEASE, poll("membar.gl; ld.global.u32 %r0, [flag]"), "fence and flag"),
    ],
)
def test_message_passing_in_either_direction(send, receive, lack):
    for body in (either(send, receive), either(receive, send)):
        found = messages(body, block=1)
        assert len(found) == bool(lack)
        assert all(f"with no {lack}" in message for message in found)


@pytest.mark.parametrize(
    ("before", "races"),
    [
        ("bar.sync 0; @leader membar.gl;", False),
        ("membar.gl; bar.sync 0;", False),
        ("membar.gl;", True),
        ("bar.sync 0;", True),
    ],
)
def test_a_leader_signals_for_its_block(before, races):
    send = f"st.global.u32 [word], tid; {before} @leader red.global.add.u32 [flag], 1;"
    receive = f"@!leader bra wait; {ACQUIRE} wait: bar.sync 0; ld.global.u32 %r1, [word];"
    assert bool(messages(either(send, receive), block=64)) == races


@pytest.mark.parametrize(("fence", "races"), [("membar.gl;", False), ("membar.cta;", True)])
def test_the_last_block_reads_all_and_resets_the_counter(fence, races):
    body = f"""mad.wide.u32 %rd0, block, 4, data; @leader st.global.u32 [%rd0], block; {fence}
        @leader atom.global.inc.u32 %r0, [flag], 99; shfl.sync.idx.b32 %r0, %r0, 0, 31, -1;
        setp.ne.u32 %p0, %r0, 7; @%p0 ret;
        ld.global.u32 %r1, [word]; @leader st.global.u32 [flag], 0;"""
    assert bool(messages(body, grid=8)) == races


def test_an_update_is_not_excused_by_its_own_flag():
    add = "atom.acq_rel.gpu.add.u32 %r0, [flag], 1; add.u32 %r1, %r0, 1;"
    assert messages("@first st.global.u32 [flag], 0;" + add, block=1)


@pytest.mark.parametrize("place", ["base", "data"])
@pytest.mark.parametrize(("fence", "races"), [("membar.gl;", False), ("", True)])
def test_a_global_lock_guards_either_memory(place, fence, races):
    space = "shared" if place == "base" else "global"
    body = f"""@leader st.shared.u32 [base], 0; bar.sync 0; setp.gt.u32 %p1, lane, 1; @%p1 ret;
        again: atom.global.cas.b32 %r0, [flag], 0, 1; setp.ne.u32 %p0, %r0, 0; @%p0 bra again;
        {fence} ld.{space}.u32 %r1, [{place}]; add.u32 %r1, %r1, 1;
        st.{space}.u32 [{place}], %r1; {fence} atom.global.exch.b32 %r9, [flag], 0;"""
    assert bool(messages(body, block=96)) == races


COPY = """.entry copy(.param .u64 to, .param .u64 from) { .reg .b32 t, v; .reg .b64 a, b;
    mad.lo.u32 t, %ctaid.x, 32, %tid.x; ld.param.u64 a, [to]; ld.param.u64 b, [from];
    mad.wide.u32 a, t, 4, a; mad.wide.u32 b, t, 4, b;
    ld.global.u32 v, [b]; st.global.u32 [a], v; }"""


@pytest.mark.parametrize(("shift", "races"), [(0, False), (1, True), (63, True), (64, False)])
def test_overlapping_views(shift, races):
    whole = np.arange(128, dtype=np.uint32)
    for views in ([whole[:64], whole[shift:]], [whole[shift:], whole[:64]]):
        assert kinds(run_ptx(COPY, grid=2, block=32, args=views)) == ({"race"} if races else set())


def test_reads_are_kept_when_their_log_is_full(monkeypatch):
    monkeypatch.setattr(sparse, "_MAX_LOGGED_ADDRESSES", 40)
    body = "ld.global.u32 %r1, [word]; setp.eq.u32 %p0, block, 4; @%p0 st.global.u32 [word], 1;"
    assert messages(body, grid=5)


@pytest.mark.parametrize(
    ("module", "limit"), [(sparse, "_MAX_CELLS"), (global_shadow, "_MAX_RECORDS")]
)
def test_a_full_history_starts_afresh(monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 40)
    monkeypatch.setattr(sparse, "_MAX_LOGGED_ADDRESSES", 40)
    body = """mad.wide.u32 %rd0, block, 128, word; ld.global.u32 %r1, [%rd0];
        st.global.u32 [%rd0], tid; setp.eq.u32 %p0, block, 24;"""
    assert not messages(body, grid=25)
    run = run_grid(body + "@%p0 ld.global.u32 %r1, [%rd0+4];", grid=25)[0]
    assert kinds(run) == {"race"}
    assert "no room to remember" in run.assumptions[0]


@pytest.mark.parametrize("room", [1000, 10])
@pytest.mark.parametrize("left_out", [0, 1, 2, 3, 4, 6])
def test_a_race_with_any_one_of_many_readers(monkeypatch, left_out, room):
    monkeypatch.setattr(sparse, "_MAX_LISTED", room)
    body = f"""{READ} shr.u32 %r0, tid, 5; setp.ne.u32 %p0, %r0, {left_out};
        @%p0 bar.sync 1, {160 if left_out < 6 else 192}; setp.eq.u32 %p0, tid, 160; @%p0 {WRITE}"""
    run = run_grid(body, grid=1, block=192)[0]
    assert bool(run.assumptions) == (room == 10 and left_out < 6)
    assert bool(run.faults) == (left_out < 6) or run.assumptions


def test_the_later_of_two_logged_reads_counts():
    narrow, wide = "ld.global.u8 %r1, [data];", READ
    body = either(narrow + wide + RELEASE + narrow, ACQUIRE + WRITE)
    assert messages(body, block=1)


@pytest.mark.parametrize("count", [64, 65])
def test_mbarriers_that_share_a_clock_are_declared(count):
    body = "".join(f"mbarrier.init.shared.b64 [base+{8 * i}], 1;" for i in range(count))
    assert len(run_grid(body, grid=1, block=1)[0].assumptions) == count - 64


BLOCKS, THREADS = 3, 64
# A block and a thread. There are few of them and few bytes, so that they meet.
ACTORS = [(0, 0), (0, 1), (0, 32), (1, 0), (1, 33), (2, 32)]
# A fence also counts for the rest of its warp, so a warp has one sender at most.
SENDERS = [actor for actor in ACTORS if actor != (0, 1)]


class Touch(NamedTuple):
    actor: tuple[int, int]
    op: str
    start: int
    size: int


class Sync(NamedTuple):
    """All of `waiters` come after all of `arrivers`."""

    op: str
    arrivers: frozenset
    waiters: frozenset


@st.composite
def touches(draw):
    op = draw(st.sampled_from(["ld", "st", "red"]))
    size = 4 if op == "red" else draw(st.sampled_from([1, 2, 4, 8]))
    return Touch(
        draw(st.sampled_from(ACTORS)), op, size * draw(st.integers(0, 8 // size - 1)), size
    )


@st.composite
def syncs(draw):
    op = draw(st.sampled_from(["barrier", "fences", "orders"]))
    if op == "barrier":
        block = draw(st.integers(0, BLOCKS - 1))
        return Sync(op, *[frozenset(actor for actor in ACTORS if actor[0] == block)] * 2)
    groups = (st.frozensets(st.sampled_from(x), min_size=1, max_size=3) for x in (SENDERS, ACTORS))
    return Sync(op, *map(draw, groups))


def by(actors, code):
    return "".join(
        f"{{ setp.ne.u32 %p0, %r9, {block * THREADS + thread}; @%p0 bra skip; {code} skip: }}"
        for block, thread in sorted(actors)
    )


def instruction(number, step):
    if isinstance(step, Touch):
        at, bits = f"[data+{step.start}]", 8 * step.size
        # Each byte that is written is new, since two writes of one value are no race.
        text = {
            "ld": f"ld.global.u{bits} %rd0, {at};",
            "st": f"st.global.u{bits} {at}, {(number + 1) * 0x0909090909090909 % 2**bits};",
            "red": f"red.global.add.u32 {at}, 0;",
        }
        return by([step.actor], text[step.op])
    if step.op == "barrier":
        return f"setp.eq.u32 %p0, block, {min(step.waiters)[0]}; @%p0 barrier.sync 0;"
    at = f"[flag+{4 * number}]"
    fence = "fence.acq_rel.gpu;" * (step.op == "fences")
    release, acquire = ("relaxed", "relaxed") if fence else ("release", "acquire")
    wait = f"again: ld.{acquire}.gpu.u32 %r0, {at}; setp.ne.u32 %p1, %r0, {len(step.arrivers)};"
    send = by(step.arrivers, f"{fence} red.{release}.gpu.add.u32 {at}, 1;")
    return send + by(step.waiters, f"{wait} @%p1 bra again; {fence}")


def traced(steps):
    """Each race's two steps."""
    lines = [f"mad.lo.u32 %r9, block, {THREADS}, tid; trap;", *map(instruction, range(99), steps)]
    first_line = run_grid(lines[0])[0].faults[0].line + 1
    run, _ = run_grid("\n".join(lines).replace("trap;", ""), grid=BLOCKS, block=THREADS)
    assert kinds(run) <= {"race"}
    return {frozenset((x.line - first_line, x.other_line - first_line)) for x in run.faults}


def races(steps):
    ancestors, latest = {}, dict.fromkeys(ACTORS, frozenset())
    for number, step in enumerate(steps):
        if isinstance(step, Touch):
            ancestors[number] = latest[step.actor]
            latest[step.actor] |= {number}
        else:
            before = frozenset().union(*(latest[actor] for actor in step.arrivers))
            latest |= {actor: latest[actor] | before for actor in step.waiters}
    return {
        frozenset((i, j))
        for (i, a), (j, b) in combinations(((n, steps[n]) for n in ancestors), 2)
        if i not in ancestors[j]
        and max(a.start, b.start) < min(a.start + a.size, b.start + b.size)
        and {a.op, b.op} not in ({"ld"}, {"red"})
    }


@pytest.mark.slow
@settings(max_examples=15)
@given(st.lists(touches() | syncs(), min_size=6, max_size=12))
def test_against_the_graph(steps):
    clean = steps
    while found := races(clean):
        later = min(map(max, found))
        clean = clean[:later] + clean[later + 1 :]
    fewer_syncs = [clean[:i] + clean[i + 1 :] for i, x in enumerate(clean) if isinstance(x, Sync)]
    for program in (steps, clean, *filter(races, fewer_syncs)):
        found, expected = traced(program), races(program)
        assert found <= expected
        assert bool(found) == bool(expected)
