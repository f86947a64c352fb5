"""Prints what `doctor` and `join` found."""

import contextlib
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from shiftboss_cli.render.output import styled
from shiftboss_cli.render.table import Cell, print_table

if TYPE_CHECKING:
    from shiftboss_runner.checkup.findings import Finding

_COLOURS = {"ok": "green", "unknown": "yellow", "fault": "red"}


def print_findings(findings: Sequence["Finding"], *, err: bool = False) -> None:
    faults = [finding for finding in findings if finding.state == "fault" and finding.fix]
    hints = [finding for finding in findings if finding.fix and finding not in faults]
    rows = [(f.subject, f.check, Cell(f.state, _COLOURS.get(f.state)), f.detail) for f in findings]
    with contextlib.redirect_stdout(sys.stderr if err else sys.stdout):
        print_table(["WHAT", "CHECK", "RESULT", "DETAIL"], rows, wrap="DETAIL")
        # Print fixes outside the table, whose wrapping would break a command meant for copying.
        for heading, found in (("If you want to:", hints), ("To mend the faults:", faults)):
            if found:
                click.echo(f"\n{styled(heading, bold=True)}")
                click.echo(styled("\n".join(f"  {f.subject}: {f.fix}" for f in found)))
