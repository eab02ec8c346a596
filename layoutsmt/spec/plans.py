"""Finds the schedule of a `[permute.NAME]` that gives none."""

from contextlib import suppress
from itertools import product
from math import prod

from layoutsmt.errors import LayoutError
from layoutsmt.expr.walk import variables
from layoutsmt.hardware.arch import Arch
from layoutsmt.hardware.banks import BankRule
from layoutsmt.hardware.instructions import INSTRUCTIONS, Instruction
from layoutsmt.layout.indexing import any_index, constant
from layoutsmt.layout.placement import Placement
from layoutsmt.prove.planned import bit_addresses, each_model
from layoutsmt.prove.plans import Plan
from layoutsmt.prove.subjects import Storage
from layoutsmt.solver.model import Model
from layoutsmt.solver.search import UndecidedError, find
from layoutsmt.spec.params import Params
from layoutsmt.spec.schedules import (
    one_warp,
    read_schedule,
    read_width,
)
from layoutsmt.spec.table import Table
from layoutsmt.synth.blocks import keeps_vectors
from layoutsmt.synth.schedules import Side, find_plan

MAX_PLANNED_ELEMENTS = 1 << 18


def plan_for(
    table: Table, params: Params, src: Storage, dst: Storage, in_place: bool, arch: Arch
) -> Plan:
    if key := next((key for key in ("for", "when", "store_at") if key in table), None):
        raise table.error(key, "this is part of a schedule; give `at` too, or leave it out")
    if in_place and not table.flag("barrier", default=True):
        raise table.error("barrier", "a schedule is found in place only with a barrier; give `at`")
    shape, copies = src.buffer.shape, dst.buffer.copies
    size = prod(constant(extent, "each extent, unless `at` is given,") for extent in shape + copies)
    if size > MAX_PLANNED_ELEMENTS:
        raise LayoutError(
            f"a schedule is found for at most {MAX_PLANNED_ELEMENTS} elements; give `at`"
        )
    sample = find(params.given).model or Model({})

    def side(storage: Storage, op: Instruction, key: str) -> Side:
        buffer = storage.buffer
        Placement.of(buffer.layout, buffer.shape, params.given)  # Raises unless the shape fits.
        fitting = (
            x for x in op.widths_bytes if buffer.dtype.bits <= 8 * x <= 8 * (buffer.align or x)
        )
        widths = [read_width(table, key, params, op, storage, arch)] if key in table else fitting
        rules: dict[int, BankRule | None] = {}
        for width in widths:
            with suppress(LayoutError):
                rules[width] = op.bank_rule(arch, width) if buffer.scope == "shared" else None
        digits = list(product(*map(range, sample.each(copies) if op.writes_shared else ())))
        rows = bit_addresses(buffer, sample, digits)
        used = variables(buffer.bit_address(any_index("at", shape)[0], digits[-1]))
        # One schedule serves every value of the symbols. With too many, `correct` is unknown.
        with suppress(UndecidedError):
            symbols = [x for x in params.symbols if x in used]
            for model in each_model(symbols, params.given, size) if symbols else ():
                others = bit_addresses(buffer, model, digits)
                rules = {x: rule for x, rule in rules.items() if keeps_vectors(rows, others, x)}
        return Side(rows, rules)

    threads = read_schedule(table, params, one_warp(arch)).threads
    sides = (
        side(src, INSTRUCTIONS["ld"], "load_bytes"),
        side(dst, INSTRUCTIONS["st"], "store_bytes"),
    )
    if not (plan := find_plan(*sides, src.buffer.dtype.bits, threads, arch.warp_lanes)):
        raise LayoutError(
            "the elements do not part into whole, aligned vectors of both buffers, at any widths "
            f"that load_bytes, store_bytes and {arch} allow"
        )
    return plan
