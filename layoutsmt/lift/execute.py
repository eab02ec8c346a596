"""Runs one statement on a state. What has no model gives an unknown value, or else is a gap."""

import re

from layoutsmt.lift.collectives import WARP_WIDE, block_barrier, copy_group, warp_barrier, warp_wide
from layoutsmt.lift.descriptors import read_wgmma_operands
from layoutsmt.lift.integers import (
    compute,
    extended,
    is_integer,
    is_tag,
    is_wrap_mask,
    number,
    untagged,
)
from layoutsmt.lift.kernel import Goal, Offset, UnliftableError
from layoutsmt.lift.memory import touch_memory
from layoutsmt.lift.pointers import convert
from layoutsmt.lift.state import narrowed
from layoutsmt.lift.step import Step
from layoutsmt.lift.tcgen05 import touch_by_tcgen05
from layoutsmt.lift.unknowns import Range, signed_range
from layoutsmt.poly.arithmetic import div, truth
from layoutsmt.poly.terms import Poly, total
from layoutsmt.ptx.inline import read_call
from layoutsmt.ptx.opcode import Opcode
from layoutsmt.ptx.syntax import Group, Name, Number, elements
from layoutsmt.ptx.types import bit_width

# The results of these depend on nothing but their own thread's operands.
_PURE = re.compile(
    "abs|add|and|bfe|bfi|bfind|bmsk|brev|clz|cnot|copysign|cos|cvt|div|dp2a|dp4a|ex2|fma|fns|lg2|"
    "lop3|mad|mad24|max|min|mov|mul|mul24|neg|not|or|popc|prmt|rcp|rem|rsqrt|sad|selp|set|setp|"
    "shf|shl|shr|sin|slct|sqrt|sub|szext|tanh|testp|xor"
)
_COMMUTATIVE = ("add", "mul", "min", "max", "and", "or", "xor")


def execute(step: Step) -> None:
    if step.predicate is not None:
        if (guard := narrowed(step.guard, [step.predicate])) is None:
            return
        if step.addresses and guard != step.guard:
            step.records.goals += [Goal(guard), Goal((*step.guard, 1 - step.predicate))]
        step.guard = guard
    try:
        results = _results(step)
    except UnliftableError as error:
        step.records.gaps.append((step.site, str(error)))
        results = None
    for at, target in enumerate(step.targets):
        if target is not None:
            step.write(target, results[at] if results else _unknown(step, at))


def _results(step: Step) -> list[Poly] | None:
    opcode, name = step.opcode, step.opcode.mnemonic
    if slots := step.program.slots.get(step.index):
        return _passed(step, slots)
    if array := step.launch.arrays.by_statement.get(step.index):
        frame, offset = map(step.value, step.operands[1:])
        return [untagged(frame + offset) + array.address.where(is_tag)]
    if name == "mov":
        return _move(step)
    if _PURE.fullmatch(name):
        return _integer(step)
    if name == "tcgen05":
        touch_by_tcgen05(step)
        return None
    if step.addresses:
        return touch_memory(step)
    if opcode.is_a(*WARP_WIDE):
        return warp_wide(step)
    if name in ("cvta", "mapa", "isspacep", "getctarank"):
        return [result] if (result := convert(step)) else None
    if opcode.is_a("bar.warp"):
        warp_barrier(step)
    elif name in ("bar", "barrier") and not opcode.has("cluster"):
        return block_barrier(step)
    elif opcode.is_a("cp.async") and not opcode.has("bulk"):
        copy_group(step)
    elif opcode.is_a("wgmma.mma_async"):
        read_wgmma_operands(step)
    elif name == "call":
        callee = read_call(step.statement).callee
        if isinstance(callee, Name) or callee.name != "vprintf":
            raise UnliftableError(step.line, "a call that cannot be inlined has no model")
    return None


def _passed(step: Step, slots: list[int]) -> list[Poly]:
    """Stores or loads a call's parameter, which is kept like a register."""
    if step.opcode.is_a("st"):
        return [*map(step.value, elements(step.operands[1]))]
    kind = step.opcode.type_name
    is_wider = is_integer(kind) and step.result_bits(0) > int(kind[1:])
    return [extended(x, kind) if is_wider else x for x in map(step.read, slots)]


