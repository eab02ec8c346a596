"""Converts Triton's distributed attributes, such as `blocked` and `dot_op`, to linear layouts."""

from collections.abc import Iterable, Sequence
from math import prod

from layoutsmt.errors import LayoutError
from layoutsmt.layout.axis import AXES, MEMORY, Axis
from layoutsmt.layout.linear import LinearLayout, dense_bases, element, log2, require_powers_of_two
from layoutsmt.notation.triton.fields import (
    Fields,
    UnmodelledError,
    Vector,
    reach,
    require_rank,
    unknown_attribute,
)
from layoutsmt.notation.triton.syntax import Attribute

REGISTER, LANE, WARP = MEMORY, AXES["laneid"], AXES["warpid"]
LINEAR_KEYS = {REGISTER: "register", LANE: "lane", WARP: "warp"}

# (axis, dim, n): the axis covers the next factor n of that dimension or, for None, n replicas.
_Spread = tuple[Axis, int | None, int]


def register_layout(attribute: Attribute, shape: Vector, element_bits: int | None) -> LinearLayout:
    require_powers_of_two(shape)
    match attribute.kind:
        case "blocked":
            steps, order = _blocked(attribute, shape)
            return _without_spare_registers(_tiled(steps, order, shape))
        case "nvidia_mma" | "mma":
            _, tile, warps = _mma(attribute, shape)
            order = _row_major(shape)
            return _tiled([*_fragment(order[0], order[1], 2, *tile), *warps], order, shape)
        case "dot_op":
            return _operand(attribute, shape, element_bits)
        case "slice":
            return _slice(attribute, shape, element_bits)
        case "linear":
            return _linear(attribute, shape)
    known = ("blocked", "linear", "nvidia_mma", "dot_op", "slice")
    raise unknown_attribute(attribute, "registers", known)


def linear_bases(attribute: Attribute) -> dict[Axis, tuple[Vector, ...]]:
    fields = Fields(attribute, *LINEAR_KEYS.values())
    return {axis: fields.bases(key) for axis, key in LINEAR_KEYS.items()}


def _without_spare_registers(layout: LinearLayout) -> LinearLayout:
    """Drops the registers that only repeat others of the same thread."""
    registers = tuple(filter(None, layout.on(REGISTER)))
    return LinearLayout(layout.shape, tuple((dict(layout.bases) | {REGISTER: registers}).items()))


def _tiled(steps: Iterable[_Spread], order: Sequence[int], shape: Vector) -> LinearLayout:
    """Builds the steps' tile and repeats it. Steps past the end of `shape` hold replicas."""
    bases: dict[Axis, list[int]] = {axis: [] for axis in LINEAR_KEYS}
    covered = [1] * len(shape)
    for axis, dim, count in steps:
        for _ in range(log2(count)):
            if dim is not None and covered[dim] < shape[dim]:
                bases[axis].append(covered[dim] * prod(shape[dim + 1 :]))
                covered[dim] *= 2
            else:
                bases[axis].append(0)
    return _repeated(bases, covered, order, shape)


def _repeated(
    bases: dict[Axis, list[int]], tile: Sequence[int], order: Iterable[int], shape: Vector
) -> LinearLayout:
    """Repeats a tile in further registers, along the dimensions of `order`, to fill `shape`."""
    for dim in order:
        bases[REGISTER] += dense_bases(shape, [dim])[log2(tile[dim]) :]
    return LinearLayout(shape, tuple((axis, tuple(found)) for axis, found in bases.items()))


def _blocked(attribute: Attribute, shape: Vector) -> tuple[list[_Spread], Vector]:
    keys = {REGISTER: "sizePerThread", LANE: "threadsPerWarp", WARP: "warpsPerCTA"}
    fields = Fields(attribute, *keys.values(), "order")
    order = fields.order()
    sizes = {axis: fields.sizes(key, len(order)) for axis, key in keys.items()}
    require_rank("blocked", len(order), shape)
    if prod(sizes[LANE]) not in (32, 64):
        raise fields.error(keys[LANE], "a list whose product is a warp's lanes, 32 or 64")
    return [(axis, dim, sizes[axis][dim]) for axis in keys for dim in order], order


