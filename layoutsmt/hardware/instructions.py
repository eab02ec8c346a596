"""The memory instructions that an access can name, with the PTX ISA's spellings and widths.

>>> instruction("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16").name
'ldmatrix.x4.trans'
"""

import re
from dataclasses import dataclass

from layoutsmt.errors import LayoutError, unknown_name
from layoutsmt.hardware.arch import Arch
from layoutsmt.hardware.banks import BANK_BYTES, LDS_RULES, BankRule, Evidence, Kind, bank_rule
from layoutsmt.hardware.tcgen05 import COPY_SHAPES, CopyShape, TmemShape
from layoutsmt.hardware.tmem import CELL_BITS, require_tmem
from layoutsmt.layout.dtype import DType
from layoutsmt.text import quote

MATRIX_ROWS = 8
MATRIX_ROW_BYTES = 16
WIDE_GLOBAL_BYTES = 32

_PLAIN: tuple[Kind, ...] = ("ld", "st", "cp.async")
_MATRIX: tuple[Kind, ...] = ("ldmatrix", "stmatrix")
# Qualifiers of the PTX spelling that leave the instruction's kind as it is.
_QUALIFIERS = re.compile(r"\.(sync|aligned|m8n8|shared(::cta)?|global|nc|ca|cg)(?=\.|$)")
_VECTOR = re.compile(r"^(?P<op>(?:ld|st)\b.*)\.v(?P<count>[248])\.[bufs](?P<bits>8|16|32|64)$")
# In PTX, or as CUTLASS names the copy: SM100_TMEM_LOAD_32dp32b64x_16b.
_TMEM = re.compile(
    r"tcgen05\.(?P<op>ld|st)\.(?P<shape>\w+)\.x(?P<repeats>\d{1,4})"
    r"(?P<packs>\.(?P<un>un)?pack(::16b)?)?(\.b32)?"
)
_CUTLASS_TMEM = re.compile(r"(?:\w+::)*sm100_tmem_(load|store)_(16|32)dp(\d+)b(\d+)x(_16b)?")
_CUTLASS_COPY = re.compile(r"(?:\w+::)*sm100_utccp_(?P<shape>\w+)_[12]cta(?:\{\})?")
_CUTLASS_COPY_SHAPES = {
    "128dp256bit": "128x256b",
    "128dp128bit": "128x128b",
    "4dp256bit": "4x256b",
    "4x32dp128bit": "32x128b.warpx4",
    "2x64dp128bitlw0213": "64x128b.warpx2::02_13",
    "2x64dp128bitlw0123": "64x128b.warpx2::01_23",
}
_ALIASES = {"load": "ld", "store": "st", "lds": "ld", "sts": "st", "cp_async": "cp.async"}
_ALIASES |= {"ds_read": "ld", "ds_write": "st"}
# Where third parties have measured the phases of wide accesses; see docs/hardware.md.
_MEASURED_ON: dict[Kind, tuple[str, ...]] = {
    "ld": ("sm_70", "sm_75", "sm_80", "sm_89"),
    "st": ("sm_80", "sm_89"),
    "ldmatrix": ("sm_89",),
}


