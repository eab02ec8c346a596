"""`layoutsmt fix`."""

import sys
from pathlib import Path

import click

from layoutsmt.api.fix import fix as fix_spec
from layoutsmt.files import write_whole
from layoutsmt.report.fixes import to_json, to_text

_FORMATS = {"text": to_text, "json": to_json}


@click.command()
@click.argument("spec")
@click.option("--buffer", metavar="NAME", help="Change only this buffer.")
@click.option("-o", "--output", type=click.Path(path_type=Path), help="Write the new spec here.")
@click.option("--format", "form", type=click.Choice(list(_FORMATS), False), default="text")
def fix(spec: str, buffer: str | None, output: Path | None, form: str) -> None:
    """Find swizzles or padding that remove bank conflicts.

    Exits with 0 if all is proved, 1 if only a compromise exists or a buffer is refuted anyway,
    2 on bad input, and 3 if neither could be shown, or the spec omits an access.
    """
    result = fix_spec(spec, buffer=buffer)
    click.echo(_FORMATS[form](result))
    if output and result.text is not None:
        write_whole(output, result.text)
    sys.exit(result.exit_code)
