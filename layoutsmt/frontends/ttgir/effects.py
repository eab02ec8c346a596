"""What operations do to shared memory beyond their types: subslices, stages and scratch memory.

A memdesc's *outline* is its element and its extents in any order. Loops and transposes keep it, so
what holds for one memdesc is taken to hold for all with that outline.
"""

from collections.abc import Sequence, Set

from layoutsmt.frontends.ttgir.scan import Module, Operation, is_number
from layoutsmt.layout.linear import LinearLayout
from layoutsmt.notation.triton.registers import LANE, REGISTER, WARP
from layoutsmt.notation.triton.syntax import SHARED_KINDS, Type

_Outline = tuple[str, tuple[int, ...]]

_CUTS = ("ttg.memdesc_subslice", "ttg.memdesc_subview")
_SCRATCH = "any scratch memory that it uses, whose layout is not in the IR"
_TMA = "the TMA copy"
# Operations, by the start of their names, that are reported as unchecked whatever their types.
_KNOWN = {
    **dict.fromkeys(("ttg.convert_layout", "tt.reduce", "tt.scan", "tt.gather"), _SCRATCH),
    **dict.fromkeys(("tt.histogram", "tt.atomic_"), _SCRATCH),
    **dict.fromkeys(("ttng.async_tma_", "tt.descriptor_", "tt.experimental_descriptor_"), _TMA),
    "ttng.warp_group_dot": "wgmma's reads of its operands",
    "ttng.tc_gen5_mma": "tcgen05's reads of its operands",
    "ttng.tmem_": "its accesses to tensor memory",
}
# Operations that pass values on, or wait, and move no element.
_IDLE = (
    *("module", "builtin.module", "scf.", "cf.", "arith.", "math.", "ub.", "tt.func", "tt.call"),
    *("tt.return", "tt.reduce.return", "tt.scan.return", "ttg.local_alloc", "ttg.local_dealloc"),
    *("ttg.memdesc_", "ttg.warp_", "ttg.async_wait", "ttg.async_commit_group"),
    *("ttng.warp_group_dot_wait", "ttng.async_tma_store_wait", "ttng.init_barrier"),
    *("ttng.inval_barrier", "ttng.wait_barrier", "ttng.arrive_barrier", "ttng.barrier_expect"),
)
# Operations that touch only registers and global memory.
_UNSHARED = frozenset(
    f"tt.{name}"
    for name in (
        *("load", "store", "addptr", "int_to_ptr", "ptr_to_int", "make_range", "splat", "unsplat"),
        *("broadcast", "expand_dims", "reshape", "trans", "cat", "join", "split", "dot"),
        *("dot_scaled", "bitcast", "fp_to_fp", "clampf", "precise_sqrt", "precise_divf"),
        *("mulhiui", "extern_elementwise", "elementwise_inline_asm", "map_elementwise"),
        *("print", "assert", "view"),
    )
)


def outline(found: Type, whole: bool = False) -> _Outline:
    """Returns the outline of a memdesc, or with `whole` that of the tile that it is cut from."""
    shape = (whole and found.allocation[-len(found.shape) :]) or found.shape
    return found.element, tuple(sorted(extent for extent in shape if extent > 1))


def staged_tiles(module: Module) -> set[_Outline]:
    """Returns the outlines of the tiles that are one stage of a multistage allocation."""
    picks = [x for x in module.operations if x.name in ("ttg.memdesc_index", *_CUTS) and x.types]
    staged = (x.types[-1] for x in picks if len(x.types[-1].shape) < len(x.types[0].shape))
    return {outline(found, whole=True) for found in staged}


def unplaced_subslices(module: Module) -> set[_Outline]:
    """Returns the outlines of the subslices whose place in their tile is not known.

    Such a one may not start at a multiple of its shape, or its type omits the tile's shape.
    """
    cuts = [x for x in module.operations if x.name in _CUTS and len(x.types) > 1]
    return {outline(cut.types[-1]) for cut in cuts if not _is_placed(cut)}


def _is_placed(cut: Operation) -> bool:
    source, part = cut.types[0], cut.types[-1]
    rank, words = len(part.shape), cut.after("[")
    if source.shape[-rank:] == part.shape:
        return True
    offsets = words[: words.index("]") : 2][-rank:] if "]" in words else ()
    if not part.allocation or len(offsets) != rank:
        return False
    return all(
        is_number(x) and len(x) < 20 and int(x) in range(0, whole, max(extent, 1))
        for x, extent, whole in zip(offsets, part.shape, source.shape[-rank:], strict=False)
    )


def is_shared(found: Type) -> bool:
    """Whether a type is in shared memory. Any memdesc is, unless its layout is tensor memory's."""
    kind = found.encoding.kind if found.encoding else ""
    return kind in SHARED_KINDS or (found.is_memdesc and "tensor_memory" not in kind)


def unchecked(operation: Operation) -> str | None:
    """Names what goes unchecked in an operation that is not an access, if anything does."""
    if operation.name.startswith(_IDLE):
        return None
    if known := _known(operation):
        return known
    has_shared = any(found.is_memdesc or is_shared(found) for found in operation.types)
    has_layout = any(found.encoding for found in operation.types)
    if has_shared or (has_layout and operation.name not in _UNSHARED):
        return "the operation is not modelled"
    return None


def may_move_shared(
    operation: Operation, layouts: Sequence[LinearLayout | None], used: Set[str]
) -> bool:
    """Says whether an unchecked operation may read or write shared memory.

    `layouts` are those of its types, if in registers. `used` has every operand's name.
    """
    name, first = operation.name, layouts[0] if layouts else None
    if any(map(is_shared, operation.types)):
        return True
    if name.startswith("tt.atomic_"):
        # One thread makes the access, and passes the old value on to those that also hold it.
        is_passed_on = not first or first.has_replicas
        return is_passed_on and any(result in used for result, _ in operation.results)
    if name == "ttg.convert_layout" and first and layouts[-1]:
        return not _stays_in_warp(first, layouts[-1])
    if name in ("tt.reduce", "tt.scan") and first:
        return _crosses_warps(first, operation.after("axis", "=")[:1])
    return _known(operation) in (_SCRATCH, _TMA)


def _known(operation: Operation) -> str | None:
    return next((x for start, x in _KNOWN.items() if operation.name.startswith(start)), None)


def _stays_in_warp(source: LinearLayout, target: LinearLayout) -> bool:
    """Whether a conversion skips shared memory. Triton shuffles if at most one lane bit moves."""
    lanes = source.on(LANE), target.on(LANE)
    own = [{*layout.on(REGISTER), *layout.on(LANE)} - {0} for layout in (source, target)]
    traded = (set(lanes[0]) ^ set(lanes[1])) - {0}
    is_shuffled = len(traded) <= 2 and all(x.bit_count() == 1 for x in own[0])
    is_same_warp = source.on(WARP) == target.on(WARP) and own[0] == own[1]
    return is_same_warp and (lanes[0] == lanes[1] or is_shuffled)


def _crosses_warps(layout: LinearLayout, axis: Sequence[str]) -> bool:
    dims = [dim for dim in range(len(layout.shape)) if [str(dim)] == axis]
    return not dims or any(layout.coordinates(basis)[dims[0]] for basis in layout.on(WARP))
