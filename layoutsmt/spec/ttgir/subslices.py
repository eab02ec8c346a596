"""What the operations that make a memdesc say about it, beyond its type.

A value may pass through loops and transposes before it is used. Neither changes its outline, so
what holds for one memdesc is taken to hold for all with that outline.
"""

from layoutsmt.notation.triton.syntax import Type
from layoutsmt.spec.ttgir.scan import Module, Operation

Outline = tuple[str, tuple[int, ...]]

_CUTS = ("ttg.memdesc_subslice", "ttg.memdesc_subview")


def outline(found: Type, whole: bool = False) -> Outline:
    """The element and the extents in any order: its own, or those of the tile it is cut from."""
    shape = (whole and found.allocation[-len(found.shape) :]) or found.shape
    return found.element, tuple(sorted(extent for extent in shape if extent > 1))


def staged_tiles(module: Module) -> set[Outline]:
    """Of the tiles that are taken from an allocation with stages."""
    picks = [x for x in module.operations if x.name in ("ttg.memdesc_index", *_CUTS) and x.types]
    staged = (x.types[-1] for x in picks if len(x.types[-1].shape) < len(x.types[0].shape))
    return {outline(found, whole=True) for found in staged}


def lost_parts(module: Module) -> set[Outline]:
    """Of the subslices that may not start at a multiple of their shape, or that omit the tile's."""
    cuts = [x for x in module.operations if x.name in _CUTS and len(x.types) > 1]
    return {outline(cut.types[-1]) for cut in cuts if not _is_placed(cut)}


def _is_placed(cut: Operation) -> bool:
    source, part = cut.types[0], cut.types[-1]
    rank, words = len(part.shape), cut.after("[")
    if source.shape[-rank:] == part.shape:
        return True
    offsets = words[: words.index("]") : 2][-rank:] if "]" in words else ()
    if not part.allocation or len(offsets) != rank:
        return False
    return all(
        x.isascii() and x.isdigit() and len(x) < 20 and int(x) in range(0, whole, max(extent, 1))
        for x, extent, whole in zip(offsets, part.shape, source.shape[-rank:], strict=False)
    )
