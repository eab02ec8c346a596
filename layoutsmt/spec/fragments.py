"""An access's `fragment`: the registers that it fills or drains."""

from collections.abc import Mapping
from dataclasses import replace

from layoutsmt.errors import LayoutError, unknown_name
from layoutsmt.expr.logic import lt
from layoutsmt.expr.tree import product
from layoutsmt.hardware.arch import MAX_BLOCK_THREADS, Arch
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.placement import Placement
from layoutsmt.prove.fragments import implied_at, values_per_instruction
from layoutsmt.prove.registers import inverted, require_fragment
from layoutsmt.prove.subjects import Access, Loop, Storage
from layoutsmt.spec.buffers import require_one_shape
from layoutsmt.spec.params import Params
from layoutsmt.spec.schedules import read_schedule
from layoutsmt.spec.table import Table


def read_fragment(
    table: Table, params: Params, storages: Mapping[str, Storage], access: Access, arch: Arch
) -> Buffer:
    """It is the name of a buffer, or else a layout for the shape and dtype of the access's."""
    text, memory, op = table.layout_text("fragment").strip(), access.buffer, access.instruction
    with table.at("fragment"):
        if op.matrices and memory.dtype.bits > (16 if op.trans else 32):
            raise LayoutError(f"{op} would split {memory.dtype} elements between lanes")
        if text in storages:
            require_one_shape(access.storage, storages[text], params)
            fragment = storages[text].buffer
        elif text.isidentifier():
            raise unknown_name("buffer", text, storages)
        else:
            reading = params.layout(text, memory.shape, memory.dtype.bits)
            if reading.atom:
                reading.atom.require(arch, memory.dtype.name)
            fragment = Buffer(memory.shape, memory.dtype, reading.layout, given=params.given)
        require_fragment(fragment, access.schedule.lanes)
        Placement.of(fragment.layout, fragment.shape, params.given)  # Raises unless the shape fits.
    return fragment


def derived(table: Table, params: Params, access: Access) -> Access:
    """With the `at` that its fragment implies. By default all its threads move all of it."""
    assert access.fragment
    with table.at("fragment"):
        registers = inverted(access.fragment, access.schedule.lanes)
        values = values_per_instruction(access)
        if registers.threads > MAX_BLOCK_THREADS:
            raise LayoutError(f"the fragment has more than {MAX_BLOCK_THREADS} threads")
        if registers.count % values and "for" not in table:
            raise LayoutError(
                f"each thread holds {registers.count} elements, which is no multiple of the "
                f"{values} that one {access.instruction} moves"
            )
    step = Loop("step" + "'" * ("step" in params.names), registers.count // values)
    has_threads = any(axis.is_thread() for axis in access.fragment.axes)
    whole = replace(
        access.schedule,
        threads=registers.threads if has_threads else access.schedule.threads,
        loops=(step,) if step.extent != 1 else (),
    )
    schedule = read_schedule(table, params, whole)
    with table.at("for"):
        moved = product(loop.extent for loop in schedule.loops) * values
        cause = f"the loops move more than the {registers.count} elements that a thread holds"
        params.require_never(lt(registers.count, moved), cause)
    access = replace(access, schedule=schedule)
    return replace(access, at=implied_at(access, registers))
