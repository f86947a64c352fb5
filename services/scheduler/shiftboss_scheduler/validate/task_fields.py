"""Validates and normalises the fields of a task that a caller sent."""

import re
from collections.abc import Collection, Iterable, Mapping
from datetime import UTC, datetime, timedelta

from shiftboss.scheduler.v1 import sandbox_pb2, task_pb2, work_pb2
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts import flags
from shiftboss_common.contracts.task_models import AGENTS_MODELS, names_a_model
from shiftboss_common.contracts.task_secrets import masker_of
from shiftboss_common.errors import InvalidArgument
from shiftboss_common.rpc.update_masks import output_only
from shiftboss_common.text.plain import listing, one_line, plain, suggestion
from shiftboss_common.text.units import KIB, MIB, TIB, format_size
from shiftboss_common.times import from_timestamp
from shiftboss_scheduler.decide import following
from shiftboss_scheduler.decide.allowed import ANY_ARGUMENTS, is_plain
from shiftboss_scheduler.decide.model import SHELL

MAX_PROMPT_BYTES = MIB
_MAX_TITLE_CHARACTERS = 200
_DEFAULT_TITLE_CHARACTERS = 80
_MAX_PATH_BYTES = 4096
_MAX_VARIABLES = 200
_MAX_VARIABLE_NAME_CHARACTERS = 100
_MAX_ENVIRONMENT_BYTES = 100 * KIB  # Linux refuses to start a program with a variable of 128 KiB.
_MAX_SECRETS = 1000
_MAX_SECRETS_BYTES = 512 * KIB  # The secrets from earlier values of `env` count too.
_MAX_AFTER = 100
_MAX_NEEDS = 20
_MAX_RETRIES = 100
_MAX_CHECK_RETRIES = 20
_MAX_DESKTOP_OPTIONS_BYTES = 8 * KIB
_MAX_FALLBACK_AGENTS = 8
_MAX_ALLOWED_COMMANDS = 200
_MAX_COMMAND_CHARACTERS = 2000
_MAX_NAME_CHARACTERS = 200
_LAST_MESSAGE_CHARACTERS = 2000
_MAX_MEMORY_BYTES = 1024 * TIB
_MAX_NANOS = 999_999_999
_LONGEST_TIMEOUT = timedelta(days=365)
_LATEST_START = datetime(2200, 1, 1, tzinfo=UTC)
_CAPABILITY = re.compile(r"\w[\w.-]{0,63}")
_NOT_IN_A_BRANCH = re.compile(r"[ ~^:?*\[\\]|\.\.|@\{|//|^[./]|/\.|[./]$|\.lock(/|$)")
_OUTPUT_ONLY = output_only(Task.DESCRIPTOR)


def validated_copy(sent: Task) -> Task:
    """Return a normalised copy, after all the checks that need no machine."""
    task = Task()
    task.CopyFrom(sent)
    task.DiscardUnknownFields()
    for name in (*_OUTPUT_ONLY, "etag"):
        task.ClearField(name)  # type: ignore[arg-type]
    _check_prompt(task)
    check_directory(task.directory)
    _check_amounts(task)
    _check_times(task)
    _settle_agent_options(task)
    _settle_checkout(task)
    if task.sandbox not in sandbox_pb2.SandboxMode.values():
        raise InvalidArgument("sandbox must be SANDBOX_MODE_ON or SANDBOX_MODE_OFF, or left out.")
    _check_accepted_flags(task)
    if task.desktop_options.ByteSize() > _MAX_DESKTOP_OPTIONS_BYTES:
        raise InvalidArgument(
            "The desktop's options are over 8 KiB; name fewer packages and skills."
        )
    task.desktop |= task.HasField("desktop_options")
    task.priority = task.priority or task_pb2.PRIORITY_NORMAL
    task.needs[:] = checked_needs(task.needs)
    task.after[:] = list(dict.fromkeys(task.after))
    _check_environment(task.env, task.submitter_path)
    _check_secrets(task.secrets)
    if len(task.title) > _MAX_TITLE_CHARACTERS:
        raise InvalidArgument(f"The title is over {_MAX_TITLE_CHARACTERS} characters; shorten it.")
    masker = masker_of(task)  # Mask before truncating, which could leave a part of a secret.
    title = one_line(masker.mask(task.title), _MAX_TITLE_CHARACTERS)
    task.title = title or _default_title(masker.mask(task.prompt))
    if last_message := masker.mask(task.continuation.last_message):
        task.continuation.last_message = last_message[-_LAST_MESSAGE_CHARACTERS:]
    return task


