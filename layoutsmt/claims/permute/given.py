"""The claims `correct` and `conflict-free` of a permute_layout with a given schedule.

It is correct if every access is legal, every load sees the old data, every location gets the value
that belongs there, and no element is left out. Each function below looks for one kind of fault.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from layoutsmt.claims.access.addressing import aligned, in_bounds
from layoutsmt.claims.access.bank_conflicts import max_ways, weakest, with_cost, worst_of
from layoutsmt.claims.access.coverage import MAX_LISTED, uncovered
from layoutsmt.claims.buffer.overflow import coordinates_fit
from layoutsmt.claims.inquiry import Inquiry, Twin
from layoutsmt.claims.witness import byte_text, element_text, thread_text, threads_witness
from layoutsmt.expr import tree
from layoutsmt.expr.evaluate import count_points, tabulate
from layoutsmt.expr.tree import Int, all_of, any_of, eq, lt, ne, negate, same, substitute, truth
from layoutsmt.hardware.instructions import INSTRUCTIONS
from layoutsmt.ir.finding import Finding
from layoutsmt.ir.subjects import Access, AnyPermute, Permute
from layoutsmt.layout.indexing import any_index, unflatten
from layoutsmt.solver.decide import UndecidedError
from layoutsmt.solver.model import Model


def correct(inquiry: Inquiry, permute: Permute) -> Finding:
    faults = (x for x in _checks(inquiry, permute) if x and x.is_refuted)
    order = "with a barrier between loads and stores" if permute.barrier else "with no barrier"
    return next(faults, None) or inquiry.proved(f"{outcome_text(permute)} and {order}")


def outcome_text(permute: AnyPermute) -> str:
    return (
        f"every element of {permute.dst.name} ends up with its value from {permute.src.name}, "
        f"{'in place' if permute.in_place else 'in separate storage'}"
    )


def index_types(permute: Permute) -> list[str]:
    """Lists the types of both sides, since one schedule computes the coordinates of both."""
    return sorted({x.index_type for x in (permute.src, permute.dst) if x.index_type})


def no_overflow(inquiry: Inquiry, permute: Permute) -> Finding:
    both = replace(_sides(permute)[0], at=permute.at + permute.store_at, steps=permute.steps)
    for index_type in index_types(permute):
        if (finding := coordinates_fit(inquiry, both, index_type)).is_refuted:
            break
    return finding


def conflict_free(inquiry: Inquiry, permute: Permute) -> Finding:
    """Joins the findings on the loads and on the stores, where those are in shared memory."""
    findings = [max_ways(inquiry, x) for x in instructions(permute) if x.buffer.scope == "shared"]
    worst = max(findings, key=lambda x: (x.is_refuted, x.ways or 0))
    if len(costs := [x.cost for x in findings if x.cost]) == len(findings):
        worst = with_cost(worst, worst_of(costs))
    furthest = max(findings, key=lambda x: (x.excess or 0) / (x.full_ideal or 1))
    # An inquiry gathers its queries, so the last proof has those of both sides.
    obligations = (findings[-1] if worst.is_proved else worst).obligations
    return replace(
        worst,
        obligations=obligations if inquiry.method == "smt" else (),
        method=inquiry.method,
        excess=furthest.excess,
        full_ideal=furthest.full_ideal,
        evidence=weakest(x.evidence for x in findings),
    )


def _checks(inquiry: Inquiry, permute: Permute) -> Iterator[Finding | None]:
    """Runs the checks in an order in which each may rely on those before it."""
    load, store = _sides(permute)
    for side in (load, store):
        yield in_bounds(inquiry, side)
        yield _broken_vector(inquiry, side)
        yield aligned(inquiry, _vectors(side))
    if "injective" not in inquiry.premises:
        yield _shared_destination(inquiry, permute)
    yield _wrong_store(inquiry, permute)
    if permute.in_place and not permute.barrier:
        yield _overwritten_load(inquiry, permute)
    yield _unwritten(inquiry, store)


def instructions(permute: Permute) -> tuple[Access, Access]:
    """Returns the loads and the stores, each as an access with one step for each vector."""
    load, store = _sides(permute)
    return _vectors(load), _vectors(store)


def _sides(p: Permute) -> tuple[Access, Access]:
    """Returns the loads and the stores, with one step for each element of a vector."""
    return (
        Access(p.name, p.src, INSTRUCTIONS["ld"], p.at, p.load_bytes, p.domain),
        Access(p.name, p.dst, INSTRUCTIONS["st"], p.store_at, p.store_bytes, p.domain),
    )


def _starts_vector(side: Access) -> Int:
    return eq(side.domain.step % side.elements_per_lane, 0)


def _vectors(side: Access) -> Access:
    """Keeps the steps that start a vector, each of which is one instruction."""
    when = all_of(side.domain.when, _starts_vector(side))
    return replace(side, domain=replace(side.domain, when=when))


def _broken_vector(inquiry: Inquiry, side: Access) -> Finding | None:
    domain, count = side.domain, side.elements_per_lane
    if count == 1:
        return None
    place = tree.variable("place in vector", 1, count - 1)
    loops = [loop.variable for loop in domain.loops]
    digits = unflatten(domain.step + place, [loop.extent for loop in domain.loops])
    if domain.loops[-1].extent % count == 0:
        digits = (*loops[:-1], loops[-1] + place)
    later = dict(zip(loops, digits, strict=True))
    is_part_masked = ne(truth(domain.when), truth(substitute(domain.when, later)))
    wanted = side.bit_address + place * side.buffer.dtype.bits
    found = substitute(side.bit_address, later)
    model = inquiry.find(
        domain.exists,
        _starts_vector(side),
        any_of(is_part_masked, all_of(domain.when, ne(found, wanted))),
        order=(*domain.variables, place),
    )
    if not model:
        return None
    if model(is_part_masked):
        fault = "`when` masks only some of them"
    else:
        element = element_text(model, [substitute(x, later) for x in side.at])
        fault = f"element {element} is at {byte_text(model(found))}, not {byte_text(model(wanted))}"
    message = (
        f"{side.instruction} by {thread_text(domain, model)} joins {count} steps into one vector "
        f"from element {element_text(model, side.at)} of {side.storage.name}, but {fault}"
    )
    return inquiry.refuted(model, message, threads_witness(domain, model))


def _shared_destination(inquiry: Inquiry, permute: Permute) -> Finding | None:
    src, dst = permute.src.buffer, permute.dst.buffer
    at, exists = any_index("at", dst.shape)
    twin = Twin(at)
    target, source = dst.bit_address(at), src.bit_address(at)
    clash = all_of(exists, twin(exists), eq(target, twin(target)), ne(source, twin(source)))
    if not (model := inquiry.find(clash, order=at + twin.variables)):
        return None
    other = twin.view(model)
    message = (
        f"elements {element_text(model, at)} and {element_text(other, at)} of {permute.dst.name} "
        f"are both at {byte_text(model(target))}, which cannot hold both values"
    )
    return inquiry.refuted(model, message, {"at": model.each(at), "other_at": other.each(at)})


def _wrong_store(inquiry: Inquiry, permute: Permute) -> Finding | None:
    """Finds a store of another element's value, which its own thread does not overwrite."""
    domain, src = permute.domain, permute.src.buffer
    # Elements that share an address in the source have the same value.
    is_wrong = all_of(
        negate(same(permute.at, permute.store_at)),
        ne(src.bit_address(permute.at), src.bit_address(permute.store_at)),
    )
    if not (model := inquiry.find(domain.active, is_wrong, order=domain.variables)):
        return None
    target = permute.dst.buffer.bit_address(permute.store_at)
    twin = Twin(loop.variable for loop in domain.loops)
    unknowns = tree.variables(domain.active, is_wrong, target, domain.step, inquiry.setting.given)
    overwrites = all_of(
        twin(domain.active), lt(domain.step, twin(domain.step)), eq(target, twin(target))
    )
    if inquiry.find(same(unknowns, model.each(unknowns)), overwrites):
        model = _last_wrong_store(inquiry, permute, is_wrong, target)
    if not model:
        return None
    message = (
        f"{thread_text(domain, model)} loads element {element_text(model, permute.at)} of "
        f"{permute.src.name}, but stores it as element {element_text(model, permute.store_at)} of "
        f"{permute.dst.name}"
    )
    places = {"at": model.each(permute.at), "store_at": model.each(permute.store_at)}
    return inquiry.refuted(model, message, threads_witness(domain, model) | places)


