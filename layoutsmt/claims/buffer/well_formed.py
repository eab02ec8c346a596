"""The claim `well-formed`: a buffer's layout fits its shape and the hardware, with no overlap."""

from dataclasses import replace

from layoutsmt.claims.inquiry import Inquiry, Twin, assignments
from layoutsmt.claims.witness import element_text
from layoutsmt.errors import LayoutError
from layoutsmt.expr.tree import Int, all_of, any_of, eq, le, lt, minimum, ne, negate, product, same
from layoutsmt.hardware import tmem
from layoutsmt.ir.finding import Finding
from layoutsmt.ir.subjects import Storage
from layoutsmt.layout.axis import MEMORY, TMEM_COLUMNS, TMEM_LANES, Point, scope_chain
from layoutsmt.layout.buffer import Buffer, Element, any_element
from layoutsmt.layout.tirx.iters import overlaps
from layoutsmt.layout.tirx.layouts import TileLayout
from layoutsmt.solver.model import Model

# A fault's condition, its message, and the number that fills the message's {}.
_Fault = tuple[Int, str, Int]


def fits_shape(inquiry: Inquiry, storage: Storage) -> Finding:
    """Decides the first half of the claim: the layout has as many elements as the shape."""
    buffer, layout = storage.buffer, storage.buffer.unswizzled
    own = layout.extents if isinstance(layout, TileLayout) else layout.shape
    extents = (*own, *buffer.copies, *buffer.shape)
    if model := inquiry.find(any_of(*(le(extent, 0) for extent in extents))):
        extent = min(model.each(extents))
        return inquiry.refuted(model, f"an extent is {extent}, not positive", {"extent": extent})
    if model := inquiry.find(ne(product(buffer.shape), product(own))):
        wanted, size = model(product(buffer.shape)), model(product(own))
        shape = element_text(model, buffer.shape)
        message = f"the shape {shape} has {wanted} elements, but the layout has {size}"
        return inquiry.refuted(model, message, {"shape_size": wanted, "layout_size": size})
    return inquiry.proved("the layout fits the shape")


def well_formed(inquiry: Inquiry, storage: Storage) -> Finding:
    if (fit := fits_shape(inquiry, storage)).is_refuted:
        return fit
    try:
        scope_chain(storage.buffer.axes)
    except LayoutError as error:
        axes = [axis.name for axis in storage.buffer.axes if axis.is_thread()]
        return inquiry.refuted(inquiry.sample(), str(error), {"axes": axes})
    arch = inquiry.setting.arch
    # A spec that names no arch gets the default, which says nothing about its target.
    lacks_tmem = not arch.is_default and not arch.has("tensor memory")
    if lacks_tmem and tmem.is_tmem(storage.buffer):
        message = f"{arch} has no tensor memory"
        return inquiry.refuted(inquiry.sample(), message, {"arch": arch.name})
    element = any_element(storage.buffer)
    own, shared = " and has a location of its own", "; elements may share a location"
    return (
        (None if storage.overlap else _collision(inquiry, storage.buffer, element))
        or _out_of_range(inquiry, storage, element)
        or _too_large(inquiry, storage)
        or inquiry.proved(f"every element is in range{shared if storage.overlap else own}")
    )


def _locations(buffer: Buffer, element: Element) -> Point:
    """Returns the element's point after the swizzle, with `m` counted from the base."""
    point = element.unswizzled
    if MEMORY not in point and buffer.elem_offset == 0:
        return point
    return point | {MEMORY: buffer.elements_from_base(point.get(MEMORY, 0))}


def _out_of_range(inquiry: Inquiry, storage: Storage, element: Element) -> Finding | None:
    buffer, arch = storage.buffer, inquiry.setting.arch
    locations = _locations(buffer, element)
    faults: list[_Fault] = []
    for axis, x in locations.items():
        room = 8 * buffer.base // buffer.dtype.bits if storage.has_room_below else 0
        faults.append((lt(x, -room if axis == MEMORY else 0), "which is negative", 0))
        if axis != tmem.TCOL and (limit := arch.limit(axis)):
            faults.append((le(limit, x), f"but {axis} has {{}} places", limit))
    if tmem.is_tmem(buffer):
        faults += _tmem_faults(storage, element.unswizzled)
    offset = element.unswizzled.get(MEMORY, 0) + element.unswizzled.get(tmem.TCOL, 0)
    # The bit after the element's last.
    end = buffer.bit_address_of_offset(offset) + buffer.dtype.bits
    if storage.capacity is not None:
        reserved = storage.capacity * buffer.dtype.bits
        is_past = lt(8 * buffer.base + reserved, end)
        if tmem.is_tmem(buffer):
            last = tmem.tmem_place(buffer, element.unswizzled).bit + buffer.dtype.bits
            counts_lanes = lt(tmem.LANE_PITCH_BITS, reserved)
            is_outside = lt(tmem.end_of_capacity(buffer, storage.capacity), last)
            is_past = any_of(is_outside, all_of(counts_lanes, is_past))
        faults.append((is_past, "past the capacity of {} elements", storage.capacity))
    if buffer.scope == "shared":
        is_past = lt(8 * (arch.shared_bytes + storage.start), end)
        cause = f"past the {{}} bytes of shared memory that a block has on {arch}"
        faults.append((is_past, cause, arch.shared_bytes))
    violation = any_of(*(is_fault for is_fault, _, _ in faults))
    if not (model := inquiry.find(element.exists, violation, order=element.variables)):
        return None
    cause = next(text.format(model(limit)) for is_fault, text, limit in faults if model(is_fault))
    text, location = _described(locations, model)
    message = f"element {element_text(model, element.at)} is at {text}, {cause}"
    return inquiry.refuted(model, message, {"at": model.each(element.at), "location": location})