def _mma(attribute: Attribute, shape: Vector) -> tuple[int, tuple[int, int], list[_Spread]]:
    """Returns the version, the rows and columns of one warp's instruction, and the warps' steps."""
    keys = ("version", "versionMajor", "versionMinor", "warpsPerCTA", "instrShape")
    fields = Fields(attribute, *keys)
    is_oldest = "version" in fields and "versionMajor" not in fields
    version = fields.number("version" if is_oldest else "versionMajor")
    if version not in (2, 3):
        raise UnmodelledError(f"version {version} of nvidia_mma is not modelled, only 2 and 3")
    warps = fields.sizes("warpsPerCTA")
    if len(warps) not in ((2, 3) if version == 2 else (2,)):
        raise fields.error("warpsPerCTA", "a list of 2 numbers or, in version 2, of 3")
    require_rank("nvidia_mma", len(warps), shape)
    if version == 3:
        rows, columns, _ = fields.numbers("instrShape", 3)
        if rows != 16 or columns not in (8, 16, 32, 64, 128, 256):
            raise fields.error("instrShape", "[16, N, K], with N a power of two from 8 to 256")
    else:
        tile = fields.numbers("instrShape") if "instrShape" in fields else (16, 8)
        if tile[-2:] not in ((16, 8), (8, 8)) or tile[:-2] not in ((), (1,)):
            raise fields.error("instrShape", "[16, 8] or [8, 8], after a 1 for a batch")
        rows, columns = tile[-2:]
    # The four warps of a warpgroup are stacked along M.
    order = _row_major(shape) if version == 2 else (0, 1)
    return version, (rows, columns), [(WARP, dim, warps[dim]) for dim in order]


def _fragment(inner: int, outer: int, run: int, rows: int, columns: int) -> list[_Spread]:
    """Returns an mma fragment: 8 rows of 4 lanes, `run` neighbours in each lane, and repeats."""
    first = [(REGISTER, inner, run), (LANE, inner, 4), (LANE, outer, 8)]
    return [*first, (REGISTER, outer, rows // 8), (REGISTER, inner, columns // (4 * run))]


def _operand(attribute: Attribute, shape: Vector, element_bits: int | None) -> LinearLayout:
    fields = Fields(attribute, "opIdx", "parent", "kWidth")
    is_a, parent = fields.number("opIdx", (0, 1)) == 0, fields.parent()
    k, other = (len(shape) - 1, len(shape) - 2)[:: 1 if is_a else -1]

    def shared_along_k(steps: Iterable[_Spread]) -> list[_Spread]:
        """Makes replicas of the threads that differ only along the other operand's dimension."""
        return [(axis, None if dim == k else dim, count) for axis, dim, count in steps]

    if parent.kind == "blocked" and len(shape) > 1:
        steps, order = _blocked(parent, shape)
        own = [(a, d, shape[k] if d == k else n) for a, d, n in steps if a == REGISTER]
        return _tiled([*own, *shared_along_k(s for s in steps if s[0] != REGISTER)], order, shape)
    if parent.kind not in ("nvidia_mma", "mma"):
        raise unknown_attribute(parent, "a dot's result", ("blocked", "nvidia_mma"))
    version, (rows, _), warps = _mma(parent, shape)
    if version == 3 and not is_a:
        raise LayoutError("wgmma reads operand B from shared memory; give its nvmma_shared layout")
    if "kWidth" in fields or element_bits not in (8, 16, 32):
        run = fields.size("kWidth")
    else:
        # Before the key existed, a lane's neighbours always filled one register.
        run = 32 // element_bits
    fragment = _fragment(k, other, run, rows if is_a else 8, (8 if rows == 16 else 4) * run)
    return _tiled([*fragment, *shared_along_k(warps)], (k, other, *_row_major(shape)[2:]), shape)


def _slice(attribute: Attribute, shape: Vector, element_bits: int | None) -> LinearLayout:
    fields = Fields(attribute, "dim", "parent")
    dim = fields.number("dim", range(len(shape) + 1))
    # An extent of 1 leaves every element's row-major index as it was.
    parent = register_layout(fields.parent(), (*shape[:dim], 1, *shape[dim:]), element_bits)
    return _without_spare_registers(LinearLayout(shape, parent.bases))


def _linear(attribute: Attribute, shape: Vector) -> LinearLayout:
    """Reads explicit bases. Like Triton, it stretches or cuts them to a shape not their own."""
    written = linear_bases(attribute)
    own = reach([basis for bases in written.values() for basis in bases])
    require_rank("linear", len(own), shape)
    if len(written[LANE]) not in (5, 6):
        raise LayoutError(f"a warp needs 5 lane bases, or 6 on AMD, not {len(written[LANE])}")
    if own != shape and any(sum(map(int.bit_count, b)) > 1 for x in written.values() for b in x):
        raise UnmodelledError(f"bases that mix bits are modelled only in their own shape, {own}")
    bases: dict[Axis, list[int]] = {axis: [] for axis in written}
    for axis, vectors in written.items():
        for at in vectors:
            is_inside = all(x < extent for x, extent in zip(at, shape, strict=True))
            if is_inside or axis != REGISTER:
                bases[axis].append(element(at, shape) if is_inside else 0)
    moved = [dim for at in written[REGISTER] for dim, x in enumerate(at) if x]
    return _repeated(bases, own, dict.fromkeys([*moved, *_row_major(shape)]), shape)


def _row_major(shape: Vector) -> Vector:
    return tuple(reversed(range(len(shape))))
