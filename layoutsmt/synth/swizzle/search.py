"""Finds a buffer's layout: with no extra memory if it can, and then with the least arithmetic.

A candidate is a skeleton with a remap on it. It *serves* an access whose bank conflicts it keeps
within the limit. `fix` searches with `LayoutFinder`, and generated kernels with `remap_for`.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import accumulate, combinations
from math import prod
from operator import mul

from layoutsmt.errors import LayoutError
from layoutsmt.hardware.arch import Arch
from layoutsmt.hardware.banks import BANK_BYTES
from layoutsmt.hardware.descriptors import CHUNK_BYTES
from layoutsmt.ir.spec import Setting
from layoutsmt.ir.subjects import Access
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.function import Layout
from layoutsmt.layout.indexing import constant
from layoutsmt.layout.tirx.layouts import TileLayout
from layoutsmt.solver.decide import UndecidedError
from layoutsmt.synth.swizzle import candidates
from layoutsmt.synth.swizzle.candidates import Padding, Remap, rising_extents
from layoutsmt.synth.swizzle.patterns import AccessPattern, Sample
from layoutsmt.synth.swizzle.xor import xor_maps

# Up to this many accesses, a clash is sought among all subsets of each size.
_MAX_EXACT_CLASH = 8


@dataclass(frozen=True, eq=False)
class _Base:
    """A skeleton, with the accesses whose vectors it keeps."""

    buffer: Buffer
    skeleton: TileLayout
    patterns: Mapping[str, AccessPattern]

    @cached_property
    def size(self) -> int:
        return prod(rising_extents(self.skeleton))

    @cached_property
    def is_dense(self) -> bool:
        return self.size == self.skeleton.size()

    @cached_property
    def unit_bytes(self) -> int:
        widths = (pattern.width_bytes for pattern in self.patterns.values())
        return max(self.buffer.dtype.bits // 8, *widths)

    @cached_property
    def line_bytes(self) -> int:
        return BANK_BYTES * max(pattern.rule.banks for pattern in self.patterns.values())

    def bytes_of(self, elements: int) -> int:
        return elements * self.buffer.dtype.bits // 8


@dataclass(frozen=True)
class LayoutCandidate:
    """A layout to try. `span` is the elements that it occupies, with any padding."""

    base: _Base
    remap: Remap

    @cached_property
    def span(self) -> int:
        return self.remap.span(self.base.size, self.base.buffer.dtype.bits, self.base.line_bytes)

    @property
    def family(self) -> str:
        if self.base.is_dense:
            return self.remap.family
        only_pads = self.remap.move is None or isinstance(self.remap.move, Padding)
        return "padding" if only_pads else f"padding and {self.remap.family}"

    @cached_property
    def layout(self) -> Layout:
        buffer = self.base.buffer
        return self.remap.on(self.base.skeleton, buffer.shape, buffer.dtype.bits)

    def serves(self, name: str) -> bool:
        pattern = self.base.patterns[name]
        return bool(pattern.cost(self.remap(pattern.offsets_bytes)).ways.max() <= pattern.max_ways)

    def wavefronts(self) -> int:
        costs = (x.cost(self.remap(x.offsets_bytes)) for x in self.base.patterns.values())
        return sum(int(cost.wavefronts.sum()) for cost in costs)


class LayoutFinder:
    """Searches for the layouts of one buffer.

    `accesses_under` gives the accesses to the buffer, and to its views, under another layout.
    `swizzle_bytes` and `atom_bytes` are the mode that TMA or a tensor core imposes. `is_legal` says
    whether the buffer's own claims allow a candidate.
    """

    def __init__(
        self,
        buffer: Buffer,
        accesses: Sequence[Access],
        accesses_under: Callable[[Layout], Sequence[Access]],
        setting: Setting,
        swizzle_bytes: int | None = None,
        is_legal: Callable[[LayoutCandidate], bool] = lambda _: True,
        atom_bytes: int = CHUNK_BYTES,
    ) -> None:
        self._buffer, self._setting = buffer, setting
        self._accesses_under = accesses_under
        self._swizzle_bytes, self._is_legal = swizzle_bytes, is_legal
        self._atom_bytes = atom_bytes if swizzle_bytes == 128 else CHUNK_BYTES
        # A vector keeps its dimension: along another it would be other elements.
        self._dims = {x.name: Sample(x, setting).vector_dimension() for x in accesses}
        shape = tuple(constant(extent, "each extent of a buffer to fix") for extent in buffer.shape)
        vector = 8 * max(access.bytes_per_lane for access in accesses)
        self._skeletons = candidates.skeletons(
            buffer, shape, setting.sample(), max(vector // buffer.dtype.bits, 1)
        )
        self._has_boxes = any(access.storage.tma for access in accesses)
        self._known: dict[TileLayout, _Base | None] = {}
        self._narrowed: dict[tuple[_Base, tuple[str, ...]], _Base] = {}
        self._has_given_up = False
        self.is_exhaustive = True

    def solutions(self, names: Collection[str] | None = None) -> Iterator[LayoutCandidate]:
        """Yields the layouts that serve these accesses, or all of them, in order of preference.

        They may break the vectors of any other access.
        """
        names = self._dims if names is None else names
        return self._serving(self._candidates(names, sparing=names or self._dims), names)

    def padded_solutions(self) -> Iterator[LayoutCandidate]:
        """Yields the layouts that serve every access by padding alone, the smallest first."""
        padded = (LayoutCandidate(base, x) for base in self._bases() for x in _paddings(base))
        return self._serving(sorted(padded, key=lambda candidate: candidate.span), self._dims)

    def _serving(
        self, found: Iterable[LayoutCandidate], names: Collection[str]
    ) -> Iterator[LayoutCandidate]:
        return (x for x in found if all(map(x.serves, names)) and self._is_legal(x))

    def keeps_vectors(self) -> bool:
        """Says whether any skeleton has every vector aligned and contiguous."""
        return any(self._bases())

    def clash(self) -> tuple[str, ...]:
        """Finds the fewest accesses that no layout serves together; past 8, an irreducible set."""
        names = list(self._dims)
        if len(names) > _MAX_EXACT_CLASH:
            for name in self._dims:
                if not any(self.solutions(rest := [x for x in names if x != name])):
                    names = rest
        sizes = range(len(names) if len(names) <= _MAX_EXACT_CLASH else 0)
        subsets = (subset for size in sizes for subset in combinations(names, size))
        return next((x for x in subsets if not any(self.solutions(x))), tuple(names))

    def compromises(self, clash: Collection[str]) -> Iterator[LayoutCandidate]:
        """Ranks layouts by total wavefronts. XOR maps leave out each clashing access in turn."""
        found = list(self._candidates((), sparing=self._dims))
        for name in clash:
            found += self._xor_maps([x for x in self._dims if x != name], self._bases())
        return filter(self._is_legal, sorted(found, key=lambda x: (x.wavefronts(), x.span)))

    def _candidates(
        self, names: Collection[str], sparing: Collection[str]
    ) -> Iterator[LayoutCandidate]:
        """Yields layouts that keep the vectors of `sparing`, with XOR maps solved for `names`."""
        bases, larger = [], []
        for base in self._bases(sparing):
            bases.append(base)
            for candidate in (LayoutCandidate(base, remap) for remap in self._swizzles(base)):
                if base.is_dense and candidate.span == base.size:
                    yield candidate
                else:
                    larger.append(candidate)
        yield from self._xor_maps(names, (base for base in bases if base.is_dense))
        # TMA's boxes are dense and start on a line of banks, which leaves nowhere to pad.
        if not self._swizzle_bytes and not self._has_boxes:
            larger += [LayoutCandidate(base, x) for base in bases for x in _paddings(base)]
        yield from sorted(larger, key=lambda candidate: candidate.span)
        yield from self._xor_maps(names, (base for base in bases if not base.is_dense))

    def _swizzles(self, base: _Base) -> Iterable[Remap]:
        if self._swizzle_bytes is not None:
            return [candidates.mode(self._swizzle_bytes, self._atom_bytes)]
        return candidates.swizzles(base.unit_bytes, base.bytes_of(base.size), base.line_bytes)

    def _xor_maps(
        self, names: Collection[str], bases: Iterable[_Base]
    ) -> Iterator[LayoutCandidate]:
        for base in bases if names and self._swizzle_bytes is None else ():
            unit_bytes = max(base.unit_bytes, BANK_BYTES)
            row, *outer = rising_extents(base.skeleton)
            while outer and base.bytes_of(row) % unit_bytes:
                row *= outer.pop(0)
            if base.bytes_of(row) % unit_bytes or not base.bytes_of(row):
                continue
            extents = [base.bytes_of(row) // unit_bytes, *outer]
            patterns = [base.patterns[name] for name in names]
            strict = [pattern for pattern in patterns if pattern.max_ways == 1]
            # A conflict that is tolerated gives no constraint on pairs, so it is met or ignored.
            for chosen in [patterns, strict][: 1 + (0 < len(strict) < len(patterns))]:
                # Each try takes z3's whole budget, and no failure can be proved any more.
                if self._has_given_up:
                    return
                try:
                    found = xor_maps(chosen, unit_bytes, extents, base.line_bytes)
                    yield from (LayoutCandidate(base, remap) for remap in found)
                except UndecidedError:
                    self._has_given_up, self.is_exhaustive = True, False
            self.is_exhaustive &= len(strict) == len(patterns)
            # The constraints take each unit of offsets to be a unit of banks.
            self.is_exhaustive &= not any((x.start_bytes % unit_bytes).any() for x in patterns)

    def _bases(self, names: Collection[str] | None = None) -> Iterator[_Base]:
        """Yields the bases that keep these accesses' vectors, or all, with only their patterns."""
        key = tuple(self._dims if names is None else names)
        for whole in self._every_base():
            if whole.patterns.keys() >= set(key):
                base = replace(whole, patterns={name: whole.patterns[name] for name in key})
                yield self._narrowed.setdefault((whole, key), base)

    def _every_base(self) -> Iterator[_Base]:
        """Builds each base when it is first needed, since the first usually serves."""
        yield from filter(None, list(self._known.values()))
        for skeleton in self._skeletons:
            if (key := skeleton.canonicalize()) not in self._known:
                self._known[key] = self._base(skeleton)
                yield from filter(None, [self._known[key]])

    def _base(self, skeleton: TileLayout) -> _Base | None:
        with suppress(LayoutError):  # A view may not exist on this skeleton.
            accesses = self._accesses_under(skeleton)
            found = (Sample(x, self._setting).pattern(self._dims[x.name]) for x in accesses)
            return _Base(self._buffer, skeleton, {x.name: x for x in found if x})
        return None


