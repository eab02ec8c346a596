"""The claims `in-bounds`, `address`, `aligned`, `contiguous` and `race-free`."""

from collections.abc import Sequence

from layoutsmt.claims.inquiry import Inquiry, Twin
from layoutsmt.claims.witness import (
    byte_text,
    data_witness,
    element_text,
    thread_text,
    threads_witness,
)
from layoutsmt.errors import InexactError
from layoutsmt.expr import tree
from layoutsmt.expr.tree import Expr, Int, all_of, any_of, inside, le, lt, ne, negate, same
from layoutsmt.ir.finding import Finding
from layoutsmt.ir.subjects import Access
from layoutsmt.layout.buffer import beyond_elements
from layoutsmt.layout.indexing import Shape
from layoutsmt.solver.decide import UndecidedError
from layoutsmt.solver.model import Model


def in_bounds(inquiry: Inquiry, access: Access) -> Finding:
    shape, domain = access.buffer.shape, access.domain
    # On early GPUs, the lanes that give no row of a matrix must hold valid addresses too.
    checks_all = not inquiry.setting.arch.has("idle ldmatrix lanes")
    active = domain.active if checks_all else access.active
    if not access.at:
        return _offset_in_bounds(inquiry, access, active)
    model = inquiry.find(active, negate(inside(access.at, shape)), order=domain.variables)
    if not model:
        return inquiry.proved("every coordinate is inside the shape")
    message = (
        f"{_actor(access, model)} is at {element_text(model, access.at)}, outside the shape "
        f"{element_text(model, shape)} of {access.storage.name}"
    )
    if not model(access.active):
        message += f"; on {inquiry.setting.arch} even a lane that gives no row needs an address"
    witness = (
        threads_witness(domain, model) | {"at": model.each(access.at)} | data_witness(access, model)
    )
    return inquiry.refuted(model, message, witness)


def _offset_in_bounds(inquiry: Inquiry, access: Access, active: Int) -> Finding:
    """Checks an `address` with no `at` against the capacity, or else the outermost elements."""
    storage, order = access.storage, access.domain.variables
    (first,) = access.place
    last = first + access.elements_per_lane - 1
    has_capacity = storage.capacity is not None and not storage.view_of

    def find(condition: Int, order: Sequence[Expr]) -> Model | None:
        return inquiry.find(condition, order=order)

    def past_end() -> Model | None:
        # A swizzle's span is rounded up if it has symbols, and knows nothing of the base.
        if storage.buffer.swizzle and not has_capacity:
            return beyond_elements(find, storage.buffer, -1, last, active, order)
        return inquiry.find(active, le(storage.allocated(), last), order=order)

    def before_start() -> Model | None:
        if not storage.has_room_below:
            model = inquiry.find(active, lt(first, 0), order=order)
            if model or has_capacity:
                return model
        is_suspect = all_of(active, lt(first, 0)) if has_capacity else active
        return beyond_elements(find, storage.buffer, 1, first, is_suspect, order)

    try:
        if model := past_end():
            fault = f"ends before offset {model(last)}"
        elif model := before_start():
            fault = f"starts after offset {model(first)}"
        else:
            return inquiry.proved("every address is inside the buffer")
    except InexactError as reason:
        raise UndecidedError(f"{reason}; give the access an `at`") from None
    message = (
        f"{_actor(access, model)} moves the offsets {model(first)} to {model(last)}, but "
        f"{access.storage.name} {fault}"
    )
    return inquiry.refuted(model, message, _witness(access, model))


def addressed(inquiry: Inquiry, access: Access, address: Int) -> Finding:
    buffer = access.buffer
    offset = (access.bit_address - 8 * buffer.base) // buffer.dtype.bits
    model = inquiry.find(access.active, ne(address, offset), order=access.domain.variables)
    if not model:
        return inquiry.proved("the kernel's own offset is the layout's")
    message = (
        f"{_actor(access, model)} computes the offset {model(address)}, but the layout has element "
        f"{element_text(model, access.at)} at {model(offset)}"
    )
    offsets = {"kernel": model(address), "layout": model(offset)}
    return inquiry.refuted(model, message, _witness(access, model) | {"offsets": offsets})


def aligned(inquiry: Inquiry, access: Access) -> Finding:
    width, order = access.bytes_per_lane, access.domain.variables
    model = inquiry.find(access.active, ne(access.bit_address % (8 * width), 0), order=order)
    if not model:
        return inquiry.proved(f"every address is a multiple of {width}")
    message = (
        f"{_actor(access, model)} starts at element {element_text(model, access.place)}, which is "
        f"at {byte_text(model(access.bit_address))}: a {width}-byte access needs a multiple of "
        f"{width}"
    )
    return inquiry.refuted(model, message, _witness(access, model))


