"""Takes the user through `shiftboss init`: shows the proposals, asks, and reports each trial."""

import asyncio
import contextlib
import json
import signal
import sys
import textwrap
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import click
import grpc

from shiftboss.scheduler.v1.sandbox_pb2 import SandboxAllowances
from shiftboss_cli import USER_ENVIRONMENT
from shiftboss_cli.actions.foreground import safe_remark
from shiftboss_cli.actions.projects import list_projects
from shiftboss_cli.args.options import wants_json
from shiftboss_cli.daemon.serve.config import load_config
from shiftboss_cli.render.output import remark
from shiftboss_client import Client
from shiftboss_common.contracts.sandboxing import allowances_of
from shiftboss_common.errors import FailedPrecondition, ShiftbossError
from shiftboss_common.text.plain import listing, plain
from shiftboss_common.text.units import format_duration
from shiftboss_runner.host import project_trust
from shiftboss_runner.host.projects import ProjectFile
from shiftboss_runner.launch.keepers import Launcher
from shiftboss_runner.onboarding import planning, project_file
from shiftboss_runner.onboarding.planning import Plan
from shiftboss_runner.onboarding.proposals import Proposal
from shiftboss_runner.onboarding.scratch import Scratch
from shiftboss_runner.onboarding.trials import Attempt, Given, Key, Outcome, Trials
from shiftboss_runner.sandbox.sandboxes import Sandboxes

T = TypeVar("T")
_LINES_SHOWN = 15


@dataclass(frozen=True)
class Request:
    directory: str
    set_up: str | None
    check: str | None
    seconds: float
    yes: bool
    dry_run: bool


def initialise(client: Client, request: Request) -> bool:
    """Return whether every part of the project has commands that pass, or that the user wants."""
    checkout, project = planning.locate(request.directory)
    with contextlib.closing(Launcher()) as launcher:
        home, allowances = client.home, _allowances(client, project)
        sandboxes = Sandboxes(home, load_config(home).sandbox, USER_ENVIRONMENT)
        scratch = Scratch(
            home, USER_ENVIRONMENT, launcher, project, safe_remark, sandboxes, allowances
        )
        plan = _run(planning.plan(scratch, checkout, project, Given(request.set_up, request.check)))
        if request.dry_run:
            _show_dry_run(plan)
            return True
        _propose(plan, request)
        trials = Trials(scratch, plan.given, plan.copy, request.seconds, _on_start, _on_end)
        outcome = _run(trials.choose(plan.parts))
    chosen, is_complete = outcome.passing, not outcome.failed_parts
    if outcome.failing_check and _wants_failing_check(plan, outcome, request):
        chosen, is_complete = Proposal(chosen.set_up, outcome.failing_check), True
    # `copy` alone is of no use to a project whose commands all failed.
    changes = plan.changes(chosen) if is_complete or chosen != Proposal() else {}
    if changes:
        project_file.write(plan.file, changes)
    # Not read from the file again, which a task in place may have changed since it was shown.
    shown: dict[str, Any] = {**plan.existing, **changes}
    project_trust.confirm(home, plan.file, ProjectFile(**shown))
    if wants_json():
        _print_json(plan, changes, trials.attempts, written=bool(changes))
    remark(f"Wrote {listing(changes)} to {plan.file}." if changes else "Nothing was written.")
    if not is_complete:
        remark(_way_out(outcome, changes, trials.attempts))
    elif chosen.check:
        remark('The project is ready for a task: shiftboss run "what to do"')
    else:
        remark("There is no check, so nothing tests an agent's work; name one with --check.")
    return is_complete


def _allowances(client: Client, directory: Path) -> SandboxAllowances:
    """Return what the project allows its sandboxes. That is nothing while Shiftboss is down."""
    with contextlib.suppress(grpc.RpcError, ShiftbossError):
        for project in list_projects(client):
            if project.directory == str(directory) and project.machine in ("", client.machine_name):
                return allowances_of(project)
    return SandboxAllowances()


