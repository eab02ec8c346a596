"""Between its two clock readings, the machine code holds the accesses that are counted."""

import re

import pytest

from layoutsmt.cuda.compile import compile_cuda
from layoutsmt.gpu_checks.calibrate import all_patterns, probe_source, unroll
from layoutsmt.hardware.arch import arch
from tests.codegen.running import sass

pytestmark = pytest.mark.slow

pytest.importorskip("cuda.bindings.nvrtc", reason="the cuda extra is not installed")

PROBES = dict.fromkeys(pattern.probe for pattern in all_patterns())
# An instruction that is not predicated off.
ACCESS = re.compile(r"\*/\s+((?:LDS|STS|LDG|STG|LDL|STL)\S*)")


def mnemonic(probe):
    op = probe.instruction
    if op.matrices:
        name = "STSM" if op.writes_shared else "LDSM"
        return f"{name}.16.M{'T' * op.trans}88" + f".{op.matrices}" * (op.matrices > 1)
    name = {"ld": "LDS", "st": "STS", "cp.async": "LDGSTS.E" + ".BYPASS" * probe.skips_l1}[op.kind]
    return name + f".{8 * probe.width_bytes}" * (probe.width_bytes > 4)


@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
def test_no_access_is_merged_hoisted_or_dropped(target, tmp_path):
    probes = [probe for probe in PROBES if probe.runs_on(arch(target))]
    # One build and one disassembly for them all, which is several times faster.
    sources = (probe_source(x).replace(" probe(", f" probe_{n}(") for n, x in enumerate(probes))
    build = compile_cuda("".join(sources), target)
    assert (build.spill_bytes, build.warnings) == (0, ())
    assert len(re.findall(r"\d{5} bytes smem", build.log)) == len(probes)
    _, *parts = re.split(r"^\.text\.probe_(\d+):", sass(build.cubin, tmp_path), flags=re.M)
    kernels = dict(zip(map(int, parts[::2]), parts[1::2], strict=True))
    for number, probe in enumerate(probes):
        before, timed, _ = kernels[number].split("SR_CLOCKLO")
        (loop,) = re.finditer(r"^(\.L_x_\d+):.*BRA `\(\1\)", timed, flags=re.M | re.S)
        expected = [mnemonic(probe)] * unroll(probe)
        for code in (timed, loop[0]):
            assert [x for x in ACCESS.findall(code) if x != "LDGDEPBAR"] == expected, str(probe)
        assert "BAR.SYNC" in before
        assert "BAR.SYNC" in timed[loop.end() :]