def has_default_title(task: Task) -> bool:
    return task.title == _default_title(masker_of(task).mask(task.prompt))


def check_agent(agent: str, known: Collection[str]) -> None:
    if agent and agent != SHELL and agent not in known:
        raise InvalidArgument(
            f'There is no agent "{one_line(agent, 60)}"; {suggestion(agent, {SHELL, *known})}'
            " `shiftboss setup NAME` installs others.",
            reason="AGENT_UNKNOWN",
        )


def checked_commands(commands: Iterable[str]) -> list[str]:
    lines = list(dict.fromkeys(command.strip(" \t\n") for command in commands))
    if len(lines) > _MAX_ALLOWED_COMMANDS:
        raise InvalidArgument(
            f"A project allows at most {_MAX_ALLOWED_COMMANDS} commands; remove some, or end one"
            ' in " *" to cover several.'
        )
    for line in lines:
        if line in ("", "*") or len(line) > _MAX_COMMAND_CHARACTERS:
            raise InvalidArgument(
                f"An allowed command names a program, in up to {_MAX_COMMAND_CHARACTERS:,}"
                " characters; to allow everything, give the task full access."
            )
        if line.endswith(ANY_ARGUMENTS) and not is_plain(line):
            raise InvalidArgument(
                f'"{one_line(line, 70)}" cannot end in " *", since it is more than a program and'
                " its arguments; allow each of its commands alone."
            )
    return lines


def checked_needs(needs: Iterable[str]) -> list[str]:
    names = sorted(set(needs))
    if len(names) > _MAX_NEEDS:
        raise InvalidArgument(f"needs has more than {_MAX_NEEDS} capabilities; name fewer.")
    for name in names:
        if not _CAPABILITY.fullmatch(name):
            raise InvalidArgument(
                f'needs cannot hold "{one_line(name, 70)}"; a capability is one word, like gpu.'
            )
    return names


def _check_amounts(task: Task) -> None:
    if len(task.after) > _MAX_AFTER:
        raise InvalidArgument(f"after names more than {_MAX_AFTER} tasks; put a task in between.")
    if not 0 <= task.max_retries <= _MAX_RETRIES:
        raise InvalidArgument(f"The number of retries must be from 0 to {_MAX_RETRIES}.")
    for name in ("memory_bytes", "memory_limit_bytes"):
        if not 0 <= getattr(task, name) <= _MAX_MEMORY_BYTES:
            raise InvalidArgument(f"{name} must be from 0 to {format_size(_MAX_MEMORY_BYTES)}.")
    if 0 < task.memory_limit_bytes < task.memory_bytes:
        raise InvalidArgument("The task's memory is more than its memory limit; raise the limit.")
    if not 0 <= task.timeout.ToNanoseconds() / 1e9 <= _LONGEST_TIMEOUT.total_seconds():
        raise InvalidArgument(f"timeout must be from 0, for none, to {_LONGEST_TIMEOUT.days} days.")
    if not task.timeout.ToNanoseconds():
        task.ClearField("timeout")


def _check_accepted_flags(task: Task) -> None:
    task.accepted_flags[:] = sorted(set(task.accepted_flags))
    if refused := set(task.accepted_flags).difference(flags.ACCEPTABLE):
        raise InvalidArgument(
            f"The flag {flags.word_for(min(refused))} cannot be accepted in advance; those that can"
            f" are {listing(map(flags.word_for, flags.ACCEPTABLE))}."
        )


