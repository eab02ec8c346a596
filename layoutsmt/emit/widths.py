"""Says at which widths ptxas assembles each access, so that a new layout keeps its vectors."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from layoutsmt.lift.kernel import Access
from layoutsmt.poly.terms import Poly
from layoutsmt.tracing.launch import Finished, narrowed_widths


class Widths:
    """Takes the trace's word for the `accesses` that ran, and reads the SASS for the others."""

    def __init__(self, finished: Finished, accesses: Sequence[Access]) -> None:
        self._finished, self._accesses, trace = finished, accesses, finished.trace
        self._merges = {part.site.line: x for x in trace.merges for part in x.parts}
        self._ran = finished.banked_lines | self._merges.keys()

    def merged(self, access: Access) -> tuple[Access, bool] | None:
        """Returns the vector that the access may become part of, and whether it surely does."""
        if merge := self._merges.get(access.line):
            return access.widened(merge.width_bytes), merge.is_assembled
        if access.line in self._ran or access.bank_kind not in ("ld", "st"):
            return None
        own = self._sass[access.line, access.bank_kind]
        if (widest := max(own, default=0)) > access.size_bytes.constant:
            return access.widened(widest), len(own) == 1
        # One part of a merged instruction has its line, and the others have no instruction.
        vectors = (access.widened(x) for x in (16, 8, 4, 2) if x > access.size_bytes.constant)
        return next(((x, True) for x in vectors if not own and _place(x) in self._vectors), None)

    def pieces(self, access: Access) -> Iterator[Access]:
        """Yields what is left of a load whose unused elements ptxas drops."""
        if access.line not in self._ran and access.bank_kind == "ld":
            # The pieces of one vector differ only by a rotation of the banks.
            narrow = narrowed_widths(self._sass[access.line, "ld"], access.size_bytes.constant)
            yield from (replace(access, size_bytes=Poly.of(x)) for x in narrow)
        for site in (x.site for x in self._finished.trace.instructions if x.site.is_resized):
            if site.line == access.line and site.width_bytes < access.size_bytes.constant:
                whole = replace(site, width_bytes=access.size_bytes.constant)
                for at in whole.used_offsets(site.width_bytes):
                    size = Poly.of(site.width_bytes)
                    yield replace(access, offset=access.offset + at, size_bytes=size)

    @cached_property
    def _sass(self) -> dict[tuple[int, str | None], set[int]]:
        return self._finished.sass_widths()

    @cached_property
    def _vectors(self) -> set[object]:
        widths = ((x, width) for x in self._accesses for width in self._sass[x.line, x.bank_kind])
        return {_place(x.widened(width)) for x, width in widths if width > x.size_bytes.hi}


def _place(access: Access) -> object:
    return access.array, access.bank_kind, access.offset, access.size_bytes
