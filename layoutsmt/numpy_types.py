"""numpy's dtype for each of layoutsmt's names."""

from typing import Any

import numpy as np

_ML_DTYPES = {
    "bf16": "bfloat16",
    "e4m3": "float8_e4m3fn",
    "e5m2": "float8_e5m2",
    "e8m0": "float8_e8m0fnu",
    "ue4m3": "float8_e4m3fn",
    "e2m1_byte": "float4_e2m1fn",
    "e2m3_byte": "float6_e2m3fn",
    "e3m2_byte": "float6_e3m2fn",
}


def numpy_dtype(name: str) -> np.dtype[Any]:
    """Converts the name of a type of whole bytes, such as f32, u8 or bf16."""
    if name == "bool":
        return np.dtype(np.bool_)
    if name.endswith(("x2", "_padded")):  # No numpy type has these bytes' meaning.
        return np.dtype(np.uint8)
    if name not in _ML_DTYPES:
        return np.dtype(f"{name[0]}{int(name[1:]) // 8}")
    # Importing it takes longer than all the rest of a search that is found in the store.
    import ml_dtypes

    kind: type[np.generic] = getattr(ml_dtypes, _ML_DTYPES[name])
    return np.dtype(kind)
