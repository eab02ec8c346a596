"""`GeneratedKernel`: one config of one kernel template, for one problem and one architecture."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

from layoutsmt.claims.access.bank_conflicts import total_cost
from layoutsmt.codegen.global_access import GlobalTransfer
from layoutsmt.codegen.problem import Problem
from layoutsmt.codegen.render import render
from layoutsmt.codegen.shared_access import DeviceFunction, end_bytes
from layoutsmt.cuda.plan import ALIGN_BYTES, DenseTensor, KernelCall, LaunchPlan
from layoutsmt.frontends.toml.write import to_toml
from layoutsmt.hardware.arch import Arch
from layoutsmt.hardware.devices import Device, max_registers
from layoutsmt.ir.pools import by_pool
from layoutsmt.ir.spec import Setting, Spec
from layoutsmt.ir.subjects import Access, Storage, Subject, with_storages

# The first offset that 16 bits cannot hold. A `stretched` problem reaches past it.
FAR_OFFSET = 1 << 16
# How many of a stretched problem's last output elements are checked.
LAST_RESULTS = 3
# The blocks that run at once when a small problem is simulated. They are fewer than it has tiles,
# so that a persistent block takes a second one.
SIMULATED_WAVE = 3


@dataclass(frozen=True)
class GeneratedKernel(ABC):
    """A candidate of a search. It prints its own CUDA, and lists the subjects to prove.

    The source depends on the problem's dtype and operation, but not on its sizes. Those are kernel
    arguments, so the PTX that is simulated on a `reduced` problem is the PTX that ships.
    """

    template: ClassVar[str]
    """The stem of a `.cu.j2` file in the folder of the subclass's module."""

    problem: Problem
    config: Any
    arch: Arch

    @property
    @abstractmethod
    def name(self) -> str:
        """The stem of the kernel's files, which is different for each config."""

    @property
    @abstractmethod
    def tiling(self) -> tuple[int, ...]:
        """The tile shape and split factors. The tuner spreads its trials over distinct tilings."""

    @property
    def threads(self) -> int:
        return int(self.config.threads)

    @property
    @abstractmethod
    def registers(self) -> int:
        """An estimate of the registers per thread, for use before the kernel is compiled."""

    @property
    def buffers(self) -> Sequence[Storage]:
        """The buffers in dynamic shared memory."""
        return ()

    @property
    @abstractmethod
    def device_functions(self) -> Sequence[DeviceFunction]:
        """The functions through which the template reaches memory, in the order of printing."""

    def config_error(self) -> str | None:
        """Says why the config's fields are inconsistent with each other, if they are."""
        return None

    def size_mismatch(self) -> str | None:
        """Says why the config cannot handle the problem's sizes, if it cannot."""
        return None

    @abstractmethod
    def reduced(self) -> Self:
        """Returns this kernel on a small problem that still has several blocks and iterations."""

    @abstractmethod
    def stretched(self) -> Sequence[Self]:
        """Returns this kernel on thin problems that test offsets past `FAR_OFFSET` in every array.

        Only their last blocks are simulated, so a large grid costs nothing.
        """

    def small_problems(self) -> Sequence[Self]:
        """Returns this kernel on each problem whose whole grid is simulated."""
        return (self.reduced(),)

    def last_blocks(self, call: KernelCall) -> Set[int]:
        """Returns the blocks of a launch that produce the output's `LAST_RESULTS`."""
        return set(range(call.grid)[-LAST_RESULTS:])

    @abstractmethod
    def calls(self, resident_blocks: int) -> tuple[KernelCall, ...]:
        """Returns the launches, for a GPU on which one wave of the first has `resident_blocks`."""

    def access_repeats(self, name: str) -> Fraction | int:
        """Says how often the launches run through a shared access's whole iteration domain."""
        raise NotImplementedError(name)

    def effective_config(self, device: Device) -> Any:
        """Returns one config for all those that behave alike on this problem and device."""
        return self.config

    def broken_limit(self) -> str | None:
        """Says why the kernel cannot be built for its architecture, if it cannot."""
        if error := self.config_error():
            return error
        if self.registers > max_registers(self.threads):
            return "too many registers"
        fits = self.least_shared_bytes <= self.arch.shared_bytes
        return None if fits else "too much shared memory"

    @property
    def least_shared_bytes(self) -> int:
        """A lower bound on `shared_bytes`, for use before the swizzles have been searched for."""
        return self.shared_bytes

    @property
    def coexisting(self) -> Sequence[Storage]:
        """The buffers that are live at the same time, and so must be disjoint."""
        return self.buffers

    @property
    def least_registers(self) -> int:
        """The registers per thread that ptxas must allocate, or setmaxnreg would never return."""
        return 0

    @property
    def roundings(self) -> int:
        """The most additions that one term goes through, which bounds an inexact sum's error."""
        return 0

    @property
    def has_fixed_sizes(self) -> bool:
        """Whether the sizes are in the source after all, so that `reduced` must be recompiled."""
        return False

    @property
    def workspace(self) -> DenseTensor | None:
        """The scratch array through which one launch passes results to the next, if any."""
        return None

    def plan(self, resident_blocks: int) -> LaunchPlan:
        problem, calls = self.problem, self.calls(resident_blocks)
        operands = problem.inputs, problem.output
        return LaunchPlan(
            *operands, calls, self.workspace, problem.reads_output, align_bytes=self.align_bytes
        )

    @property
    def align_bytes(self) -> int:
        """What every array's address must be a multiple of, for the proofs of alignment to hold."""
        transfers = (x for x in self.device_functions if isinstance(x, GlobalTransfer))
        return max([ALIGN_BYTES, *(x.width_bytes for x in transfers)])

    @cached_property
    def shared_bytes(self) -> int:
        return max(map(end_bytes, self.buffers), default=0)

    @property
    def subjects(self) -> tuple[Subject, ...]:
        """What the prover must prove: every access and every buffer, each buffer first."""
        own = (x for function in self.device_functions for x in function.subjects)
        found = (y for x in own for y in ((x.storage, x) if isinstance(x, Access) else (x,)))
        members = {x.name: replace(x, pool=x.buffer.scope) for x in self.coexisting}
        pooled = {
            x.name: replace(x, neighbours=tuple(y for y in pool if y is not x))
            for pool in by_pool(members).values()
            for x in pool
            if len(pool) > 1
        }
        unique = dict.fromkeys(found)
        # A buffer in a pool has the claim that it overlaps none of its neighbours.
        storages = {x.name: x for x in unique if isinstance(x, Storage)} | pooled
        return tuple(with_storages(x, storages) for x in unique)

    @property
    def shared_accesses(self) -> list[Access]:
        return [x for x in self.subjects if isinstance(x, Access) and x.buffer.scope == "shared"]

    def wavefronts(self, blocks: int = 0) -> int:
        """Counts the shared-memory wavefronts of all launches. The simulator must find as many.

        `blocks` is the first launch's grid, which matters if each block has a prologue.
        """
        costs = {x.name: total_cost(x, self.arch)[0] for x in self.shared_accesses}
        return int(sum(self.access_repeats(name) * cost for name, cost in costs.items()))

    def source(self) -> str:
        folder, dtype = Path(inspect.getfile(type(self))).parent, self.problem.dtype
        return render(self.template, folder, kernel=self, config=self.config, dtype=dtype)

    def spec(self) -> str:
        """Prints the `subjects` as a spec, with which users can repeat the proofs."""
        comment = (
            f"Generated by layoutsmt: the claims about {self.name}.cu\n"
            "A shared buffer's base counts from the start of dynamic shared memory."
        )
        return to_toml(Spec(Setting(self.arch), self.subjects), comment)
