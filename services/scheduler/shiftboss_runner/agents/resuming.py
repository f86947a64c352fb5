"""Builds the text that opens a turn: the prompt, a message, an answer, or a request to go on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from shiftboss.desktops.v1.desktops_pb2 import Desktop
from shiftboss.internal.runner.v1.runner_pb2 import Answer, Assignment, Briefing
from shiftboss.scheduler.v1 import approval_pb2
from shiftboss.scheduler.v1.message_pb2 import QueuedMessage
from shiftboss_common.contracts.questions import QUESTION, describe_outcome
from shiftboss_common.contracts.verdicts import TOOL_SERVER
from shiftboss_common.text.masking import MASK
from shiftboss_common.text.plain import encodable, one_line
from shiftboss_runner.agents import steering

_INTERRUPTED = "You were interrupted, and any command that you had running was ended."
_GO_ON = "Check how things stand, then go on where you were and finish the task."
_MESSAGE_FIRST = "Read the message below, then finish the task, unless the message changes it."
_IN_MID_TURN = (
    "Read it below, then finish the task, unless the message changes it. A command that you leave"
    " running is ended with your turn."
)
_BEGUN_BEFORE = (
    "You began this task before, in a conversation that is lost, so part of it may be done. Check"
    " how things stand first."
)
_MOVED = (
    "The task has moved to another machine. Only what is in git came along, so see git status and"
    " the git log for how far you got; paths and installed tools may differ."
)
_CARRIES_ON = "This carries on an earlier conversation, which is lost."
_PLAN_ONLY = (
    "Only plan for now: change no file, and run nothing that changes anything. End your turn with"
    " the whole plan, which a person will review before you carry it out."
)
_DESKTOP = (
    "This task has a Linux desktop of its own. Programs that you start appear on it, and the tools"
    " of the MCP server shiftboss-desktop let you see and work it."
)
_SKILLS = (
    "You have these skills, each a folder of instructions. Read the SKILL.md of those that bear on"
    " the task before you begin, and change nothing in them:"
)
_CURRENT = "Your brief and the digest above are current; carry on from them."
_PLAN_APPROVED = "Your plan is approved. Carry it out now."
_FIX_IT = (
    "The task is done only when the check passes. Mend the cause, without weakening the check, and"
    " end your turn; it then runs again."
)
_MARKED = (
    "These files still have git's conflict markers (<<<<<<<, ======= and >>>>>>>). Edit each so"
    " that both sides' changes keep working, and no marker is left:"
)
_UNMARKED = (
    "These files conflict without markers: each is binary, or was moved or deleted on one side."
    " Keep, replace or delete each, and say which you chose:"
)
_EDITING_IS_ENOUGH = (
    "The task is done only when every conflict is resolved. Editing the files is enough: you need"
    " not run git, since Shiftboss completes the merge or rebase, and commits. Then end your turn."
)
_MAX_LISTED_PATHS = 100
_AFTER_ANSWERS = (
    "Finish whatever this changes. If it changes nothing, repeat your last message in full, since"
    " only your latest one is reported."
)
_WITHOUT_IT = "Do not make a denied request again. Go on with the task in another way."


@dataclass(frozen=True)
class Opening:
    """The parts of a turn's text, in their order."""

    preface: str = ""
    brief: str = ""  # The task's prompt, in a conversation that lacks it.
    remarks: Sequence[str] = ()
    message: QueuedMessage | None = None
    note: str = ""  # Shown to people, and not sent to the agent.

    @property
    def text(self) -> str:
        message = self.message.text if self.message else ""
        return _paragraphs(self.preface, self.brief, *self.remarks, message)

    @property
    def system_text(self) -> str:
        """The parts of the text that Shiftboss wrote."""
        return _paragraphs(self.preface, *self.remarks)