def _last_wrong_store(
    inquiry: Inquiry, permute: Permute, is_wrong: Int, target: Int
) -> Model | None:
    """Lists the stores, to find a wrong one that is its thread's last to that address."""
    domain, unknowns = permute.domain, permute.domain.variables
    is_listable = set(tree.variables(domain.active, is_wrong, target)) <= set(unknowns)
    if not is_listable or inquiry.setting.symbols or count_points(unknowns) > MAX_LISTED:
        raise UndecidedError("a wrong store is overwritten, and there are too many cases to list")
    inquiry.method = "exhaustive"
    columns = tabulate([domain.active, is_wrong, domain.tid, target, *unknowns], unknowns)
    wrong, tids, targets, *values = (column[columns[0] != 0] for column in columns[1:])
    # The rows are in the order of the steps, and this sort is stable.
    rows = np.lexsort((targets, tids))
    is_last = np.append((np.diff(targets[rows]) != 0) | (np.diff(tids[rows]) != 0), True)
    if len(culprits := rows[is_last & (wrong[rows] != 0)]):
        return Model({x: int(v[culprits.min()]) for x, v in zip(unknowns, values, strict=True)})
    if permute.in_place and not permute.barrier:
        raise UndecidedError("wrong stores are overwritten, but other loads may see them first")
    return None


