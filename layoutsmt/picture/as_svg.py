"""Draws a scene as SVG: the tile, an instruction laid over it, and a chart of its wavefronts.

The elements carry no CSS, which would leak into a notebook that embeds them.
"""

import textwrap
from collections.abc import Iterable, Iterator
from html import escape
from itertools import accumulate, groupby
from typing import NamedTuple

from layoutsmt.hardware.banks import BANKS, BankRequest
from layoutsmt.picture.scene import Heading, Lane, Phase, Scene, Spot, Step, colour, step_summary

INK = "#1b1f24"
_FAINT_INK = "#57606a"
_ALARM = "#a3001b"
_PAPER = "#ffffff"
_TRACK = "#f0f2f4"
_MONOSPACE = "ui-monospace,Menlo,Consolas,'DejaVu Sans Mono',monospace"
# A character's width per unit of font size, in the widest of those fonts.
_CHAR_WIDTH = 0.61
_PADDING, _SPACE, _MIN_IMAGE_WIDTH, _MAX_PROSE_WIDTH = 14, 8, 560, 900
_FONT, _TAG_FONT, _CHART_FONT = 10, 8, 9
# The tile's sizes, and then the chart's.
_LINE, _TAG_HEIGHT, _GAP, _EDGE, _MIN_WIDTH = 11, 9, 12, 3, 22
_MARGIN, _TOP, _ROW, _PHASE_GAP = 66, 16, 14, 6
_COLUMN, _NARROW_COLUMN = 17, 9


class Drawing(NamedTuple):
    width: int
    height: int
    body: str


class _Box(NamedTuple):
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


def to_svg(scene: Scene) -> str:
    """Draws the scene at its first instruction."""
    step, tile = scene.first_step, Tile(scene)
    grid = tile.drawing(tile.overlay(step))
    charts = [wavefront_chart(step, scene.banks)] if step and step.phases else []
    width = max(_MIN_IMAGE_WIDTH, *(x.width for x in (grid, *charts)))

    blocks = [_prose(scene.title, width, 13, fill=INK, font_weight="bold")]
    for verdict, words in scene.claims:
        fill = _ALARM if verdict == "refuted" else _FAINT_INK
        blocks.append(_prose(f"{verdict} {words}", width, 11, fill=fill))
    blocks.append(grid)
    if step:
        blocks.append(_prose(step_summary(scene, step), width, 11, fill=INK, font_weight="bold"))
    blocks += [*charts, _prose(" ".join(legend(scene)), width, 10, fill=_FAINT_INK)]

    parts, top = [], _PADDING
    for block in blocks:
        parts.append(element("g", block.body, transform=f"translate({_PADDING} {top})"))
        top += block.height + _SPACE
    # With paper of its own, the picture is also readable on a dark page.
    paper = element("rect", width="100%", height="100%", fill=_PAPER)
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
    characters = int(min(width, _MAX_PROSE_WIDTH) / (size * _CHAR_WIDTH))
    lines = textwrap.wrap(words, characters, break_on_hyphens=False)
    pitch = size + 4
    body = "".join(_text(line, 0, size + i * pitch) for i, line in enumerate(lines))
    return Drawing(width, len(lines) * pitch, element("g", body, font_size=size, **attributes))


