"""A task's options. Each is a flag of `run` and `edit`, and a key in a task file or a template."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from shiftboss.scheduler.v1.sandbox_pb2 import SANDBOX_MODE_OFF, SANDBOX_MODE_ON
from shiftboss.scheduler.v1.task_pb2 import DesktopOptions, Task
from shiftboss.scheduler.v1.work_pb2 import CHECKOUT_WORKTREE
from shiftboss_common.contracts import values
from shiftboss_common.errors import InvalidArgument

Fields = dict[str, Any]  # Arguments for `Task`. None leaves a field unset.

# `nested` moves these into `desktop_options`.
DESKTOP_FIELDS = ("screen", "enabled_packages", "enabled_skills")
_SET_WITH = {"fallback_agents": "agent", "secrets": "env", "desktop_options": "desktop"}


class TaskOption(NamedTuple):
    field: str
    read: Callable[[Any], Any]
    metavar: str = ""
    help: str = ""
    short: str = ""

    def fields(self, value: object) -> Fields:
        """Return the fields that a value sets."""
        found = self.read(value)
        if self.field == "agent":
            return {"agent": found[0], "fallback_agents": found[1:]}
        if self.field == "env" and isinstance(value, list | tuple):
            # A variable passed by name alone is a secret. The server cannot tell which those were,
            # so their values are listed in `secrets`.
            return {"env": found, "secrets": [found[name] for name in value if name in found]}
        return {self.field: found}


OPTIONS = {
    "agent": TaskOption(
        "agent",
        values.agents,
        "NAME,...",
        "shell, claude, codex, gemini, opencode, or yours. Of several, the first that is free.",
        "-a",
    ),
    "each": TaskOption(
        "each", values.agents, "NAME,...", "Start one attempt for each agent, of which one lands."
    ),
    "model": TaskOption("model", values.reference, "NAME", "The model, as its agent names it."),
    "plan-model": TaskOption("plan_model", values.reference, "NAME", "The model while it plans."),
    "conflict-model": TaskOption(
        "conflict_model", values.reference, "NAME", "The model while it resolves a conflict."
    ),
    "review-model": TaskOption("review_model", values.reference, "NAME", "Its reviewer's model."),
    "effort": TaskOption(
        "effort", values.reference, "LEVEL", "How hard the model thinks, such as low or high."
    ),
    "access": TaskOption(
        "access",
        values.access,
        "|".join(values.ACCESS_LEVELS),
        "What it may do unasked. Default: edit.",
    ),
    "sandbox": TaskOption(
        "sandbox", values.sandbox, "", "Run it in a sandbox, as an agent below full access is."
    ),
    "no-sandbox": TaskOption(
        "sandbox", values.no_sandbox, "", "Run it as you, with your files and your network."
    ),
    "plan-only": TaskOption("plan_only", values.switch, "", "Stop after the plan, for approval."),
    "unattended": TaskOption(
        "unattended", values.switch, "", "Deny what it would have to ask, and let it go on."
    ),
    "continue": TaskOption(
        "continuation", values.reference, "CONVERSATION", "Carry on an imported conversation."
    ),
    "attach": TaskOption(
        "attached_files", values.files, "FILE", "Give the agent a copy of this image or other file."
    ),
    "title": TaskOption("title", values.text, "TEXT", "Its name in lists.", "-t"),
    "directory": TaskOption("directory", values.directory, "PATH", "Where it works.", "-C"),
    "in-place": TaskOption(
        "checkout", values.in_place, "", "Work in the directory itself, with no branch."
    ),
    "worktree": TaskOption(
        "checkout", values.worktree, "", "Give it a worktree, as an agent in a repository gets."
    ),
    "base": TaskOption(
        "base", values.reference, "BRANCH", "The branch to start from and be merged into."
    ),
    "branch": TaskOption("branch", values.reference, "BRANCH", "Go on with this existing branch."),
    "check": TaskOption("check", values.check, "COMMAND", "Must pass once the agent is done."),
    "no-check": TaskOption("check", values.no_check, "", "Skip the project's check."),
    "check-retries": TaskOption(
        "max_check_retries", values.check_retries, "N", "Send a failed check back up to N times."
    ),
    "review-by": TaskOption(
        "reviewer", values.reference, "AGENT", "Have this agent review the work once it passes."
    ),
    "no-review": TaskOption("reviewer", values.no_check, "", "Skip the project's reviewer."),
    "pr": TaskOption(
        "open_pull_request", values.switch, "", "Open a draft pull request once it has succeeded."
    ),
    "follow": TaskOption(
        "follow", values.switch, "", "Open one, and have the agent see it through review and CI."
    ),
    "no-follow": TaskOption("follow", values.switched_off, "", "Override the project's --follow."),
    "merge": TaskOption(
        "auto_merge", values.switch, "", "Merge it through the queue once it is ready."
    ),
    "accept": TaskOption(
        "accepted_flags",
        values.flag_kinds,
        "FLAG,...",
        "Flags that are not to keep it from being ready, such as dependencies.",
    ),
    "parent": TaskOption(
        "parent_task", values.parent, "ID|none", "Archive it with this task. Default: the caller."
    ),
    "detached": TaskOption("detached", values.switch, "", "Do not archive it with its parent."),
    "env": TaskOption(
        "env",
        values.variables,
        "NAME[=VALUE]",
        "A variable. NAME alone passes yours on, as a secret.",
        "-e",
    ),
    "priority": TaskOption(
        "priority", values.priority, "LEVEL", "urgent, blocking, normal or background.", "-p"
    ),
    "column": TaskOption(
        "column", values.column, "NAME", "now or next; or later, future or awaiting, to hold it."
    ),
    "after": TaskOption("after", values.names, "ID,...", "Wait until these tasks have succeeded."),
    "after-any": TaskOption(
        "after_any", values.switch, "", "Wait for a running task of its workspace to end."
    ),
    "at": TaskOption(
        "earliest_start_time", values.instant, "TIME", "Wait until 22:30, 7am, tomorrow, +2h, ..."
    ),
    "until": TaskOption(
        "latest_start_time", values.instant, "TIME", "Neither start nor resume it after this time."
    ),
    "machine": TaskOption("pinned_machine", values.reference, "NAME", "Run it only there."),
    "needs": TaskOption("needs", values.names, "NAME,...", "What its machine must have."),
    "workspace": TaskOption(
        "workspace", values.text, "NAME", "The workspace whose limit it counts against.", "-w"
    ),
    "desktop": TaskOption(
        "desktop",
        values.switch,
        "",
        "Give it a screen, and tools to work it. Without --access ask, it can run any command"
        " unasked in that screen's terminal.",
    ),
    "screen": TaskOption("screen", values.screen, "WxH", "Its desktop's size. Default: 1280x800."),
    "package": TaskOption(
        "enabled_packages", values.names, "NAME,...", "Debian packages that its desktop needs."
    ),
    "skill": TaskOption(
        "enabled_skills",
        values.names,
        "NAME,...",
        "With --desktop: folders from the home's skills.",
    ),
    "heavy": TaskOption("heavy", values.switch, "", "Count it against the limit on heavy tasks."),
    "memory": TaskOption("memory_bytes", values.size, "SIZE", "Book this much, such as 2GiB."),
    "memory-limit": TaskOption(
        "memory_limit_bytes", values.size, "SIZE", "End it if it takes more than this."
    ),
    "timeout": TaskOption(
        "timeout", values.timeout, "DURATION", "Fail a run that takes longer, such as 1h30m."
    ),
    "max-cost": TaskOption(
        "max_cost_usd", values.max_cost, "DOLLARS", "Stop it once it has cost this much in all."
    ),
    "retries": TaskOption(
        "max_retries", values.retries, "N", "Run it again up to N times if it fails."
    ),
    "skip-queue": TaskOption(
        "skip_queue", values.switch, "", "Start it now, whatever the load and the limits."
    ),
}


def opposite_of(key: str) -> str | None:
    """Return the other option that sets the same field, as no-check is to check."""
    field = OPTIONS[key].field if key in OPTIONS else None
    return next((k for k, option in OPTIONS.items() if option.field == field and k != key), None)


def flag_for(field: str, task: Task) -> str:
    """Return the flag that gives a field its value in `task`, or else the field's own name."""
    negative = {
        "sandbox": task.sandbox == SANDBOX_MODE_OFF,
        "checkout": task.checkout == CHECKOUT_WORKTREE,
        "check": not task.check,
        "reviewer": not task.reviewer,
        "follow": not task.follow,
    }
    field = _SET_WITH.get(field, field)
    keys = [key for key, option in OPTIONS.items() if option.field == field]
    return f"--{keys[negative.get(field, False)]}" if keys else field


