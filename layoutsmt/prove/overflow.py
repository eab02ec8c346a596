"""The claim `no-overflow`: index arithmetic, as it is written, fits the index type."""

from collections.abc import Sequence

from layoutsmt.expr.logic import all_of, any_of, lt
from layoutsmt.expr.tree import Int
from layoutsmt.layout.axis import MEMORY, Axis
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.function import FunctionLayout, Step
from layoutsmt.layout.tile import TileLayout
from layoutsmt.prove.inquiry import Finding, Inquiry
from layoutsmt.prove.subjects import Access, Storage
from layoutsmt.prove.well_formed import Element, any_element
from layoutsmt.prove.witness import element_text, thread_text, threads_witness
from layoutsmt.solver.model import Model

INDEX_RANGES = {
    "i32": (-(2**31), 2**31 - 1),
    "u32": (0, 2**32 - 1),
    "i64": (-(2**63), 2**63 - 1),
    "u64": (0, 2**64 - 1),
}


def offsets_fit(inquiry: Inquiry, storage: Storage, index_type: str) -> Finding:
    buffer = storage.buffer
    if isinstance(layout := buffer.unswizzled, FunctionLayout):
        at = layout.coordinates
        exists = all_of(*(lt(x, extent) for x, extent in zip(at, layout.shape, strict=True)))
        copy = tuple(each.digit for each in layout.copies)
        exists = all_of(exists, *(lt(each.digit, each.extent) for each in layout.copies))
        element = Element(at, copy, exists, at, dict(layout.location))
        steps = list(layout.steps)
    else:
        element = any_element(buffer)
        steps = _tile_steps(layout, element)
    steps += _last_steps(buffer, element)
    model = inquiry.find(element.exists, _overflows(steps, index_type), order=element.variables)
    if not model:
        return inquiry.proved(f"every offset, and each step towards it, fits {index_type}")
    cause, value = _cause(steps, index_type, model)
    message = f"for element {element_text(model, element.at)}, {cause}"
    return inquiry.refuted(model, message, {"at": model.each(element.at), "value": value})


def coordinates_fit(inquiry: Inquiry, access: Access, index_type: str) -> Finding:
    schedule = access.schedule
    own = [*access.steps, *(Step("a coordinate", x) for x in access.place)]
    # Every thread computes the mask, and one that wraps around would let it through.
    steps = [*schedule.steps, *(s._replace(guard=all_of(s.guard, access.active)) for s in own)]
    model = inquiry.find(schedule.exists, _overflows(steps, index_type), order=schedule.variables)
    if not model:
        return inquiry.proved(f"each step of its index arithmetic fits {index_type}")
    cause, value = _cause(steps, index_type, model)
    witness = threads_witness(schedule, model) | {"value": value}
    return inquiry.refuted(model, f"for {thread_text(schedule, model)}, {cause}", witness)


def _tile_steps(layout: TileLayout, element: Element) -> list[Step]:
    """A tile's offset is digit times stride, summed from the left."""
    steps = []
    totals: dict[Axis, Int] = {}
    for it, digit in zip(layout.shard + layout.replica, element.variables, strict=True):
        totals[it.axis] = totals.get(it.axis, 0) + digit * it.stride
        steps.append(Step(f"a digit times its stride {it.stride}", digit * it.stride))
        steps.append(Step("the sum of digits times strides", totals[it.axis]))
    return steps


def _last_steps(buffer: Buffer, element: Element) -> list[Step]:
    offset = element.unswizzled.get(MEMORY, 0)
    swizzled = buffer.swizzle(offset) if buffer.swizzle else offset
    return [
        *(Step("the offset", x) for x in element.unswizzled.values()),
        Step("the swizzled offset", swizzled),
        Step("the offset with elem_offset", swizzled + buffer.elem_offset),
    ]


def _overflows(steps: Sequence[Step], index_type: str) -> Int:
    lo, hi = INDEX_RANGES[index_type]
    return any_of(*(all_of(s.guard, any_of(lt(s.value, lo), lt(hi, s.value))) for s in steps))


def _cause(steps: Sequence[Step], index_type: str, model: Model) -> tuple[str, int]:
    step = next(step for step in steps if model(_overflows([step], index_type)))
    lo, hi = INDEX_RANGES[index_type]
    value = model(step.value)
    return f"{step.text} is {value}, outside {index_type} ({lo} to {hi})", value
