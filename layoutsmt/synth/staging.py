"""Finds the layout of a tile that a generated kernel passes through shared memory."""

from functools import cache

from layoutsmt.errors import LayoutError
from layoutsmt.hardware.arch import Arch
from layoutsmt.layout.placement import Layout
from layoutsmt.layout.tile import TileLayout
from layoutsmt.prove.inquiry import Setting
from layoutsmt.prove.subjects import Access
from layoutsmt.synth.layouts import Finder
from layoutsmt.synth.remaps import Remap


@cache
def remap_for(
    accesses: tuple[Access, ...], arch: Arch, *, by_padding: bool = False
) -> Remap | None:
    """What `fix` would put on the dense, row-major tile that all of `accesses` are to.

    The order of its dimensions is kept, so the remap also suits a ring of such tiles.
    """
    tile = accesses[0].buffer
    assert isinstance(tile.layout, TileLayout)
    own = tile.layout.canonicalize()

    def accesses_under(layout: Layout) -> tuple[Access, ...]:
        if not isinstance(layout, TileLayout) or layout.canonicalize() != own:
            raise LayoutError("a kernel's tile is row-major")
        return accesses

    finder = Finder(tile, accesses, accesses_under, Setting(arch))
    found = finder.padded_solutions() if by_padding else finder.solutions()
    return next((candidate.remap for candidate in found), None)
