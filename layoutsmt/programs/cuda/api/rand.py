"""cuRAND's host API, drawn by numpy. The distributions are cuRAND's, but the numbers are not.

Generators with the same type, seed and offset agree, on the device and on the host.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from layoutsmt.programs.cuda.api.streams import enqueue
from layoutsmt.programs.cuda.calls import Double, Float, Int, UnmodelledError, accept, exports
from layoutsmt.programs.cuda.context import Caller
from layoutsmt.ptx.types import Array

# From this value of `curandRngType` on, the sequence itself matters to a program.
_FIRST_QUASIRANDOM = 200
_Draw = Callable[[np.random.Generator], Array]


@dataclass(slots=True)
class _CurandGenerator:
    """`offset` counts the numbers that have been drawn, or skipped."""

    kind: int
    is_on_host: bool
    seed: int = 0
    offset: int = 0
    stream: int = 0


@exports("curandCreateGenerator", is_on_host=False)
@exports("curandCreateGeneratorHost", is_on_host=True)
def _create(caller: Caller, out: int, kind: Int, is_on_host: bool) -> None:
    if not 0 <= kind < _FIRST_QUASIRANDOM:
        raise UnmodelledError("is not modelled for quasirandom sequences")
    caller.create(out, _CurandGenerator(kind, is_on_host))


@exports("curandDestroyGenerator", needs_device=False)
def _destroy(caller: Caller, handle: int) -> None:
    caller.context.destroy(_CurandGenerator, handle)


@exports("curandSetGeneratorOffset", name="offset")
@exports("curandSetStream", name="stream")
def _set(caller: Caller, handle: int, value: int, name: str) -> None:
    setattr(caller.context.find(_CurandGenerator, handle), name, value)


@exports("curandSetPseudoRandomGeneratorSeed")
def _seed(caller: Caller, handle: int, seed: int) -> None:
    generator = caller.context.find(_CurandGenerator, handle)
    generator.seed, generator.offset = seed, 0


def _generate(caller: Caller, handle: int, out: int, count: int, dtype: str, draw: _Draw) -> None:
    generator, size_bytes = caller.context.find(_CurandGenerator, handle), np.dtype(dtype).itemsize

    def work(caller: Caller) -> None:
        if count and not generator.is_on_host:
            caller.require_on_device(out, "the output")
        caller.read(out, count * size_bytes, "the output")
        bits = np.random.PCG64([generator.kind, generator.seed]).advance(generator.offset)
        generator.offset += count
        values = draw(np.random.Generator(bits)).astype(dtype)
        caller.write(out, values.view(np.uint8), "the output")

    enqueue(caller, generator.stream, work)


@exports("curandGenerate", dtype="u4")
def _bits(caller: Caller, handle: int, out: int, count: int, dtype: str) -> None:
    _generate(caller, handle, out, count, dtype, lambda x: x.bit_generator.random_raw(count))


@exports("curandGenerateUniform", dtype="f4")
@exports("curandGenerateUniformDouble", dtype="f8")
def _uniform(caller: Caller, handle: int, out: int, count: int, dtype: str) -> None:
    """cuRAND leaves out 0, and not 1."""
    _generate(caller, handle, out, count, dtype, lambda x: 1 - x.random(count))


@exports("curandGenerateNormal", name="normal", dtype="f4")
@exports("curandGenerateLogNormal", name="lognormal", dtype="f4")
def _normal(
    caller: Caller,
    handle: int,
    out: int,
    count: int,
    mean: Float,
    spread: Float,
    name: str,
    dtype: str,
) -> None:
    _generate(
        caller, handle, out, count, dtype, lambda x: getattr(x, name)(mean, abs(spread), count)
    )


@exports("curandGenerateNormalDouble", name="normal")
@exports("curandGenerateLogNormalDouble", name="lognormal")
def _normal_double(
    caller: Caller, handle: int, out: int, count: int, mean: Double, spread: Double, name: str
) -> None:
    _normal(caller, handle, out, count, mean, spread, name, "f8")


accept("curandSetGeneratorOrdering curandGenerateSeeds")
