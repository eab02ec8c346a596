"""A scene as one SVG image, at its first instruction."""

import textwrap
from collections.abc import Iterator
from html import escape

from layoutsmt.picture.scene import ALARM, FAINT_INK, INK, PAPER, Scene, step_summary
from layoutsmt.picture.shapes import CHAR_WIDTH, Drawing, document, element, text
from layoutsmt.picture.svg_banks import wavefront_chart
from layoutsmt.picture.svg_tile import Tile

_PADDING, _SPACE, _MIN_WIDTH, _MAX_PROSE_WIDTH = 14, 8, 560, 900


def to_svg(scene: Scene) -> str:
    step, tile = scene.first_step, Tile(scene)
    grid = tile.drawing(tile.overlay(step))
    charts = [wavefront_chart(step, scene.banks)] if step and step.phases else []
    width = max(_MIN_WIDTH, *(x.width for x in (grid, *charts)))

    blocks = [_prose(scene.title, width, 13, fill=INK, font_weight="bold")]
    for verdict, words in scene.claims:
        fill = ALARM if verdict == "refuted" else FAINT_INK
        blocks.append(_prose(f"{verdict} {words}", width, 11, fill=fill))
    blocks.append(grid)
    if step:
        blocks.append(_prose(step_summary(scene, step), width, 11, fill=INK, font_weight="bold"))
    blocks += [*charts, _prose(" ".join(legend(scene)), width, 10, fill=FAINT_INK)]

    parts, top = [], _PADDING
    for block in blocks:
        parts.append(element("g", block.body, transform=f"translate({_PADDING} {top})"))
        top += block.height + _SPACE
    # With paper of its own, the picture is also readable on a dark page.
    paper = element("rect", width="100%", height="100%", fill=PAPER)
    body = "\n".join([element("title", escape(scene.title)), paper, *parts])
    return document(Drawing(width + 2 * _PADDING, top + _SPACE, body), role="img") + "\n"


def legend(scene: Scene) -> Iterator[str]:
    yield from scene.notes
    if any(step.phases for step in scene.steps):
        yield "A tag such as a3 is where lane 3 of phase a starts; + means more lanes."
        yield "Each row of the bank chart is a wavefront, with the lanes that it serves."
    elif scene.steps:
        yield "A tag is the lane that starts there; + means more lanes."
    if scene.marks_in(scene.first_step):
        yield "A thick frame and ! mark the witness."


def _prose(words: str, width: int, size: int, **attributes: object) -> Drawing:
    characters = int(min(width, _MAX_PROSE_WIDTH) / (size * CHAR_WIDTH))
    lines = textwrap.wrap(words, characters, break_on_hyphens=False)
    pitch = size + 4
    body = "".join(text(line, 0, size + i * pitch) for i, line in enumerate(lines))
    return Drawing(width, len(lines) * pitch, element("g", body, font_size=size, **attributes))
