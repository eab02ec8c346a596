"""`layoutsmt calibrate`: prints the bank model beside its measurement on this GPU."""

import json
import sys
from pathlib import Path

import click

from layoutsmt.cuda.driver import open_gpu
from layoutsmt.files import write_whole
from layoutsmt.gpu_checks import no_gpu_error
from layoutsmt.gpu_checks.calibrate import calibrate_fully
from layoutsmt.report.records import ExitCode


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
@click.option(
    "-o",
    "--output",
    "path",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also write the JSON here.",
)
def calibrate(as_json: bool, path: Path | None) -> None:
    """Measure the bank rules on this GPU, and print the model beside the measurement.

    The exit code is 1 if they disagree, 2 with no GPU, and 3 if no pattern was resolved.
    """
    if (gpu := open_gpu()) is None:
        raise no_gpu_error("calibrate")
    calibration = calibrate_fully(gpu)
    document = json.dumps(calibration.as_json(), indent=2)
    # Printed first, so that a bad path does not lose the measurements.
    click.echo(document if as_json else "\n".join(calibration.lines()))
    if path:
        write_whole(path, document + "\n")
    if calibration.having("disagrees"):
        sys.exit(ExitCode.REFUTED)
    sys.exit(ExitCode.PROVED if calibration.having("agrees") else ExitCode.UNKNOWN)