def _check_times(task: Task) -> None:
    starts = ("earliest_start_time", "latest_start_time")
    for name in ("timeout", *starts):
        # Protobuf lets these through, but then no list that holds the task has a JSON form.
        if not 0 <= getattr(task, name).nanos <= _MAX_NANOS:
            raise InvalidArgument(f"{name}.nanos must be from 0 to {_MAX_NANOS:,}; use seconds.")
    for name in starts:
        if not 0 <= getattr(task, name).seconds <= _LATEST_START.timestamp():
            raise InvalidArgument(
                f"{name} must be between 1970 and {_LATEST_START.year}; check its unit."
            )
    earliest, latest = (from_timestamp(getattr(task, name)) for name in starts)
    if task.HasField("latest_start_time") and latest <= earliest:
        raise InvalidArgument("The task's latest start is not after its earliest; move one.")


def _settle_agent_options(task: Task) -> None:
    others = [name for name in dict.fromkeys(task.fallback_agents) if name != task.agent]
    task.fallback_agents[:] = others
    continues = task.HasField("continuation")
    if task.agent == SHELL:
        task.access = task_pb2.ACCESS_FULL
        if others or names_a_model(task) or task.effort or task.plan_only or continues:
            raise InvalidArgument(
                "A shell task is a plain command, with no other agent, model, effort, plan or"
                " conversation to carry on; leave those out, or choose an agent."
            )
        return
    task.access = task.access or task_pb2.ACCESS_EDIT
    if len(others) > _MAX_FALLBACK_AGENTS or not {"", SHELL}.isdisjoint(others):
        raise InvalidArgument(
            f"A task can fall back on up to {_MAX_FALLBACK_AGENTS} coding agents."
        )
    if others and continues:
        raise InvalidArgument(
            "A conversation to carry on belongs to one agent; name only that one."
        )
    for name in (*AGENTS_MODELS, "effort"):
        _check_name(name, getattr(task, name))
    if continues:
        continuation = task.continuation
        if not (task.agent and continuation.agent_conversation_id):
            raise InvalidArgument(
                "To carry a conversation on, give its agent and its agent_conversation_id."
            )
        _check_name("conversation_id", continuation.conversation_id)
        _check_name("agent_conversation_id", continuation.agent_conversation_id)


def check_can_follow(task: Task) -> None:
    if task.agent == SHELL:
        raise InvalidArgument(
            "A shell task has no agent to answer a review, so it cannot follow its pull request;"
            " leave out --follow."
        )


def _settle_checkout(task: Task) -> None:
    check_branch_name("base", task.base)
    check_branch_name("branch", task.branch)
    check_check(task.check)
    _check_name("review_model", task.review_model)
    if not 0 <= task.max_check_retries <= _MAX_CHECK_RETRIES:
        raise InvalidArgument(f"The check's retries must be from 0 to {_MAX_CHECK_RETRIES}.")
    if task.agent == SHELL and task.check:
        raise InvalidArgument("A shell task has no agent to mend a failed check; add it with &&.")
    if task.follow:
        check_can_follow(task)
        task.open_pull_request = True
        following.confine(task)
    if task.auto_merge and task.open_pull_request:
        raise InvalidArgument("A task is either merged or gets a pull request; leave one out.")
    if task.reviewer:
        check_reviewer(task.reviewer)
        if task.checkout == work_pb2.CHECKOUT_IN_PLACE:
            raise InvalidArgument(
                "A task that works in place has no diff to review; give it a worktree, or no"
                " reviewer (--no-review)."
            )
    if task.base or task.branch or task.open_pull_request or task.auto_merge or task.reviewer:
        if task.checkout == work_pb2.CHECKOUT_IN_PLACE:
            raise InvalidArgument(
                "A task that works in place has no base, branch, merge or pull request; leave those"
                " out."
            )
        task.checkout = work_pb2.CHECKOUT_WORKTREE
    elif task.agent == SHELL and not task.checkout:
        task.checkout, task.default_checkout = work_pb2.CHECKOUT_IN_PLACE, True


