"""`Kernel`: one configuration of one design, for one problem and architecture."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any, ClassVar, Self

from layoutsmt.claims.access.bank_conflicts import total_cost
from layoutsmt.claims.context import Setting
from layoutsmt.codegen.problem import Problem
from layoutsmt.codegen.render import render
from layoutsmt.codegen.shared_access import Part, end_bytes, pool
from layoutsmt.cuda.plan import Call, LaunchPlan, Tensor
from layoutsmt.frontends.toml.write import to_toml
from layoutsmt.hardware.arch import Arch
from layoutsmt.hardware.devices import Device, max_registers
from layoutsmt.ir.spec import Spec
from layoutsmt.ir.subjects import Access, Storage, Subject

# The first offset that 16 bits cannot hold.
FAR = 1 << 16
# So many of a stretched problem's last results are checked.
LAST_RESULTS = 3


@dataclass(frozen=True)
class Kernel(ABC):
    """The source depends on the problem's dtype and operation, but never on its sizes.

    Those are arguments, so the PTX that is checked on a `reduced` problem is the PTX that ships.
    """

    template: ClassVar[str]

    problem: Problem
    config: Any
    arch: Arch

    @property
    @abstractmethod
    def name(self) -> str:
        """The stem of its files, which tells the configurations of a design apart."""

    @property
    @abstractmethod
    def tiling(self) -> tuple[int, ...]:
        """How it shares out the work. Kernels with one tiling differ only in details."""

    @property
    @abstractmethod
    def threads(self) -> int: ...

    @property
    @abstractmethod
    def registers(self) -> int:
        """A guess at the registers per thread, for use before the compiler gives the number."""

    @property
    @abstractmethod
    def buffers(self) -> Sequence[Storage]:
        """What it keeps in shared memory."""

    @property
    @abstractmethod
    def parts(self) -> Sequence[Part]: ...

    @abstractmethod
    def flaw(self) -> str | None:
        """Why the configuration's own numbers do not fit together, if they do not."""

    @abstractmethod
    def size_mismatch(self) -> str | None:
        """Why it cannot take the problem's sizes, if it cannot."""

    @abstractmethod
    def reduced(self) -> Self:
        """The same kernel on a small problem that still has several blocks and wraps every loop."""

    @abstractmethod
    def stretched(self) -> Sequence[Self]:
        """The same kernel on thin problems whose last blocks are `FAR` into every array.

        Only those blocks are run, so their number costs nothing.
        """

    def small_problems(self) -> Sequence[Self]:
        """The same kernel on each problem that is run whole on the CPU."""
        return (self.reduced(),)

    def last_blocks(self, call: Call) -> Set[int]:
        """Enough of a launch's blocks to make the output's `LAST_RESULTS`."""
        return set(range(call.grid)[-LAST_RESULTS:])

    @abstractmethod
    def calls(self, resident_blocks: int) -> tuple[Call, ...]:
        """Its launches on a device that runs `resident_blocks` of the first one at once."""

    @abstractmethod
    def sweeps(self) -> Mapping[str, Fraction]:
        """How often a launch runs through the whole schedule of each shared access, by name."""

    def effective_config(self, device: Device) -> Hashable:
        """The same for two kernels whose differences do not matter to this problem and device."""
        config: Hashable = self.config
        return config

    def broken_limit(self) -> str | None:
        """Why it cannot be built for the architecture, if it cannot."""
        if flaw := self.flaw():
            return flaw
        if self.registers > max_registers(self.threads):
            return "too many registers"
        fits = self.least_shared_bytes <= self.arch.shared_bytes
        return None if fits else "too much shared memory"

    @property
    def least_shared_bytes(self) -> int:
        """A lower bound on `shared_bytes`, for use before its layouts have been found."""
        return self.shared_bytes

    @property
    def coexisting(self) -> Sequence[Storage]:
        """The buffers that hold data at the same time, and so must be disjoint."""
        return self.buffers

    @property
    def least_registers(self) -> int:
        """What the compiler must give each thread, or the kernel would wait for more for ever."""
        return 0

    @property
    def roundings(self) -> int:
        """The most additions that one term goes through, where a check's sums are not exact."""
        return 0

    @property
    def has_fixed_sizes(self) -> bool:
        """The exception: its sizes are in its source, so a `reduced` one is compiled afresh."""
        return False

    @property
    def workspace(self) -> Tensor | None:
        """What one launch leaves for the next."""
        return None

    def plan(self, resident_blocks: int) -> LaunchPlan:
        problem, calls = self.problem, self.calls(resident_blocks)
        return LaunchPlan(
            problem.inputs, problem.output, calls, self.workspace, problem.reads_output
        )

    @cached_property
    def shared_bytes(self) -> int:
        return max(map(end_bytes, self.buffers), default=0)

    @property
    def subjects(self) -> tuple[Subject, ...]:
        found = dict.fromkeys(subject for part in self.parts for subject in part.subjects)
        pooled = pool(self.coexisting)
        return tuple(_in_pool(subject, pooled) for subject in found)

    @property
    def shared_accesses(self) -> list[Access]:
        return [x for x in self.subjects if isinstance(x, Access) and x.buffer.scope == "shared"]

    def wavefronts(self) -> int:
        """The prover's count for all its launches, which a trace must reproduce."""
        sweeps = self.sweeps()
        return int(sum(sweeps[x.name] * total_cost(x, self.arch)[0] for x in self.shared_accesses))

    def source(self) -> str:
        return render(self.template, kernel=self, config=self.config, dtype=self.problem.dtype)

    def spec(self) -> str:
        comment = (
            f"Generated by layoutsmt: the claims about {self.name}.cu\n"
            "A shared buffer's base counts from the start of dynamic shared memory."
        )
        return to_toml(Spec(Setting(self.arch), self.subjects), comment)


def _in_pool(subject: Subject, pooled: Mapping[str, Storage]) -> Subject:
    if isinstance(subject, Access):
        return replace(subject, storage=pooled.get(subject.storage.name, subject.storage))
    return pooled.get(subject.name, subject) if isinstance(subject, Storage) else subject