def of_run(assignment: Assignment) -> Opening:
    """Return a run's first opening, assuming that the agent still has its conversation."""
    task, handover = assignment.task, assignment.handover
    message = assignment.order.message if assignment.order.message.id else None
    if not task.agent_conversation_id:
        return Opening(brief=task.prompt, message=message)
    remarks = []
    if handover.HasField("answer"):
        remarks.append(_describe_answer(handover.answer))
    if handover.mid_turn or not (remarks or message):
        remarks.append(f"{_INTERRUPTED} {_MESSAGE_FIRST if message else _GO_ON}")
    return Opening(remarks=[*filter(None, [handover.rewind_note]), *remarks], message=message)


def of_message(message: QueuedMessage, denials: Sequence[Answer]) -> Opening:
    return Opening(remarks=[_describe_answer(denial) for denial in denials], message=message)


def in_mid_turn(message: QueuedMessage) -> Opening:
    return Opening(remarks=[f"{steering.heading_of(message)} {_IN_MID_TURN}"], message=message)


def without_message(opening: Opening, message: QueuedMessage) -> Opening:
    """Adapt an opening to a conversation that has its message already."""
    reminder = f"You have message {message.id} above. Act on it, unless you have done so."
    remarks = [remark.replace(_MESSAGE_FIRST, _GO_ON) for remark in opening.remarks]
    return replace(opening, remarks=[*remarks, reminder], message=None)


def to_go_on(denials: Sequence[Answer]) -> Opening:
    """Return the opening after a turn that left its work unfinished."""
    text = [_describe_answer(denial) for denial in denials]
    return Opening(remarks=[*text, _WITHOUT_IT if denials else _GO_ON])


def after_answers() -> Opening:
    """Return the opening of a turn that is taken only for the sake of `with_answers`."""
    return Opening(remarks=[_AFTER_ANSWERS])


def with_answers(opening: Opening, answers: Sequence[Answer]) -> Opening:
    return replace(opening, remarks=[*map(_describe_answer, answers), *opening.remarks])


def after_failed_check(command: str, how: str, output: str) -> Opening:
    said = f"The end of its output:\n\n{quoted(output)}" if output else "It printed nothing."
    return Opening(remarks=[f"This check {how}:\n\n{quoted(command)}", said, _FIX_IT])


def to_resolve(marked: Sequence[str], unmarked: Sequence[str]) -> Opening:
    lists = [_listed(_MARKED, marked), _listed(_UNMARKED, unmarked)]
    return Opening(remarks=[*filter(None, lists), _EDITING_IS_ENOUGH])


def to_give_verdict(tool: str) -> Opening:
    call = f"call the tool {tool} of the MCP server {TOOL_SERVER}"
    return Opening(remarks=[f"No verdict is recorded yet. To give yours, {call} now."])


def for_planning(opening: Opening) -> Opening:
    return replace(opening, preface=_PLAN_ONLY)


def with_plan(opening: Opening, plan: str) -> Opening:
    """Repeat the approved plan, since Codex gives another model only a summary of what was said."""
    return replace(opening, remarks=[*opening.remarks, f"The approved plan:\n\n{plan}"])


def with_desktop(opening: Opening, desktop: Desktop) -> Opening:
    """Describe the task's desktop and skills to a new conversation.

    The skills are listed because agents look for them only in the user's home and the checkout.
    """
    if not (opening.brief and desktop.display):
        return opening
    folders = [f"- {desktop.skills_directory}/{name}" for name in desktop.enabled_skills]
    skills = "\n".join([_SKILLS, *folders]) if desktop.skills_directory else ""
    return replace(opening, preface=_paragraphs(opening.preface, _DESKTOP, skills))


def without_history(opening: Opening, assignment: Assignment) -> Opening:
    """Adapt a run's opening to an agent that could not load its conversation."""
    return _for_new_conversation(opening, assignment, "could not load its earlier conversation")


def moved(opening: Opening, assignment: Assignment, *, same_pool: bool = False) -> Opening:
    """Adapt a run's opening to an agent whose own history is on another machine."""
    why = f"has its earlier conversation on {assignment.handover.history_machine}"
    adapted = _for_new_conversation(opening, assignment, "is in a new pod" if same_pool else why)
    return replace(adapted, remarks=[adapted.remarks[0], _MOVED, *adapted.remarks[1:]])


