"""Tracks the tree of Claude Code's records, to find each one's thread and to detect rewinds."""

from dataclasses import dataclass, field

from shiftboss_chat.histories.formats.thread import Thread, keep_newest
from shiftboss_chat.histories.formats.values import first_string, string
from shiftboss_chat.histories.readers import BadRecord, Log, Record

AGENT = "claude"

_BRANCHES_REMEMBERED = 64
_TIPS_REMEMBERED = 16


@dataclass(slots=True)
class Branch:
    thread: Thread
    # The uuids of the newest records of the present turn.
    tips: list[str] = field(default_factory=list)
    turn_offset: int = -1
    # Whether any record has named its parent. Until one has, a null parent means nothing.
    linked: bool = False

    def add_record(self, record: Record) -> None:
        self.tips.append(string(record.get("uuid")))
        del self.tips[:-_TIPS_REMEMBERED]
        if record.get("parentUuid"):
            self.linked = True

    def begin_turn(self, offset: int) -> None:
        self.turn_offset = offset
        self.tips.clear()

    def rewound_to(self, record: Record, log: Log) -> int | None:
        """Return the position that this record rewinds the conversation to, or None.

        Parallel tool calls also branch the tree, but within a turn. Only a record whose parent
        precedes the last prompt is a rewind.
        """
        parent = record.get("parentUuid", "")
        if parent in self.tips or self.turn_offset < 0:
            return None
        if parent is None:
            position = 0 if self.linked else None
        else:
            offset = _offset_of(string(parent), log)
            position = offset + 1 if offset is not None and offset < self.turn_offset else None
        if position is None or _offset_of(string(record.get("uuid")), log) is not None:
            return None  # A repeat of an earlier record is not a rewind.
        return position


class Tree:
    def __init__(self, state: Record) -> None:
        self._session = string(state.get("session"))
        self._branches = {
            own_id: Branch(**saved | {"thread": Thread(**saved["thread"])})
            for own_id, saved in state.get("branches", ())
        }

    def state(self) -> Record:
        # A list of pairs, because the order decides which branch is evicted first.
        branches = [
            [
                own_id,
                {
                    "thread": branch.thread.state(),
                    "tips": list(branch.tips),
                    "turn_offset": branch.turn_offset,
                    "linked": branch.linked,
                },
            ]
            for own_id, branch in self._branches.items()
        ]
        return {"session": self._session, "branches": branches}

    @property
    def session(self) -> Thread | None:
        return self.thread(self._session)

    def thread(self, own_id: str) -> Thread | None:
        branch = self._branches.get(own_id)
        return branch.thread if branch else None

    def branch_of(self, record: Record) -> Branch:
        session = string(record.get("sessionId")) or self._session
        if not session:
            raise BadRecord("The record has no sessionId.")
        self._session = own_id = session
        if record.get("isSidechain") is True:
            own_id = string(record.get("agentId")) or self._inline_id(record) or session
        branch = self._branches.get(own_id)
        if branch is None:
            branch = Branch(Thread(AGENT, own_id, session if own_id != session else ""))
            self._branches[own_id] = branch
            if session in self._branches:  # Move the session last, so subagents never evict it.
                self._branches[session] = self._branches.pop(session)
            keep_newest(self._branches, _BRANCHES_REMEMBERED)
        return branch

    def _inline_id(self, record: Record) -> str:
        """Return an id for a subagent that has none: the uuid of its first record.

        Early versions of Claude Code gave subagents no id.
        """
        if parent := first_string(record, "parentUuid", "logicalParentUuid"):
            subagents = [b for b in reversed(self._branches.values()) if b.thread.parent_own_id]
            # If the parent is not found, its line was damaged. Guess the newest subagent.
            for branch in [b for b in subagents if parent in b.tips] or subagents:
                return branch.thread.own_id
        return string(record.get("uuid"))


def _offset_of(uuid: str, log: Log) -> int | None:
    found = log.look_back(uuid.encode()) if uuid else ()
    return next((offset for offset, record in found if record.get("uuid") == uuid), None)