def _run(work: Awaitable[T]) -> T:
    """Run a coroutine. The first signal cancels it, and later ones let it finish cleaning up."""

    async def main() -> T:
        task = asyncio.ensure_future(work)

        def stop() -> None:
            if not task.cancelling():
                safe_remark("Cleaning up…")
                task.cancel()

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, stop)
        try:
            return await task
        except asyncio.CancelledError:
            raise click.Abort from None

    return asyncio.run(main())


def _show_dry_run(plan: Plan) -> None:
    changes = plan.changes(plan.first_choice)
    if wants_json():
        _print_json(plan, changes, [], written=False)
    else:
        click.echo(plain(project_file.text_with(plan.file, changes)).rstrip("\n"))
    remark(f"Nothing was tried, or written to {plan.file}.")


def _propose(plan: Plan, request: Request) -> None:
    first, found = plan.first_choice, listing(part.name for part in plan.parts if part.name)
    remark(f"{f'Found {found}. ' if found else ''}To try on {plan.base}, in a scratch worktree:")
    for key, value in (
        ("set_up", first.set_up),
        ("check", first.check),
        ("copy", listing(plan.copy)),
    ):
        remark(f"  {key:6}  {value or '(none)'}")
    if teardown := plan.existing.get("teardown"):
        remark(f"The file also has a teardown: {teardown}")
    if request.yes:
        return
    if not sys.stdin.isatty():
        raise FailedPrecondition("Nothing was run, since there is no terminal; add --yes.")
    question = "Run these, or others if they fail, and write what passes?"
    click.confirm(question, default=True, abort=True, err=True)


def _on_start(key: Key, command: str) -> None:
    safe_remark(f"Trying {key}: {command}")


def _on_end(attempt: Attempt) -> None:
    ending = attempt.ending
    took = format_duration(timedelta(seconds=ending.seconds))
    if not ending.problem:
        safe_remark(f"  It passed, in {took}.")
        return
    safe_remark(f"  It {ending.problem}, after {took}{':' if ending.output else '.'}")
    if ending.output:
        safe_remark(textwrap.indent("\n".join(ending.output.split("\n")[-_LINES_SHOWN:]), "    "))


def _wants_failing_check(plan: Plan, outcome: Outcome, request: Request) -> bool:
    remark(f"This check does not pass on {plan.base} as it is, so no task could rely on it:")
    remark(f"  {outcome.failing_check}")
    if outcome.failing_check == plan.existing.get("check"):
        return False
    # --yes is given before the failure is known, so it cannot be the answer.
    if request.yes or not sys.stdin.isatty():
        return False
    return click.confirm(
        "Write it anyway? A failing check refuses every merge.", default=False, err=True
    )


def _way_out(outcome: Outcome, changes: project_file.Settings, attempts: Sequence[Attempt]) -> str:
    names = listing(filter(None, outcome.failed_parts))
    left_out = ", so the check leaves that out" if "check" in changes else ""
    # Another `init` would keep these as they are.
    kept = listing(key for key in changes if key != "copy")
    is_slow = any(attempt.ending.timed_out for attempt in attempts)
    return (
        f"No proposal{f' for {names}' if names else ''} passed{left_out}. Commit a fix"
        f"{f', delete {kept} from the file,' if kept else ''} and run this again, or give the"
        f" commands with --set-up and --check{', or more time with --timeout' if is_slow else ''}."
    )


def _print_json(
    plan: Plan, changes: project_file.Settings, attempts: Sequence[Attempt], *, written: bool
) -> None:
    report = {
        "file": str(plan.file),
        "base": plan.base,
        "settings": {**plan.existing, **changes},
        "changed": list(changes),
        "written": written,
        "attempts": [
            {
                "key": a.key,
                "command": a.command,
                "problem": a.ending.problem,
                "output": a.ending.output,
            }
            for a in attempts
        ],
    }
    click.echo(json.dumps(report, indent=2))
