"""`convert`: writes a layout in another notation, and proves that the two are equal."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from layoutsmt.api.parse import read
from layoutsmt.claims.prover import Prover
from layoutsmt.errors import InexactError, LayoutError, unknown_name
from layoutsmt.expr.tree import Int
from layoutsmt.hardware.tmem import CELL_BITS, TmemPlace
from layoutsmt.ir.spec import Setting
from layoutsmt.ir.subjects import Equal, Storage
from layoutsmt.layout import dtype as dtypes
from layoutsmt.layout.axis import AXES, MEMORY
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.indexing import Shape, tuple_text
from layoutsmt.layout.tirx.canonical import fusable_chain
from layoutsmt.layout.tirx.iters import R
from layoutsmt.layout.tirx.layouts import TileLayout
from layoutsmt.notation.objects import buffer_of, symbols_of, with_text
from layoutsmt.notation.parsed import ParsedLayout
from layoutsmt.notation.printing import write_c, write_cute, write_tirx
from layoutsmt.notation.triton import write_triton

_WRITERS = {"tirx": write_tirx, "cute": write_cute, "triton": write_triton}
NOTATIONS = (*_WRITERS, "c")


@dataclass(frozen=True, slots=True)
class Conversion:
    """A layout's `text`, which is proved equal to its source on `shape`, given the `notes`."""

    text: str
    shape: Shape
    notes: tuple[str, ...]

    def __str__(self) -> str:
        return self.text


def convert(
    layout: object,
    to: str,
    *,
    shape: Sequence[Int] | None = None,
    dtype: str | None = None,
    swizzle_units: str | None = None,
    params: Mapping[str, Int] | None = None,
) -> Conversion:
    """Writes anything that `parse` takes as "tirx", "cute", "triton" or "c", and proves it equal.

    Raises `InexactError` if there is no such form, and another `LayoutError` on bad input.
    """
    if (notation := str(to).strip().lower()) not in NOTATIONS:
        raise unknown_name("notation", str(to), NOTATIONS)
    try:
        parsed = read(layout, shape, dtype, swizzle_units, params)
        source = _buffer(parsed, dtype, notation)
    except InexactError as error:  # The text itself has no value, whatever the notation.
        raise LayoutError(str(error)) from None
    notes = (*_notes(source, notation), *_pointer_notes(parsed))
    if notation in ("cute", "triton") and (placed := _in_first_warps(source)) is not source:
        source, notes = placed, (*notes, "its threads are taken to be the block's first")
    try:
        text, twin = write_c(source) if notation == "c" else [_WRITERS[notation](source)] * 2
        _prove(source, twin)
    except InexactError as reason:
        lines = [f"found no equal form in {notation}: {reason}", *notes]
        raise InexactError("\n".join(lines)) from None
    return Conversion(text, source.shape, notes)


def _buffer(parsed: ParsedLayout, dtype: str | None, notation: str) -> Buffer:
    element = dtypes.dtype(dtype) if dtype is not None else parsed.dtype
    if not element and not parsed.element_bits and notation == "triton":
        raise LayoutError("Triton's layouts can depend on the width of an element; give the dtype")
    # Only the width matters, and with no swizzle of bytes not even that.
    buffer = buffer_of(parsed, element or dtypes.DType("element", parsed.element_bits or 8))
    is_restated = notation == "cute" and MEMORY not in buffer.axes
    if buffer.scope == "tmem" and is_restated and not (element or parsed.element_bits):
        raise LayoutError("CuTe's stride of a lane depends on the width; give the dtype")
    buffer.placement()  # Refuses a shape that does not fit.
    if buffer.swizzles_address and parsed.base is None and not parsed.align:
        return replace(buffer, align=max(buffer.address_period_bits // 8, 1))
    return buffer


def _notes(source: Buffer, notation: str) -> tuple[str, ...]:
    if not source.swizzle:
        return ("offsets count elements, and so does any swizzle",)
    if not source.swizzles_address:
        return ("the swizzle was taken in elements",)
    taken = f"the swizzle was taken in bytes, on the addresses of {source.dtype.bits}-bit elements"
    if notation == "cute":
        return (taken,)
    period = max(source.address_period_bits // 8, 1)
    past, period = source.base % period, min(period, source.align or period)
    base = f"{past} bytes past a multiple of {period}" if past else f"a multiple of {period} bytes"
    return taken, f"{notation} counts elements from the base, which is taken to be {base}"


def _pointer_notes(parsed: ParsedLayout) -> tuple[str, ...]:
    """Notes that the result leaves out the source's pointer, at whose base it is proved equal."""
    if parsed.address is not None:
        return (f"the result leaves out the pointer, whose address is {parsed.address:#x}",)
    if parsed.scope == "tmem" and parsed.base:
        lane, bit = TmemPlace.at_bit(8 * parsed.base)
        return (f"the result leaves out the pointer, at lane {lane}, column {bit // CELL_BITS}",)
    if parsed.align:
        return (f"the result leaves out the pointer, which is aligned to {parsed.align} bytes",)
    return ()


def _in_first_warps(source: Buffer) -> Buffer:
    """Pins a layout that spans only a warp or a warpgroup to the first one of the block."""
    layout = source.layout
    outer = {("thread", "warp"): "warpid", ("thread", "warpgroup"): "wgid"}
    if not isinstance(layout, TileLayout) or (chain := fusable_chain(layout.axes)) not in outer:
        return source
    return replace(source, layout=TileLayout(layout.parts + R[1 : 1 @ AXES[outer[chain]]]))


def _prove(source: Buffer, text: str) -> None:
    """Proves `text` equal to the source. It is parsed anew, so that a writer's bug cannot pass."""
    symbols = tuple(symbols_of(source))
    try:
        twin = with_text(source, text, symbols)
    except LayoutError as error:
        raise InexactError(f"the only candidate does not read back: {error}") from None
    # Whether elements collide is not asked here, and can be far harder than equality.
    first = Storage("the input", source, overlap=True)
    pair = Equal("conversion", first, Storage("the result", twin, overlap=True))
    findings = Prover(Setting(symbols=symbols)).findings(pair)
    if not findings:
        raise InexactError(f"the only candidate does not fit the shape {tuple_text(source.shape)}")
    if not findings[0].is_proved:
        raise InexactError(f"the only candidate is not proved equal: {findings[0].message}")
