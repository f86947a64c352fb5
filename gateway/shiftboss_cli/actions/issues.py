"""Queues the task of an issue."""

import click

from shiftboss.scheduler.v1.source_pb2 import CreateIssueTaskRequest
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_cli.actions.submission import task_of
from shiftboss_cli.args.options import wants_json
from shiftboss_cli.render.output import print_json, remark
from shiftboss_client import Client
from shiftboss_common.contracts.task_options import Fields
from shiftboss_common.text.plain import counted, plain


def queue_issue(client: Client, issue: str, fields: Fields) -> Task:
    task = _create(client, issue, fields, dry_run=False)
    if not wants_json():
        remark(f"{task.trigger.issue_url}: {task.title}")
    return task


def show_prompt(client: Client, issue: str, fields: Fields) -> None:
    task = _create(client, issue, fields, dry_run=True)
    if wants_json():
        print_json(task)
    else:
        click.echo(plain(task.prompt))
        remark("Nothing was queued. That is the prompt that the agent would get.")


def _create(client: Client, issue: str, fields: Fields, *, dry_run: bool) -> Task:
    if "continuation" in fields:
        raise click.UsageError("Give either --issue or --continue, not both.")
    options = task_of(client, fields)
    request = CreateIssueTaskRequest(issue=issue, task=options, validate_only=dry_run)
    task: Task = client.sources.CreateIssueTask(request)
    if count := task.trigger.unverified_comment_count:
        remark(
            f"The agent does not get {counted(count, 'comment')} of the issue, since you may not"
            " push to its repository, and the forge does not confirm that their authors may. Pass"
            " on what matters in a prompt, or with `shiftboss send`."
        )
    return task
