"""Finds a printed TiledCopy among the lines that are pasted with it."""

import re

from layoutsmt.errors import LayoutError

# Each label as C++ prints it, or as the DSL does.
_TILER = r"tiler[_ ]mn ?:"
_LAYOUT = r"(?:tiledlayout_tv|tv layout tiled) ?:"
_NEXT = rf"(?={_TILER}|{_LAYOUT}|copy[_ ]atom|thrid ?:|$)"


def thread_value_text(line: str) -> str | None:
    """The copy as `tv(LAYOUT, TILER)`, or None if the text has none."""
    tilers, layouts = (
        re.findall(f"{label}(.*?){_NEXT}", line, re.IGNORECASE) for label in (_TILER, _LAYOUT)
    )
    if not tilers and not layouts:
        return None
    if len(tilers) != 1 or len(layouts) != 1:
        raise LayoutError("paste one TiledCopy, with both its Tiler_MN and its TiledLayout_TV")
    return f"tv({layouts[0].strip()}, {tilers[0].strip()})"
