"""Draws a scene for a terminal, in ASCII. It says the same with no colour."""

from collections.abc import Iterator
from functools import cache

from click import style

from layoutsmt.picture.scene import Phase, Scene, Spot, numbered, step_summary
from layoutsmt.report.as_text import WIDTH, verdict_lines, wrapped
from layoutsmt.text import counted

_BLACK, _WHITE = 16, 231
_WITNESS, _TOUCHED, _OUTSIDE, _GAP = "!", "*", "x", "..."


def to_text(scene: Scene, width: int | None = None) -> str:
    """Adds ANSI colours, which `click.unstyle` removes. `width` wraps the prose alone."""
    width = min(width or WIDTH, WIDTH)
    lines = [style(line, bold=True) for line in wrapped("", scene.title, width=width)]
    for verdict, text in scene.claims:
        lines += verdict_lines(verdict, "", text, width)
    lines += ["", *grid_lines(scene), ""]
    if step := scene.first_step:
        lines += wrapped("", step_summary(scene, step), width=width)
        for phase in step.phases:
            lines += wrapped(f"  phase {phase.name}  ", _phase_text(phase), width=width)
        lines.append("")
    return "\n".join(lines + wrapped("", " ".join([*scene.notes, *_key(scene)]), width=width))


def grid_lines(scene: Scene) -> Iterator[str]:
    grid, signs = scene.grid, _signs(scene)
    labels = {spot: ":".join(cell.label) for spot, cell in grid.cells.items()}
    labels |= {spot: _OUTSIDE for spot in signs if spot not in labels}
    digits = max(len(text) for text in (*labels.values(), *(x.text for x in grid.columns)))
    # Only a column with a sign pays for the room, so that more of them fit.
    signed = {column for _, column in signs}
    margin = max(len(_GAP), *(len(row.text) for row in grid.rows))

    def entry(column: int, text: str, sign: str = " ") -> str:
        return f" {text:>{digits}}{sign * (column in signed)}"

    def line(heading: str, entries: list[str]) -> str:
        gaps = (f" {_GAP}" * column.follows_gap for column in grid.columns)
        return f"{heading:>{margin}} |" + "".join(map(str.__add__, gaps, entries)).rstrip()

    top = line("", [entry(x, column.text) for x, column in enumerate(grid.columns)])
    yield top
    yield "-" * (margin + 1) + "+" + "-" * (len(top) - margin - 2)
    for y, row in enumerate(grid.rows):
        yield from [f"{_GAP:>{margin}} |"] * row.follows_gap
        spots = [(y, x) for x in range(len(grid.columns))]
        entries = [entry(x[1], labels.get(x, ""), signs.get(x, " ")) for x in spots]
        painted = [_painted(scene, signs, *each) for each in zip(spots, entries, strict=True)]
        yield line(row.text, painted)


def _signs(scene: Scene) -> dict[Spot, str]:
    signs: dict[Spot, str] = {}
    if step := scene.first_step:
        for lane in reversed(step.lanes):
            signs |= dict.fromkeys(scene.grid.touched(lane), step.phase_name(lane) or _TOUCHED)
    return signs | dict.fromkeys(scene.marks_in(step), _WITNESS)


def _painted(scene: Scene, signs: dict[Spot, str], spot: Spot, text: str) -> str:
    if signs.get(spot) == _WITNESS:
        return style(text, fg=_WHITE, bg=_BLACK, bold=True)
    if not (cell := scene.grid.cells.get(spot)):
        return text
    emphasis = spot in signs or None
    return style(text, _BLACK, _xterm_colour(cell.colour), bold=emphasis, underline=emphasis)


@cache
def _xterm_colour(rgb: str) -> int:
    """Returns the nearest in xterm's cube, which more terminals have than 24-bit colour."""
    levels = (0, 95, 135, 175, 215, 255)
    r, g, b = (min(range(6), key=lambda i: abs(levels[i] - x)) for x in bytes.fromhex(rgb[1:]))
    return 16 + 36 * r + 6 * g + b


def _phase_text(phase: Phase) -> str:
    text = f"{numbered('lane', phase.lanes)}: {counted(len(phase.wavefronts), 'wavefront')}"
    if len(phase.wavefronts) == 1:
        return text
    banks = phase.wavefronts[-1][0].banks
    queue = (x for wavefront in phase.wavefronts for x in wavefront if x.banks == banks)
    lanes = sorted(lane for request in queue for lane in request.lanes)
    return f"{text}, as {numbered('lane', lanes)} meet in {numbered('bank', banks)}"


def _key(scene: Scene) -> Iterator[str]:
    signs, step = _signs(scene), scene.first_step
    if step and set(signs.values()) - {_WITNESS}:
        sign = "A letter is the phase that" if step.phases else f"{_TOUCHED} is where a lane"
        yield f"{sign} moves an element."
    if _WITNESS in signs.values():
        yield f"{_WITNESS} marks the witness."
    if signs.keys() - scene.grid.cells.keys():
        yield f"{_OUTSIDE} is outside the shape."
