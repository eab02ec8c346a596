"""An instruction's wavefronts in SVG: a row for each, across the banks."""

from collections.abc import Iterator

from layoutsmt.hardware.banks import BANKS
from layoutsmt.picture.scene import ALARM, FAINT_INK, INK, PAPER, Phase, Request, Step, colour
from layoutsmt.picture.shapes import Box, Drawing, element, text

_FONT = 9
_MARGIN, _TOP, _ROW, _GAP = 66, 16, 14, 6
_COLUMN, _NARROW_COLUMN = 17, 9
_TRACK = "#f0f2f4"


def wavefront_chart(step: Step, banks: int) -> Drawing:
    # Wide requests leave room to narrow the banks, so that 64 of them fit a page.
    width = len(step.phases[0].wavefronts[0][0].banks)
    column, stride = (_NARROW_COLUMN, width) if banks > BANKS and width > 1 else (_COLUMN, 1)
    parts = [text("bank", _MARGIN - 6, _TOP - 5, text_anchor="end")]
    parts += [
        text(str(x), _MARGIN + x * column + column // 2, _TOP - 5) for x in range(0, banks, stride)
    ]
    parts = [element("g", "".join(parts), fill=FAINT_INK)]
    culprits = {lane.number for lane in step.lanes if lane.is_witness}
    top = _TOP
    for phase in step.phases:
        parts += _phase(phase, top, banks, column, culprits)
        top += len(phase.wavefronts) * _ROW + _GAP
    body = element("g", "".join(parts), font_size=_FONT, text_anchor="middle", fill=INK)
    return Drawing(_MARGIN + banks * column + 2, top, body)


def _phase(phase: Phase, top: int, banks: int, column: int, culprits: set[int]) -> Iterator[str]:
    yield text(f"phase {phase.name}", 0, top + 10, text_anchor="start", font_weight="bold")
    for turn, requests in enumerate(phase.wavefronts):
        track = Box(_MARGIN, top + turn * _ROW, banks * column, _ROW)
        yield element("path", d=track.path, fill=_TRACK, stroke=PAPER, class_="wavefront")
        yield text(str(turn + 1), _MARGIN - 6, track.y + 10, text_anchor="end", fill=FAINT_INK)
        for request in requests:
            yield _request(request, track, banks, not culprits.isdisjoint(request.lanes))


def _request(request: Request, track: Box, banks: int, is_witness: bool) -> str:
    first, *others = request.lanes
    column = track.width // banks
    left = track.x + request.banks[0] * column
    box = Box(left + 1, track.y + 1, len(request.banks) * column - 2, _ROW - 2)
    frame = {"stroke": ALARM, "stroke_width": 1.5} if is_witness else {}
    plate = element("path", d=box.path, fill=colour(request.banks[0], banks), **frame)
    return plate + text(f"{first}{'+' * bool(others)}{'!' * is_witness}", box.centre, box.y + 9)
