"""`layoutsmt convert`."""

import sys
from typing import Any

import click

from layoutsmt.api.convert import NOTATIONS
from layoutsmt.api.convert import convert as convert_layout
from layoutsmt.errors import InexactError
from layoutsmt.expr.tree import Int
from layoutsmt.layout.indexing import tuple_text
from layoutsmt.notation.parse import SWIZZLE_UNITS
from layoutsmt.notation.python_expr import ExprReader, split_list
from layoutsmt.report.records import ExitCode


@click.command()
@click.argument("text")
@click.option("--to", required=True, type=click.Choice(NOTATIONS, False))
@click.option("--shape", help="Such as 64,64. A lambda or a Triton attribute needs it.")
@click.option("--dtype", help="The element type, such as f16.")
@click.option("--swizzle-units", type=click.Choice(SWIZZLE_UNITS, False))
@click.option("--param", multiple=True, metavar="NAME=VALUE", help="A name that the text uses.")
def convert(text: str, shape: str | None, param: tuple[str, ...], **options: Any) -> None:
    """Print a layout in another notation, proved equal.

    What the proof rests on goes to standard error. Exits with 1 if there is no such form, and
    with 2 on bad input.
    """
    params: dict[str, Int] = {}
    for item in param:
        name, equals, value = (part.strip() for part in item.partition("="))
        if not equals or not name.isidentifier() or name in params:
            raise click.BadParameter("expected NAME=VALUE, once for a name", param_hint="--param")
        params[name] = _number(value, params)
    extents = None if shape is None else [_number(x, params) for x in split_list(shape)]
    try:
        result = convert_layout(text, shape=extents, params=params, **options)
    except InexactError as reason:
        click.echo(reason, err=True)
        sys.exit(ExitCode.REFUTED)
    click.echo(result.text)
    proved = f"proved equal on the shape {tuple_text(result.shape)}"
    click.echo("\n".join([proved, *result.notes]), err=True)


def _number(text: str, params: dict[str, Int]) -> Int:
    reader = ExprReader(params)
    value = reader.read(text)
    reader.refuse_hazards()
    return value
