"""Prints reports, for the commands that give verdicts."""

import os

import click

from layoutsmt.report.as_json import to_json
from layoutsmt.report.as_text import to_text
from layoutsmt.report.ci import to_github, to_junit
from layoutsmt.report.records import Report
from layoutsmt.text import printable

FORMATS = {"text": to_text, "json": to_json, "junit": to_junit, "github": to_github}


def echo_styled(text: str, *, err: bool = False) -> None:
    click.echo(text, err=err, color=False if os.environ.get("NO_COLOR") else None)


def echo_errors(report: Report) -> None:
    for error in report.errors:
        click.echo(f"error: {printable(error.file)}: {error.message}", err=True)
