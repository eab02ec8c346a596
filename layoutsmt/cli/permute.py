"""`layoutsmt permute`."""

import sys
from pathlib import Path

import click

from layoutsmt.api.permute import permute_source
from layoutsmt.files import write_whole
from layoutsmt.report.as_text import to_text


@click.command()
@click.argument("spec")
@click.option("--name", help="Print only this permute.")
@click.option("-o", "--output", type=click.Path(path_type=Path), help="Write the CUDA here.")
def permute(spec: str, name: str | None, output: Path | None) -> None:
    """Print a spec's permutes as CUDA device functions.

    A schedule is found for any that has none. Only those that are proved correct are printed. The
    verdicts go to standard error, and the exit code is verify's.
    """
    source, report = permute_source(spec, name)
    click.echo(to_text(report), err=True)
    if output and source:
        if output.resolve() == Path(spec).resolve():
            raise click.BadParameter("this would replace the spec", param_hint="-o")
        write_whole(output, source)
    else:
        click.echo(source, nl=False)
    sys.exit(report.exit_code)
