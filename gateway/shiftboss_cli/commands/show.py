import shlex
import sys

import click

from shiftboss.scheduler.v1 import pause_pb2, task_pb2, work_pb2
from shiftboss.scheduler.v1.review_pb2 import Review
from shiftboss.scheduler.v1.scheduler_pb2 import ListPausesRequest
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss.scheduler.v1.workspaces_pb2 import GetProjectRequest
from shiftboss_cli.actions.merging import places_in_queue
from shiftboss_cli.actions.triage import get_review
from shiftboss_cli.args.options import TEXT, pass_client, subcommand, wants_json
from shiftboss_cli.render.agent_reviews import agent_review_facts
from shiftboss_cli.render.approvals import answer_commands, asks, in_full
from shiftboss_cli.render.cards import column_word
from shiftboss_cli.render.merges import merge_facts, short_commit
from shiftboss_cli.render.new_options import describe_pending
from shiftboss_cli.render.output import local_time, print_json, styled
from shiftboss_cli.render.reviews import triage_facts
from shiftboss_cli.render.spending import cost_of
from shiftboss_cli.render.table import Cell, print_facts
from shiftboss_cli.render.tasks import (
    ACTORS,
    HOLDING,
    describe_move,
    pause_end,
    priority_word,
    state_cell,
    tasks_named,
)
from shiftboss_cli.render.work import (
    check_outcome,
    describe_kept_worktrees,
    describe_pending_operation,
    describe_preview,
    describe_pull_request,
    diff_size,
)
from shiftboss_client import Client
from shiftboss_client.paging import pages
from shiftboss_client.tasks import get_task
from shiftboss_common.contracts import sandboxing
from shiftboss_common.contracts.following import describe_following
from shiftboss_common.contracts.issue_pushes import hold_on_push
from shiftboss_common.contracts.task_models import other_models
from shiftboss_common.contracts.task_states import ENDED, awaits_review, is_merge_check
from shiftboss_common.text.plain import enum_word
from shiftboss_common.text.units import dollars, format_duration, format_size
from shiftboss_common.times import from_timestamp


@subcommand("show", "shiftboss show 1")
@click.argument("id", type=TEXT)
@pass_client
def command(client: Client, id: str) -> None:
    """Show all about one task."""
    task = get_task(client, id)
    if wants_json():
        print_json(task)
        return
    found = pages(client.scheduler.ListPauses, ListPausesRequest(task=task.id))
    pauses = [pause for page in found for pause in page.pauses]
    place = places_in_queue(client, [task]).get(task.id, "")
    review = get_review(client, task.id) if awaits_review(task) else Review(task=task)
    merging = triage_facts(review) | merge_facts(task, review.predecessors, place)
    click.echo(styled(f"Task {task.id}: {task.title}", bold=True))
    print_facts(_facts(task, pauses, merging, _blocked(client, task)))
    if asks(task):  # Last, where a long prompt cannot push it off the screen.
        click.echo("\n".join(["", *in_full(task, terminal=sys.stdout.isatty()), ""]))
        print_facts(answer_commands(task))


def _blocked(client: Client, task: Task) -> str:
    """Return what the sandbox blocked, each with a command that allows it from any directory."""
    if not task.blocked:
        return ""
    project = client.workspaces.GetProject(GetProjectRequest(id=task.project))
    where = f"-C {shlex.quote(project.directory)}"
    if project.machine != client.machine_name:
        where += f"  # on {project.machine or 'the server'}"
    return "\n".join(
        f"{sandboxing.describe(one)}, allowed since"
        if sandboxing.is_allowed(one, project)
        else f"{sandboxing.describe(one)}\n  {sandboxing.command_to_allow(one)} {where}"
        for one in task.blocked
    )


