from functools import partial
from typing import Any

import click

from shiftboss.scheduler.v1 import source_pb2 as pb
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_cli.args.options import TEXT, command_group, pass_client, subcommand, wants_json
from shiftboss_cli.args.task_options import fields_of, prompt_of, task_options
from shiftboss_cli.render.output import age, local_time, print_json, remark, styled
from shiftboss_cli.render.table import Cell, print_facts, print_table
from shiftboss_client import Client
from shiftboss_client.origins import origin_fields
from shiftboss_client.paging import pages
from shiftboss_common.contracts.schedules import describe_options
from shiftboss_common.contracts.task_options import check_skills, nested
from shiftboss_common.text.plain import counted

_NOT_FOR_SOURCES = (
    *("title", "branch", "after", "at", "until", "parent", "detached", "skip-queue", "continue"),
    *("in-place", "worktree", "sandbox", "no-sandbox", "attach"),
)
_id_argument = click.argument("id", type=TEXT)


@subcommand(
    "add",
    "shiftboss source add --label agent --pr",
    'shiftboss source add --label docs -a codex --unattended "Change only files under docs/."',
)
@click.argument("prompt", type=TEXT, default="")
@click.option("--label", type=TEXT, required=True, metavar="NAME", help="The label, in its case.")
@partial(task_options, without=_NOT_FOR_SOURCES)
@click.option("--dry-run", is_flag=True, help="Say how many issues it would take; add nothing.")
@pass_client
def add(client: Client, /, prompt: str, label: str, dry_run: bool, **flags: Any) -> None:
    """Queue a task for each of this project's issues that gets a label, or has it now.

    The label counts only if someone with write access put it on. PROMPT comes before each issue,
    and the other flags are the tasks' options. The tasks are always sandboxed.
    """
    fields = fields_of(flags) | {"prompt": prompt_of(prompt)}
    check_skills(fields)
    task = Task(**origin_fields(client, fields.get("directory")) | nested(fields))
    request = pb.CreateSourceRequest(
        source=pb.Source(label=label, task=task), validate_only=dry_run
    )
    source = client.sources.CreateSource(request)
    if wants_json():
        print_json(source)
        return
    if not dry_run:
        click.echo(source.id)
    who = "Nothing was added. The source would take" if dry_run else f"Source {source.id} takes"
    remark(
        f'{who} the issues of {source.repository_url} with the label "{label}". Their tasks start'
        f" from {source.task.base}."
    )
    if source.backlog_count:
        backlog = counted(source.backlog_count, "open issue")
        remark(f"To be taken at once, if labelled by someone with write access: {backlog}.")
    else:
        remark("No new issue has that label yet.")


@subcommand("list", "shiftboss source list")
@pass_client
def list_sources(client: Client) -> None:
    """List the sources."""
    listed = client.sources.ListSources(pb.ListSourcesRequest())
    if wants_json():
        print_json(listed)
    elif not listed.sources:
        remark("There are no sources. Add one with `shiftboss source add --label NAME`.")
    else:
        headers = ["ID", "REPOSITORY", "LABEL", "STATE", "POLLED", "TAKEN", "PASSED OVER"]
        print_table(headers, [*map(_row, listed.sources)], cut=["REPOSITORY"], right=headers[-2:])
        for source in listed.sources:
            if source.problem:
                remark(f"Source {source.id}: {source.problem}")


@subcommand("show", "shiftboss source show 1")
@_id_argument
@pass_client
def show(client: Client, id: str) -> None:
    """Show a source, its issues, and why any was passed over."""
    source = client.sources.GetSource(pb.GetSourceRequest(id=id))
    if wants_json():
        print_json(source)
        return
    found = pages(client.sources.ListSourceIssues, pb.ListSourceIssuesRequest(id=id))
    rows = [
        [str(issue.number), issue.task, issue.status, issue.title, issue.passed_over]
        for page in found
        for issue in page.issues
    ]
    click.echo(
        styled(f'Source {source.id}: "{source.label}" in {source.repository_url}', bold=True)
    )
    print_facts(_facts(source))
    if rows:
        click.echo()
        headers = ["ISSUE", "TASK", "STATUS", "TITLE", "PASSED OVER"]
        print_table(headers, rows, cut=["TITLE"], wrap="PASSED OVER")


@subcommand("pause", "shiftboss source pause 1")
@_id_argument
@pass_client
def pause(client: Client, id: str) -> None:
    """Take no more issues. Its tasks go on."""
    source = client.sources.PauseSource(pb.PauseSourceRequest(id=id))
    _report(source, f"Source {id} is paused. Its tasks go on.")


@subcommand("resume", "shiftboss source resume 1")
@_id_argument
@pass_client
def resume(client: Client, id: str) -> None:
    """Take issues again, those labelled meanwhile too."""
    source = client.sources.ResumeSource(pb.ResumeSourceRequest(id=id))
    _report(source, f"Source {id} takes issues again.")


@subcommand("rm", "shiftboss source rm 1")
@_id_argument
@pass_client
def remove(client: Client, id: str) -> None:
    """Remove a source. Its tasks go on."""
    done = client.sources.DeleteSource(pb.DeleteSourceRequest(id=id))
    _report(done, f"Removed source {id}. Its tasks go on.")


command = command_group(
    "source",
    "Turn labelled issues into tasks.",
    *(add, list_sources, show, pause, resume, remove),
    default=list_sources,
)


def _report(response: Any, sentence: str) -> None:
    if wants_json():
        print_json(response)
    else:
        remark(sentence)


def _state(source: pb.Source) -> Cell:
    if source.paused:
        return Cell("paused", "yellow")
    return Cell("failing", "red") if source.problem else Cell("active", "green")


def _polled(source: pb.Source) -> str:
    return f"{age(source.poll_time)} ago" if source.HasField("poll_time") else "not yet"


def _row(source: pb.Source) -> list[str | Cell]:
    counts = (f"{count:,}" for count in (source.taken_count, source.passed_over_count))
    return [
        source.id,
        source.repository_url,
        source.label,
        _state(source),
        _polled(source),
        *counts,
    ]


def _facts(source: pb.Source) -> dict[str, str | Cell]:
    return {
        "State": _state(source),
        "Problem": source.problem,
        "Polled": _polled(source),
        "Added": local_time(source.create_time),
        "Options": "\n".join(describe_options(source.task)),
        "Prompt": source.task.prompt + "…" * source.task.prompt_truncated,
    }
