"""The headers that NVRTC lacks: CUDA's own, from NVIDIA's wheels, and stand-ins for C and C++."""

from pathlib import Path

from layoutsmt.cuda.bindings import cuda_module

_INTEGERS = """
#include <cuda/std/cstddef>
#include <cuda/std/cstdint>
using ::cuda::std::ptrdiff_t;
typedef unsigned int uint;
typedef unsigned short ushort;
namespace std { using namespace ::cuda::std; }
"""
# NVRTC declares the functions itself. libcu++'s <cmath> would take seconds to compile.
_FUNCTIONS = """
abs acos asin atan atan2 ceil copysign cos cosh erf exp exp2 expm1 fabs floor fma fmax fmin fmod
isfinite isinf isnan log log10 log1p log2 pow rint round sin sinh sqrt tan tanh trunc
"""
_MATH = f"""
#ifndef INFINITY
#define INFINITY __builtin_bit_cast(float, 0x7f800000)
#define NAN __builtin_bit_cast(float, 0x7fc00000)
#endif
#define M_E 2.7182818284590452354
#define M_LOG2E 1.4426950408889634074
#define M_LN2 0.69314718055994530942
#define M_PI 3.14159265358979323846
#define M_2_SQRTPI 1.12837916709551257390
#define M_SQRT2 1.41421356237309504880
#define M_SQRT1_2 0.70710678118654752440
namespace std {{ {" ".join(f"using ::{name};" for name in _FUNCTIONS.split())} }}
"""
_FLOAT = """
#define FLT_MAX 3.40282346638528859812e+38F
#define FLT_MIN 1.17549435082228750797e-38F
#define FLT_EPSILON 1.1920928955078125e-7F
#define DBL_MAX 1.79769313486231570815e+308
#define DBL_MIN 2.22507385850720138309e-308
#define DBL_EPSILON 2.22044604925031308085e-16
"""
# All that device code uses of the driver's header, whose functions NVRTC refuses.
_DRIVER = """
#include <stdint.h>
typedef struct alignas(64) CUtensorMap_st { unsigned long long opaque[16]; } CUtensorMap;
"""
_C = {
    **dict.fromkeys(("stdint", "stddef", "inttypes", "stdlib"), _INTEGERS),
    **dict.fromkeys(("assert", "stdio", "stdbool", "string"), ""),
    "float": _FLOAT,
    "limits": "#include <cuda/std/climits>",
    "math": _MATH,
}
_CPP = ("array", "limits", "tuple", "type_traits", "utility")

STAND_INS = {
    name: f"#pragma once\n{text}\n"
    for name, text in {
        **{f"{name}.h": text for name, text in _C.items()},
        **{f"c{name}": f"#include <{name}.h>" for name in _C},
        **{name: f"#include <stdint.h>\n#include <cuda/std/{name}>" for name in _CPP},
        # nvcc's copy brings these in, and kernels rely on it. The rest is for the host.
        "cuda_runtime.h": "#include <math.h>\n#include <limits.h>\n#include <stdint.h>",
        "cuda_runtime_api.h": "#include <cuda_runtime.h>",
        "cuda.h": _DRIVER,
        "device_launch_parameters.h": "",
    }.items()
}


def include_folders() -> list[Path]:
    """Finds the headers of the CUDA runtime and of libcu++, if they are installed."""
    found = map(cuda_module("pathfinder").find_nvidia_header_directory, ("cudart", "cccl"))
    return [Path(folder) for folder in found if folder]
