"""`[permute.NAME]`.

Finds the schedule of a `[permute.NAME]` that gives none.
"""

from collections.abc import Mapping
from contextlib import suppress
from itertools import product
from math import prod

from layoutsmt.claims.permute.synthesized import bit_addresses, each_model
from layoutsmt.errors import LayoutError
from layoutsmt.expr import tree
from layoutsmt.expr.tree import variables
from layoutsmt.frontends.toml.accesses import (
    DOMAIN_KEYS,
    one_warp,
    read_coordinates,
    read_domain,
    read_width,
)
from layoutsmt.frontends.toml.buffers import memory_at, require_one_shape
from layoutsmt.frontends.toml.params import Params
from layoutsmt.frontends.toml.table import Table
from layoutsmt.hardware.arch import Arch
from layoutsmt.hardware.banks import BankRule
from layoutsmt.hardware.instructions import INSTRUCTIONS, Instruction
from layoutsmt.ir.permute_schedule import PermuteSchedule
from layoutsmt.ir.subjects import Permute, Storage, SynthesizedPermute
from layoutsmt.layout.indexing import any_index, constant
from layoutsmt.layout.placement import Placement
from layoutsmt.solver.decide import UndecidedError, find
from layoutsmt.solver.model import Model
from layoutsmt.synth.permute_schedule import Side, find_plan, keeps_vectors

PERMUTE_KEYS = (
    *("src", "dst", *DOMAIN_KEYS, "store_at"),
    *("in_place", "load_bytes", "store_bytes", "barrier"),
)


def read_permute(
    table: Table, params: Params, storages: Mapping[str, Storage], arch: Arch
) -> Permute | SynthesizedPermute:
    src, dst = (memory_at(table, key, storages) for key in ("src", "dst"))
    in_place = table.flag("in_place") or src.shares_memory(dst)
    a, b = src.buffer, dst.buffer
    with table.at():
        require_one_shape(src, dst, params)
        if a.dtype != b.dtype:
            raise LayoutError("src and dst need one dtype")
        if in_place and (a.scope, a.align) != (b.scope, b.align):
            raise LayoutError("in place, src and dst need one scope, and a base each or one align")
        if in_place and not src.shares_memory(dst):
            _require_true_distance(src, dst)
    if "at" not in table:
        # Imported here, so that other specs do not wait for the synthesizer.

        plan = plan_for(table, params, src, dst, in_place, arch)
        return SynthesizedPermute(table.path[-1], src, dst, plan, in_place)
    domain = read_domain(table, params, one_warp(arch))
    (at, load_steps), (store_at, store_steps) = (
        read_coordinates(table, key, params, domain, domain.active, len(a.shape))
        for key in ("at", "store_at" if "store_at" in table else "at")
    )
    widths = []
    for key, op, side in (("load_bytes", "ld", src), ("store_bytes", "st", dst)):
        widths.append(read_width(table, key, params, INSTRUCTIONS[op], side, arch))
        count = 8 * widths[-1] // a.dtype.bits
        with table.at(key):
            cause = f"a vector joins {count} steps, which does not divide the steps of `for`"
            params.require_never(tree.product(loop.extent for loop in domain.loops) % count, cause)
    load_bytes, store_bytes = widths
    barrier = table.flag("barrier", default=True)
    name, steps = table.path[-1], load_steps + store_steps
    return Permute(
        name, src, dst, at, store_at, domain, load_bytes, store_bytes, in_place, barrier, steps
    )


def _require_true_distance(src: Storage, dst: Storage) -> None:
    """Printed addresses are reduced, which can move two buffers onto each other, or apart."""
    first, second = (
        0 if x.printed_address is None else x.printed_address - x.buffer.base for x in (src, dst)
    )
    if first != second:
        raise LayoutError(
            "in place, a printed address does not say how far src is from dst; give each a `base`"
        )


MAX_PLANNED_ELEMENTS = 1 << 18


def plan_for(
    table: Table, params: Params, src: Storage, dst: Storage, in_place: bool, arch: Arch
) -> PermuteSchedule:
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

    threads = read_domain(table, params, one_warp(arch)).threads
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
