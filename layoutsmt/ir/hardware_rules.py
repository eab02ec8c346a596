"""What TMA, wgmma and tcgen05 can be asked to do at all. `validate` refuses anything else."""

from layoutsmt.errors import KeyedError, KeyPath, blame, require, unknown_name
from layoutsmt.expr.tree import all_of, any_of, ne, negate, same, substitute
from layoutsmt.hardware import descriptors
from layoutsmt.hardware.descriptors import CHUNK_BYTES, WGMMA_K_BYTES
from layoutsmt.hardware.tcgen05 import MAX_MMA_N, SCALE_FORMATS
from layoutsmt.hardware.tmem import (
    CELL_BITS,
    QUARTER_LANES,
    TCOL,
    TLANE,
    TmemPlace,
    require_tmem,
    spans_blocks,
)
from layoutsmt.ir.spec import Setting
from layoutsmt.ir.subjects import (
    Access,
    MatrixDescriptor,
    Scales,
    Storage,
    Tma,
    TmemCopy,
    Umma,
    table_path,
)
from layoutsmt.layout.axis import MEMORY
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.dtype import DType
from layoutsmt.text import quote


def is_in_tmem(buffer: Buffer) -> bool:
    """Whether each element has a lane and a column, in one block or in each of several."""
    others = (axis for axis in buffer.axes if axis not in (MEMORY, TLANE, TCOL))
    return buffer.scope == "tmem" and all(axis.subscope == "cta" for axis in others)


def check_whole_elements(element: DType, path: KeyPath) -> None:
    cause = (
        f"no instruction moves whole packed {element}; use {element.padded}, or u8 for its bytes"
    )
    require(element.bits.bit_count() == 1, cause, path)


def check_readers(storage: Storage, setting: Setting) -> None:
    """Checks the keys that say which hardware reads or writes a buffer, and where it may start."""
    buffer, path = storage.buffer, table_path(storage)
    cause = "tensor memory starts on a whole cell, and `align` counts 4 bytes for each column"
    is_whole = buffer.scope != "tmem" or 8 * (buffer.align or CELL_BITS) >= CELL_BITS
    require(is_whole, cause, (*path, "align"))
    if storage.tma:
        _check_tma(storage.tma, buffer, setting, (*path, "tma"))
    require(not (storage.wgmma and storage.umma), "no GPU has both wgmma and umma", path)
    if operand := storage.descriptor:
        key = "umma" if storage.umma else "wgmma"
        _check_descriptor(operand, buffer, setting, (*path, key))
    if storage.scales:
        with blame(*path, "scales"):
            _check_scales(storage.scales, buffer, setting)


def _check_scales(use: Scales, buffer: Buffer, setting: Setting) -> None:
    require_tmem(setting.arch, "tcgen05.mma")
    if use.format not in SCALE_FORMATS:
        raise unknown_name("format", use.format, SCALE_FORMATS)
    dtypes = ["e8m0", *["ue4m3", "e4m3"] * (use.format == "nvfp4"), "u8", "i8"]
    cause = f"the scales of {use.format} are {', '.join(dtypes)}, not {buffer.dtype}"
    require(
        buffer.dtype.name in dtypes, cause + "; for words, use a view" * (buffer.dtype.bits > 8)
    )
    cause = "scales have the shape (M or N, scales along K), after any stages"
    require(len(buffer.shape) >= 2, cause)
    cause = "a block-scaled MMA has m = 128, or with cta_group = 2 also m = 256"
    require((use.cta_group, use.m) in ((1, 128), (2, 128), (2, 256)), cause)
    step = 64 if use.is_folded else 8 * use.cta_group
    widths = range(step, MAX_MMA_N + 1, step)
    rule = f"this MMA has an N that is a multiple of {step} up to {MAX_MMA_N}"
    require(use.n is None or use.n in widths, f"{rule}, not {use.n}")
    if buffer.scope != "tmem":
        cause = "scales are in tensor memory, or in shared or global memory with no replica"
        require(buffer.is_addressable and not buffer.copies, cause)
        cause = "only scales in tensor memory have a column and an id"
        require(use.column is None and use.scale_id is None, cause)
        return
    _check_one_block(buffer)
    rows = use.rows(buffer.shape[-2])
    require(rows in widths, f"{rule}, not the {rows} rows; if several MMAs share them, give `n`")