def _paddings(base: _Base) -> Iterator[Remap]:
    """Pads after each row or plane, and after each power-of-two number of lines.

    A whole line of padding would change no bank.
    """
    size_bytes = base.bytes_of(base.size)
    pitches = map(base.bytes_of, accumulate(rising_extents(base.skeleton), mul))
    lines = (base.line_bytes << bits for bits in range(size_bytes.bit_length()))
    unit = base.unit_bytes
    periods = [
        x // unit for x in dict.fromkeys([*pitches, *lines]) if 0 < x < size_bytes and not x % unit
    ]
    pads = range(1, base.line_bytes // unit)
    return (Remap("padding", unit, Padding(period, pad)) for period in periods for pad in pads)


@cache
def remap_for(
    accesses: tuple[Access, ...], arch: Arch, *, by_padding: bool = False
) -> Remap | None:
    """Finds the remap that `fix` would put on the dense, row-major tile of all these accesses.

    The order of its dimensions is kept, so the remap also suits pipeline stages of such tiles.
    """
    tile = accesses[0].buffer
    assert isinstance(tile.layout, TileLayout)
    own = tile.layout.canonicalize()

    def accesses_under(layout: Layout) -> tuple[Access, ...]:
        if not isinstance(layout, TileLayout) or layout.canonicalize() != own:
            raise LayoutError("a kernel's tile is row-major")
        return accesses

    finder = LayoutFinder(tile, accesses, accesses_under, Setting(arch))
    found = finder.padded_solutions() if by_padding else finder.solutions()
    return next((candidate.remap for candidate in found), None)
