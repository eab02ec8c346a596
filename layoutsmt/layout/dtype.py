"""Element types, of which a layout needs only the width."""

from dataclasses import dataclass

from layoutsmt.errors import unknown_name


@dataclass(frozen=True, slots=True)
class DType:
    name: str
    bits: int

    def __str__(self) -> str:
        return self.name


_BITS = {"f64": 64, "f32": 32, "tf32": 32, "f16": 16, "bf16": 16, "e4m3": 8, "e5m2": 8, "e2m1": 4}
_BITS |= {"e8m0": 8, "ue4m3": 8}
_BITS |= {f"{sign}{bits}": bits for sign in "iu" for bits in (64, 32, 16, 8, 4)}

_SPELLINGS = {
    "f64": "float64 fp64 double",
    "f32": "float32 fp32 float",
    "tf32": "tfloat32",
    "f16": "float16 fp16 half __half",
    "bf16": "bfloat16 nv_bfloat16 __nv_bfloat16",
    "e4m3": "f8e4m3 f8e4m3fn fp8e4m3 fp8_e4m3 float_e4m3 float8_e4m3 float8_e4m3fn __nv_fp8_e4m3",
    "e5m2": "f8e5m2 fp8e5m2 fp8_e5m2 float_e5m2 float8_e5m2 __nv_fp8_e5m2",
    "e2m1": "f4e2m1 fp4 fp4_e2m1 float_e2m1 float4_e2m1 float4_e2m1fn",
    "i32": "int",
    "u32": "unsigned uint",
    "i16": "short",
    "i8": "char",
}
_ALIASES = {alias: name for name, aliases in _SPELLINGS.items() for alias in aliases.split()}
for _bits in (64, 32, 16, 8, 4):
    _ALIASES |= {f"int{_bits}": f"i{_bits}", f"s{_bits}": f"i{_bits}", f"uint{_bits}": f"u{_bits}"}


def dtype(name: str | DType) -> DType:
    """Looks up a type by our name for it, or by its name in numpy, torch, CUDA or CUTLASS."""
    if isinstance(name, DType):
        return name
    key = str(name).strip().lower()
    for prefix in ("torch.", "np.", "numpy.", "tl.", "cutlass::", "cute::", "cutlass."):
        key = key.removeprefix(prefix)
    key = key.removesuffix("_t")
    key = _ALIASES.get(key, key)
    if key not in _BITS:
        raise unknown_name("dtype", str(name), _BITS)
    return DType(key, _BITS[key])
