"""SVG's elements as text. They carry no CSS, which would leak into a notebook that embeds them."""

from html import escape
from typing import NamedTuple

MONOSPACE = "ui-monospace,Menlo,Consolas,'DejaVu Sans Mono',monospace"
# No font in `MONOSPACE` is wider, for each unit of its size.
CHAR_WIDTH = 0.61


class Drawing(NamedTuple):
    width: int
    height: int
    body: str


class Box(NamedTuple):
    x: int
    y: int
    width: int
    height: int

    @property
    def centre(self) -> int:
        return self.x + self.width // 2

    @property
    def path(self) -> str:
        return f"M{self.x} {self.y}h{self.width}v{self.height}h-{self.width}z"


def element(name: str, body: str = "", /, **attributes: object) -> str:
    """`body` is markup. In a name, underscores become hyphens and a trailing one is dropped."""
    pairs = ((key.rstrip("_").replace("_", "-"), escape(str(x))) for key, x in attributes.items())
    head = name + "".join(f' {key}="{value}"' for key, value in pairs)
    return f"<{head}>{body}</{name}>" if body else f"<{head}/>"


def text(words: str, x: int, y: int, **attributes: object) -> str:
    return element("text", escape(words, quote=False), x=x, y=y, **attributes)


def text_width(characters: int, font_size: int) -> int:
    return round(characters * font_size * CHAR_WIDTH)


def document(drawing: Drawing, **attributes: object) -> str:
    width, height, body = drawing
    return element(
        "svg",
        body,
        xmlns="http://www.w3.org/2000/svg",
        width=width,
        height=height,
        viewBox=f"0 0 {width} {height}",
        font_family=MONOSPACE,
        **attributes,
    )