def check_operand_start(buffer: Buffer, setting: Setting) -> None:
    """Checks where an accumulator or an A starts. `well-formed` finds lanes that are too high."""
    lane, bit = TmemPlace.at_bit(buffer.bit_address_of_offset(0))
    cause = "an operand of tcgen05.mma starts on a whole cell of lane 0 or, with M = 64, of lane 16"
    setting.require_never(any_of(lane % (QUARTER_LANES // 2), bit % CELL_BITS), cause)


def _check_one_block(buffer: Buffer) -> None:
    cause = "this needs a buffer in one block's tensor memory; for a pair, give one block's rows"
    require(is_in_tmem(buffer) and not spans_blocks(buffer), cause)


def check_copy(copy: TmemCopy, setting: Setting) -> None:
    path, src, dst = table_path(copy), copy.src.buffer, copy.dst.buffer
    with blame(*path, "op"):
        require_tmem(setting.arch, "tcgen05.cp")
    check_shared(src, (*path, "src"))
    with blame(*path, "dst"):
        _check_one_block(dst)
    check_swizzle(copy.swizzle_bytes, (*path, "swizzle"))
    require(src.dtype == dst.dtype, "src and dst need one dtype")


def _check_tma(tma: Tma, buffer: Buffer, setting: Setting, path: KeyPath) -> None:
    with blame(*path):
        setting.arch.require("TMA")
        if (
            buffer.dtype.is_padded or tma.atom_bytes != CHUNK_BYTES
        ) and not setting.arch.is_default:
            setting.arch.require("TMA of narrow floats and wide atoms")
    _check_mode(tma, buffer, setting, path)
    cause = f"TMA does not load {buffer.dtype} with atoms of 64 bytes"
    require(not (buffer.dtype.is_padded and tma.atom_bytes == 64), cause, path)
    if not tma.box:
        return
    require(not tma.mma_rows, "this is for a derived box; remove one of them", (*path, "mma_rows"))
    if len(tma.box) != len(buffer.shape) or not all(isinstance(x, int) for x in tma.box):
        cause = f"give one constant extent for each of the {len(buffer.shape)} dimensions"
        raise KeyedError((*path, "box"), f"{cause}; use 1 for a dimension that counts stages")


def _check_descriptor(
    operand: MatrixDescriptor, buffer: Buffer, setting: Setting, path: KeyPath
) -> None:
    name, is_umma = operand.instruction, isinstance(operand, Umma)
    with blame(*path):
        if is_umma:
            require_tmem(setting.arch, name)
        else:
            setting.arch.require("wgmma")
    _check_mode(operand, buffer, setting, path)
    cause = f"one {name} reads at most {MAX_MMA_N} rows of an operand, not {operand.mma_rows}"
    require((operand.mma_rows or 0) <= MAX_MMA_N, cause, path)
    cause = f"a {name} operand has the shape (M or N, K), after any stages"
    require(len(buffer.shape) >= 2, cause, path)
    dtypes = (descriptors.UMMA_DTYPES if is_umma else descriptors.WGMMA_DTYPES)[operand.major]
    cause = f"with this major, {name} takes {', '.join(dtypes)}, not {buffer.dtype}"
    require(buffer.dtype.name in dtypes, cause, path)
    # The PTX ISA's table of modes allows K-major too, but gives no layout, and CUTLASS refuses it.
    if operand.major == "MN" and buffer.dtype.bits == 32:
        cause = 'an MN-major operand of 32 bits has only one mode: swizzle = "128B_32B"'
        require(operand.atom_bytes == 32, cause, (*path, "swizzle"))
    else:
        cause = "only tcgen05's MN-major operands of 32 bits have atoms wider than 16 bytes"
        require(operand.atom_bytes == CHUNK_BYTES, cause, (*path, "swizzle"))


def _check_mode(
    reader: Tma | MatrixDescriptor, buffer: Buffer, setting: Setting, path: KeyPath
) -> None:
    check_shared(buffer, path)
    check_swizzle(reader.swizzle_bytes, (*path, "swizzle"))
    atoms = descriptors.ATOMS_BYTES if reader.swizzle_bytes == 128 else (CHUNK_BYTES,)
    cause = "an atom has 16 bytes or, in the 128-byte swizzle, 32 or 64"
    require(reader.atom_bytes in atoms, cause, (*path, "atom"))
    if reader.mma_rows is not None:
        step = 8 * WGMMA_K_BYTES // buffer.dtype.bits
        cause = f"the shape is then (mma_rows * {step}, MMAs along M or N, along K, any stages)"
        with blame(*path, "mma_rows"):
            require(len(buffer.shape) >= 3 and reader.mma_rows > 0, cause)
            size_bits = buffer.shape[0] * buffer.dtype.bits
            depths = descriptors.PARTITION_K_BYTES if isinstance(reader, Tma) else [WGMMA_K_BYTES]
            misfits = (ne(size_bits, 8 * reader.mma_rows * depth) for depth in depths)
            setting.require_never(all_of(*misfits), cause)


def check_shared(buffer: Buffer, path: KeyPath) -> None:
    is_plain = buffer.scope == "shared" and buffer.is_addressable and not buffer.copies
    require(is_plain, "this needs a shared buffer, with no replica and no axis but m", path)
    check_whole_elements(buffer.dtype, path)


def check_swizzle(swizzle_bytes: int, path: KeyPath) -> None:
    cause = f"the modes are 0, 32, 64 and 128 bytes, not {quote(swizzle_bytes)}"
    require(swizzle_bytes in descriptors.SWIZZLE_MODES_BYTES, cause, path)


def check_tmem_instruction(access: Access) -> None:
    """Checks that tensor memory, and nothing else, is reached by `tcgen05.ld` and `st`."""
    path, shape, buffer = table_path(access), access.instruction.tmem, access.buffer
    cause = "only tcgen05's shape 16x32bx2 has two halves"
    has_halves = shape and shape.has_halves
    require(has_halves or access.half_split is None, cause, (*path, "half_split"))
    if not shape:
        cause = "tensor memory is reached only by ops such as tcgen05.ld.32x32b.x32"
        require(buffer.scope != "tmem", cause, (*path, "op"))
        return
    cause = f"{access.instruction.mnemonic} needs a buffer in tensor memory"
    require(is_in_tmem(buffer), cause, (*path, "buffer"))
    bits = CELL_BITS // (1 + shape.packs)
    cause = f"this moves {bits} bits of each cell, which are not whole {buffer.dtype} elements"
    require(bits % buffer.dtype.bits == 0, cause, (*path, "op"))
    require(access.along is None, "the op's shape says this; remove it", (*path, "along"))


def check_one_address(access: Access, setting: Setting) -> None:
    """Refuses an address of tensor memory that differs between the lanes of a warp."""
    name, lane = access.instruction.mnemonic, access.domain.lane
    cause = f"{name} takes one address for a whole warp; write it with `warp`, not `lane` or `tid`"
    for key, values in (
        ("at", access.at),
        ("address", (0 if access.address is None else access.address,)),
    ):
        differs = negate(same(values, [substitute(x, {lane: 0}) for x in values]))
        with blame(*table_path(access), key):
            setting.require_never(all_of(access.active, differs), cause)
