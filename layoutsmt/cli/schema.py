"""`layoutsmt schema`."""

import json

import click

from layoutsmt.frontends.toml.schema import spec_schema


@click.command()
def schema() -> None:
    """Print the JSON Schema of spec files.

    With it, an editor completes and checks their keys.
    """
    click.echo(json.dumps(spec_schema(), indent=2))
