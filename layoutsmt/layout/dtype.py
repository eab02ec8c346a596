"""Element types, of which a layout needs only the width.

4- and 6-bit floats are stored in several ways, and each way is a type:

>>> [dtype(x).bits for x in ("e2m3", "e2m3_padded", "__nv_fp6_e2m3", "torch.float4_e2m1fn_x2")]
[6, 8, 8, 8]
"""

import re
from dataclasses import dataclass

from layoutsmt.errors import unknown_name

PADDED_GROUP_BYTES = 16


@dataclass(frozen=True, slots=True)
class DType:
    name: str
    bits: int

    @property
    def is_padded(self) -> bool:
        """Whether 16 elements are packed at the start of 16 bytes, as tcgen05's f8f6f4 reads them.

        Like CUTLASS, a layout counts a byte for each. That is true only of whole groups of 16.
        """
        return self.name.endswith("_padded")

    @property
    def stored_bits(self) -> int:
        """The bits from one element to the next, within a padded group too."""
        return _NARROW_FLOATS.get(self.name.removesuffix("_padded"), self.bits)

    @property
    def padded(self) -> "DType":
        """The padded form of a 4- or 6-bit float. Any other type is its own."""
        return dtype(f"{self.name}_padded") if self.name in _NARROW_FLOATS else self

    def __str__(self) -> str:
        return self.name


_NARROW_FLOATS = {"e2m1": 4, "e2m3": 6, "e3m2": 6}
DTYPE_BITS = {"f64": 64, "f32": 32, "tf32": 32, "f16": 16, "bf16": 16, "e4m3": 8, "e5m2": 8}
DTYPE_BITS |= _NARROW_FLOATS | {"e8m0": 8, "ue4m3": 8, "bool": 8, "e2m1x2": 8}
DTYPE_BITS |= {f"{name}_{form}": 8 for form in ("padded", "byte") for name in _NARROW_FLOATS}
DTYPE_BITS |= {f"{sign}{bits}": bits for sign in "iu" for bits in (64, 32, 16, 8, 4)}

# Underscores are dropped before the look-up, so `Float8E4M3FN` is `float8_e4m3fn`.
_SPELLINGS = {
    "f64": "float64 fp64 double",
    "f32": "float32 fp32 float",
    "tf32": "tfloat32",
    "f16": "float16 fp16 half",
    "bf16": "bfloat16 nv_bfloat16",
    "e4m3": "e4m3fn nv_fp8_e4m3 float8e4nv fp8e4nv",
    "e5m2": "nv_fp8_e5m2 float8e5 fp8e5",
    "e2m1": "e2m1fn fp4",
    "e2m3": "e2m3fn",
    "e3m2": "e3m2fn",
    "e8m0": "e8m0fnu ue8m0 nv_fp8_e8m0",
    "bool": "boolean int1",
    "e2m1x2": "e2m1fn_x2 nv_fp4x2_e2m1",
    "e2m1_padded": "e2m1_unpacksmem",
    "e2m3_padded": "e2m3_unpacksmem",
    "e3m2_padded": "e3m2_unpacksmem",
    "e2m1_byte": "nv_fp4_e2m1",
    "e2m3_byte": "nv_fp6_e2m3 e2m3_unpack8bits",
    "e3m2_byte": "nv_fp6_e3m2 e3m2_unpack8bits",
    "i32": "int",
    "u32": "unsigned uint",
    "i16": "short",
    "i8": "char",
}
_NAMES = {
    spelling.replace("_", ""): name
    for name in DTYPE_BITS
    for spelling in (name, *_SPELLINGS.get(name, "").split())
}
for _bits in (64, 32, 16, 8, 4):
    _NAMES |= {f"int{_bits}": f"i{_bits}", f"s{_bits}": f"i{_bits}", f"uint{_bits}": f"u{_bits}"}

_NAMESPACE = re.compile(r"^((torch|np|numpy|ml_dtypes|tl|gl|t|cutlass)\.|(cutlass|cute|detail)::)+")
# A float's width follows from its format, as in `float8_e4m3`, `fp6_e2m3` and `f4E2M1FN`.
_FLOAT_PREFIX = re.compile(r"^(float|fp|f)(8(?=u?e[458]m)|6(?=e2m3|e3m2)|4(?=e2m1))?(?=u?e\dm)")


def dtype(name: str | DType) -> DType:
    """Looks up a type by our name, or by numpy's, torch's, CUDA's, CUTLASS's, Triton's or TVM's."""
    if isinstance(name, DType):
        return name
    key = _NAMESPACE.sub("", str(name).strip().lower()).removesuffix("_t").replace("_", "")
    if not (found := _NAMES.get(_FLOAT_PREFIX.sub("", key))):
        raise unknown_name("dtype", str(name), DTYPE_BITS)
    return DType(found, DTYPE_BITS[found])