def _tmem_faults(storage: Storage, point: Point) -> list[_Fault]:
    buffer = storage.buffer
    # With only an `align`, the columns are counted from the base, as shared memory's bytes are.
    lane, bit = tmem.tmem_place(replace(buffer, base=buffer.base - storage.start), point)
    last_column = (bit + buffer.dtype.bits - 1) // tmem.CELL_BITS
    # Collisions are sought on each axis apart, which would miss those between these two.
    stray = point.get(MEMORY, 0) if tmem.TCOL in point else 0
    columns = f"in column {{}}, but tensor memory has {TMEM_COLUMNS} columns of 32 bits"
    return [
        (ne(stray, 0), "but tensor memory has no m beside TCol; put that stride on TCol", 0),
        (le(TMEM_LANES, lane), f"in lane {{}}, but tensor memory has {TMEM_LANES} lanes", lane),
        (le(TMEM_COLUMNS, last_column), columns, last_column),
    ]


def _too_large(inquiry: Inquiry, storage: Storage) -> Finding | None:
    """Checks the capacity, which is allocated whether or not any element uses it."""
    buffer, arch = storage.buffer, inquiry.setting.arch
    if storage.capacity is None or storage.view_of:
        return None
    if tmem.is_tmem(buffer):
        return _too_wide(
            inquiry, replace(buffer, base=buffer.base - storage.start), storage.capacity
        )
    if buffer.scope != "shared":
        return None
    end = buffer.base - storage.start + (storage.capacity * buffer.dtype.bits + 7) // 8
    if not (model := inquiry.find(lt(arch.shared_bytes, end))):
        return None
    message = (
        f"the capacity of {model(storage.capacity)} elements ends at byte {model(end)}, past the "
        f"{arch.shared_bytes} bytes of shared memory that a block has on {arch}"
    )
    return inquiry.refuted(model, message, {"capacity": model(storage.capacity), "end": model(end)})


def _too_wide(inquiry: Inquiry, buffer: Buffer, capacity: Int) -> Finding | None:
    last = (tmem.end_of_capacity(buffer, capacity) - 1) // tmem.CELL_BITS
    if not (model := inquiry.find(le(TMEM_COLUMNS, last))):
        return None
    message = (
        f"the capacity of {model(capacity)} elements, which counts along a lane, reaches column "
        f"{model(last)}, but tensor memory has {TMEM_COLUMNS} columns of 32 bits"
    )
    return inquiry.refuted(model, message, {"capacity": model(capacity), "column": model(last)})


def _collision(inquiry: Inquiry, buffer: Buffer, element: Element) -> Finding | None:
    """Finds two elements in one location. A swizzle is a bijection, and so is left out."""
    twin = Twin(element.variables)
    point = list(element.unswizzled.values())
    collide = [
        element.exists,
        twin(element.exists),
        negate(same(element.digits, twin.each(element.digits))),
        same(point, twin.each(point)),
    ]
    if isinstance(layout := buffer.unswizzled, TileLayout):
        if inquiry.rules_out(overlaps(layout.parts)):
            return None
        # Only the difference between two digits matters, so one of them can be zero.
        collide += [eq(minimum(x, twin(x)), 0) for x in element.variables]
    if not (model := inquiry.find(*collide, order=element.variables + twin.variables)):
        return None
    other = twin.view(model)
    text, location = _described(_locations(buffer, element), model)
    return inquiry.refuted(
        model,
        f"elements {element_text(model, element.at)} and {element_text(other, element.at)} are "
        f"both at {text}; if that is meant, set overlap = true",
        {"at": model.each(element.at), "other_at": other.each(element.at), "location": location},
    )


def _described(point: Point, model: Model) -> tuple[str, dict[str, int]]:
    """Returns a location as the message gives it, and as the witness does."""
    axes = {axis.name: model(x) for axis, x in point.items()}
    is_offset = set(axes) <= {MEMORY.name}
    return f"offset {axes.get(MEMORY.name, 0)}" if is_offset else assignments(axes), axes
