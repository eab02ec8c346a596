"""`layoutsmt show`."""

import os
import shutil
import sys
from pathlib import Path
from typing import Any

import click

from layoutsmt.api.show import show as draw
from layoutsmt.cli.layout_flags import LAYOUT_KEYS, flag_message, given_keys, key_flags
from layoutsmt.errors import KeyedError, LayoutError

# The keys that get a flag. `layout` has none, since it is the command's argument.
_KEYS = tuple(key for key in LAYOUT_KEYS if key.name != "layout")


@click.command()
@click.argument("source", metavar="SPEC|TEXT")
@click.option("-o", "--output", type=click.Path(path_type=Path), help="Write a .svg or .html file.")
@click.option("--buffer", metavar="NAME", help="The spec's buffer to draw.")
@click.option("--access", metavar="NAME", help="The spec's access or permute to draw.")
@click.option(
    "--param", "params", multiple=True, metavar="NAME=VALUE", help="Draw with this value."
)
@key_flags(_KEYS)
def show(
    source: str,
    output: Path | None,
    buffer: str | None,
    access: str | None,
    params: tuple[str, ...],
    **flags: Any,
) -> None:
    """Draw a layout, an access and a counterexample.

    Takes a spec file, or a layout in any notation, and shows its banks or lanes. Of a spec, the
    default is the first thing that is refuted. Exits with 0 if there is a picture, whatever it
    shows, and 2 on bad input.
    """
    keys = given_keys(flags)
    try:
        picture = draw(source, buffer=buffer, access=access, params=_values(params), **keys)
    except KeyedError as error:
        raise LayoutError(flag_message(error, _KEYS)) from None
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
