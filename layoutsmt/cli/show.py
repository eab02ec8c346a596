"""`layoutsmt show`."""

import os
import shutil
import sys
from pathlib import Path
from typing import Any

import click

from layoutsmt.api import show as task
from layoutsmt.cli.layout_flags import flag_keys, given_flags, layout_flags


@click.command()
@click.argument("source", metavar="SPEC|TEXT")
@click.option("-o", "--output", type=click.Path(path_type=Path), help="Write a .svg or .html file.")
@click.option("--buffer", metavar="NAME", help="The spec's buffer to draw.")
@click.option("--access", metavar="NAME", help="The spec's access or permute to draw.")
@click.option(
    "--param", "params", multiple=True, metavar="NAME=VALUE", help="Draw with this value."
)
@layout_flags
def show(
    source: str,
    output: Path | None,
    buffer: str | None,
    access: str | None,
    params: tuple[str, ...],
    **flags: Any,
) -> None:
    """Draw a spec file, or a layout in any notation: its banks or lanes, an access and a witness.

    Of a spec, the default is the first thing that is refuted. Exits with 0 if there is a picture,
    whatever it shows, and 2 on bad input.
    """
    keys = flag_keys(given_flags(flags))
    picture = task.show(source, buffer=buffer, access=access, params=_values(params), **keys)
    if output:
        picture.save(output)
        return
    is_terminal = sys.stdout.isatty()
    colour = is_terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    width = shutil.get_terminal_size().columns if is_terminal else None
    click.echo(picture.text(colour=colour, width=width))


def _values(options: tuple[str, ...]) -> dict[str, int]:
    pairs = [item.partition("=") for option in options for item in option.split(",")]
    try:
        return {name.strip(): int(value, 0) for name, _, value in pairs}
    except ValueError:
        raise click.BadParameter("expected NAME=INTEGER", param_hint="--param") from None