def _move(step: Step) -> list[Poly] | None:
    count, values = len(step.targets), [step.value(x) for x in elements(step.operands[1])]
    if count == len(values):
        return [truth(values[0])] if step.opcode.type_name == "pred" else values
    if not step.is_in_slice:
        return None
    bits = int(step.opcode.type_name[1:]) // max(count, len(values))
    if len(values) == 1:
        return [values[0], *(div(untagged(values[0]), 1 << bits * at) for at in range(1, count))]
    parts = (extended(x, f"u{bits}") * (1 << bits * at) for at, x in enumerate(values))
    return [total(parts)] if count == 1 else None


def _integer(step: Step) -> list[Poly] | None:
    opcode = step.opcode
    if not step.is_in_slice or any(isinstance(x, Group) for x in step.operands):
        return None
    sources = [step.value(x) for x in step.operands[1:]]
    results = compute(opcode, sources)
    if not results or len(results) < len(step.targets):
        return None
    _bound_offset(step, sources[0] if opcode.is_a("cvt", "and") else results[0])
    # A register that is wider than the type is filled by the type's sign.
    is_wider = opcode.is_a("cvt") and step.result_bits(0) > int(opcode.types[0][1:])
    return [extended(results[0], opcode.types[0])] if is_wider else results


def _bound_offset(step: Step, value: Poly) -> None:
    """A coefficient that does not fit will be reduced, and so leave no wrap in the address."""
    opcode, last = step.opcode, step.operands[-1]
    mask = int(last.value) if opcode.is_a("and") and isinstance(last, Number) else 0
    if found := step.program.wrapping.get(step.index):
        bits = bit_width(found.result_type) + found.scale_bits
        is_signed = found.result_type[0] == "s"
    elif is_wrap_mask(mask) and not step.program.has_hash:
        bits, is_signed = mask.bit_length(), False
    elif opcode.is_a("mul.lo", "mad.lo") and _may_be_of_sizes(step):
        bits, is_signed = 32, False
    else:
        return
    half = 1 << bits - 1
    if any(abs(x) > half for x in untagged(value).terms.values()):
        limits = -half, (half if is_signed else 2 * half) - 1
        step.records.offsets.append(Offset(step.site, value, limits))


def _may_be_of_sizes(step: Step) -> bool:
    """Such a product may reach an address through a shuffle or a division."""
    is_narrow = step.result_bits(0) == 32 and not step.program.has_hash
    return is_narrow and all(isinstance(x, Name) for x in step.operands[1:3])


def _unknown(step: Step, at: int) -> Poly:
    opcode, bits = step.opcode, step.result_bits(at)
    if not _PURE.fullmatch(opcode.mnemonic):
        return step.unknowns.fresh(opcode.mnemonic, signed_range(bits))
    inputs = [step.value(x) for operand in step.operands[1:] for x in elements(operand)]
    # `x + shuffled(x)` is the same in both lanes of each pair, so a reduction's lanes agree.
    is_symmetric = opcode.mnemonic in _COMMUTATIVE and len(inputs) == 2
    ignored = step.context.mirrors.get(frozenset(inputs)) if is_symmetric else None
    operation, limits = (opcode, at, len(step.targets)), _result_range(opcode, bits, inputs)
    return step.unknowns.result(opcode.mnemonic, operation, limits, inputs, ignored)


def _result_range(opcode: Opcode, bits: int, inputs: list[Poly]) -> Range:
    if opcode.is_a("popc", "clz", "bfind"):
        width = int(opcode.type_name[1:])
        if opcode.is_a("popc"):
            return 0, number(inputs[0], f"u{width}").hi.bit_length()
        return (0, width) if opcode.is_a("clz") else (-1, width - 1)
    if opcode.is_a("cvt") and is_integer(kind := opcode.types[0]) and not opcode.has("pack"):
        return signed_range(int(kind[1:])) if kind[0] == "s" else (0, (1 << int(kind[1:])) - 1)
    return signed_range(bits)