def _facts(
    task: Task, pauses: list[pause_pb2.Pause], merging: dict[str, Cell], blocked: str
) -> dict[str, str | Cell]:
    def when(field: str) -> str:
        return local_time(getattr(task, field)) if task.HasField(field) else ""  # type: ignore[arg-type]

    usage = task.usage
    tokens = f"{usage.input_tokens:,} in, {usage.output_tokens:,} out"
    released = f"released by the end of task {task.released_by}" if task.released_by else "yes"
    needs_input = task.state == task_pb2.TASK_STATE_NEEDS_INPUT
    waiting = f"{task.queued_message_count} waiting; `shiftboss messages {task.id}` lists them"
    return {
        "State": state_cell(task),
        "Merge check": f"for {tasks_named(task.merge_check.tasks)}" * is_merge_check(task),
        "Why": "" if needs_input else task.wait_reason or task.end_reason,
        "Last failure": task.end_reason if task.wait_reason else "",
        "Exit code": str(task.exit_code) if task.HasField("exit_code") else "",
        "Archived": when("archive_time"),
        "Teardown": _teardown(task),
        "Taken over": _attachment(task),
        "Messages": waiting if task.queued_message_count else "",
        "Next run": f"has a new {describe_pending(task)}" if task.pending_options else "",
        "Agent": ", or else ".join([task.agent, *task.fallback_agents]),
        "Model": task.model_display_name,
        "Other models": other_models(task),
        "Effort": task.effort,
        "Account": task.account,
        "Access": _access(task),
        "Sandbox": sandboxing.status_of(task),
        "Blocked": blocked,
        "Issue": task.trigger.issue_url,
        "Source": task.trigger.source,
        "Continues": task.continuation.conversation_id or task.continuation.agent_conversation_id,
        "Attached": "\n".join(file.name for file in task.attached_files),
        "Priority": priority_word(task) + ", skips the queue" * task.skip_queue,
        "Column": column_word(task.column) if task.column else "",
        "Blockers": "\n".join(task.blockers),
        "Directory": task.directory,
        "Queued from": task.origin_machine * (task.origin_machine != task.machine),
        "Checkout": enum_word(work_pb2.Checkout, task.checkout) if task.checkout else "",
        "Base": task.base,
        "Branch": task.branch,
        "Worktree": task.worktree,
        "Preview": describe_preview(task.preview),
        "Preview output": task.preview.output,
        "Changes": _changes(task),
        **merging,
        "Check": _check(task),
        "Check output": "" if task.check_result.passed else task.check_result.output,
        **agent_review_facts(task),
        "Pull request": describe_pull_request(task)
        or "once it succeeds with changes" * (task.open_pull_request and not hold_on_push(task)),
        "Needs you": hold_on_push(task) and f"it {hold_on_push(task)}",
        "Following": describe_following(task),
        "Parent": task.parent_task and task.parent_task + ", detached" * task.detached,
        "Schedule": task.trigger.schedule,
        "Workspace": task.workspace,
        "Project": task.project,
        "Environment": ", ".join(task.env_names),
        "After": ", ".join(task.after),
        "After any": released if task.after_any else "",
        "Not before": when("earliest_start_time"),
        "Not after": when("latest_start_time"),
        "Only on": task.pinned_machine,
        "Needs": ", ".join(task.needs),
        "Desktop": _desktop(task),
        "Packages": ", ".join(task.desktop_options.enabled_packages),
        "Skills": ", ".join(task.desktop_options.enabled_skills),
        "Heavy": "yes" if task.heavy else "",
        "Memory": _memory(task),
        "Timeout": format_duration(task.timeout.ToTimedelta()) if task.HasField("timeout") else "",
        "Retries": f"{task.retry_count} of {task.max_retries} used" if task.max_retries else "",
        "Next retry": when("retry_time"),
        "Runs": str(task.run_count) if task.run_count > 1 else "",
        "Placement": task.placement_note,
        "Move": describe_move(task),
        "Cannot travel": task.travel_problem,
        "Passed over": "\n".join(
            f"{m}: {why}" for m, why in sorted(task.passed_over_machines.items())
        ),
        "Created": when("create_time"),
        "Started": when("start_time"),
        "Ended": when("end_time"),
        "Pauses": "\n".join(map(_pause, pauses)),
        "Tokens": tokens if usage.input_tokens or usage.output_tokens else "",
        "Cost": cost_of(usage),
        "Cost limit": dollars(task.max_cost_usd) if task.max_cost_usd else "",
        "Context": f"{usage.context_tokens:,} tokens" if usage.context_tokens else "",
        "Prompt": task.prompt,
        "Last message": task.last_message,
    }


def _access(task: Task) -> str:
    level = enum_word(task_pb2.Access, task.access or task_pb2.ACCESS_EDIT)
    return level + ", plan first" * task.plan_only + ", unattended" * task.unattended


def _teardown(task: Task) -> str | Cell:
    if task.kept_worktrees and not task.teardown.problem:
        return describe_kept_worktrees(task)
    if not task.HasField("teardown"):
        return ""
    text = describe_pending_operation(task.teardown, f"shiftboss archive {task.id}")
    return Cell(text, "red") if task.teardown.problem else text


def _changes(task: Task) -> str:
    changes = task.changes
    if not changes.review_state:
        return ""
    if changes.review_state == work_pb2.REVIEW_STATE_NO_CHANGES:
        if task.state not in ENDED:
            return f"`shiftboss diff {task.id}` shows them so far"
        return "none committed" if changes.kept_folder else "none"
    commit = changes.merge_commit or changes.revert_commit
    commit = commit and f" in {short_commit(commit)}"
    return f"{diff_size(changes)}, {enum_word(work_pb2.ReviewState, changes.review_state)}{commit}"


def _check(task: Task) -> str:
    outcome = check_outcome(task) or f"a failure goes back up to {task.max_check_retries} times"
    return task.check and f"{task.check}\n{outcome}"


def _attachment(task: Task) -> str:
    if not task.HasField("attachment"):
        return ""
    return f"by a person, since {local_time(task.attachment.create_time)}"


def _desktop(task: Task) -> str:
    options, id = task.desktop_options, task.desktop_id
    size = f", {options.screen_width}x{options.screen_height}" if options.screen_width else ""
    if id:
        return f"{id}{size}; `shiftboss desktop open {id}` shows it"
    return f"yes{size}" if task.desktop else ""


def _memory(task: Task) -> str:
    sizes = {
        "booked": task.memory_bytes,
        "at most": task.memory_limit_bytes,
        "at its peak": task.peak_memory_bytes,
    }
    return ", ".join(f"{format_size(size)} {what}" for what, size in sizes.items() if size)


def _pause(pause: pause_pb2.Pause) -> str:
    if pause.state == pause_pb2.PAUSE_STATE_ENDED:
        length = from_timestamp(pause.end_time) - from_timestamp(pause.create_time)
        outcome = enum_word(pause_pb2.PauseOutcome, pause.outcome)
        course = f"{outcome} after {format_duration(length)}"
    else:
        course = enum_word(pause_pb2.PauseState, pause.state)
        course += f" {pause_end(pause)}" if pause.state in HOLDING else ""
    marks = ["interrupted it"] * pause.interrupted + ["ran out"] * pause.ran_out
    head = f"{local_time(pause.create_time)} by {ACTORS.get(pause.actor, 'someone')}"
    return f"{head}{': ' if pause.reason else ''}{pause.reason}\n  {', '.join([*marks, course])}"
