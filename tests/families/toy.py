"""The smallest kernel family, out = factor * x, which shows all that a new family must provide."""

from dataclasses import dataclass, replace

import numpy as np

from layoutsmt.codegen.global_access import GlobalArray, GlobalTransfer, counter, loops, size
from layoutsmt.codegen.kernel import FAR_OFFSET, GeneratedKernel
from layoutsmt.codegen.problem import Problem, check_extent
from layoutsmt.cuda.plan import OUTPUT, DenseTensor, KernelCall
from layoutsmt.families.base import Family, Option, SmokeTest, SpeedupTarget
from layoutsmt.families.baselines import on_numpy
from layoutsmt.families.reference import Case
from layoutsmt.integers import ceil_div
from layoutsmt.ir.subjects import IterationDomain
from layoutsmt.layout.dtype import dtype


@dataclass(frozen=True)
class Scale(Problem):
    family = "scale"
    dtype = dtype("i32")

    length: int
    factor: int

    @classmethod
    def of(cls, length, factor=2):
        check_extent("length", length)
        check_extent("factor", factor, limit=100)
        return cls(length, factor)

    @property
    def shape(self):
        return (self.length,)

    @property
    def inputs(self):
        return (DenseTensor("x", self.shape, self.dtype),)

    @property
    def output(self):
        return DenseTensor(OUTPUT, self.shape, self.dtype)

    def __str__(self):
        return f"scale {self.length} by {self.factor}"


@dataclass(frozen=True)
class ScaleConfig:
    threads: int


class ScaleKernel(GeneratedKernel):
    template = "toy"
    registers = 16

    @property
    def name(self):
        return f"scale_t{self.threads}"

    @property
    def tiling(self):
        return (self.threads,)

    @property
    def blocks(self):
        return ceil_div(self.problem.length, self.threads)

    @property
    def device_functions(self):
        return self._transfer("ld", "x"), self._transfer("st", OUTPUT)

    def _transfer(self, kind, name):
        length = size("length")
        array = GlobalArray(name, (length,), self.problem.dtype, {length: self.problem.length})
        at = (self.threads * counter("tile") + IterationDomain(self.threads).tid,)
        domain = IterationDomain(self.threads, loops(tile=self.blocks), array.contains(at))
        return GlobalTransfer(f"{kind}_{name}", kind, array, at, 4, domain)

    def reduced(self):
        return replace(self, problem=replace(self.problem, length=2 * self.threads + 1))

    def stretched(self):
        return [replace(self, problem=replace(self.problem, length=FAR_OFFSET + 3))]

    def calls(self, resident_blocks):
        return (
            KernelCall("scale", self.blocks, self.threads, 0, ("x", OUTPUT, self.problem.length)),
        )


def _cases(problem):
    x = np.arange(1, problem.length + 1, dtype=np.int32)
    return [Case.of({"x": x}, problem.factor * x, 0, problem.output)]


def _multiply(xp, problem, inputs):
    return "multiply", lambda: xp.multiply(inputs["x"], problem.factor)


FAMILY = Family(
    name=Scale.family,
    summary="Multiplies a vector by a constant.",
    problem=Scale.of,
    options=(Option("length", "The elements of x.", "int"), Option("factor", "Up to 100.", "int")),
    configs=(ScaleConfig,),
    candidates=lambda problem, device: [
        ScaleKernel(problem, ScaleConfig(threads), device.arch) for threads in (64, 128)
    ],
    cycles=lambda kernel, device, occupancy: kernel.blocks / device.multiprocessors,
    cases=_cases,
    baselines={"numpy": on_numpy(_multiply)},
    target=SpeedupTarget(0.9),
    smoke_tests=lambda device: {"scale_tiny": SmokeTest(Scale.of(100), is_tiny=True)},
)
