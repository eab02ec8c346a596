"""A scene for a terminal. It says the same with no colour, and draws only with ASCII."""

import textwrap
from collections.abc import Iterator

from click import style

from layoutsmt.picture.scene import (
    Phase,
    Scene,
    Spot,
    Step,
    numbered,
    step_summary,
    terminal_colour,
)
from layoutsmt.text import counted

_PROSE_WIDTH = 100
_VERDICTS = {"proved": "green", "refuted": "red", "unknown": "yellow"}
_BLACK, _WHITE = 16, 231
_WITNESS, _TOUCHED, _OUTSIDE, _GAP = "!", "*", "x", "..."


def to_text(scene: Scene, width: int | None = None) -> str:
    """With ANSI colours, which `click.unstyle` removes. `width` wraps the prose alone."""
    width = min(width or _PROSE_WIDTH, _PROSE_WIDTH)
    step = scene.first_step
    lines = [style(line, bold=True) for line in _wrapped("", scene.title, width)]
    for verdict, text in scene.claims:
        first, *rest = _wrapped(f"  {verdict:<9}", text, width)
        lines += [first.replace(verdict, style(verdict, fg=_VERDICTS[verdict]), 1), *rest]
    lines += ["", *grid_lines(scene), ""]
    if step:
        lines += _wrapped("", step_summary(scene, step), width)
        for phase in step.phases:
            lines += _wrapped(f"  phase {phase.name}  ", _phase_text(phase), width)
        lines.append("")
    return "\n".join(lines + _wrapped("", " ".join([*scene.notes, *_key(scene, step)]), width))


def grid_lines(scene: Scene) -> Iterator[str]:
    grid, signs = scene.grid, _signs(scene, scene.first_step)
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


def _signs(scene: Scene, step: Step | None) -> dict[Spot, str]:
    signs: dict[Spot, str] = {}
    if step:
        for lane in reversed(step.lanes):
            signs |= dict.fromkeys(scene.grid.touched(lane), step.phase_name(lane) or _TOUCHED)
    return signs | dict.fromkeys(scene.marks_in(step), _WITNESS)


def _painted(scene: Scene, signs: dict[Spot, str], spot: Spot, text: str) -> str:
    if signs.get(spot) == _WITNESS:
        return style(text, fg=_WHITE, bg=_BLACK, bold=True)
    if not (cell := scene.grid.cells.get(spot)):
        return text
    emphasis = spot in signs or None
    return style(text, _BLACK, terminal_colour(cell.colour), bold=emphasis, underline=emphasis)


def _phase_text(phase: Phase) -> str:
    text = f"{numbered('lane', phase.lanes)}: {counted(len(phase.wavefronts), 'wavefront')}"
    if len(phase.wavefronts) == 1:
        return text
    banks = phase.wavefronts[-1][0].banks
    queue = (x for wavefront in phase.wavefronts for x in wavefront if x.banks == banks)
    lanes = sorted(lane for request in queue for lane in request.lanes)
    return f"{text}, as {numbered('lane', lanes)} meet in {numbered('bank', banks)}"


def _key(scene: Scene, step: Step | None) -> Iterator[str]:
    signs = _signs(scene, step)
    if step and set(signs.values()) - {_WITNESS}:
        sign = "A letter is the phase that" if step.phases else f"{_TOUCHED} is where a lane"
        yield f"{sign} moves an element."
    if _WITNESS in signs.values():
        yield f"{_WITNESS} marks the witness."
    if signs.keys() - scene.grid.cells.keys():
        yield f"{_OUTSIDE} is outside the shape."


def _wrapped(head: str, text: str, width: int) -> list[str]:
    indent = " " * len(head)
    return textwrap.wrap(
        text, width, initial_indent=head, subsequent_indent=indent, break_on_hyphens=False
    )