def changed_flags(before: Task, task: Task, fields: Iterable[str]) -> list[str]:
    """Return the flags of changed fields. A sandbox that the task only keeps is no change."""
    kept = {"sandbox"} if before.sandboxed and task.sandbox == SANDBOX_MODE_ON else set()
    return sorted({flag_for(field, task) for field in fields if field not in kept})


def nested(fields: Fields, earlier: DesktopOptions | None = None) -> Fields:
    """Move the desktop fields into `desktop_options`, merged over the `earlier` options."""
    rest = {name: value for name, value in fields.items() if name not in DESKTOP_FIELDS}
    given = desktop_fields({name: fields[name] for name in DESKTOP_FIELDS if name in fields})
    if not (given and fields.get("desktop", True)):
        return rest
    kept = {field.name: value for field, value in earlier.ListFields()} if earlier else {}
    options = DesktopOptions(**kept | given)
    return rest | {"desktop_options": options if options.ByteSize() else None}


def check_skills(fields: Fields) -> None:
    """Refuse skills that would be all that asks for a desktop."""
    is_meant = fields.get("desktop") is not None or fields.get("screen")
    if fields.get("enabled_skills") and not (is_meant or fields.get("enabled_packages")):
        raise InvalidArgument(
            "--skill gives a skill to a desktop; add --desktop if the task is to have one. An agent"
            " finds its own skills with no option: in ~/.claude/skills for Claude Code, in"
            " ~/.agents/skills for Codex, Gemini CLI and OpenCode, or in those folders of the"
            " repository."
        )


def desktop_fields(given: Fields) -> Fields:
    """Return arguments for `Desktop` or `DesktopOptions`, where a screen is two fields."""
    fields = dict(given)
    if "screen" in fields:
        fields["screen_width"], fields["screen_height"] = fields.pop("screen") or (0, 0)
    return fields
