"""Answers one JSON question a line with apache-tvm. It runs as a process, since TVM can hang."""

import json
import sys

sys.modules["torch"] = None  # TVM would spend seconds importing it.

import tvm  # noqa: E402
from tvm.backend.cuda.tile_primitive.gemm_async import tcgen05  # noqa: E402
from tvm.tirx import layout as tirx  # noqa: E402


def plain(value):
    if isinstance(value, tirx.Layout):
        return repr(value)
    if isinstance(value, tuple | list | tvm.ir.Array):
        return list(map(plain, value))
    return value if value is None or isinstance(value, bool) else int(value)


def main():
    names = vars(tirx) | {name: tirx.Axis.get(name) for name in ("m", "laneid", "warpid")}
    names |= {"IndexMap": tvm.tirx.IndexMap}
    names |= {name: getattr(tcgen05, name) for name in ("sf_smem_layout", "sf_tmem_layout")}
    for line in sys.stdin:
        try:
            answer = plain(eval(json.loads(line), names))
        except (RuntimeError, ValueError, AssertionError):
            answer = None
        print(json.dumps(answer))


main()
