"""`layoutsmt calibrate`."""

import json
import sys
from pathlib import Path

import click

from layoutsmt.cuda import INSTALL_REMEDY
from layoutsmt.cuda.driver import open_gpu
from layoutsmt.errors import LayoutError
from layoutsmt.files import write_whole
from layoutsmt.gpu_checks.calibrate import Calibration, calibrate_fully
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
        raise LayoutError(
            "no NVIDIA GPU was found, and a calibration is only measurements. If there is one, "
            f"use a driver from 580, and {INSTALL_REMEDY}"
        )
    calibration = calibrate_fully(gpu)
    document = json.dumps(calibration.as_json(), indent=2)
    # Printed first, so that a bad path does not lose the measurements.
    click.echo(document if as_json else calibration.as_text())
    if path:
        write_whole(path, document + "\n")
    sys.exit(_exit_code(calibration))


def _exit_code(calibration: Calibration) -> ExitCode:
    if calibration.having("disagrees"):
        return ExitCode.REFUTED
    return ExitCode.PROVED if calibration.having("agrees") else ExitCode.UNKNOWN
