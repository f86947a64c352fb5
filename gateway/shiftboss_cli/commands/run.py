from typing import Any

import click

from shiftboss.scheduler.v1.flag_pb2 import FLAG_KIND_UNCHECKED
from shiftboss.scheduler.v1.scheduler_pb2 import BatchCreateTasksRequest, BatchEntry, BatchOutcome
from shiftboss.scheduler.v1.task_pb2 import ACCESS_EDIT, Task
from shiftboss.scheduler.v1.templates_pb2 import (
    RenderTemplateRequest,
    RunTemplateRequest,
    TemplateUse,
)
from shiftboss.scheduler.v1.workspaces_pb2 import GetProjectRequest
from shiftboss_cli.actions.bases import report_base, report_bases
from shiftboss_cli.actions.continuing import with_conversation, with_conversations
from shiftboss_cli.actions.hints import suggest_init
from shiftboss_cli.actions.issues import queue_issue, show_prompt
from shiftboss_cli.actions.submission import batch_request, task_of
from shiftboss_cli.actions.templates import template_use
from shiftboss_cli.actions.untracked_files import suggest_attach
from shiftboss_cli.args.options import TEXT, pass_client, subcommand, wants_json
from shiftboss_cli.args.task_files.reading import Entry, TaskFile, read_task_file
from shiftboss_cli.args.task_options import (
    fields_of,
    only_prompt,
    prompt_of,
    prompt_or_template,
    task_options,
)
from shiftboss_cli.render.output import full_stop, print_json, remark
from shiftboss_cli.render.table import Cell, print_table
from shiftboss_cli.render.tasks import describe_status
from shiftboss_client import Client
from shiftboss_client.tasks import get_task
from shiftboss_common.contracts.task_defaults import with_defaults
from shiftboss_common.contracts.task_options import Fields, check_skills
from shiftboss_common.contracts.task_secrets import masker_of
from shiftboss_common.contracts.task_states import UNDER_WAY
from shiftboss_common.text.plain import counted, one_line

# Each task can name its own repository, which git must inspect, perhaps on a slow disk.
_BATCH_SECONDS = 60
_SECONDS_PER_TASK = 0.1


@subcommand(
    "run",
    'shiftboss run -a codex "make the failing test pass"',
    'shiftboss run -a claude,codex --unattended --until 07:00 "port the parser"',
    'shiftboss run --base release --check "make test" --pr "backport the fix"',
    'shiftboss run --each claude,codex,codex "make the import twice as fast"',
    'shiftboss run --continue claude-6f1c "now add the tests"',
    'shiftboss run -a shell --after 3 --memory 2GiB --retries 2 "make test"',
    "shiftboss run -a claude --access full --at 22:30 - < brief.md",
    "shiftboss run --template fix-flaky test=test_login",
    'shiftboss run --attach shot.png --attach app.log "why is the page blank?"',
    "shiftboss run --issue 12 --pr",
    "shiftboss run --from tasks.toml --dry-run",
)
@prompt_or_template
@task_options
@click.option(
    "--from",
    "path",
    type=click.Path(allow_dash=True, readable=False),
    metavar="FILE",
    help="Queue all of a file's tasks or none: one prompt a line, Markdown or TOML. The flags are"
    " defaults.",
)
@click.option(
    "--issue",
    type=TEXT,
    metavar="NUMBER|URL",
    help="Resolve this issue of the project's, in a sandbox. PROMPT is then optional.",
)
@click.option("--dry-run", is_flag=True, help="Say what would start and why; queue nothing.")
@pass_client
def command(
    client: Client,
    /,
    words: tuple[str, ...],
    template: str | None,
    path: str | None,
    issue: str | None,
    dry_run: bool,
    **flags: Any,
) -> None:
    """Queue a task, or a file of them, and print the ids.

    PROMPT is what the agent is to do, or a command line for `-a shell`. A dash, as PROMPT or FILE,
    reads standard input. Unless the flags say otherwise, a task works in this directory, with the
    first coding agent that is installed. In a git repository an agent gets a worktree and a branch
    of its own, and `shiftboss review` lists its work afterwards.
    """
    fields, prompt = fields_of(flags), only_prompt(words, template, path)
    if path is None:  # A file may ask for the desktop.
        check_skills(fields)
    if template is not None:
        if issue is not None:
            raise click.UsageError("Give either --issue or --template, not both.")
        fields = with_conversation(client, fields, dry_run=dry_run)
        _queue_template(client, template_use(client, template, words, fields), dry_run)
        return
    if issue is not None:
        if path is not None:
            raise click.UsageError("Give either --issue or --from FILE, not both.")
        fields["prompt"] = prompt_of(prompt or "")
        if dry_run:
            show_prompt(client, issue, fields)
        else:
            _report(client, queue_issue(client, issue, fields))
        return
    if path and prompt is None:
        if "continuation" in fields:
            raise click.UsageError("--continue is for one task; put `continue` in its [[task]].")
        file = read_task_file(path, commands=fields.get("agent") == "shell")
        file = with_conversations(client, file, fields, dry_run=dry_run)
        _queue_all(client, file, fields, dry_run)
        return
    if prompt is None or path is not None:
        raise click.UsageError("Give either a PROMPT or --from FILE, or else --template NAME.")
    own, fields = {"prompt": prompt_of(prompt)}, with_conversation(client, fields, dry_run=dry_run)
    if dry_run:
        _queue_all(client, TaskFile([Entry(own)]), fields, dry_run)
    else:
        _report(client, client.queue(task_of(client, fields | own)))