def contiguous(inquiry: Inquiry, access: Access) -> Finding:
    """Seeks one dimension that serves every vector. A refutation is about the likeliest one."""
    failures: list[Finding] = []
    undecided = None
    for dim in _likely_dimensions(inquiry, access) if access.along is None else [access.along]:
        try:
            if (finding := _contiguous_along(inquiry, access, dim)).is_proved:
                return finding
            failures.append(finding)
        except UndecidedError as reason:
            undecided = reason
    if undecided:
        raise undecided
    return failures[0]


def vector_dimension(inquiry: Inquiry, access: Access) -> int:
    """Returns the dimension along which vectors are contiguous, or else the likeliest."""
    if access.along is not None or access.elements_per_lane == 1:
        return access.along or 0
    dims = _likely_dimensions(inquiry, access)
    return next((dim for dim in dims if _contiguous_along(inquiry, access, dim).is_proved), dims[0])


def _likely_dimensions(inquiry: Inquiry, access: Access) -> list[int]:
    """Sorts the dimensions, from the one whose first two elements are closest."""
    buffer = access.buffer
    sample = inquiry.sample() if inquiry.setting.symbols else Model({})
    origin = (0,) * len(buffer.shape)

    def rank(dim: int) -> tuple[bool, int, int]:
        gap = buffer.bit_address(moved(origin, dim, 1)) - buffer.bit_address(origin)
        return sample(buffer.shape[dim]) < 2, abs(sample(gap) - buffer.dtype.bits), -dim

    return sorted(range(len(origin)), key=rank)


def _contiguous_along(inquiry: Inquiry, access: Access, dim: int) -> Finding:
    buffer, count = access.buffer, access.elements_per_lane
    place = tree.variable("place in vector", 1, count - 1)
    at = moved(access.at, dim, place)
    is_outside = le(buffer.shape[dim], at[dim])
    wanted, found = access.bit_address + place * buffer.dtype.bits, buffer.bit_address(at)
    order = (*access.domain.variables, place)
    model = inquiry.find(access.active, any_of(is_outside, ne(found, wanted)), order=order)
    if not model:
        return inquiry.proved(f"each vector is {count} adjacent elements along dimension {dim}")
    if model(is_outside):
        fault = f"is outside the shape {element_text(model, buffer.shape)}"
    else:
        fault = f"is at {byte_text(model(found))}, not {byte_text(model(wanted))}"
    message = (
        f"{_actor(access, model)} moves {count} elements from {element_text(model, access.at)} at "
        f"{byte_text(model(access.bit_address))}, but along dimension {dim} element "
        f"{element_text(model, at)} {fault}"
    )
    witness = _witness(access, model) | {"along": dim, "other_at": model.each(at)}
    return inquiry.refuted(model, message, witness)


def race_free(inquiry: Inquiry, access: Access) -> Finding:
    domain = access.domain
    # A barrier keeps the steps of the synced loops apart, so both threads are in the same one.
    twin = Twin(domain.variables[access.synced_loops :])
    address = access.bit_address
    if "aligned" in inquiry.premises and ("injective" in inquiry.premises or not access.at):
        # Aligned vectors meet only where they start together, and coordinates are far easier for
        # the solver than addresses.
        meet = same(access.place, twin.each(access.place))
    else:
        # A vector of 4-bit elements may start, and so end, in the middle of a byte.
        first, last = address // 8, (address + 8 * access.bytes_per_lane - 1) // 8
        meet = all_of(le(0, twin(last) - first), le(0, last - twin(first)))
    model = inquiry.find(
        access.active,
        twin(access.active),
        lt(domain.tid, twin(domain.tid)),
        meet,
        order=domain.variables + twin.variables,
    )
    if not model:
        when = " between two barriers" if access.synced_loops else ""
        return inquiry.proved(
            f"no two threads write one byte{when}; other accesses are not considered"
        )
    other = twin.view(model)
    byte = max(model(address), other(address)) // 8
    message = (
        f"{_actor(access, model)}, for element {element_text(model, access.place)}, and "
        f"{thread_text(domain, other)}, for element {element_text(other, access.place)}, both "
        f"write byte {byte}"
    )
    witness = threads_witness(domain, model, other=other) | {"address": byte}
    witness |= {"at": model.each(access.place), "other_at": other.each(access.place)}
    witness |= data_witness(access, model, other)
    return inquiry.refuted(model, message, witness)


def moved(at: Shape, dim: int, distance: Int) -> Shape:
    return (*at[:dim], at[dim] + distance, *at[dim + 1 :])


def _actor(access: Access, model: Model) -> str:
    return f"{access.instruction} by {thread_text(access.domain, model)}"


def _witness(access: Access, model: Model) -> dict[str, object]:
    place = {"at": model.each(access.place), "address": model(access.byte_address)}
    return threads_witness(access.domain, model) | place | data_witness(access, model)
