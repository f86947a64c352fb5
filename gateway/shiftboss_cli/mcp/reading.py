"""The read-only MCP tools."""

from typing import Annotated, Literal

import grpc
from pydantic import Field

from shiftboss.chat.v1 import chat_pb2, item_pb2
from shiftboss.load.v1.load_pb2 import Level
from shiftboss.scheduler.v1.board_pb2 import GetCardRequest
from shiftboss.scheduler.v1.machines_pb2 import ListMachinesRequest, Machine
from shiftboss.scheduler.v1.scheduler_pb2 import ListTasksRequest
from shiftboss.scheduler.v1.task_pb2 import Task, TaskState
from shiftboss_cli.mcp import wording
from shiftboss_cli.mcp.naming import TaskName, named_task
from shiftboss_cli.render.output import local_time
from shiftboss_client import Client
from shiftboss_common.contracts.item_text import readable_text
from shiftboss_common.contracts.task_states import UNDER_WAY, UNFINISHED, is_auxiliary
from shiftboss_common.errors import Unavailable
from shiftboss_common.text.plain import counted, enum_word, fold, one_line
from shiftboss_common.text.quoting import as_data

State = Literal[
    "unfinished",
    "queued",
    "running",
    "needs_input",
    "paused",
    "succeeded",
    "failed",
    "cancelled",
    "all",
]
PageToken = Annotated[str, Field(description="From the answer before, for its next page.")]

_STATES = {"unfinished": UNFINISHED, "running": UNDER_WAY, "all": ()}
_TASKS_LISTED = 30
_MACHINES_LISTED = 50
_HITS_LISTED = 10
_ITEMS_SHOWN = 6
_CHARACTERS_BEFORE_A_MATCH = 200


class ReadTools:
    def __init__(self, client: Client) -> None:
        self._client = client

    def list_tasks(
        self,
        state: State = "unfinished",
        title: Annotated[str, Field(max_length=200, description="A part of the title.")] = "",
        workspace: Annotated[str, Field(description="The default is all that you may see.")] = "",
        page_token: PageToken = "",
    ) -> str:
        """List tasks, newest first, each with what it does now or why it waits."""
        if (states := _STATES.get(state)) is None:
            states = (TaskState.Value(f"TASK_STATE_{state.upper()}"),)
        page = self._client.scheduler.ListTasks(
            ListTasksRequest(
                states=states,
                title_contains=title,
                workspace=workspace,
                newest_first=True,
                page_size=_TASKS_LISTED,
                page_token=page_token,
            )
        )
        if not page.tasks:
            wider = "" if state == "all" else ', and the state "all" lists the others too'
            return f"No task fits; start_task queues one{wider}."
        head = f"{counted(page.total_size, 'task')} in all; read_task tells more of each."
        return "\n".join([head, *map(wording.row, page.tasks), *_more(page.next_page_token)])

    def read_task(self, task: TaskName) -> str:
        """Read one task: its state, prompt, plan, last words, and its card with its history."""
        found = named_task(self._client, task)
        lines = [f"{wording.name_of(found)} {wording.status_of(found)}.", *wording.details(found)]
        if not (found.orchestrator or is_auxiliary(found)):  # These have no card.
            card = self._client.board.GetCard(GetCardRequest(task=found.id))
            lines += [wording.describe_card(card), *wording.card_history(card)]
        return "\n".join([*lines, *self._end_of_conversation(found)])

    def search(
        self,
        query: Annotated[
            str, Field(min_length=2, max_length=200, description="Literal text, in any case.")
        ],
        task: Annotated[TaskName, Field(description="Searches only this task's.")] = "",
        regex: Annotated[bool, Field(description="Takes the query as an RE2 pattern.")] = False,
        page_token: PageToken = "",
    ) -> str:
        """Find text in past and present conversations with agents, newest first."""
        within = named_task(self._client, task).conversation_id if task else ""
        page = self._client.chat.SearchItems(
            chat_pb2.SearchItemsRequest(
                query=query,
                regex=regex,
                conversation_id=within,
                page_size=_HITS_LISTED,
                page_token=page_token,
            )
        )
        if page.stopped_early and not page.hits:
            return "The search ran out of time. Put three literal characters in the pattern."
        if not page.hits:
            literally = "" if regex else " It is matched literally, so try fewer words."
            return f"Nothing holds that text.{literally}"
        head = f"Found {'more than ' * page.capped}{counted(page.total, 'time')}, newest first."
        head += " The search ran out of time, so there may be more." * page.stopped_early
        return "\n".join([head, *map(self._hit, page.hits), *_more(page.next_page_token)])

    def machines(self) -> str:
        """List the machines, with their load, their free slots and what they offer to `needs`."""
        page = self._client.machines.ListMachines(ListMachinesRequest(page_size=_MACHINES_LISTED))
        if not page.machines:
            return "No machine has connected yet, so tasks wait until one does."
        count = (
            f"{'More than ' * bool(page.next_page_token)}{counted(len(page.machines), 'machine')}"
        )
        head = f"{count}. A task starts on one that has a free slot, room, and all that it needs."
        return "\n".join([head, *map(_machine, page.machines)])

    def _end_of_conversation(self, task: Task) -> list[str]:
        request = chat_pb2.ListItemsRequest(
            conversation_id=task.conversation_id, page_size=_ITEMS_SHOWN
        )
        try:
            items = self._client.chat.ListItems(request).items if task.run_count else ()
        except (grpc.RpcError, Unavailable):
            return ["Its conversation cannot be read just now."]
        lines = [
            f"- {item.WhichOneof('body')}: {as_data(text, 600, keep_end=True)}"
            for item in items
            if (text := readable_text(item))
        ]
        return wording.section("The end of its conversation:", lines)

    def _hit(self, hit: chat_pb2.Hit) -> str:
        """Format a hit with an excerpt of its item, since the snippet is too short for a model."""
        request = chat_pb2.GetItemRequest(conversation_id=hit.conversation_id, id=hit.item_id)
        text = readable_text(self._client.chat.GetItem(request))
        snippet = hit.snippet
        if (place := fold(text).find(fold(snippet.match))) < 0:
            text = snippet.before + snippet.match + snippet.after
        elif place > _CHARACTERS_BEFORE_A_MATCH:
            text = "…" + text[place - _CHARACTERS_BEFORE_A_MATCH :]
        where = (
            f"Task {hit.task}" if hit.task else f"Conversation {as_data(hit.conversation_id, 80)}"
        )
        return (
            f"- {where} {as_data(hit.conversation_title, 100)}, {local_time(hit.create_time)},"
            f" {enum_word(item_pb2.ItemKind, hit.kind)}: {as_data(text, 800)}"
        )


def _machine(machine: Machine) -> str:
    offers = f"It has {one_line(', '.join(machine.capabilities), 300)}."
    if not machine.connected:
        return f"- {machine.name} is away. {offers}"
    facts = [f"runs {machine.running_count} of {counted(machine.max_running, 'task')}"]
    if machine.level:
        cause = f" ({one_line(machine.level_cause, 200)})" if machine.level_cause else ""
        facts.append(f"is {enum_word(Level, machine.level)}{cause}")
    if machine.drained:
        facts.append("is drained, so nothing new starts there")
    return f"- {machine.name} {' and '.join(facts)}. {offers}"


def _more(token: str) -> list[str]:
    return [f'For more, call again with the page_token "{token}".'] if token else []
