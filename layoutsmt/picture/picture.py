"""`Picture`, which `show` returns, and which draws itself in each format."""

import os
from dataclasses import dataclass
from html import escape
from pathlib import Path

from click import unstyle

from layoutsmt.errors import LayoutError
from layoutsmt.files import write_whole
from layoutsmt.picture.as_html import to_html
from layoutsmt.picture.as_svg import to_svg
from layoutsmt.picture.as_text import grid_lines, to_text
from layoutsmt.picture.compose import Size, compose
from layoutsmt.picture.focus import Focus
from layoutsmt.text import quote

_IMAGE = Size(rows=128, columns=128)
_TEXT_ROWS = 64
_TEXT_COLUMNS = (64, 48, 32, 24, 16, 8, 4, 2)
_PAGE_STEPS = 256


@dataclass(frozen=True, slots=True, repr=False)
class Picture:
    """Prints as text, and displays itself in Jupyter."""

    _focus: Focus

    def text(self, *, colour: bool = False, width: int | None = None) -> str:
        """Draws for a terminal, and crops the columns that do not fit `width` characters."""
        for columns in _TEXT_COLUMNS:
            scene = compose(self._focus, Size(_TEXT_ROWS, columns))
            # The first line is the headings', which has no colour and lacks only a last sign.
            if width is None or len(next(grid_lines(scene))) < width:
                break
        drawn = to_text(scene, width)
        return drawn if colour else "\n".join(x.rstrip() for x in unstyle(drawn).split("\n"))

    def svg(self) -> str:
        return to_svg(compose(self._focus, _IMAGE))

    def html(self) -> str:
        return to_html(compose(self._focus, _IMAGE, _PAGE_STEPS))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes an image or a page, as the name ends in `.svg` or `.html`."""
        formats = {".svg": self.svg, ".html": self.html, ".htm": self.html}
        if not (draw := formats.get(Path(path).suffix.lower())):
            raise LayoutError(f"cannot tell the format of {quote(str(path))}; use .svg or .html")
        write_whole(Path(path), draw())

    def __repr__(self) -> str:
        return self.text()

    def _repr_svg_(self) -> str:
        return self.svg()

    def _repr_html_(self) -> str:
        if not self._focus.access:
            return f'<div style="max-height:680px;overflow:auto">{self.svg()}</div>'
        # A frame keeps the page's keys, ids and styles apart from the notebook's.
        frame = 'title="layoutsmt" sandbox="allow-scripts" style="width:100%;height:680px;border:0"'
        return f'<iframe {frame} srcdoc="{escape(self.html())}"></iframe>'
