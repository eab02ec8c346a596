"""Prints reports, for the commands that give verdicts."""

import os

import click

from layoutsmt.report.records import Report
from layoutsmt.text import printable


def echo_styled(text: str) -> None:
    click.echo(text, color=False if os.environ.get("NO_COLOR") else None)


def echo_errors(report: Report) -> None:
    for error in report.errors:
        click.echo(f"error: {printable(error.file)}: {error.message}", err=True)