@dataclass(frozen=True, slots=True)
class MemoryInstruction:
    """A load, a store or a copy. `matrices` is the x1, x2 or x4 of ldmatrix or stmatrix, or 0.

    One that has a `tmem` shape is tcgen05's, of tensor memory.
    """

    kind: Kind
    matrices: int = 0
    trans: bool = False
    tmem: TmemShape | None = None

    @property
    def mnemonic(self) -> str:
        return f"tcgen05.{self.kind}" if self.tmem else self.kind

    @property
    def is_collective(self) -> bool:
        """Whether all lanes of a warp must execute it together."""
        return bool(self.matrices or self.tmem)

    @property
    def name(self) -> str:
        if self.tmem:
            packing = ".pack::16b" if self.kind == "ld" else ".unpack::16b"
            return f"{self.mnemonic}.{self.tmem}{packing * self.tmem.packs}"
        return self.kind + f".x{self.matrices}" * bool(self.matrices) + ".trans" * self.trans

    @property
    def writes_shared(self) -> bool:
        return self.kind in ("st", "cp.async", "stmatrix")

    @property
    def address_lanes(self) -> int | None:
        """How many lanes, from lane 0, give the rows of a matrix instruction."""
        return self.matrices * MATRIX_ROWS or None

    @property
    def widths_bytes(self) -> tuple[int, ...]:
        if self.matrices:
            return (MATRIX_ROW_BYTES,)
        if self.tmem:
            return (self.tmem.registers * CELL_BITS // 8,)
        return (4, 8, 16) if self.kind == "cp.async" else (1, 2, 4, 8, 16)

    def require(self, arch: Arch) -> None:
        arch.require(self.kind)
        if self.tmem:
            require_tmem(arch, self.mnemonic)

    def bank_rule(self, arch: Arch, bytes_per_lane: int) -> BankRule:
        if arch.is_amd:
            return self._lds_rule(arch, bytes_per_lane)[0]
        return bank_rule(self.kind, bytes_per_lane)

    def _lds_rule(self, arch: Arch, bytes_per_lane: int) -> tuple[BankRule, Evidence]:
        rules = LDS_RULES[arch.name]
        if found := rules.get((self.kind, bytes_per_lane)):
            return found
        known = ", ".join(f"{kind} of {width_bytes}" for kind, width_bytes in rules)
        raise LayoutError(
            f"no bank rule is known for {self} of {bytes_per_lane} bytes on {arch}; there are "
            f"rules for {known} bytes"
        )

    def evidence(self, arch: Arch, bytes_per_lane: int) -> Evidence:
        """Says how well the bank rule for this instruction is known."""
        if arch.is_amd:
            return self._lds_rule(arch, bytes_per_lane)[1]
        if self.kind in ("ld", "st") and bytes_per_lane <= BANK_BYTES:
            return "documented"
        is_measured = arch.name in _MEASURED_ON.get(self.kind, ()) and self.matrices != 1
        return "measured" if is_measured else "inferred"

    def __str__(self) -> str:
        return self.name


INSTRUCTIONS = {
    op.name: op
    for op in (
        *map(MemoryInstruction, _PLAIN),
        *(
            MemoryInstruction(kind, n, t)
            for kind in _MATRIX
            for n in (1, 2, 4)
            for t in (False, True)
        ),
    )
}


def named_memory(name: str) -> str | None:
    """Returns "shared" or "global" if an op's spelling names exactly one. cp.async names both."""
    words = set(re.split(r"[.:]", name.strip().lower()))
    is_shared = not words.isdisjoint({"shared", "lds", "sts", "ds_read", "ds_write"})
    if is_shared == ("global" in words):
        return None
    return "shared" if is_shared else "global"


def named_width_bytes(name: str) -> int | None:
    """Returns the width that a spelling implies, as `ld.global.v8.f32` and `cp.async.cg` do."""
    if vector := _VECTOR.match(name.strip().lower()):
        return int(vector["count"]) * int(vector["bits"]) // 8
    is_cg = "cg" in name.strip().lower().split(".")
    return 16 if is_cg and instruction(name).kind == "cp.async" else None


def instruction(name: str) -> MemoryInstruction:
    """Looks up `ldmatrix.x4`, and also PTX's `ldmatrix.sync.aligned.m8n8.x4.shared.b16`."""
    key = _QUALIFIERS.sub("", name.strip().lower())
    if key.startswith("tcgen05") or "tmem" in key or "utccp" in key:
        return _tmem_instruction(key)
    key = _VECTOR.sub(r"\g<op>", key)
    if key.startswith(_MATRIX):
        key = re.sub(r"\.trans(\.x\d)", r"\1.trans", key.removesuffix(".b16"))
    key = _ALIASES.get(key, key)
    if key not in INSTRUCTIONS:
        raise unknown_name("op", name, INSTRUCTIONS)
    return INSTRUCTIONS[key]


def _tmem_instruction(key: str) -> MemoryInstruction:
    if match := _CUTLASS_TMEM.fullmatch(key):
        op, lanes, bits, repeats, packs = match.groups()
        shape = f"{lanes}x{bits}b".replace("16x32b", "16x32bx2")
        kind: Kind = "ld" if op == "load" else "st"
        return MemoryInstruction(kind, tmem=TmemShape(shape, int(repeats), bool(packs)))
    if key.startswith("tcgen05.cp") or _CUTLASS_COPY.fullmatch(key):
        raise LayoutError("tcgen05.cp has two buffers; make it the `op` of a [permute]")
    match = _TMEM.fullmatch(key)
    if not match or (match["packs"] and bool(match["un"]) != (match["op"] == "st")):
        raise LayoutError(
            "expected an op such as tcgen05.ld.32x32b.x32, tcgen05.ld.16x256b.x4.pack::16b or "
            f"tcgen05.st.16x64b.x2.unpack::16b, not {quote(key)}"
        )
    cells = TmemShape(match["shape"], int(match["repeats"]), bool(match["packs"]))
    return MemoryInstruction("ld" if match["op"] == "ld" else "st", tmem=cells)


def copy_name(shape: CopyShape, element: DType) -> str:
    """Spells a `tcgen05.cp`. One of padded elements spreads them to a byte each."""
    formats = ".b8x16.b4x16_p64" if element.name.startswith("e2m1") else ".b8x16.b6x16_p32"
    return f"tcgen05.cp.{shape.name}{formats * element.is_padded}"


def tmem_copy(name: str, element: DType) -> CopyShape:
    """Looks up a `tcgen05.cp` of this dtype. A shape that has only one multicast may omit it."""
    key = re.sub(r"\.cta_group::[12]", "", "".join(name.split()).lower())
    if (match := _CUTLASS_COPY.fullmatch(key)) and match["shape"] in _CUTLASS_COPY_SHAPES:
        key = f"tcgen05.cp.{_CUTLASS_COPY_SHAPES[match['shape']]}"
    key = re.sub(r"\.32x128b(?!\.warp)", ".32x128b.warpx4", key)
    shapes = {copy_name(shape, element): shape for shape in COPY_SHAPES.values()}
    if key not in shapes:
        raise LayoutError(
            f"the copies of {element} to tensor memory are {', '.join(shapes)}; not {quote(name)}"
        )
    return shapes[key]
