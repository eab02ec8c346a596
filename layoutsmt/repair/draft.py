"""One case of a spec, as `fix` changes its layouts."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from layoutsmt.claims.context import Finding
from layoutsmt.claims.permute.given import instructions
from layoutsmt.claims.prover import Prover
from layoutsmt.expr.tree import Int, index
from layoutsmt.hardware.banks import Cost
from layoutsmt.ir.pools import with_buffer
from layoutsmt.ir.spec import Spec
from layoutsmt.ir.subjects import Access, Permute, Storage, Subject, label, storages_of
from layoutsmt.ir.validate import validate
from layoutsmt.layout.axis import MEMORY
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.function import Layout
from layoutsmt.notation.printing import offset_of
from layoutsmt.solver.decide import find
from layoutsmt.solver.model import Model
from layoutsmt.synth.permute import with_schedules
from layoutsmt.synth.swizzle.patterns import Sample


@dataclass(frozen=True)
class Draft:
    """The drafts of one spec share a `prover`, which remembers the subjects that do not change."""

    spec: Spec
    prover: Prover

    @cached_property
    def storages(self) -> dict[str, Storage]:
        return self.spec.storages

    @cached_property
    def subjects(self) -> tuple[Subject, ...]:
        """The subjects, with a schedule for each permute. Raises if one can have none."""
        return with_schedules(self.spec).subjects

    @cached_property
    def sample(self) -> Model:
        """The least values of the symbols that `assume` allows."""
        return find(self.spec.setting.given).model or Model({})

    def with_storage(self, storage: Storage) -> Draft:
        """Raises `LayoutError` if a view or a pool cannot follow, or the spec is then invalid."""
        validate(spec := with_buffer(self.spec, storage))
        return Draft(spec, self.prover)

    def with_layout(self, name: str, layout: Layout, swizzles_address: bool = False) -> Draft:
        old = self.storages[name]
        buffer = replace(old.buffer, layout=layout, swizzles_address=False, inherited=None)
        buffer = replace(buffer, swizzles_address=swizzles_address and bool(buffer.swizzle))
        return self.with_storage(replace(old, buffer=buffer, printed_address=None))

    def with_addresses(self, name: str) -> Draft:
        """Makes each `address` beside an `at` the offset that the buffer's layout gives."""

        def updated(x: Subject) -> Subject:
            if not (isinstance(x, Access) and x.storage.owner == name and x.address is not None):
                return x
            address = (x.bit_address - 8 * x.buffer.base) // x.buffer.dtype.bits
            return replace(x, address=address, address_steps=())

        subjects = tuple(map(updated, self.spec.subjects))
        return Draft(replace(self.spec, subjects=subjects), self.prover)

    def addressed(self, name: str) -> dict[str, Int]:
        """Returns the `address` of each access to the buffer or its views that has one."""
        own = (x for x in self.spec.subjects if isinstance(x, Access) and x.storage.owner == name)
        return {x.name: x.address for x in own if x.address is not None}

    def accesses(self, name: str) -> list[Access]:
        """Returns the accesses to the buffer and its views, each named as a report names it."""
        return [replace(access, name=title) for title, access in self._accesses(name)]

    def access_findings(self, name: str) -> Iterator[tuple[str, Finding]]:
        """Proves each of `accesses`, since a permute's claims do not say which side is at fault."""
        for title, access in self._accesses(name):
            yield from ((title, finding) for finding in self.prover.findings(access))

    def _accesses(self, name: str) -> list[tuple[str, Access]]:
        found: list[tuple[str, Access]] = []
        for x in self.spec.subjects:
            if isinstance(x, Access):
                found.append((label(x), x))
            elif isinstance(x, Permute):
                found += zip(
                    (f"{label(x)} loads", f"{label(x)} stores"), instructions(x), strict=True
                )
        return [(title, access) for title, access in found if access.storage.owner == name]

    def findings(self, name: str) -> Iterator[tuple[Subject, Finding]]:
        """Proves every subject that the buffer's layout can affect."""
        for subject in self.subjects:
            if any(map(self.storages[name].shares_memory, storages_of(subject))):
                yield from ((subject, finding) for finding in self.prover.findings(subject))

    def costs(self, name: str) -> dict[str, Cost | None]:
        """Counts the wavefronts of each of `accesses`. None means that its vectors are illegal."""
        samples = {x.name: Sample(x, self.spec.setting) for x in self.accesses(name)}
        patterns = {title: x.pattern(x.vector_dimension()) for title, x in samples.items()}
        return {title: x.cost() if x else None for title, x in patterns.items()}

    def span(self, name: str) -> int:
        return self.sample(self.storages[name].buffer.layout.span())

    def offset(self, name: str, coordinates: list[str]) -> Int:
        """Returns an element's offset. A swizzle of addresses is taken at the buffer's start."""
        buffer = self.storages[name].buffer
        if not (buffer.swizzle and (start := swizzle_phase(buffer))):
            return offset_of(buffer, coordinates)
        at = tuple(map(index, coordinates, buffer.shape))
        swizzled: Int = buffer.swizzle(start + buffer.unswizzled_point(at).get(MEMORY, 0))
        return swizzled - start


def swizzle_phase(buffer: Buffer) -> int | None:
    """Returns how many elements into its swizzle's period a buffer starts, if that is known."""
    if not (buffer.swizzles_address and buffer.swizzle):
        return 0
    if buffer.align and 8 * buffer.align < buffer.swizzle.size() * buffer.dtype.bits:
        return None
    start = 8 * buffer.base // buffer.dtype.bits + buffer.elem_offset
    phase = start % buffer.swizzle.size()
    return phase if isinstance(phase, int) else None
