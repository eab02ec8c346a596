"""Tensor-core fragments by name: `mma.m16n8k16.a`, or `mma.m16n8k16.a(2, 2)` for 2 x 2 warps."""

import re

from layoutsmt.errors import LayoutError, quote
from layoutsmt.hardware.fragments import Atom, Operand
from layoutsmt.layout.indexing import Shape, constant
from layoutsmt.notation.expression import Reader
from layoutsmt.notation.reading import Reading
from layoutsmt.notation.source import split_list

_FAMILY = re.compile(r"(wg)?mma\s*\.", re.IGNORECASE)
_NAME = re.compile(
    r"(?P<wg>wg)?mma(?:\.(?:sync|aligned|mma_async))*\.m(\d{1,3})n(\d{1,3})k(\d{1,3})"
    r"(?:\.row\.col)?\.(?P<operand>[abcd])"
)
_OPERANDS: dict[str, Operand] = {"a": "a", "b": "b", "c": "c", "d": "c"}


def is_fragment(line: str) -> bool:
    return bool(_FAMILY.match(line))


def read_fragment(
    line: str, shape: Shape | None, element_bits: int | None, reader: Reader
) -> Reading:
    name, bracket, rest = line.partition("(")
    items = split_list(bracket + rest) if bracket else ["1", "1"]
    if not (match := _NAME.fullmatch(name.replace(" ", "").lower())) or len(items) != 2:
        raise LayoutError(
            "expected a fragment such as mma.m16n8k16.a or wgmma.m64n128k16.d, and then the warps "
            f"or warpgroups along M and N, as in mma.m16n8k16.a(2, 2); not {quote(line)}"
        )
    m, n, k = map(int, match.group(2, 3, 4))
    atom = Atom(bool(match["wg"]), m, n, k, _OPERANDS[match["operand"]])
    if element_bits is None and atom.operand != "c":
        raise LayoutError("the fragment of an input depends on its width; give the dtype")
    along_m, along_n = (constant(reader.read(item), "a count of warps", least=1) for item in items)
    reader.refuse_hazards()
    extents = tuple(constant(extent, "a fragment's extent") for extent in shape or atom.shape)
    return Reading(atom.tiled(extents, (along_m, along_n), element_bits or 0), extents, atom=atom)