def _queue_template(client: Client, use: TemplateUse, dry_run: bool) -> None:
    if not dry_run:
        _report(client, client.templates.RunTemplate(RunTemplateRequest(template=use)))
        return
    task = client.templates.RenderTemplate(RenderTemplateRequest(template=use))
    request = BatchCreateTasksRequest(entries=[BatchEntry(task=task)], validate_only=True)
    _send_batch(client, request, [f"Its prompt would be:\n{masker_of(task).mask(task.prompt)}"])


def _report(client: Client, task: Task) -> None:
    if wants_json():
        print_json(task)
        return
    click.echo("\n".join(task.attempts.tasks) or task.id)
    report_base(task)
    whole = get_task(client, task.id) if task.prompt_truncated else task
    suggest_attach(task, whole.prompt, task.attached_files)
    if task.attempts.tasks:
        remark(f"`shiftboss compare {task.id}` puts the attempts side by side.")
    if task.auto_merge and _has_no_check(client, task):
        remark(
            "With no check it will not be ready, and so not land by itself. `shiftboss init` sets"
            f" one up for later tasks; `shiftboss edit {task.id} --accept unchecked` does without."
        )
    suggest_init(client.home, task)
    if task.desktop and task.access == ACCESS_EDIT:
        remark("It can run any command in its desktop's terminal unasked; --access ask stops that.")
    if task.wait_reason:
        remark(full_stop(f"Task {task.id} {describe_status(task)}"))


def _has_no_check(client: Client, task: Task) -> bool:
    if task.check or FLAG_KIND_UNCHECKED in task.accepted_flags:
        return False
    project = client.workspaces.GetProject(GetProjectRequest(id=task.project))
    return not (task.agent == "shell" and (project.check or project.file_check))


def _queue_all(client: Client, file: TaskFile, fields: Fields, dry_run: bool) -> None:
    _send_batch(client, batch_request(client, file, fields, dry_run=dry_run), file.notes)


def _send_batch(client: Client, request: BatchCreateTasksRequest, notes: list[str]) -> None:
    timeout = _BATCH_SECONDS + _SECONDS_PER_TASK * len(request.entries)
    response = client.scheduler.BatchCreateTasks(request, timeout=timeout)
    for note in notes:
        remark(note)
    if wants_json():
        print_json(response)
        return
    outcomes = response.outcomes
    count = counted(len(outcomes), "task")
    started = sum(outcome.state in UNDER_WAY for outcome in outcomes)
    if not request.validate_only:
        click.echo("\n".join(outcome.id for outcome in outcomes))
        remark(f"Queued {count}: {started:,} started, {len(outcomes) - started:,} waiting.")
        report_bases(client, request, outcomes)
        return
    rows: list[list[str | Cell]] = []
    for outcome in outcomes:
        task = with_defaults(request.entries[outcome.entry], request.defaults)
        title = task.title or task.prompt
        why = outcome.reason.removeprefix(f"Started on {outcome.machine}: ").removesuffix(".")
        rows.append([outcome.id, _predicted_state(outcome), one_line(title, 200), why])
    print_table(["ID", "WOULD", "TITLE", "WHY"], rows, cut=["TITLE"], wrap="WHY")
    remark(f"Nothing was queued. Of {count}, {started:,} would start now.")


def _predicted_state(outcome: BatchOutcome) -> Cell:
    if outcome.state in UNDER_WAY:
        return Cell(f"start on {outcome.machine}", "green")
    return Cell("wait", "yellow")
