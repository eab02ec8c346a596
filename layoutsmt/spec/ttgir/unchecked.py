"""What an operation does to shared memory that no claim covers."""

from layoutsmt.notation.triton.syntax import SHARED_KINDS
from layoutsmt.spec.ttgir.scan import Operation

_SCRATCH = "any scratch memory that it uses, whose layout is not in the IR"
# By the start of the name. These are reported whatever their types.
_KNOWN = {
    "ttg.convert_layout": _SCRATCH,
    **dict.fromkeys(("tt.reduce", "tt.scan", "tt.gather", "tt.histogram", "tt.atomic_"), _SCRATCH),
    "ttng.warp_group_dot": "wgmma's reads of its operands",
    "ttng.tc_gen5_mma": "tcgen05's reads of its operands",
    "ttng.async_tma_": "the TMA copy",
    "tt.descriptor_": "the TMA copy",
    "ttng.tmem_": "tensor memory",
}
# These pass values on, or wait, and move no element.
_IDLE = (
    *("module", "scf.", "cf.", "arith.", "math.", "ub.", "tt.func", "tt.call", "tt.return"),
    *("tt.reduce.return", "tt.scan.return", "ttg.local_alloc", "ttg.local_dealloc"),
    *("ttg.memdesc_", "ttg.warp_", "ttg.async_wait", "ttg.async_commit_group"),
    *("ttng.warp_group_dot_wait", "ttng.async_tma_store_wait", "ttng.init_barrier"),
    *("ttng.inval_barrier", "ttng.wait_barrier", "ttng.arrive_barrier", "ttng.barrier_expect"),
)


def has_shared_memdesc(operation: Operation) -> bool:
    """Any memdesc counts, even of an unknown layout, unless that is one of tensor memory."""
    kinds = (x.encoding.kind if x.encoding else "" for x in operation.types if x.is_memdesc)
    return any("tensor_memory" not in kind for kind in kinds)


def unchecked(operation: Operation) -> str | None:
    """For an operation that is not an access."""
    name = operation.name
    if name.startswith(_IDLE):
        return None
    if known := next((what for start, what in _KNOWN.items() if name.startswith(start)), None):
        return known
    encodings = [found.encoding.kind for found in operation.types if found.encoding]
    has_shared = any(x.is_memdesc for x in operation.types) or set(encodings) & set(SHARED_KINDS)
    if has_shared or (encodings and not name.startswith("tt.")):
        return "the operation is not modelled"
    return None
