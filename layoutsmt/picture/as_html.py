"""Draws a scene as one page that steps through its instructions, and needs no other file.

Every instruction is drawn here, by the code that draws the SVG. The page's script only chooses one.
"""

from html import escape
from importlib.resources import files
from string import Template

from layoutsmt.picture.as_svg import Tile, document, element, legend, wavefront_chart
from layoutsmt.picture.scene import Scene, Step, step_summary
from layoutsmt.text import counted


def to_html(scene: Scene) -> str:
    tile = Tile(scene)
    overlay = element("g", tile.overlay(scene.first_step), id="overlay")
    claims = (f'<p class="{x}"><b>{x}</b> {escape(words)}</p>' for x, words in scene.claims)
    most = max((step.wavefronts for step in scene.steps), default=0)
    page = Template(files(__package__).joinpath("page.html").read_text(encoding="utf-8"))
    return page.substitute(
        title=escape(scene.title),
        claims="\n".join(claims),
        legend=escape(" ".join(legend(scene))),
        tile=document(tile.drawing(tile.tooltips() + overlay), role="img", aria_label=scene.title),
        start=scene.start,
        home="Witness" if any(step.is_witness for step in scene.steps) else "Start",
        bars="".join(_bar(step, most) for step in scene.steps),
        steps="\n".join(_template(scene, tile, step) for step in scene.steps),
    )


def _bar(step: Step, most: int) -> str:
    """Draws a bar as tall as the instruction's wavefronts, hatched for a conflict or a fault."""
    cost = counted(step.wavefronts, "wavefront") if step.phases else step.fault
    words = f"{step.title}: {cost}" if cost else step.title
    height = round(100 * step.wavefronts / most) if step.phases else 100
    kind = "bad" if step.is_conflicted or step.fault else "good"
    bar = f'<i class="{kind}" style="height:{height}%"></i>'
    return element("button", bar, title=words, aria_label=words, tabindex=-1)


def _template(scene: Scene, tile: Tile, step: Step) -> str:
    summary = escape(step_summary(scene, step)) + " <mark>! witness</mark>" * step.is_witness
    chart = document(wavefront_chart(step, scene.banks)) if step.phases else ""
    parts = f"<svg>{tile.overlay(step)}</svg><p>{summary}</p><div>{chart}</div>"
    return element("template", parts)
