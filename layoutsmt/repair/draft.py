"""One case of a spec, as `fix` changes its layouts."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from layoutsmt.claims.permute.given import instructions
from layoutsmt.claims.prover import Prover
from layoutsmt.expr.tree import Int, index
from layoutsmt.frontends.toml.write import written_steps
from layoutsmt.hardware.banks import Cost
from layoutsmt.ir.finding import Finding
from layoutsmt.ir.pools import with_buffer
from layoutsmt.ir.spec import Spec
from layoutsmt.ir.subjects import (
    Access,
    MatrixDescriptor,
    Permute,
    Storage,
    Subject,
    Tma,
    TmemCopy,
    label,
    storages_of,
)
from layoutsmt.ir.validate import validate
from layoutsmt.layout.axis import MEMORY
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.function import Layout
from layoutsmt.notation.objects import with_text
from layoutsmt.notation.printing import Rewriting, coordinate_names, offset_of, rewritten
from layoutsmt.synth.permute import with_schedules
from layoutsmt.synth.swizzle.patterns import Sample


@dataclass(frozen=True)
class Draft:
    """A spec, with the `texts` of its shared layouts and the `params` that a lambda must avoid.

    The drafts of one spec share a `prover`, which remembers the subjects that do not change.
    """

    spec: Spec
    prover: Prover
    texts: Mapping[str, Rewriting]
    params: set[str]

    @cached_property
    def storages(self) -> dict[str, Storage]:
        return self.spec.storages

    @cached_property
    def subjects(self) -> tuple[Subject, ...]:
        """The subjects, with a schedule for each permute. Raises if one can have none."""
        return with_schedules(self.spec).subjects

    def with_storage(self, storage: Storage) -> Draft:
        """Replaces a buffer. Raises if a view or a pool cannot follow, or the spec is invalid."""
        validate(spec := with_buffer(self.spec, storage))
        return replace(self, spec=spec)

    def accesses_under(self, name: str, layout: Layout) -> list[Access]:
        old = self.storages[name]
        buffer = replace(old.buffer, layout=layout, swizzles_address=False, inherited=None)
        return self.with_storage(replace(old, buffer=buffer, printed_address=None)).accesses(name)

    def with_layout(self, name: str, layout: Layout, swizzles_address: bool) -> Draft:
        """Takes the layout as its text says it, since that text is what the user gets.

        Text can differ from the IR: a lambda has its own span, and steps that can overflow.
        """
        old, swizzles_address = self.storages[name], swizzles_address and bool(layout.swizzle)
        buffer = replace(old.buffer, layout=layout, swizzles_address=swizzles_address)
        new = rewritten(buffer, self.texts[name].text, self.coordinates(name))
        draft = self.with_storage(
            replace(old, buffer=with_text(buffer, new.text), printed_address=None)
        )
        return replace(draft, texts={**self.texts, name: new})

    def with_addresses(self, name: str) -> Draft:
        """Makes each `address` beside an `at` the offset that the buffer's layout gives."""

        def updated(x: Subject) -> Subject:
            if not (isinstance(x, Access) and x.storage.owner == name and x.address is not None):
                return x
            address = (x.bit_address - 8 * x.buffer.base) // x.buffer.dtype.bits
            return replace(x, address=address, address_steps=written_steps([address]))

        subjects = tuple(map(updated, self.spec.subjects))
        return replace(self, spec=replace(self.spec, subjects=subjects))

    def coordinates(self, name: str) -> list[str]:
        """Returns names for the coordinates of the buffer's lambda."""
        rank = len(self.storages[name].buffer.shape)
        return coordinate_names(self.texts[name].text, rank, self.params)

    def addressed(self, name: str) -> dict[str, Int]:
        """Returns the `address` of each access to the buffer or its views that has one."""
        own = (x for x in self.spec.subjects if isinstance(x, Access) and x.storage.owner == name)
        return {x.name: x.address for x in own if x.address is not None}

    def readers(self, name: str) -> dict[str, Tma | MatrixDescriptor | TmemCopy]:
        """Returns what reaches the buffer or its views through a swizzle mode, by its key."""
        found: dict[str, Tma | MatrixDescriptor | TmemCopy] = {}
        for x in self.spec.subjects:
            if isinstance(x, Storage) and x.owner == name:
                own = {"tma": x.tma, "wgmma": x.wgmma, "umma": x.umma}
                found |= {key: reader for key, reader in own.items() if reader}
            elif isinstance(x, TmemCopy) and x.src.owner == name:
                found["tcgen05.cp"] = x
        return found

    def accesses(self, name: str) -> list[Access]:
        """Returns the accesses to the buffer and its views, each named as a report names it."""
        return [replace(access, name=title) for title, access in self._accesses(name)]

    def access_findings(self, name: str) -> Iterator[tuple[str, Finding]]:
        """Proves each of `accesses`, since a permute's claims do not say which side is at fault."""
        for title, access in self._accesses(name):
            yield from ((title, finding) for finding in self.prover.findings(access))

    def _accesses(self, name: str) -> Iterator[tuple[str, Access]]:
        for x in self.spec.subjects:
            if isinstance(x, Access) and x.storage.owner == name:
                yield label(x), x
            elif isinstance(x, Permute):
                sides = zip(("loads", "stores"), instructions(x), strict=True)
                yield from (
                    (f"{label(x)} {side}", a) for side, a in sides if a.storage.owner == name
                )

    def findings(self, name: str) -> Iterator[tuple[Subject, Finding]]:
        """Proves every subject that the buffer's layout can affect."""
        for subject in self.subjects:
            if any(map(self.storages[name].shares_memory, storages_of(subject))):
                yield from ((subject, finding) for finding in self.prover.findings(subject))

    def costs(self, name: str) -> dict[str, Cost | None]:
        """Counts the wavefronts of each of `accesses`. None means that its vectors are illegal."""
        patterns = {x.name: Sample(x, self.spec.setting).pattern() for x in self.accesses(name)}
        return {title: x.cost() if x else None for title, x in patterns.items()}

    def span(self, name: str) -> int:
        return self.spec.setting.sample()(self.storages[name].buffer.layout.span())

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
    if buffer.align and 8 * buffer.align < buffer.address_period_bits:
        return None
    start = 8 * buffer.base // buffer.dtype.bits + buffer.elem_offset
    phase = start % buffer.swizzle.size()
    return phase if isinstance(phase, int) else None
