"""Times `verify` beside tensor-layouts, islpy and Triton's own bank check, and as it scales.

Run `pip install tensor-layouts islpy triton`, and then `python -m benchmarks.verify_speed` in the
checkout.
"""

import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from importlib.metadata import version
from pathlib import Path

import islpy
import tomlkit
from tensor_layouts import Layout, Swizzle, compose
from tensor_layouts.analysis import is_injective, per_group_bank_conflicts

import layoutsmt as ls
from tests.upstream import triton_answers

PACKAGES = ("tensor-layouts", "islpy", "triton", "z3-solver", "numpy")
COMMAND = str(Path(sys.executable).with_name("layoutsmt"))
# Past this, listing the elements takes tensor-layouts minutes.
MOST_LISTED_BITS = 18


def medians_ms(runs: Mapping[str, Callable[[], object]], repeats: int) -> dict[str, float]:
    """The runs take turns, after one that warms up. Each must find that its claim holds."""
    times: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(repeats + 1):
        for name, run in runs.items():
            start = time.perf_counter()
            assert run(), name
            times[name].append(1000 * (time.perf_counter() - start))
    return {name: round(statistics.median(each[1:]), 3) for name, each in times.items()}


def well_formed_ms(bits: int) -> dict[str, float]:
    """A square tile of 2^bits elements under Swizzle<3,3,3>."""
    n = 1 << bits // 2
    tile = {"layout": f"Sw<3,3,3> o ({n},{n}):({n},1)", "dtype": "f16", "scope": "global"}
    # isl has no XOR, but one bit of it is a sum modulo 2.
    x = f"({n}r + c)"
    bit = [f"floor({x}/{1 << k})" for k in range(9)]
    flips = "".join(
        f" + {1 << k}*(({bit[k]} + {bit[k + 3]}) mod 2 - {bit[k]} mod 2)" for k in (3, 4, 5)
    )
    relation = f"{{ [r, c] -> [{x}{flips}] : 0 <= r < {n} and 0 <= c < {n} }}"
    runs = {
        "layoutsmt": lambda: ls.verify({"buffer": {"t": tile}}).ok,
        "islpy": lambda: islpy.Map(relation).is_injective(),
    }
    if bits <= MOST_LISTED_BITS:
        swizzled = compose(Swizzle(3, 3, 3), Layout((n, n), (n, 1)))
        runs["tensor-layouts"] = lambda: is_injective(swizzled)
    return medians_ms(runs, 7)


def row_reads(rows: int, accesses: int = 1) -> dict[str, object]:
    """Each lane reads 16 bytes at a time from a row of its own. No two accesses are alike."""
    tile = {"layout": f"Sw<3,3,3> o ({rows},64):(64,1)", "dtype": "f16"}
    reads = {
        f"a{k}": {"buffer": "t", "op": "ld", "bytes": 16, "for": {"i": rows // 32, "j": 8}}
        | {"at": [f"(32*i + lane + {k}) % {rows}" if k else "32*i + lane", "8*j"]}
        for k in range(accesses)
    }
    return {"buffer": {"t": tile}, "access": reads}


def banks_ms(folder: Path) -> dict[str, float]:
    reads = compose(Swizzle(3, 3, 3), Layout(((32, 2, 8), 8), ((64, 2048, 8), 1)))
    blocked = "sizePerThread = [1, 8], threadsPerWarp = [32, 1], warpsPerCTA = [1, 1]"
    shared = "vec = 8, perPhase = 1, maxPhase = 8"
    types = [
        f"tensor<64x64xf16, #ttg.blocked<{{{blocked}, order = [1, 0]}}>>",
        f"!ttg.memdesc<64x64xf16, #ttg.swizzled_shared<{{{shared}, order = [1, 0]}}>, #smem>",
    ]
    builder, attributes, _alive = triton_answers.layouts(folder, types, 1)

    def listed() -> bool:
        return per_group_bank_conflicts(reads, element_bytes=2, group_size=8)["worst_max_ways"] == 1

    runs = {
        "layoutsmt": lambda: ls.verify(row_reads(64)).ok,
        "tensor-layouts": listed,
        "triton": lambda: builder.get_shared_bank_conflicts(*attributes, [64, 64], 16) == 0,
    }
    return medians_ms(runs, 15)


def process(*command: str) -> str:
    # Users run installed bytecode, as z3 and numpy do here.
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    run = subprocess.run(command, env=environment, check=True, capture_output=True, text=True)
    return run.stdout or "done"


def command_ms(folder: Path) -> dict[str, float]:
    (spec := folder / "one.toml").write_text(tomlkit.dumps(row_reads(64)))
    runs = {
        "layoutsmt verify": lambda: process(COMMAND, "verify", str(spec)),
        "import z3, numpy": lambda: process(sys.executable, "-c", "import z3, numpy"),
    }
    return medians_ms(runs, 41)


def show_ms() -> dict[str, float]:
    spec = row_reads(64)
    return medians_ms(
        {
            form: lambda form=form: getattr(ls.show(spec), form)()
            for form in ("text", "svg", "html")
        },
        7,
    )


# A process of its own, so that the peak is this run's, and start-up is not in the time.
_MANY_CLAIMS = """
import json, re, sys, time
import layoutsmt as ls
ls.verify({"buffer": {"t": {"layout": "(2,2):(2,1)", "dtype": "f16"}}})
start = time.perf_counter()
report = ls.verify(sys.argv[1])
ms = round(1000 * (time.perf_counter() - start))
assert report.ok
peak_mb = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) // 1024
print(json.dumps({"claims": len(report.results), "ms": ms, "peak_mb": peak_mb}))
"""


def many_claims(folder: Path) -> list[dict[str, int]]:
    """For 100 claims and 1,000, the median of seven runs that take turns. An access has four."""
    specs = [folder / "100.toml", folder / "1000.toml"]
    for spec in specs:
        spec.write_text(tomlkit.dumps(row_reads(1024, int(spec.stem) // 4)))
    turns = [
        [json.loads(process(sys.executable, "-c", _MANY_CLAIMS, str(spec))) for spec in specs]
        for _ in range(7)
    ]
    return [sorted(runs, key=lambda run: run["ms"])[3] for runs in zip(*turns, strict=True)]


def main() -> None:
    well_formed = {f"2^{bits}": well_formed_ms(bits) for bits in (6, 10, 18, 30)}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        banks, command = banks_ms(folder), command_ms(folder)
        few, many = many_claims(folder)
    ours = {size: times["layoutsmt"] for size, times in well_formed.items()}
    ratios = {
        "tensor-layouts over ours at 2^18": well_formed["2^18"]["tensor-layouts"] / ours["2^18"],
        "2^30 over 2^10": ours["2^30"] / ours["2^10"],
        "command over imports": command["layoutsmt verify"] / command["import z3, numpy"],
        "1000 claims over 100": many["ms"] / few["ms"],
    }
    report = {
        "version": 1,
        "machine": f"{platform.machine()}, {os.cpu_count()} cores",
        "packages": {name: version(name) for name in PACKAGES},
        "python": platform.python_version(),
        "well_formed_ms": well_formed,
        "banks_ms": banks,
        "command_ms": command,
        "show_ms": show_ms(),
        "many_claims": [few, many],
        "ratios": {name: round(ratio, 2) for name, ratio in ratios.items()},
    }
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
