"""Finds the array that a pointer was derived from, and records an access there."""

import math
from collections.abc import Iterator
from dataclasses import replace

from layoutsmt.lift.integers import is_tag, number, untagged
from layoutsmt.lift.kernel import NOWHERE, ORIGIN_WEIGHT, Access, Array, Mode, UnliftableError
from layoutsmt.lift.state import narrowed
from layoutsmt.lift.step import Step
from layoutsmt.poly.arithmetic import all_of, congruent, div, equal, mod, within, wrap
from layoutsmt.poly.bitwise import bit_field
from layoutsmt.poly.terms import FALSE, TRUE, Level, Poly, is_pointer_term
from layoutsmt.ptx.syntax import Address
from layoutsmt.sim.addresses import RANK_SHIFT, WINDOWS

_WINDOW_BYTES = 1 << RANK_SHIFT


def record(
    step: Step, blank: Access, at: Address | Poly, space: str, when: Poly = TRUE
) -> list[tuple[Poly, Access]]:
    """Records the access in each array that it may be to, and returns each with its condition.

    The offset of `blank` is added to the address. A `space` of "" is the generic one.
    """
    address, bits = step.address(at) if isinstance(at, Address) else (at, 64)
    found: list[tuple[Poly, Access]] = []
    for is_chosen, array, offset in targets(step, address + blank.offset, bits, space):
        if (guard := narrowed(step.guard, [is_chosen, when])) is None:
            continue
        if array.is_constant and blank.mode.writes:
            raise UnliftableError(step.line, f"it may write to {array.name}, which is constant")
        access = replace(blank, guard=guard, array=array, offset=wrap(offset, bits, True))
        parts = [(TRUE, access if array.space == "shared" else replace(access, bank_kind=None))]
        if array.space == "shared" and space != "shared" and step.launch.cluster != (1, 1, 1):
            parts = list(_in_cluster(step, access))
        step.records.accesses += (part for _, part in parts)
        found += ((all_of(is_chosen, test), part) for test, part in parts)
    return found


def bound(
    step: Step, what: str, value: Poly, limit: Poly | int, multiple: int = 1, when: Poly = TRUE
) -> None:
    """Records that an operand must be from 0 to below a limit, as an access to no real memory."""
    is_plain = within(value, 0, limit - 1) == 1 and mod(value, multiple) == 0
    if not is_plain and (guard := narrowed(step.guard, [when])) is not None:
        array = Array(what, "operand", Poly.of(limit), FALSE)
        blank = step.access(1, Mode.READ, multiple)
        step.records.accesses.append(replace(blank, guard=guard, array=array, offset=value))


def require_multiple(step: Step, value: Poly, multiple: int) -> None:
    bound(step, "an operand", mod(untagged(value), multiple), multiple, multiple)


def targets(step: Step, address: Poly, bits: int, space: str) -> Iterator[tuple[Poly, Array, Poly]]:
    """Yields a condition, an array and an offset for each origin that an address may have."""
    address = congruent(address, 1 << bits)
    pointers, wanted = address.where(is_pointer_term), space.partition(":")[0]
    weights = {x: pointers.cofactor(x) for x in pointers.atoms() if x.level is Level.ORIGIN}
    is_stray = TRUE
    for origin in weights:
        array = step.launch.arrays.by_origin[origin]
        if wanted in ("", array.space) or (wanted, array.space) == ("const", "global"):
            tests = (equal(n, ORIGIN_WEIGHT * (x is origin)) for x, n in weights.items())
            start = array.address.where(lambda m: not is_pointer_term(m))
            window = 0 if space else WINDOWS[array.space]
            yield (is_chosen := all_of(*tests)), array, address - pointers - start - window
            is_stray = all_of(is_stray, 1 - is_chosen)
    if is_stray != 0:
        array = _by_position(step, untagged(address)) if wanted == "shared" else NOWHERE
        yield is_stray, array, untagged(address - array.address)


def convert(step: Step) -> Poly | None:
    """Computes `cvta`, `mapa`, `getctarank` or `isspacep`.

    A shared address holds its block's rank in the cluster above its offset.
    """
    pointer, space = step.value(step.operands[1]), step.opcode.space.partition(":")[0]
    match step.opcode.mnemonic:
        case "cvta":
            return pointer + WINDOWS.get(space, 0) * (-1 if step.opcode.has("to") else 1)
        case "mapa":
            rank, window = (
                number(step.value(step.operands[2]), "u32"),
                0 if space else WINDOWS["shared"],
            )
            offset = pointer.where(is_tag) + mod(untagged(pointer), _WINDOW_BYTES)
            return window + rank * _WINDOW_BYTES + offset
        case "getctarank":
            return bit_field(untagged(pointer), RANK_SHIFT, 8)
    (is_chosen, array, _), *_ = targets(step, pointer, 64, "")
    is_known = is_chosen == 1 and array is not NOWHERE and step.launch.cluster == (1, 1, 1)
    return Poly.of(int(array.space == space)) if is_known and space in ("shared", "local") else None


def _by_position(step: Step, address: Poly) -> Array:
    """Picks the shared array at an address's least value, for one whose origin was lost."""
    shared = [x for x in step.launch.arrays.by_origin.values() if x.space == "shared"]
    least = mod(address, _WINDOW_BYTES).lo
    # A descriptor always drops its pointer's high bits.
    is_descriptor = step.opcode.is_a("wgmma", "tcgen05.mma", "tcgen05.cp")
    step.records.strays += [step.site] * (len(shared) > 1 and not is_descriptor)
    below = (x for x in shared if x.address.constant <= least or len(shared) == 1)
    return max(below, key=lambda x: x.address.constant, default=NOWHERE)


def _in_cluster(step: Step, access: Access) -> Iterator[tuple[Poly, Access]]:
    """Splits an access by whether it is to another block, and checks that such a block exists."""
    start, launch = access.array.address.constant, step.launch
    further = div(access.offset + start, _WINDOW_BYTES)
    offset = mod(access.offset + start, _WINDOW_BYTES) - start
    blocks, when = math.prod(launch.cluster), all_of(*access.guard[len(step.guard) :])
    bound(step, "the cluster's blocks", further + launch.rank, blocks, when=when)
    for is_own, test in ((True, equal(further, 0)), (False, 1 - equal(further, 0))):
        if (guard := narrowed(access.guard, [test])) is not None:
            is_local = is_own and access.is_local_block
            yield test, replace(access, guard=guard, offset=offset, is_local_block=is_local)
