"""`layoutsmt fix`."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from layoutsmt.api.fix import fix as fix_spec
from layoutsmt.api.fix import fix_kernels
from layoutsmt.api.sources import SUFFIXES
from layoutsmt.cli.kernel_flags import KERNEL_KEYS, is_kernel_file, kernel_specs
from layoutsmt.cli.layout_flags import flag_message, given_keys, key_flags
from layoutsmt.errors import KeyedError, LayoutError, require
from layoutsmt.files import write_whole
from layoutsmt.report.fixes import Fix, to_json, to_text

_FORMATS = {"text": to_text, "json": to_json}


@click.command()
@click.argument("spec", metavar="FILE.cu|FILE.ptx|SPEC")
@click.option("--buffer", metavar="NAME", help="Change only this buffer.")
@click.option("-o", "--output", type=click.Path(path_type=Path), help="Write the new spec here.")
@click.option("--format", "form", type=click.Choice(list(_FORMATS), False), default="text")
@click.option("--json", "as_json", is_flag=True, help="Short for --format json.")
@key_flags(KERNEL_KEYS)
def fix(
    spec: str, buffer: str | None, output: Path | None, form: str, as_json: bool, **flags: Any
) -> None:
    """Find swizzles or padding that remove bank conflicts.

    Takes a kernel and its launch, and then lists each line to change; or else a spec.

    Exits with 0 if all is proved, 1 if only a compromise exists or a buffer is refuted anyway,
    2 on bad input, and 3 if neither could be shown, or an access was left out.
    """
    if output and (is_kernel_file(str(output)) or output.suffix.lower() == ".npy"):
        raise LayoutError(f"-o writes a spec, and would write over {output}; name a .toml file")
    given = given_keys(flags)
    if given and spec.lower().endswith(SUFFIXES):
        flag = next(key.flags[-1] for key in KERNEL_KEYS if key.name in given)
        raise click.UsageError(f"{flag} goes with a .cu or .ptx file; a spec has its own launch")
    is_kernel = is_kernel_file(spec) or given
    result = _fix_file(spec, given, buffer) if is_kernel else fix_spec(spec, buffer=buffer)
    click.echo(_FORMATS["json" if as_json else form](result))
    if output:
        _save(result, output, Path(spec))
    sys.exit(result.exit_code)


def _fix_file(file: str, given: Mapping[str, Any], buffer: str | None) -> Fix:
    try:
        return fix_kernels(kernel_specs(file, given, prove=False), Path(), buffer)
    except KeyedError as error:
        raise LayoutError(f"{file}: {flag_message(error, KERNEL_KEYS)}") from None


def _save(result: Fix, output: Path, source: Path) -> None:
    if result.text is None:
        cause = "that needs one kernel, in one case of a sweep, with an access that was lifted"
        click.echo(f"{output} was not written: {cause}", err=True)
        return
    # A spec of buffers is edited in place, but a kernel table would be lost. Only that has notes.
    is_over_kernel = result.notes and output.exists() and output.samefile(source)
    require(
        not is_over_kernel, f"-o would replace {output} with the lifted spec; name another file"
    )
    write_whole(output, result.text)
