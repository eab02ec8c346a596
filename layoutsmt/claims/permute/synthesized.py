"""The claims `correct` and `conflict-free` of a schedule that was found, by listing every move."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, get_args

import numpy as np

from layoutsmt.claims.access.bank_conflicts import figures_of
from layoutsmt.claims.context import Excess, Finding, Inquiry, each_copy
from layoutsmt.expr.evaluate import count_points, tabulate
from layoutsmt.expr.tree import Expr, Int, substitute, variables
from layoutsmt.hardware.banks import BANK_BYTES, Cost, Evidence
from layoutsmt.hardware.instructions import INSTRUCTIONS
from layoutsmt.ir.permute_schedule import IDLE, BlockFormula, Table, cost_of, instructions
from layoutsmt.ir.subjects import SynthesizedPermute
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.indexing import any_index, tuple_text
from layoutsmt.solver.decide import NO_DEADLINE, Deadline, UndecidedError, find
from layoutsmt.solver.model import Model
from layoutsmt.text import counted

_MAX_LISTED = 1 << 26
_MAX_PLACEMENTS = 1 << 12


def bit_addresses(buffer: Buffer, model: Model, copies: list[tuple[int, ...]]) -> Table:
    """A row for each of these copies, with each element's address in row-major order."""
    at = any_index("at", buffer.shape)[0]
    rows = [buffer.bit_address(at, copy) for copy in copies]
    values = {x: model(x) for x in variables(*rows) if x not in at}
    return np.array(tabulate([substitute(x, values) for x in rows], at), np.int64)


def correct(inquiry: Inquiry, permute: SynthesizedPermute) -> Finding:
    inquiry.method = "exhaustive"
    for model, src, dst in _placements(inquiry, permute):
        if fault := _fault(permute, src[0], dst):
            cause, element = fault
            at = tuple(map(int, np.unravel_index(element, model.each(permute.src.buffer.shape))))
            return inquiry.refuted(model, f"element {tuple_text(at)} {cause}", {"at": at})
    plan, listing = permute.plan, _listing(permute)
    form = "formula" if isinstance(plan.blocks, BlockFormula) else "table"
    finding = inquiry.proved(
        f"found a {form} by which each of "
        f"{plan.threads} threads makes {counted(plan.rounds * len(plan.loads), 'load')} of "
        f"{counted(permute.load_bytes, 'byte')} and "
        f"{counted(len(listing['store_copies']), 'store')} of "
        f"{permute.store_bytes}; every element of {permute.dst.name} ends up with its value from "
        f"{permute.src.name}, {'in place' if permute.in_place else 'in separate storage'}"
    )
    return replace(finding, schedule=listing)


def _listing(permute: SynthesizedPermute) -> dict[str, Any]:
    """The schedule as the JSON report gives it. Each store is repeated for each replica."""
    plan, firsts, copies = permute.plan, permute.plan.firsts(), len(each_copy(permute.dst.buffer))
    loads, stores = instructions(firsts, plan.loads), instructions(firsts, plan.stores)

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
    """All loads come first, so it is enough that each store has the right value and place."""
    plan, bits = permute.plan, permute.src.buffer.dtype.bits
    firsts = plan.firsts()
    firsts = firsts[firsts != IDLE][:, None]
    loaded = {element for vector in plan.loads for element in vector}
    stored = np.array([element for vector in plan.stores for element in vector])
    if firsts.min() < 0 or firsts.max() + max(loaded) >= len(src) or not loaded >= set(stored):
        return "starts a schedule that leaves the shape, or stores what it has not loaded", 0
    for vectors, addresses in ((plan.loads, src[None, :]), (plan.stores, dst)):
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
    arch, firsts, plan = inquiry.setting.arch, permute.plan.firsts(), permute.plan
    sides = [
        (INSTRUCTIONS[op], width, vectors)
        for op, width, vectors, storage in (
            ("ld", permute.load_bytes, plan.loads, permute.src),
            ("st", permute.store_bytes, plan.stores, permute.dst),
        )
        if storage.buffer.scope == "shared"
    ]
    outcomes = []
    for model, src, dst in _placements(inquiry, permute):
        costs, least = [], 0
        for op, width, vectors in sides:
            addresses = dst if op.writes_shared else src
            costs.append(
                cost_of(instructions(firsts, vectors), addresses, op.bank_rule(arch, width))
            )
            # Each wavefront serves at most one word of each bank.
            least += int(np.bincount(np.unique(addresses // (8 * BANK_BYTES)) % arch.banks).max())
        outcomes.append((model, Cost(*map(np.concatenate, zip(*costs, strict=True))), least))
    model, cost, least = max(outcomes, key=lambda x: (x[1].ways.max(), x[1].wavefronts.sum()))
    total, figures = int(cost.wavefronts.sum()), figures_of(cost)
    rank = (
        "which is the least possible" if total == least else f"and no schedule takes under {least}"
    )
    sums = f"{total} wavefronts in all, {rank}"
    if figures.ways == 1:
        finding = inquiry.proved(f"every phase takes one wavefront: {sums}")
    else:
        message = f"the best schedule found has phases of {figures.ways} wavefronts: {sums}"
        finding = inquiry.refuted(model, message, {"wavefronts": total, "lower_bound": least})
    evidence = max(
        (op.evidence(arch, width) for op, width, _ in sides), key=get_args(Evidence).index
    )
    extra = max(int((each.wavefronts - each.ideal).max()) for _, each, _ in outcomes)
    excess = Excess(extra, int(cost.ideal.max()))
    return replace(finding, figures=figures, excess=excess, evidence=evidence)


def _placements(
    inquiry: Inquiry, permute: SynthesizedPermute
) -> Iterator[tuple[Model, Table, Table]]:
    """The addresses of both buffers, for every value of the symbols and every unknown base."""
    src, dst, given = permute.src.buffer, permute.dst.buffer, inquiry.setting.given
    at, copies = any_index("at", src.shape)[0], each_copy(dst)
    used = variables(src.bit_address(at), *(dst.bit_address(at, copy) for copy in copies))
    free = [x for x in used if x not in at]
    for model in each_model(free, given, count_points(at) * len(copies), inquiry.deadline):
        yield model, bit_addresses(src, model, [()]), bit_addresses(dst, model, copies)


def each_model(
    free: Sequence[Expr], given: Int, elements: float, deadline: Deadline = NO_DEADLINE
) -> Iterator[Model]:
    """One for all values of `free` that are allowed, unless `elements` for each are too many."""
    count = count_points(free)
    if count > _MAX_PLACEMENTS or count * elements > _MAX_LISTED:
        raise UndecidedError("the symbols and bases have too many values to check each one")
    for values in product(*(range(int(x.range.lo), int(x.range.hi) + 1) for x in free)):
        deadline.remaining_s()
        fixed = dict(zip(free, values, strict=True))
        rest = substitute(given, fixed)
        if rest != 0 and (others := find(rest).model):
            yield others.updated(fixed)
