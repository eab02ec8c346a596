"""The CUDA source that times one probe."""

from functools import cache
from importlib.resources import files

import jinja2

from layoutsmt.calibration.patterns import Probe
from layoutsmt.hardware.arch import MAX_BLOCK_THREADS
from layoutsmt.hardware.banks import WARP_LANES, WAVEFRONT_BYTES

KERNEL = "probe"
# Every pattern lies below this address.
SPAN_BYTES = 8192

# Enough that the loop's own instructions leave most issue slots free.
_UNROLL = 16
# The assembler puts three idle LDS before each run of copies, which may each take a cycle.
_COPY_UNROLL = 64
_REGISTER_BYTES = 4
_SOURCE_STEP_BYTES = WARP_LANES * 16
SOURCE_BYTES = _COPY_UNROLL * _SOURCE_STEP_BYTES


def unroll(probe: Probe) -> int:
    """The accesses in one round of the loop."""
    return _COPY_UNROLL if probe.is_copy else _UNROLL


def probe_source(probe: Probe) -> str:
    words = probe.instruction.matrices or probe.width_bytes // _REGISTER_BYTES
    values = [f"x[{word}]" for word in range(words)]

    def vector(first: int) -> str:
        operands = ", ".join(f"%{first + word}" for word in range(words))
        return f"{{{operands}}}" if words > 1 or probe.instruction.matrices else operands

    return _template().render(
        kernel=KERNEL,
        probe=probe,
        opcode=_opcode(probe, words),
        loads=not probe.instruction.writes_shared,
        words=words,
        values=values,
        vector=vector,
        bound=lambda constraint: ", ".join(f'"{constraint}"({value})' for value in values),
        unroll=unroll(probe),
        step_bytes=WAVEFRONT_BYTES,
        source_step_bytes=_SOURCE_STEP_BYTES,
        tile_bytes=SPAN_BYTES + unroll(probe) * WAVEFRONT_BYTES,
        max_threads=MAX_BLOCK_THREADS,
    )


def _opcode(probe: Probe, words: int) -> str:
    op = probe.instruction
    if probe.is_copy:
        return f"cp.async.{'cg' if probe.skips_l1 else 'ca'}.shared.global"
    if op.matrices:
        return f"{op.kind}.sync.aligned.m8n8.x{op.matrices}{'.trans' * op.trans}.shared.b16"
    return f"{op.kind}.volatile.shared{f'.v{words}' * (words > 1)}.b32"


@cache
def _template() -> jinja2.Template:
    text = files("layoutsmt.calibration").joinpath("probe.cu.j2").read_text(encoding="utf-8")
    return jinja2.Environment(undefined=jinja2.StrictUndefined, trim_blocks=True).from_string(text)
