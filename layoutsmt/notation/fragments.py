"""Reads the names of built-in fragments: those of mma, wgmma and tcgen05."""

import re

from layoutsmt.errors import LayoutError, require
from layoutsmt.hardware.fragments import Atom, Operand
from layoutsmt.hardware.tcgen05 import TmemOperand, TmemRole, TmemShape
from layoutsmt.layout.indexing import Shape, constant
from layoutsmt.notation.parsed import ParsedLayout
from layoutsmt.notation.python_expr import ExprReader, split_list
from layoutsmt.text import quote

_START = re.compile(r"(wgmma|mma|umma|tcgen05)\s*\.", re.IGNORECASE)
_MMA = re.compile(
    r"(?P<wg>wg)?mma(?:\.(?:sync|aligned|mma_async))*\.m(\d{1,3})n(\d{1,3})k(\d{1,3})"
    r"(?:\.row\.col)?\.(?P<operand>[abcd])"
)
_TMEM_SHAPE = re.compile(
    r"tcgen05(?:\.(?:ld|st|sync|aligned))*\.(?P<shape>\d\w+)\.x(?P<repeats>\d{1,4})"
    r"(?:\.(?:un)?pack(?:::16b)?)?(?:\.b32)?"
)
_TMEM_OPERAND = re.compile(
    r"(?:umma|tcgen05(?:\.mma)?)(?P<ws>\.ws)?(?:\.cta_group::(?P<group>[12]))?(?:\.kind::\w+)?"
    r"\.m(?P<m>\d{1,3})n(?P<n>\d{1,3})(?:k\d{1,3})?\.(?P<operand>[acd]|sf[ab])"
)
_OPERANDS: dict[str, Operand] = {"a": "a", "b": "b", "c": "c", "d": "c"}
_ROLES: dict[str, TmemRole] = {"a": "a", "c": "d", "d": "d", "sfa": "sfa", "sfb": "sfb"}


def is_fragment(line: str) -> bool:
    return bool(_START.match(line))


def read_fragment(
    line: str, shape: Shape | None, element_bits: int | None, reader: ExprReader
) -> ParsedLayout:
    """Reads a tensor-core fragment: `mma.m16n8k16.a`, or `mma.m16n8k16.a(2, 2)` for 2 x 2 warps."""
    written, bracket, rest = line.partition("(")
    name, items = written.replace(" ", "").lower(), split_list(bracket + rest) if bracket else None
    match = _MMA.fullmatch(name) or _TMEM_SHAPE.fullmatch(name) or _TMEM_OPERAND.fullmatch(name)
    if not match or (items is not None and len(items) != 2):
        raise LayoutError(_expected(name) + f"; not {quote(line)}")
    counts = [constant(reader.read(item), "a count of warps", least=1) for item in items or ()]
    warps = (counts[0], counts[1]) if counts else None
    reader.refuse_hazards()
    extents = tuple(constant(extent, "a fragment's extent") for extent in shape or ())
    if match.re is _MMA:
        return _mma(match, extents, warps or (1, 1), element_bits)
    if match.re is _TMEM_SHAPE:
        cells, bits = TmemShape(match["shape"], int(match["repeats"])), element_bits or 32
        extents = extents or cells.tile(bits)
        return ParsedLayout(cells.tiled(extents, warps, bits), extents, atom=cells)
    require(not warps, "an operand in tensor memory has no warps; remove the brackets")
    return _tmem_operand(match, extents, element_bits)


def _expected(name: str) -> str:
    if name.startswith(("umma", "tcgen05")):
        return (
            "expected registers such as tcgen05.32x32b.x32, or an operand in tensor memory such as "
            "tcgen05.mma.m128n256.d or tcgen05.mma.cta_group::2.m256n128.sfa"
        )
    return (
        "expected a fragment such as mma.m16n8k16.a or wgmma.m64n128k16.d, and then the warps or "
        "warpgroups along M and N, as in mma.m16n8k16.a(2, 2)"
    )


def _mma(
    match: re.Match[str], shape: tuple[int, ...], warps: tuple[int, int], bits: int | None
) -> ParsedLayout:
    m, n, k = map(int, match.group(2, 3, 4))
    atom = Atom(bool(match["wg"]), m, n, k, _OPERANDS[match["operand"]])
    if bits is None and atom.operand != "c":
        raise LayoutError("the fragment of an input depends on its width; give the dtype")
    shape = shape or atom.shape
    return ParsedLayout(atom.tiled(shape, warps, bits or 0), shape, atom=atom)


def _tmem_operand(match: re.Match[str], shape: tuple[int, ...], bits: int | None) -> ParsedLayout:
    m, n, name = int(match["m"]), int(match["n"]), _ROLES[match["operand"]]
    # Only a pair has an M of 256.
    group = int(match["group"] or 1 + (m == 256))
    operand = TmemOperand(name, m, n, group, bool(match["ws"]))
    if not (bits := bits or {"d": 32, "sfa": 8, "sfb": 8}.get(name)):
        raise LayoutError("the fragment of an input depends on its width; give the dtype")
    shape = shape or operand.tile(bits)
    return ParsedLayout(
        operand.tiled(shape, bits), shape, atom=operand, is_data_path=name in ("d", "a")
    )
