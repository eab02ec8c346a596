"""The claim `no-overflow`: index arithmetic, as it is written, fits the index type."""

from collections.abc import Sequence

from layoutsmt.claims.inquiry import Inquiry
from layoutsmt.claims.witness import data_witness, element_text, thread_text, threads_witness
from layoutsmt.expr.tree import Int, all_of, any_of, le, lt
from layoutsmt.ir.finding import Finding
from layoutsmt.ir.subjects import INDEX_RANGES, Access, Storage
from layoutsmt.layout.arithmetic import Intermediate, tile_steps
from layoutsmt.layout.axis import MEMORY
from layoutsmt.layout.buffer import any_element
from layoutsmt.layout.function import arithmetic_of
from layoutsmt.layout.tirx.layouts import TileLayout
from layoutsmt.solver.model import Model


def offsets_fit(inquiry: Inquiry, storage: Storage, index_type: str) -> Finding:
    buffer, layout = storage.buffer, storage.buffer.unswizzled
    element = any_element(buffer)
    steps: list[Intermediate] = []
    for arithmetic in filter(None, (buffer.inherited, arithmetic_of(layout))):
        steps += arithmetic.steps_at(element.at, buffer.shape)
    # Strides that were fitted to inherited arithmetic are ours, and no kernel computes with them.
    if isinstance(layout, TileLayout) and not buffer.inherited:
        steps += tile_steps(layout.shard + layout.replica, element.variables)
    offset = element.unswizzled.get(MEMORY, 0)
    swizzled = buffer.swizzle(offset) if buffer.swizzle else offset
    steps += [
        *(Intermediate("the offset", x) for x in element.unswizzled.values()),
        Intermediate("the swizzled offset", swizzled),
        Intermediate("the offset with elem_offset", swizzled + buffer.elem_offset),
    ]
    model = inquiry.find(element.exists, _overflows(steps, index_type), order=element.variables)
    if not model:
        return inquiry.proved(f"every offset, and each step towards it, fits {index_type}")
    cause, value = _cause(steps, index_type, model)
    message = f"for element {element_text(model, element.at)}, {cause}"
    return inquiry.refuted(model, message, {"at": model.each(element.at), "value": value})


def coordinates_fit(inquiry: Inquiry, access: Access, index_type: str) -> Finding:
    domain = access.domain
    own = [*access.steps, *access.address_steps]
    own += [Intermediate("a coordinate", x) for x in access.place]
    # Every thread computes the mask, and one that wraps around would let it through.
    steps = [*domain.steps, *(s._replace(guard=all_of(s.guard, access.active)) for s in own)]
    model = inquiry.find(domain.exists, _overflows(steps, index_type), order=domain.variables)
    if not model:
        return inquiry.proved(f"each step of its index arithmetic fits {index_type}")
    cause, value = _cause(steps, index_type, model)
    witness = threads_witness(domain, model) | {"value": value} | data_witness(access, model)
    return inquiry.refuted(model, f"for {thread_text(domain, model)}, {cause}", witness)


def _overflows(steps: Sequence[Intermediate], index_type: str) -> Int:
    lo, hi = INDEX_RANGES[index_type]

    def is_outside(s: Intermediate) -> Int:
        if s.is_shift_count:
            return le((hi - lo).bit_length(), s.value)
        return any_of(lt(s.value, lo), lt(hi, s.value))

    return any_of(*(all_of(step.guard, is_outside(step)) for step in steps))


def _cause(steps: Sequence[Intermediate], index_type: str, model: Model) -> tuple[str, int]:
    step = next(step for step in steps if model(_overflows([step], index_type)))
    lo, hi = INDEX_RANGES[index_type]
    value = model(step.value)
    if step.is_shift_count:
        return f"{step.text} shifts by {value}, which is undefined in {index_type}", value
    return f"{step.text} is {value}, outside {index_type} ({lo} to {hi})", value
