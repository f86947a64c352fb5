"""Makes a task from a parsed template, named values and the caller's options."""

import re
from collections.abc import Mapping

from shiftboss.scheduler.v1.sandbox_pb2 import SANDBOX_MODE_ON
from shiftboss.scheduler.v1.scheduler_pb2 import BatchEntry
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss.scheduler.v1.templates_pb2 import TemplateUse
from shiftboss.scheduler.v1.work_pb2 import CHECKOUT_WORKTREE
from shiftboss_common.contracts.task_defaults import with_defaults
from shiftboss_common.contracts.task_options import nested
from shiftboss_common.contracts.task_secrets import masker_of
from shiftboss_common.errors import InvalidArgument
from shiftboss_common.text.plain import listing, one_line, suggestion
from shiftboss_common.text.units import KIB, MIB, format_size
from shiftboss_scheduler.decide.model import SHELL
from shiftboss_scheduler.templates import placeholders, shell_commands
from shiftboss_scheduler.templates.parsing import Parsed

_MAX_VALUES_BYTES = 100 * KIB
_TITLE_CHARACTERS = 200
_CODE_BLOCK = re.compile(r"^(```+|~~~+)[\w ]*\n(.*?)^\1[^\S\n]*$", re.MULTILINE | re.DOTALL)


def render(template: Parsed, use: TemplateUse) -> Task:
    if use.task.prompt:
        raise InvalidArgument("The template has the prompt; leave yours out, or make it a value.")
    if lacking := [name for name in template.needed_variables if name not in use.task.env]:
        raise InvalidArgument(
            f"Template {use.id} needs your {listing(lacking)}; pass it with --env {lacking[0]}."
        )
    values = _values(template, use)
    own = BatchEntry(task=use.task, override_mask=use.override_mask)
    task = with_defaults(own, Task(**nested(template.fields)))
    agents = {*(task.each or [task.agent]), *task.fallback_agents}
    if SHELL in agents and agents != {SHELL}:
        raise InvalidArgument("A template is either a command or a prompt; leave shell out.")
    try:
        if SHELL in agents:
            task.prompt = shell_commands.fill(_command_in(template.prompt), values)
        else:
            task.prompt = placeholders.fill(template.prompt, values.__getitem__)
        if task.check and not use.task.check:
            task.check = shell_commands.fill(task.check, values)
    except RecursionError:
        raise InvalidArgument("The command is nested too deeply; put it in a script.") from None
    if not use.task.title:
        title = placeholders.fill(task.title, values.__getitem__)
        if SHELL in agents and not title:  # Its first line is an assignment.
            title = " ".join([use.id, *(f"{name}={value}" for name, value in values.items())])
        task.title = one_line(masker_of(task).mask(title), _TITLE_CHARACTERS)
    return task


def confine(task: Task, *, in_repository: bool) -> None:
    """Keep what a repository wrote from running as the user, unless the caller has said so."""
    # Also for an agent that has one by default, which a later edit to full access would take away.
    task.sandbox = task.sandbox or SANDBOX_MODE_ON
    if SHELL in (task.agent, *task.each) and in_repository:
        task.checkout = task.checkout or CHECKOUT_WORKTREE


def _values(template: Parsed, use: TemplateUse) -> Mapping[str, str]:
    for name in sorted(use.values):
        if name not in template.values:
            way_out = suggestion(name, template.values) if template.values else "it takes none."
            raise InvalidArgument(
                f'Template {use.id} has no value "{one_line(name, 70)}"; {way_out}',
                reason="VALUE_UNKNOWN",
            )
    values = {name: use.values.get(name, default) for name, default in template.values.items()}
    if missing := [name for name, value in values.items() if value is None]:
        raise InvalidArgument(
            f"Template {use.id} needs a value for {listing(missing)}; add {missing[0]}=VALUE.",
            reason="VALUE_MISSING",
        )
    given = {name: value or "" for name, value in values.items()}
    text = "\n".join([template.prompt, template.fields.get("title") or ""])
    if (
        sum(len(value.encode()) for value in given.values()) > _MAX_VALUES_BYTES
        or sum(len(given[name]) for name in placeholders.names_in(text)) > MIB
    ):
        raise InvalidArgument(
            f"The values are over {format_size(_MAX_VALUES_BYTES)}, or make a prompt of over 1 MiB;"
            " put the text in a file, and name that."
        )
    return given


def _command_in(markdown: str) -> str:
    """Return the only code block if there is one, since a shell would run its fence as well."""
    blocks = _CODE_BLOCK.findall(markdown)
    if blocks[1:]:
        raise InvalidArgument("A command's template has at most one code block; join them.")
    if blocks and ("<<" in (rest := _CODE_BLOCK.sub("", markdown)) or placeholders.names_in(rest)):
        raise InvalidArgument(
            "Only a template's code block is run, and this one has a placeholder or << outside it;"
            " put the whole command between two lines of four backticks."
        )
    return str(blocks[0][1]).rstrip() if blocks else markdown
