"""The rules that give the undefined bits of an instruction's results from those of its sources.

Most arithmetic spoils its whole result. But kernels discard garbage by masks, selects and shifts,
and a matrix product keeps it to its own rows. For those the instruction is probed: it runs with the
undefined bits all 0 and all 1, and what differs is undefined. So no opcode's meaning is restated.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import product

import numpy as np

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.ptx.opcode import Opcode
from layoutsmt.ptx.syntax import Group, Number, Statement
from layoutsmt.ptx.types import DTYPES, Array
from layoutsmt.sim.isa import fragments
from layoutsmt.sim.machine.hierarchy import Warp
from layoutsmt.sim.machine.undefined import UndefinedRead

# The undefined bits of registers, by slot.
Masks = Mapping[int, Array]
Effect = Callable[[], object]

# Each bit of their results is a bit of a source, or a function of one bit of each.
_BITWISE = (
    *("mov", "selp", "and", "or", "xor", "not", "lop3", "shl", "shr", "shf", "prmt", "bfe", "bfi"),
    *("brev", "movmatrix", "shfl", "vote"),
)
_MATRICES = ("mma", "wmma")
# A carry runs only upwards.
_CARRYING = ("add", "sub", "neg", "mul", "mad")
_MAX_PROBED_SINGLY = 3
_WGMMA_ROWS = 16


def is_bitwise(opcode: Opcode) -> bool:
    is_resize = opcode.mnemonic == "cvt" and all(x[0] in "su" for x in opcode.types)
    return opcode.mnemonic in _BITWISE or (is_resize and not opcode.has("sat"))


def result_masks(
    warp: Warp, opcode: Opcode, sources: Masks, targets: Sequence[int], effect: Effect
) -> Masks:
    """Applies the rule of an instruction that works on registers alone. It has yet to run."""
    if is_bitwise(opcode):
        return _probed(warp, sources, targets, effect)
    packs = opcode.mnemonic == "cvt" and (opcode.has("pack") or "x2" in opcode.types[0])
    if opcode.mnemonic in _MATRICES or packs:
        # All ones is a NaN, which spoils every float that it goes into.
        bits = fragments.element_bits(opcode.types[0].removesuffix("x2"))
        probed = _probed(warp, sources, targets, effect)
        return {slot: _by_element(mask, bits) for slot, mask in probed.items()}
    spoilt = np.any([mask != 0 for mask in sources.values()], axis=0)
    if opcode.mnemonic in ("match", "redux"):
        spoilt = spoilt.reshape(-1, WARP_LANES).any(axis=1).repeat(WARP_LANES)
    return {slot: _spread(opcode, sources, spoilt, warp.registers[slot].dtype) for slot in targets}


def _spread(opcode: Opcode, sources: Masks, spoilt: Array, dtype: np.dtype) -> Array:
    if all(mask.dtype == dtype != np.bool_ for mask in sources.values()):
        mask: Array = np.bitwise_or.reduce(list(sources.values()))
        if opcode.type_name.endswith(("16x2", "32x2")):
            return _by_element(mask, 4 * dtype.itemsize)
        if opcode.mnemonic in _CARRYING and opcode.type_name[0] in "su":
            return whole(spoilt, dtype) if opcode.has("hi", "sat") else mask | -mask
    return whole(spoilt, dtype)


def whole(flags: Array, dtype: np.dtype) -> Array:
    """Returns all ones where a flag is set."""
    ones: Array = ~np.zeros(flags.shape, dtype) * flags
    return ones


def _by_element(mask: Array, bits: int) -> Array:
    if bits == 4:
        return whole(mask & 0xF != 0, mask.dtype) & 0xF | whole(mask > 0xF, mask.dtype) & 0xF0
    elements = np.ascontiguousarray(mask).view(f"u{min(bits // 8, mask.itemsize)}")
    return whole(elements != 0, elements.dtype).view(mask.dtype)


def _probed(warp: Warp, sources: Masks, targets: Sequence[int], effect: Effect) -> Masks:
    outcomes = []
    for corner in corners(warp, sources):
        with substituted(warp, corner, targets):
            effect()
            outcomes.append([warp.registers[slot] for slot in targets])
    return {
        slot: np.bitwise_or.reduce(values) ^ np.bitwise_and.reduce(values)
        for slot, *values in zip(targets, *outcomes, strict=True)
    }


def corners(warp: Warp, sources: Masks, *, singly: bool = True) -> Iterator[dict[int, Array]]:
    """Yields the sources with their undefined bits cleared and set: in every mix, or all alike."""
    ends = [(warp.registers[x] & ~mask, warp.registers[x] | mask) for x, mask in sources.items()]
    is_mixed = singly and len(ends) <= _MAX_PROBED_SINGLY
    for values in product(*ends) if is_mixed else zip(*ends, strict=True):
        yield dict(zip(sources, values, strict=True))


@contextmanager
def substituted(warp: Warp, values: Masks, targets: Sequence[int]) -> Iterator[None]:
    """Gives registers other values for a trial run, and then undoes that and its results."""
    registers, reads = warp.registers, warp.launch.undefined_reads
    saved, noted = {slot: registers[slot] for slot in (*values, *targets)}, len(reads)
    for slot, value in values.items():
        registers[slot] = value
    yield
    for slot, value in saved.items():
        registers[slot] = value
    del reads[noted:]


def wgmma_masks(
    statement: Statement, a_masks: Sequence[Array], reads: Sequence[UndefinedRead]
) -> Array:
    """Spoils the accumulators of each row of A and column of B that has an undefined element.

    `reads` are those of the operands in shared memory, from the first that is undefined.
    """
    sums, kind, _ = statement.opcode.types
    shape = next(x for x in statement.opcode.modifiers if x.startswith("m64n"))
    rows, columns = np.zeros(_WGMMA_ROWS, np.bool_), np.zeros(int(shape[4:].split("k")[0]), bool)
    # The last operands say whether 16-bit inputs are transposed: A, unless in registers, and B.
    count = 1 if isinstance(statement.operands[1], Group) else 2
    transposes = statement.operands[-count:] if "16" in kind else (Number(0),) * count
    for flags, read, transpose in zip((columns, rows), reads[::-1], transposes[::-1], strict=False):
        if transpose == Number(0):
            flags |= read.flags.reshape(len(flags), -1).any(axis=1)
        else:
            flags |= read.flags.reshape(-1, len(flags), 2).any(axis=(0, 2))
    if a_masks:
        rows |= (fragments.operand_matrix(a_masks, _WGMMA_ROWS, kind)[0] != 0).any(axis=1)
    spoilt = fragments.accumulator_registers(
        (rows[None, :, None] | columns).astype(np.float32), sums
    )
    return whole(spoilt != 0, np.dtype(f"u{DTYPES[sums].itemsize}")).view(np.uint32)
