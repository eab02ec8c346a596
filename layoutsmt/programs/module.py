"""A program's PTX modules and their kernels, each parsed and decoded once, when first used."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial

from layoutsmt.cuda.assemble import assembled_accesses
from layoutsmt.cuda.names import KernelEntry, demangled
from layoutsmt.hardware.arch import Arch
from layoutsmt.ptx.inline import load_kernel
from layoutsmt.ptx.parser import parse_module
from layoutsmt.ptx.syntax import Kernel, Scope
from layoutsmt.sim.arguments import Argument
from layoutsmt.sim.launch import LaunchConfig, LoadedKernel
from layoutsmt.sim.machine.memory import GlobalMemory, Segment
from layoutsmt.sim.machine.symbols import ModuleVariables, is_global
from layoutsmt.tracing.target import target_of


class Module:
    """PTX that a program has loaded on a GPU of some `arch`. Its variables are put in `memory`.

    `variant` tells it from other builds of the same kernel, as "num_warps=4" does. With
    `has_compiler_layouts`, its author has no say in shared memory, and so none in its conflicts.
    """

    def __init__(
        self,
        ptx: str,
        arch: Arch,
        memory: GlobalMemory | None = None,
        *,
        variant: str = "",
        has_compiler_layouts: bool = False,
    ) -> None:
        self.ptx, self.arch, self.target = ptx, arch, target_of(ptx, arch)
        self.variant, self.has_compiler_layouts = variant, has_compiler_layouts
        self.variables = ModuleVariables(memory)
        self.function = cache(partial(Function, self))

    @cached_property
    def declarations(self) -> tuple[Scope, dict[str, Kernel]]:
        """The module's names, and its kernels without their bodies."""
        return parse_module(self.ptx, only="")

    def variable(self, name: str) -> Segment | None:
        """Returns a variable's memory as the host sees it, or None if that cannot be made."""
        scope, _ = self.declarations
        self.variables.place(filter(is_global, [scope.names.get(name)]), scope)
        return self.variables.placed.get(name)


class Function:
    """A kernel of a module. `loaded` raises `PtxError` for one that cannot be read."""

    def __init__(self, module: Module, symbol: str) -> None:
        self.module = module
        self.entry = KernelEntry(symbol, demangled(symbol))

    @cached_property
    def loaded(self) -> LoadedKernel:
        module, symbol = self.module, self.entry.symbol
        assemble = cache(partial(assembled_accesses, module.ptx, symbol, module.target.target))
        kernel = load_kernel(module.ptx, symbol, has_program=True)
        return LoadedKernel(kernel, module.variables, assemble)


@dataclass(frozen=True, slots=True)
class LaunchCall:
    """A program's launch. Each argument is the bytes of its parameter, or else as in a trace.

    `others` are arrays at addresses of their own, which are not in the module's memory. One that
    `is_trial` is an autotuner's, whose results nobody reads.
    """

    function: Function
    config: LaunchConfig
    args: Sequence[Argument | bytes] = field(repr=False)
    others: Sequence[Segment] = field(default=(), repr=False)
    is_trial: bool = False


def extents(shape: int | Sequence[int]) -> list[int]:
    """Lists a grid's, block's or cluster's extents as people write them, with no last ones of 1."""
    kept = [shape] if isinstance(shape, int) else list(shape)
    while kept[1:] and kept[-1] == 1:
        kept.pop()
    return kept
