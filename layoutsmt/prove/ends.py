"""Whether an offset from the base can lie before a buffer's start, or past its end.

A buffer with a capacity has all of that. A view, or a buffer with none, reaches from its lowest
element to its highest.
"""

from collections.abc import Sequence

from layoutsmt.expr.logic import all_of, eq, le, lt, negate
from layoutsmt.expr.tree import Expr, Int, bounds, maximum, variable
from layoutsmt.expr.walk import substitute, variables
from layoutsmt.layout.axis import MEMORY
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.tile import TileLayout
from layoutsmt.prove.inquiry import Inquiry
from layoutsmt.prove.subjects import Storage
from layoutsmt.prove.well_formed import any_element
from layoutsmt.solver.model import Model
from layoutsmt.solver.search import UndecidedError

# Two are enough, unless the outermost element changes with the symbols or the base.
_MAX_ROUNDS = 64
# How far one round looks, where nothing bounds an element's offset.
_MAX_REACH = 1 << 32


def before_start(
    inquiry: Inquiry, storage: Storage, offset: Int, active: Int, order: Sequence[Expr]
) -> Model | None:
    buffer = storage.buffer
    if not storage.has_room_below:
        model = inquiry.find(active, lt(offset, 0), order=order)
        if model or _has_own_capacity(storage):
            return model
    elif _has_own_capacity(storage):
        active = all_of(active, lt(offset, 0))
    if isinstance(buffer.layout, TileLayout):
        lowest = buffer.elem_offset + buffer.layout.parts.lowest(MEMORY)
        return inquiry.find(active, lt(offset, lowest), order=order)
    return _beyond_every_element(inquiry, buffer, 1, offset, active, order)


def past_end(
    inquiry: Inquiry, storage: Storage, offset: Int, active: Int, order: Sequence[Expr]
) -> Model | None:
    buffer = storage.buffer
    # A swizzle's span is rounded up if it has symbols, and knows nothing of the base.
    if buffer.swizzle and not (_has_own_capacity(storage) or inquiry.is_symbolic(*buffer.shape)):
        return _beyond_every_element(inquiry, buffer, -1, offset, active, order)
    return inquiry.find(active, le(storage.allocated(), offset), order=order)


def _has_own_capacity(storage: Storage) -> bool:
    return storage.capacity is not None and not storage.view_of


def _beyond_every_element(
    inquiry: Inquiry, buffer: Buffer, sign: int, offset: Int, active: Int, order: Sequence[Expr]
) -> Model | None:
    """Below them all if `sign` is 1, and above if it is -1, where no formula gives the outermost.

    This asks for an offset beyond the elements tried so far, and then for an element that is as far
    out as that offset, until one of the two questions has no answer.
    """
    element = any_element(buffer)
    place = sign * buffer.elements_from_base(element.unswizzled.get(MEMORY, 0))
    is_as_far = all_of(element.exists, le(place, sign * offset))
    others = [x for x in variables(element.exists, place, offset) if x not in element.variables]
    outermost, conditions = Model({}), [active]
    for _ in range(_MAX_ROUNDS):
        tried = {x: outermost(x) for x in element.variables}
        conditions.append(negate(substitute(is_as_far, tried)))
        if not (model := inquiry.find(*conditions, order=order)):
            return None
        pinned = {x: model(x) for x in others}
        rivals, places = substitute(is_as_far, pinned), substitute(place, pinned)
        if not (found := _least(inquiry, rivals, places, sign * model(offset))):
            return model
        outermost = found
    raise UndecidedError("the buffer's ends depend on too many unknowns; give the access an `at`")


def _least(inquiry: Inquiry, condition: Int, value: Int, most: int) -> Model | None:
    """Meets a condition that holds `value` to `most` at most, with as small a value as is found."""
    floor = int(min(max(bounds(value).lo, most - _MAX_REACH), most))
    height = variable("offset of element", floor, most + 1)
    return inquiry.find(condition, eq(height, maximum(value, floor)), order=[height])