class Tile:
    """Draws the grid, and what is laid over it. Cells grow to hold the longest label."""

    def __init__(self, scene: Scene) -> None:
        self._scene, grid = scene, scene.grid
        labels = [cell.label for cell in grid.cells.values()]
        texts = (*(x for label in labels for x in label), *(x.text for x in grid.columns))
        self._width = max(_text_width(max(map(len, texts)), _FONT) + 6, _MIN_WIDTH)
        self._has_tags = bool(scene.steps or scene.marks)
        self._height = len(labels[0]) * _LINE + (_TAG_HEIGHT + 3 if self._has_tags else 7)
        self._margin = _text_width(max(len(row.text) for row in grid.rows), _FONT) + 8
        self._xs = _starts(grid.columns, self._margin, self._width)
        self._ys = _starts(grid.rows, _LINE + 5, self._height)

    def drawing(self, overlay: str) -> Drawing:
        width, height = self._xs[-1] + self._width + _EDGE, self._ys[-1] + self._height + _EDGE
        body = "".join([*self._cells(), *self._headings(), overlay])
        return Drawing(width, height, element("g", body, font_size=_FONT, text_anchor="middle"))

    def tooltips(self) -> str:
        cells = self._scene.grid.cells.items()
        tips = (
            f'<path d="{self._box(x).path}"><title>{escape(c.detail)}</title></path>'
            for x, c in cells
        )
        return element("g", "".join(tips), fill="transparent")

    def overlay(self, step: Step | None) -> str:
        """Fades what is neither moved nor blamed, and outlines and names the rest."""
        grid, marks = self._scene.grid, self._scene.marks_in(step)
        moved = {lane: grid.touched(lane) for lane in step.lanes} if step else {}
        if not (lit := marks.union(*moved.values())):
            return ""
        left, top = self._xs[0], self._ys[0]
        whole = _Box(
            left, top, self._xs[-1] + self._width - left, self._ys[-1] + self._height - top
        )
        veil = whole.path + self._outline(lit)
        parts = [element("path", d=veil, fill=_PAPER, fill_opacity=0.45, fill_rule="evenodd")]
        outside = (self._box(spot) for spot in sorted(lit - grid.cells.keys()))
        parts += [_text("out", x.centre, x.y + x.height - 3, fill=_ALARM) for x in outside]
        outlines = dict.fromkeys(self._outline(spots) for spots in moved.values())
        parts.append(element("path", d="".join(outlines), fill="none", stroke=INK, class_="moved"))
        if marks:
            frame = self._outline(marks)
            parts.append(
                element(
                    "path", d=frame, fill="none", stroke=_ALARM, stroke_width=2.5, class_="mark"
                )
            )
        parts += [self._tag(*each) for each in _tags(step, moved, marks).items()]
        return element("g", "".join(parts), pointer_events="none")

    def _box(self, spot: Spot) -> _Box:
        return _Box(self._xs[spot[1]], self._ys[spot[0]], self._width, self._height)

    def _outline(self, spots: Iterable[Spot]) -> str:
        """Returns a path around the spots, in which neighbours in a row share one box."""
        boxes: list[_Box] = []
        for box in map(self._box, sorted(spots)):
            last = boxes[-1] if boxes else box
            if (box.x, box.y) == (last.x + last.width, last.y):
                boxes[-1] = last._replace(width=last.width + box.width)
            else:
                boxes.append(box)
        return "".join(box.path for box in boxes)

    def _tag(self, spot: Spot, words: str) -> str:
        box = self._box(spot)._replace(
            width=_text_width(len(words), _TAG_FONT) + 2, height=_TAG_HEIGHT
        )
        plate = element("path", d=box.path, fill=_ALARM if words.endswith("!") else INK)
        return plate + _text(words, box.centre, box.y + 7, fill=_PAPER, font_size=_TAG_FONT)

    def _cells(self) -> Iterator[str]:
        cells = self._scene.grid.cells
        by_colour = sorted(cells, key=lambda spot: cells[spot].colour)
        for fill, spots in groupby(by_colour, key=lambda spot: cells[spot].colour):
            path = "".join(self._box(spot).path for spot in spots)
            yield element("path", d=path, fill=fill, stroke=_PAPER)
        yield f'<g class="labels" fill="{INK}">'
        for spot, cell in cells.items():
            box = self._box(spot)
            top = box.y + (_TAG_HEIGHT + 9 if self._has_tags else 12)
            for line, words in enumerate(cell.label):
                # Labels are numbers, and too many to send through `_text`.
                yield f'<text x="{box.centre}" y="{top + line * _LINE}">{words}</text>'
        yield "</g>"

    def _headings(self) -> Iterator[str]:
        grid = self._scene.grid
        yield f'<g fill="{_FAINT_INK}">'
        for x, column in zip(self._xs, grid.columns, strict=True):
            yield _text(column.text, x + self._width // 2, _LINE)
            yield _text("…", x - _GAP // 2, _LINE) * column.follows_gap
        for y, row in zip(self._ys, grid.rows, strict=True):
            yield _text(row.text, self._margin - 6, y + self._height // 2 + 4, text_anchor="end")
            yield _text("…", self._margin - 6, y - 4, text_anchor="end") * row.follows_gap
        yield "</g>"


def _starts(headings: Iterable[Heading], first: int, size: int) -> list[int]:
    ends = accumulate(size + _GAP * heading.follows_gap for heading in headings)
    return [first + end - size for end in ends]


def _tags(
    step: Step | None, moved: dict[Lane, list[Spot]], marks: frozenset[Spot]
) -> dict[Spot, str]:
    """Puts `a3` where lane 3 of phase a starts, `a3+` if others do too, and `!` on a witness."""
    starters: dict[Spot, list[Lane]] = {}
    blamed: set[Spot] = set()
    for lane, spots in sorted(moved.items(), key=lambda item: not item[0].is_witness):
        blamed.update(spots if lane.is_witness else ())
        for spot in spots[:1]:
            starters.setdefault(spot, []).append(lane)
    tags = dict.fromkeys(sorted(marks - blamed), "!")
    for spot, (lane, *others) in starters.items():
        phase = step.phase_name(lane) if step else ""
        tags[spot] = f"{phase}{lane.number}{'+' * bool(others)}{'!' * (spot in marks)}"
    return tags


def wavefront_chart(step: Step, banks: int) -> Drawing:
    """Draws a row for each wavefront, across the banks."""
    # Wide requests leave room to narrow the banks, so that 64 of them fit a page.
    width = len(step.phases[0].wavefronts[0][0].banks)
    column, stride = (_NARROW_COLUMN, width) if banks > BANKS and width > 1 else (_COLUMN, 1)
    parts = [_text("bank", _MARGIN - 6, _TOP - 5, text_anchor="end")]
    parts += [
        _text(str(x), _MARGIN + x * column + column // 2, _TOP - 5) for x in range(0, banks, stride)
    ]
    parts = [element("g", "".join(parts), fill=_FAINT_INK)]
    culprits = {lane.number for lane in step.lanes if lane.is_witness}
    top = _TOP
    for phase in step.phases:
        parts += _phase(phase, top, banks, column, culprits)
        top += len(phase.wavefronts) * _ROW + _PHASE_GAP
    body = element("g", "".join(parts), font_size=_CHART_FONT, text_anchor="middle", fill=INK)
    return Drawing(_MARGIN + banks * column + 2, top, body)


def _phase(phase: Phase, top: int, banks: int, column: int, culprits: set[int]) -> Iterator[str]:
    yield _text(f"phase {phase.name}", 0, top + 10, text_anchor="start", font_weight="bold")
    for turn, requests in enumerate(phase.wavefronts):
        track = _Box(_MARGIN, top + turn * _ROW, banks * column, _ROW)
        yield element("path", d=track.path, fill=_TRACK, stroke=_PAPER, class_="wavefront")
        yield _text(str(turn + 1), _MARGIN - 6, track.y + 10, text_anchor="end", fill=_FAINT_INK)
        for request in requests:
            yield _request(request, track, banks, not culprits.isdisjoint(request.lanes))


def _request(request: BankRequest, track: _Box, banks: int, is_witness: bool) -> str:
    first, *others = request.lanes
    column = track.width // banks
    left = track.x + request.banks[0] * column
    box = _Box(left + 1, track.y + 1, len(request.banks) * column - 2, _ROW - 2)
    frame = {"stroke": _ALARM, "stroke_width": 1.5} if is_witness else {}
    plate = element("path", d=box.path, fill=colour(request.banks[0], banks), **frame)
    return plate + _text(f"{first}{'+' * bool(others)}{'!' * is_witness}", box.centre, box.y + 9)


def element(name: str, body: str = "", /, **attributes: object) -> str:
    """Wraps markup. In an attribute's name, underscores become hyphens, but a last one goes."""
    pairs = ((key.rstrip("_").replace("_", "-"), escape(str(x))) for key, x in attributes.items())
    head = name + "".join(f' {key}="{value}"' for key, value in pairs)
    return f"<{head}>{body}</{name}>" if body else f"<{head}/>"


def _text(words: str, x: int, y: int, **attributes: object) -> str:
    return element("text", escape(words, quote=False), x=x, y=y, **attributes)


def _text_width(characters: int, font_size: int) -> int:
    return round(characters * font_size * _CHAR_WIDTH)


def document(drawing: Drawing, **attributes: object) -> str:
    width, height, body = drawing
    size = {"width": width, "height": height, "viewBox": f"0 0 {width} {height}"}
    xmlns = "http://www.w3.org/2000/svg"
    return element("svg", body, xmlns=xmlns, **size, font_family=_MONOSPACE, **attributes)
