"""Python, the command and a kernel table give one launch the same outcome, in their own terms."""

import json

import numpy as np
import pytest

import layoutsmt as ls
from tests.tracing.commands import ROOT, TRANSPOSE, as_json, ptx, written

pytest.importorskip("cuda.bindings.nvrtc")

DYNAMIC = """__global__ void k(float* x, int n) {
  extern __shared__ float s[];
  if (n) { s[2 * threadIdx.x] = x[threadIdx.x]; __syncthreads(); }
  x[threadIdx.x] = n ? s[62 - 2 * threadIdx.x] : 1;
}"""
CONSTANT = "__constant__ int at[1];\n__global__ void k(float* x) { x[at[0]] = 1; }"
NEWER = '__global__ void k() {\n  asm volatile("griddepcontrol.wait;");\n}'
BITS = ptx("ld.param.b32 %r0, [x]; st.shared.b32 [tile], %r0;", ".param .b32 x")
SOFTMAX = (ROOT / "tests/zoo/triton_ptx/softmax.ptx").read_text()
X = np.zeros(32, np.float32)
SQUARE = np.zeros((64, 64), np.float32)
HALVES = np.zeros(784, np.float16)
KEYS = {"shared_bytes": "shared"}
FLAGS = {"args": "arg", "variables": "var", "defines": "define", "max_steps": "max-steps"}


def three_ways(folder, text, options):
    """Returns Python's trace or error, and the JSON documents of the command and of a table."""
    source = written(folder / ("k.ptx" if ".entry" in text else "k.cu"), text)

    def saved(name, value):
        if not isinstance(value, np.ndarray):
            return value
        np.save(folder / f"{name}.npy", value)
        return str(folder / f"{name}.npy")

    keys = {KEYS.get(key, key): value for key, value in options.items()}
    keys["args"] = [saved(at, x) for at, x in enumerate(keys.get("args", []))]
    keys["variables"] = [f"{k}={saved(k, x)}" for k, x in keys.get("variables", {}).items()]
    lists = {key: x if isinstance(x, list) else [x] for key, x in keys.items()}
    flags = " ".join(f"--{FLAGS.get(key, key)} '{x}'" for key in lists for x in lists[key])
    table = f'arch = "{keys.pop("arch", "sm_90")}"\n[kernel.k]\nfile = "{source.name}"\n'
    table += "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
    command = as_json("trace", source, flags)[1]
    spec = as_json("verify", written(folder / "k.toml", table))[1]
    copies = [x.copy() if isinstance(x, np.ndarray) else x for x in options.get("args", [])]
    try:
        return ls.trace(source, **{"grid": 1, **options, "args": copies}), command, spec
    except ls.LayoutError as error:
        return error, command, spec


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "options", "faults", "excess"),
    [
        (DYNAMIC, {"block": 32, "shared_bytes": 256, "args": [X, 1]}, [], 2),
        (DYNAMIC, {"block": 32, "shared_bytes": 0, "args": [X, 1]}, ["out-of-bounds"], 0),
        # These never touch the dynamic array, and so need no size for it.
        (DYNAMIC, {"block": 32, "args": [X, 0]}, [], 0),
        (DYNAMIC, {"block": 32, "args": [X[:31], 0]}, ["out-of-bounds"], 0),
        (CONSTANT, {"block": 1, "args": [X], "variables": {"at": np.int32([31])}}, [], 0),
        (
            CONSTANT,
            {"block": 1, "args": [X], "variables": {"at": np.int32([32])}},
            ["out-of-bounds"],
            0,
        ),
        (BITS, {"block": 1, "args": [1.5]}, [], 0),
        # The block is the PTX's, and Triton's two scratch pointers are left out.
        (SOFTMAX, {"shared_bytes": 16, "args": [HALVES, HALVES, 784]}, [], 0),
        (
            TRANSPOSE.read_text(),
            {"kernel": "transpose<32>", "defines": ["PAD=2"], "grid": 2, "blocks": 1, "block": 32}
            | {"args": [SQUARE, SQUARE, 64]},
            [],
            32,
        ),
    ],
    ids=range(9),
)
def test_a_launch_has_the_same_faults_and_metrics(text, options, faults, excess, tmp_path):
    trace, command, spec = three_ways(tmp_path, text, options)
    assert ([x.kind for x in trace.faults], trace.excess) == (faults, excess)
    for key in ("steps", "blocks_run", "wavefronts", "ideal"):
        assert command["trace"][key] == getattr(trace, key)
    assert [x["sectors"] for x in command["trace"]["lines"]] == [
        x.metrics.sectors for x in trace.lines
    ]
    witnesses = [x["witness"] for x in command["results"] if "kind" in x["witness"]]
    assert [(x["kind"], x["line"], x["source"]) for x in witnesses] == [
        (x.kind, x.line, x.source) for x in trace.faults
    ]
    assert [(x["verdict"], x["message"]) for x in spec["results"]] == [
        (x["verdict"], x["message"]) for x in command["results"]
    ]


@pytest.mark.parametrize(
    ("text", "options", "names", "cause"),
    [
        (
            DYNAMIC,
            {"block": 32, "args": [X, 1]},
            ("shared_bytes: ", "--shared: ", ".shared"),
            "the kernel uses dynamic shared memory",
        ),
        (
            DYNAMIC,
            {"args": [X, 1]},
            ("block: ", "--block: ", ".block"),
            "the kernel does not",
        ),
        (
            DYNAMIC,
            {"block": 32, "args": [X]},
            ("args: ", "--arg: ", ".args"),
            "k(float*, int) takes 2 arguments, not 1",
        ),
        (DYNAMIC, {"block": 32, "args": [X, 0.5]}, None, "args[1] is a float, but that parameter"),
        (DYNAMIC, {"block": 32, "shared_bytes": 1 << 17, "arch": "sm_86"}, None, "static and dyn"),
        (NEWER, {"block": 1, "arch": "sm_80"}, None, "k.cu:2, PTX line "),
        (NEWER, {"block": 1, "arch": "gfx942"}, None, "only NVIDIA's kernels"),
        (SOFTMAX, {"block": 64, "args": [HALVES, HALVES, 784]}, None, "the kernel's .reqntid"),
    ],
    ids=range(8),
)
def test_bad_input_has_one_cause_under_each_callers_name(text, options, names, cause, tmp_path):
    error, command, spec = three_ways(tmp_path, text, options)
    keyword, flag, key = names or ("", "", "")
    assert str(error).startswith(keyword + cause)
    cause = str(error).removeprefix(keyword)
    assert command["errors"][0]["message"] == flag + cause
    assert spec["errors"][0]["message"] == f"line 2: kernel.k{key}: {cause}"


@pytest.mark.parametrize("name", ["matmul_f16_sm80", "matmul_bf16_sm90"])
def test_copies_into_dynamic_memory_of_no_size_are_not_the_kernels_fault(name):
    args = [*np.zeros((3, 64, 64), np.float16), 64, 64, 64]
    with pytest.raises(ls.LayoutError, match=r"^shared_bytes: "):
        ls.trace(ROOT / f"tests/zoo/triton_ptx/{name}.ptx", grid=1, args=args)
