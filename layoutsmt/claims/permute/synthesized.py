"""The claims `correct` and `conflict-free` of a schedule that was found, by listing every move."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from layoutsmt.claims.access.bank_conflicts import weakest, with_cost, worst_cost
from layoutsmt.claims.inquiry import Inquiry, each_copy
from layoutsmt.claims.permute.given import outcome_text
from layoutsmt.expr.evaluate import count_points, tabulate
from layoutsmt.expr.tree import Expr, Int, substitute, variables
from layoutsmt.hardware.banks import BANK_BYTES, Cost
from layoutsmt.hardware.instructions import INSTRUCTIONS
from layoutsmt.ir.finding import Finding
from layoutsmt.ir.permute_schedule import IDLE, BlockFormula, Table, cost_of, instructions
from layoutsmt.ir.subjects import SynthesizedPermute, UnscheduledPermute
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.indexing import any_index, tuple_text
from layoutsmt.solver.decide import NO_DEADLINE, Deadline, UndecidedError, find
from layoutsmt.solver.model import Model
from layoutsmt.text import counted

_MAX_LISTED = 1 << 26
_MAX_PLACEMENTS = 1 << 12


def unscheduled(inquiry: Inquiry, permute: UnscheduledPermute) -> Finding:
    """Gives up: `synth.permute` leaves a permute with no schedule only if it ran out of time."""
    message = "the time limit was reached before a schedule was found"
    return Finding(inquiry.claim, "unknown", "exhaustive", message)


def correct(inquiry: Inquiry, permute: SynthesizedPermute) -> Finding:
    inquiry.method = "exhaustive"
    for model, src, dst in _placements(inquiry, permute):
        if fault := _fault(permute, src[0], dst):
            cause, element = fault
            at = tuple(map(int, np.unravel_index(element, model.each(permute.src.buffer.shape))))
            return inquiry.refuted(model, f"element {tuple_text(at)} {cause}", {"at": at})
    schedule, listing = permute.schedule, _listing(permute)
    form = "formula" if isinstance(schedule.blocks, BlockFormula) else "table"
    loads, stores = schedule.rounds * len(schedule.loads), len(listing["store_copies"])
    finding = inquiry.proved(
        f"found a {form} by which each of {schedule.threads} threads makes "
        f"{counted(loads, 'load')} of {counted(permute.load_bytes, 'byte')} and "
        f"{counted(stores, 'store')} of {permute.store_bytes}; {outcome_text(permute)}"
    )
    return replace(finding, schedule=listing)


def _listing(permute: SynthesizedPermute) -> dict[str, Any]:
    """Returns the schedule as the JSON report gives it, with a store for each replica."""
    schedule, copies = permute.schedule, len(each_copy(permute.dst.buffer))
    loads, stores = (instructions(schedule.firsts(), x) for x in (schedule.loads, schedule.stores))

    def by_thread(elements: Table) -> list[list[int | None]]:
        return [[None if x == IDLE else x for x in row] for row in elements.T.tolist()]

    return {
        "load_bytes": permute.load_bytes,
        "store_bytes": permute.store_bytes,
        "loads": by_thread(loads),
        "stores": by_thread(stores.repeat(copies, axis=0)),
        "store_copies": list(range(copies)) * len(stores),
    }


def _fault(permute: SynthesizedPermute, src: Table, dst: Table) -> tuple[str, int] | None:
    """Returns a fault and its element. All loads come first, so no store can spoil one."""
    schedule, bits = permute.schedule, permute.src.buffer.dtype.bits
    firsts = schedule.firsts()
    firsts = firsts[firsts != IDLE][:, None]
    loaded = {element for vector in schedule.loads for element in vector}
    stored = np.array([element for vector in schedule.stores for element in vector])
    if firsts.min() < 0 or firsts.max() + max(loaded) >= len(src) or not loaded >= set(stored):
        return "starts a schedule that leaves the shape, or stores what it has not loaded", 0
    for vectors, addresses in ((schedule.loads, src[None, :]), (schedule.stores, dst)):
        found = addresses[:, firsts[:, :, None] + np.array(vectors)]
        steps = bits * np.arange(found.shape[-1])
        wanted = found[..., :1] - found[..., :1] % (bits * len(steps)) + steps
        if len(broken := np.argwhere(found != wanted)):
            _, block, vector, place = broken[0]
            return "is in a misaligned or broken vector", firsts[block, 0] + vectors[vector][place]
    if len(missed := np.setdiff1d(np.arange(len(src)), firsts + stored)):
        return "is never stored", missed[0]
    # Elements that share an address in the source have the same value.
    order = np.argsort(dst, axis=None, kind="stable")
    places, values = dst.ravel()[order], src[order % len(src)]
    if len(clashes := np.flatnonzero((np.diff(places) == 0) & (np.diff(values) != 0))):
        return "shares its destination with another", order[clashes[0]] % len(src)
    return None


def conflict_free(inquiry: Inquiry, permute: SynthesizedPermute) -> Finding:
    inquiry.method = "exhaustive"
    arch, firsts, schedule = inquiry.setting.arch, permute.schedule.firsts(), permute.schedule
    sides = [
        (INSTRUCTIONS[op], width, vectors)
        for op, width, vectors, storage in (
            ("ld", permute.load_bytes, schedule.loads, permute.src),
            ("st", permute.store_bytes, schedule.stores, permute.dst),
        )
        if storage.buffer.scope == "shared"
    ]
    outcomes = []
    for model, src, dst in _placements(inquiry, permute):
        costs, least = [], 0
        for op, width, vectors in sides:
            addresses = dst if op.writes_shared else src
            rule = op.bank_rule(arch, width)
            costs.append(cost_of(instructions(firsts, vectors), addresses, rule))
            # Each wavefront serves at most one word of each bank.
            least += int(np.bincount(np.unique(addresses // (8 * BANK_BYTES)) % arch.banks).max())
        outcomes.append((model, Cost(*map(np.concatenate, zip(*costs, strict=True))), least))
    model, cost, least = max(outcomes, key=lambda x: (x[1].ways.max(), x[1].wavefronts.sum()))
    total, worst = int(cost.wavefronts.sum()), worst_cost(cost)
    rank = (
        "which is the least possible" if total == least else f"and no schedule takes under {least}"
    )
    sums = f"{total} wavefronts in all, {rank}"
    if worst.ways == 1:
        finding = inquiry.proved(f"every phase takes one wavefront: {sums}")
    else:
        message = f"the best schedule found has phases of {worst.ways} wavefronts: {sums}"
        finding = inquiry.refuted(model, message, {"wavefronts": total, "lower_bound": least})
    return replace(
        with_cost(finding, worst),
        excess=max(int((each.wavefronts - each.ideal).max()) for _, each, _ in outcomes),
        full_ideal=int(cost.ideal.max()),
        evidence=weakest(op.evidence(arch, width) for op, width, _ in sides),
    )


def _placements(
    inquiry: Inquiry, permute: SynthesizedPermute
) -> Iterator[tuple[Model, Table, Table]]:
    """Yields both buffers' addresses, for every value of the symbols and every unknown base."""
    src, dst, given = permute.src.buffer, permute.dst.buffer, inquiry.setting.given
    at, copies = any_index("at", src.shape)[0], each_copy(dst)
    used = variables(src.bit_address(at), *(dst.bit_address(at, copy) for copy in copies))
    free = [x for x in used if x not in at]
    for model in each_model(free, given, count_points(at) * len(copies), inquiry.deadline):
        yield model, bit_addresses(src, model, [()]), bit_addresses(dst, model, copies)


def bit_addresses(buffer: Buffer, model: Model, copies: list[tuple[int, ...]]) -> Table:
    """Returns a row for each of these copies, with each element's address in row-major order."""
    at = any_index("at", buffer.shape)[0]
    rows = [buffer.bit_address(at, copy) for copy in copies]
    values = {x: model(x) for x in variables(*rows) if x not in at}
    return np.array(tabulate([substitute(x, values) for x in rows], at), np.int64)


def each_model(
    free: Sequence[Expr], given: Int, elements: float, deadline: Deadline = NO_DEADLINE
) -> Iterator[Model]:
    """Yields a model for each allowed value of `free`. Raises if there is too much to list."""
    count = count_points(free)
    if count > _MAX_PLACEMENTS or count * elements > _MAX_LISTED:
        raise UndecidedError("the symbols and bases have too many values to check each one")
    for values in product(*(range(int(x.range.lo), int(x.range.hi) + 1) for x in free)):
        deadline.remaining_s()
        fixed = dict(zip(free, values, strict=True))
        rest = substitute(given, fixed)
        if rest != 0 and (others := find(rest).model):
            yield others.updated(fixed)