def check_branch_name(field: str, name: str) -> None:
    """Refuse a branch name that git would refuse, without needing a runner."""
    _check_name(field, name)
    if _NOT_IN_A_BRANCH.search(name) or name in ("@", "HEAD"):
        raise InvalidArgument(f'{field} cannot be "{name}", which git allows for no branch.')


def check_reviewer(agent: str) -> None:
    _check_name("reviewer", agent)
    if agent in ("", SHELL):
        raise InvalidArgument("A reviewer is a coding agent; name one, such as codex.")


def check_check(command: str) -> None:
    if len(command) > _MAX_COMMAND_CHARACTERS or "\0" in command:
        raise InvalidArgument(
            f"check holds a NUL or is over {_MAX_COMMAND_CHARACTERS:,} characters; put it in a"
            " script, and name that."
        )


def _check_name(field: str, name: str) -> None:
    """Check a name that can become a program's argument, where a leading dash makes an option."""
    if len(name) > _MAX_NAME_CHARACTERS or not name.isprintable() or name.startswith("-"):
        raise InvalidArgument(
            f"{field} must be up to {_MAX_NAME_CHARACTERS} printable characters, and cannot start"
            " with a dash."
        )


def _check_prompt(task: Task) -> None:
    if not task.prompt.strip():
        raise InvalidArgument("The prompt is empty; say what the task is to do.")
    if len(task.prompt.encode()) > MAX_PROMPT_BYTES:
        raise InvalidArgument("The prompt is over 1 MiB; put it in a file and name the file.")
    if task.agent == SHELL and task.attached_files:
        raise InvalidArgument(
            "A shell task has no agent to give attached files to; name them in the command."
        )
    if task.agent == SHELL and "\0" in task.prompt:
        raise InvalidArgument("The command holds a NUL, which no shell can read; remove it.")


def check_directory(directory: str) -> None:
    if "\0" in directory or len(directory.encode()) > _MAX_PATH_BYTES:
        raise InvalidArgument(
            f"The directory holds a NUL or is over {_MAX_PATH_BYTES:,} bytes; give a real path."
        )
    if directory.partition("/")[0] not in ("", "~"):  # The runner knows its home folder.
        raise InvalidArgument(
            f"The directory {directory} is relative; give its absolute path, or start it with ~/."
        )


def _check_environment(env: Mapping[str, str], path: str) -> None:
    size = len(path.encode()) + sum(len(f"{name}={env[name]}".encode()) for name in env)
    if len(env) > _MAX_VARIABLES or size > _MAX_ENVIRONMENT_BYTES:
        raise InvalidArgument(
            f"The environment is over {_MAX_VARIABLES} variables or"
            f" {format_size(_MAX_ENVIRONMENT_BYTES)}; pass large values in a file."
        )
    for name, value in [*env.items(), ("PATH", path)]:
        usable = name.isprintable() and "=" not in name
        if not (usable and 0 < len(name) <= _MAX_VARIABLE_NAME_CHARACTERS):
            # The name is not echoed: one with "=" in it may hold the secret.
            raise InvalidArgument(
                f"A variable's name must be 1 to {_MAX_VARIABLE_NAME_CHARACTERS} printable"
                ' characters with no "="; write NAME=VALUE.'
            )
        if "\0" in value:
            raise InvalidArgument(f"The value of {name} holds a NUL, which no variable can.")


def _check_secrets(secrets: Collection[str]) -> None:
    if len(secrets) > _MAX_SECRETS or len("".join(secrets).encode()) > _MAX_SECRETS_BYTES:
        raise InvalidArgument(
            f"A task has at most {_MAX_SECRETS:,} secrets, of {format_size(_MAX_SECRETS_BYTES)}"
            " together; queue a new one with fewer."
        )


def _default_title(prompt: str) -> str:
    first_line = plain(prompt.lstrip()[:2000]).strip().partition("\n")[0]
    return one_line(first_line, _DEFAULT_TITLE_CHARACTERS) or "Untitled"