def _overwritten_load(inquiry: Inquiry, permute: Permute) -> Finding | None:
    """Finds a load that, in some order of the threads, follows a store that changes its address."""
    domain, step = permute.domain, permute.domain.step
    load, store = _sides(permute)
    twin = Twin(domain.variables)
    load_time = step - step % load.elements_per_lane
    store_time = step - step % store.elements_per_lane + store.elements_per_lane - 1
    model = inquiry.find(
        domain.active,
        twin(all_of(domain.active, ne(store.bit_address, load.bit_address))),
        eq(load.bit_address, twin(store.bit_address)),
        any_of(ne(domain.tid, twin(domain.tid)), lt(twin(store_time), load_time)),
        order=domain.variables + twin.variables,
    )
    if not model:
        return None
    other = twin.view(model)
    message = (
        f"{thread_text(domain, model)} loads element {element_text(model, permute.at)} from "
        f"{byte_text(model(load.bit_address))}, where {thread_text(domain, other)} may already "
        f"have stored element {element_text(other, permute.store_at)}; do all loads, then a "
        "barrier, then all stores"
    )
    witness = threads_witness(domain, model, other=other) | {"address": model(load.byte_address)}
    return inquiry.refuted(model, message, witness)


def _unwritten(inquiry: Inquiry, store: Access) -> Finding | None:
    dst = store.buffer
    copy, exists = any_index("copy", dst.copies)
    origin = (0,) * len(dst.shape)
    is_apart = ne(dst.bit_address(origin, copy), dst.bit_address(origin))
    if copy and (model := inquiry.find(exists, is_apart, order=copy)):
        address = model(dst.bit_address(origin, copy))
        message = (
            f"element {element_text(model, origin)} of {store.storage.name} has a replica at "
            f"{byte_text(address)}, but a store writes only the first copy"
        )
        return inquiry.refuted(model, message, {"at": origin, "address": address // 8})
    # Vectors are whole and contiguous, so the steps' elements are exactly the ones written.
    elements = replace(store, bytes_per_lane=dst.dtype.bits // 8) if dst.dtype.bits >= 8 else None
    gap = uncovered(inquiry, elements or _vectors(store), "injective" in inquiry.premises)
    if not gap:
        return None
    model, at = gap
    message = f"no thread stores element {element_text(model, at)} of {store.storage.name}"
    return inquiry.refuted(model, message, {"at": model.each(at)})
