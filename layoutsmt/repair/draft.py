"""A spec with no sweep, as it is being changed."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from layoutsmt.claims.context import Finding
from layoutsmt.claims.permute.given import instructions
from layoutsmt.claims.prover import Prover, storages_of
from layoutsmt.errors import LayoutError
from layoutsmt.expr.printing import to_python
from layoutsmt.expr.tree import Int, index
from layoutsmt.frontends.toml.edit import Edits, edited, keys_of
from layoutsmt.frontends.toml.read import read_specs
from layoutsmt.frontends.toml.table import plain_key
from layoutsmt.ir.spec import Spec
from layoutsmt.ir.subjects import Access, Permute, Storage, Subject, label
from layoutsmt.layout.axis import MEMORY
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.tirx.iters import S
from layoutsmt.layout.tirx.layouts import TileLayout
from layoutsmt.notation.objects import layout_text
from layoutsmt.notation.printing import Rewriting, coordinate_names, offset_of, rewritten
from layoutsmt.solver.decide import find
from layoutsmt.solver.model import Model


@dataclass(frozen=True)
class Draft:
    """`edits` lead to it from the user's spec. Drafts of one spec share their `prover`."""

    tables: Mapping[str, Any]
    spec: Spec
    prover: Prover
    edits: Edits

    @cached_property
    def storages(self) -> dict[str, Storage]:
        return {each.name: each for each in self.spec.subjects if isinstance(each, Storage)}

    def accesses(self, name: str) -> list[Access]:
        """Those to the buffer and its views, under their subjects' labels."""
        found = []
        for subject in self.spec.subjects:
            if isinstance(subject, Access):
                found.append(replace(subject, name=label(subject)))
            elif isinstance(subject, Permute):
                found += _sides(subject)
        return [access for access in found if access.storage.owner == name]

    def access_findings(self, name: str) -> Iterator[tuple[str, Finding]]:
        """On those of `accesses`. A permute's own claims do not say which side is at fault."""
        for subject in self.spec.subjects:
            if isinstance(subject, Access | Permute):
                for access in [subject] if isinstance(subject, Access) else _sides(subject):
                    if access.storage.owner == name:
                        title = label(subject) if access is subject else access.name
                        yield from ((title, x) for x in self.prover.findings(access))

    @cached_property
    def sample(self) -> Model:
        """The least values of the symbols that `assume` allows."""
        return find(self.spec.setting.given).model or Model({})

    def span(self, name: str) -> int:
        return self.sample(self.storages[name].buffer.layout.span())

    def offset(self, name: str, names: list[str]) -> Int:
        """In elements. A swizzle of addresses is taken at the buffer's start, if that is known."""
        buffer = self.storages[name].buffer
        if not (start := self.swizzle_phase(name)):
            return offset_of(buffer, names)
        assert buffer.swizzle
        at = tuple(map(index, names, buffer.shape))
        swizzled: Int = buffer.swizzle(start + buffer.unswizzled_point(at).get(MEMORY, 0))
        return swizzled - start

    def swizzle_phase(self, name: str) -> int | None:
        """Elements from the last repeat of its swizzle of addresses to its start, if known."""
        buffer = self.storages[name].buffer
        if not (buffer.swizzles_address and buffer.swizzle):
            return 0
        if buffer.align and 8 * buffer.align < buffer.swizzle.size() * buffer.dtype.bits:
            return None
        start = 8 * buffer.base // buffer.dtype.bits + buffer.elem_offset
        phase = start % buffer.swizzle.size()
        return phase if isinstance(phase, int) else None

    def findings(self, name: str) -> Iterator[tuple[Subject, Finding]]:
        """On everything that the buffer's layout can affect."""
        for subject in self.spec.subjects:
            if any(map(self.storages[name].shares_memory, storages_of(subject))):
                yield from ((subject, finding) for finding in self.prover.findings(subject))

    def with_edits(self, edits: Edits) -> Draft:
        tables = edited(self.tables, edits)
        (spec,) = read_specs(tables)
        return Draft(tables, spec, self.prover, {**self.edits, **edits})

    def with_buffer(self, name: str, buffer: Buffer) -> Draft:
        return self.with_layout(name, rewritten(buffer, self.text(name), self.names(name)))

    def with_layout(self, name: str, layout: Rewriting) -> Draft:
        old, keys = self.storages[name].buffer, keys_of(self.tables, "buffer", name)
        changes = {"layout": layout.text, "swizzle_units": None}
        # What only the old text said needs a key now.
        stated: dict[str, Any] = {"dtype": old.dtype.name}
        stated |= {} if layout.has_own_shape else {"shape": list(old.shape)}
        if keys.keys().isdisjoint(("base", "align", "after")):
            stated |= {"base": old.base or None, "align": old.align}
        changes |= {key: value for key, value in stated.items() if value and key not in keys}
        return self.with_edits({("buffer", name, key): value for key, value in changes.items()})

    def with_addresses(self, name: str) -> Draft:
        """Each `address` beside an `at` becomes the new layout's offset."""
        edits: Edits = {
            ("access", x.name, "address"): to_python(
                (x.bit_address - 8 * x.buffer.base) // x.buffer.dtype.bits
            )
            for x in self.spec.subjects
            if isinstance(x, Access) and x.storage.owner == name and x.address is not None
        }
        return self.with_edits(edits) if edits else self

    def text(self, name: str) -> str:
        written = keys_of(self.tables, "buffer", name)["layout"]
        return written if isinstance(written, str) else layout_text(written)

    def names(self, name: str) -> list[str]:
        """For the coordinates of a lambda."""
        params = [
            x for key, table in self.tables.items() if plain_key(key) == "params" for x in table
        ]
        return coordinate_names(self.text(name), len(self.storages[name].buffer.shape), set(params))


def _sides(permute: Permute) -> list[Access]:
    sides = zip(instructions(permute), ("loads", "stores"), strict=True)
    return [replace(x, name=f"{label(permute)} {side}") for x, side in sides]


def require_fixable(draft: Draft, name: str) -> None:
    storage = draft.storages[name]
    if storage.overlap or storage.buffer.copies:
        raise LayoutError(f"{name} has replicas or overlaps, which a new layout would not keep")
    if raw := next((access for access in draft.accesses(name) if not access.at), None):
        raise LayoutError(f"{raw.name} has only an address, which no layout changes; give its `at`")
    if "?" in draft.text(name):
        try:
            draft.with_layout(name, Rewriting(repr(TileLayout(S[storage.buffer.shape])), False))
        except LayoutError as error:
            if lost := re.search(rf"'({re.escape(name)}_\d+)'", str(error)):
                raise LayoutError(
                    f"a new layout of {name} has no `?`, but the spec uses {lost[1]} elsewhere; "
                    "define it in [params]"
                ) from None