def _for_new_conversation(opening: Opening, assignment: Assignment, why: str) -> Opening:
    task = assignment.task
    begun = bool(task.agent_conversation_id)
    # Preferred, since `last_message` holds only the end of a message.
    plan = assignment.handover.answer.approval.detail
    last_message = plan or task.last_message or task.continuation.last_message
    given = "the prompt and its last message" if last_message else "the prompt"
    note = f"{task.agent} {why}, so it starts afresh with {given}."
    background = _with_last(_BEGUN_BEFORE if begun else _CARRIES_ON, last_message)
    return replace(opening, brief=task.prompt, remarks=[background, *opening.remarks], note=note)


def afresh(opening: Opening, brief: str, context_tokens: int, last_message: str) -> Opening:
    """Adapt an opening to a new conversation, which replaces one that grew too large."""
    grew = growth(context_tokens)
    background = (
        f"Your last conversation on this task {grew}, so this is a new one. Look at git"
        " status, the git log and your pull request, if there is one, to see how far you got."
    )
    note = f"The agent's context {grew}, so it starts afresh with the prompt."
    remarks = [_with_last(background, last_message), *opening.remarks]
    return replace(opening, brief=brief, remarks=remarks, note=note)


def briefed(opening: Opening, briefing: Briefing) -> Opening:
    """Add an orchestrator's whole brief in a new conversation, and otherwise only the changes."""
    told = [briefing.brief, _CURRENT] if opening.brief else [briefing.changes]
    return replace(opening, remarks=[*filter(None, told), *opening.remarks])


def from_the_digest(opening: Opening, prompt: str, why: str) -> Opening:
    """Adapt an orchestrator's opening to a new conversation, which keeps nothing of the last."""
    note = f"The orchestrator's conversation {why}, so it starts afresh from its brief."
    remarks = [f"Your last conversation {why}, so this is a new one.", *opening.remarks]
    return replace(opening, brief=prompt, remarks=remarks, note=note)


def growth(context_tokens: int) -> str:
    return f"grew to {context_tokens:,} tokens" if context_tokens else "grew too large"


def _describe_answer(answer: Answer) -> str:
    asked = answer.approval
    if asked.kind == approval_pb2.APPROVAL_KIND_PLAN:
        return _PLAN_APPROVED
    if asked.kind == QUESTION:
        return describe_outcome(asked, answer.reason)
    if asked.questions and asked.state == approval_pb2.APPROVAL_STATE_APPROVED:
        return (
            "The form of your last tool call was filled in after you were stopped. Make the call"
            " again unchanged, and the tool gets the answers."
        )
    if asked.host and asked.state == approval_pb2.APPROVAL_STATE_APPROVED:
        return f"Your sandbox may connect to {asked.host} from here on; try again what needed it."
    what = asked.command or asked.title
    if MASK in what:
        what += f"\n({MASK} stands for a secret that your request had in that place.)"
    if asked.state == approval_pb2.APPROVAL_STATE_APPROVED:
        return f"This request was approved after you were stopped; make it again unchanged: {what}"
    reason = f"\nThe reason: {answer.reason}" if answer.reason else ""
    return f"This request was denied: {what}{reason}"


def _with_last(text: str, last_message: str) -> str:
    return f"{text} Your last message was:\n\n{last_message}" if last_message else text


def _listed(heading: str, paths: Sequence[str]) -> str:
    lines = [f"- {one_line(encodable(path), 500)}" for path in paths[:_MAX_LISTED_PATHS]]
    if more := len(paths) - len(lines):
        lines.append(f"- and {more} more, which `git status` lists")
    return "\n".join([heading, *lines]) if lines else ""


def quoted(text: str) -> str:
    return "\n".join(f"> {line}" for line in text.split("\n"))


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))
