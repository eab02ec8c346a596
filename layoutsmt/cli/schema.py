"""`layoutsmt schema`."""

from importlib.resources import files

import click


@click.command()
def schema() -> None:
    """Print the JSON Schema of spec files, with which an editor completes and checks them."""
    click.echo(
        files("layoutsmt.frontends.toml").joinpath("schema.json").read_text("utf-8"), nl=False
    )
