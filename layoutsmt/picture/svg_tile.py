"""The tile in SVG, and what an instruction and a witness lay over it."""

from collections.abc import Iterable, Iterator
from html import escape
from itertools import accumulate, groupby

from layoutsmt.picture.scene import ALARM, FAINT_INK, INK, PAPER, Heading, Lane, Scene, Spot, Step
from layoutsmt.picture.shapes import Box, Drawing, element, text, text_width

_FONT, _TAG_FONT = 10, 8
_LINE, _TAG_HEIGHT, _GAP, _EDGE, _MIN_WIDTH = 11, 9, 12, 3, 22


class Tile:
    """Knows where each cell is. Cells grow to hold the longest label."""

    def __init__(self, scene: Scene) -> None:
        self._scene, grid = scene, scene.grid
        labels = [cell.label for cell in grid.cells.values()]
        texts = (*(x for label in labels for x in label), *(x.text for x in grid.columns))
        self._width = max(text_width(max(map(len, texts)), _FONT) + 6, _MIN_WIDTH)
        self._has_tags = bool(scene.steps or scene.marks)
        self._height = len(labels[0]) * _LINE + (_TAG_HEIGHT + 3 if self._has_tags else 7)
        self._margin = text_width(max(len(row.text) for row in grid.rows), _FONT) + 8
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
        whole = Box(left, top, self._xs[-1] + self._width - left, self._ys[-1] + self._height - top)
        veil = whole.path + self._outline(lit)
        parts = [element("path", d=veil, fill=PAPER, fill_opacity=0.45, fill_rule="evenodd")]
        outside = (self._box(spot) for spot in sorted(lit - grid.cells.keys()))
        parts += [text("out", x.centre, x.y + x.height - 3, fill=ALARM) for x in outside]
        outlines = dict.fromkeys(self._outline(spots) for spots in moved.values())
        parts.append(element("path", d="".join(outlines), fill="none", stroke=INK, class_="moved"))
        if marks:
            frame = self._outline(marks)
            parts.append(
                element("path", d=frame, fill="none", stroke=ALARM, stroke_width=2.5, class_="mark")
            )
        parts += [self._tag(*each) for each in _tags(step, moved, marks).items()]
        return element("g", "".join(parts), pointer_events="none")

    def _box(self, spot: Spot) -> Box:
        return Box(self._xs[spot[1]], self._ys[spot[0]], self._width, self._height)

    def _outline(self, spots: Iterable[Spot]) -> str:
        """Neighbours in a row share one box."""
        boxes: list[Box] = []
        for box in map(self._box, sorted(spots)):
            last = boxes[-1] if boxes else box
            if (box.x, box.y) == (last.x + last.width, last.y):
                boxes[-1] = last._replace(width=last.width + box.width)
            else:
                boxes.append(box)
        return "".join(box.path for box in boxes)

    def _tag(self, spot: Spot, words: str) -> str:
        box = self._box(spot)._replace(
            width=text_width(len(words), _TAG_FONT) + 2, height=_TAG_HEIGHT
        )
        plate = element("path", d=box.path, fill=ALARM if words.endswith("!") else INK)
        return plate + text(words, box.centre, box.y + 7, fill=PAPER, font_size=_TAG_FONT)

    def _cells(self) -> Iterator[str]:
        cells = self._scene.grid.cells
        by_colour = sorted(cells, key=lambda spot: cells[spot].colour)
        for fill, spots in groupby(by_colour, key=lambda spot: cells[spot].colour):
            path = "".join(self._box(spot).path for spot in spots)
            yield element("path", d=path, fill=fill, stroke=PAPER)
        yield f'<g class="labels" fill="{INK}">'
        for spot, cell in cells.items():
            box = self._box(spot)
            top = box.y + (_TAG_HEIGHT + 9 if self._has_tags else 12)
            for line, words in enumerate(cell.label):
                # Labels are numbers, and too many to send through `text`.
                yield f'<text x="{box.centre}" y="{top + line * _LINE}">{words}</text>'
        yield "</g>"

    def _headings(self) -> Iterator[str]:
        grid = self._scene.grid
        yield f'<g fill="{FAINT_INK}">'
        for x, column in zip(self._xs, grid.columns, strict=True):
            yield text(column.text, x + self._width // 2, _LINE)
            yield text("…", x - _GAP // 2, _LINE) * column.follows_gap
        for y, row in zip(self._ys, grid.rows, strict=True):
            yield text(row.text, self._margin - 6, y + self._height // 2 + 4, text_anchor="end")
            yield text("…", self._margin - 6, y - 4, text_anchor="end") * row.follows_gap
        yield "</g>"


def _starts(headings: Iterable[Heading], first: int, size: int) -> list[int]:
    ends = accumulate(size + _GAP * heading.follows_gap for heading in headings)
    return [first + end - size for end in ends]


def _tags(
    step: Step | None, moved: dict[Lane, list[Spot]], marks: frozenset[Spot]
) -> dict[Spot, str]:
    """Such as `a3` where lane 3 of phase a starts, `a3+` if others do too, and `!` on a witness."""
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
