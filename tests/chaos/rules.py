"""The checker. Each rule is a pure function of a history, and yields its violations."""

import re
from collections import Counter

from shiftboss_common.text.plain import fold
from tests.chaos import merge_rules

REST = "all comes to rest"
_TASKS = ("shell task", "agent task")
_HOLDS_SLOT = ("starting", "running")
_KILLED = -9
_TRACEBACK_LINES = 10
_TRACEBACK = re.compile(r"Traceback \(most recent call last\).*\n((?:[ |].*\n)*.*)")
# The faults that can explain each kind of failure. A command that fails by itself is checked
# separately.
_CAUSES = {
    "interrupted": ("kill keeper", "kill launcher"),
    "crashed": ("kill agent", "kill keeper"),
    "error": ("kill git", "kill launcher"),
    "set up failed": ("kill git",),
    "desktop failed": (
        "kill desktop session",
        "kill X server",
        "kill desktop program",
        "fill disk",
    ),
}


def no_task_lost(history):
    """Each acknowledged task is stored once, with the changes made to it and the work it did."""
    stored, deeds = history.by("key", "task"), history.by("key", "deed")
    events = history.by("key", "event")
    for made in _tasks(history):
        if (ids := [task.id for task in stored[made.key]]) != [made.id]:
            yield f"{made.key} was acknowledged as task {made.id}, and is stored as {ids}"
            continue
        task, done = stored[made.key][0], {deed.what for deed in deeds[made.key]}
        if made.operation == "shell task" and task.state == "succeeded" and "ended" not in done:
            yield f"{made.key} succeeded, but its command never came to its end"
        if "edited" in done and f"{made.key}.txt" not in task.files:
            yield f"{made.key} wrote a file that is not on its branch"
    for change in history.all("acknowledged"):
        kinds = {event.kind for event in events[change.key]}
        if change.operation.startswith("archive") and "archived" not in kinds:
            yield f"{change.key} was never archived"
        if change.operation == "pause" and not any(task.pauses for task in stored[change.key]):
            yield f"{change.key} has no record of its pause"
    desktops = history.by("key", "desktop")
    for made in history.all("acknowledged", operation="desktop"):
        if (ids := {desktop.id for desktop in desktops[made.key]}) != {made.id}:
            yield f"{made.key} was acknowledged as desktop {made.id}, and is stored as {ids}"


def no_task_ended_without_cause(history):
    """A failed task met a fault that explains it, and a cancelled task was asked to cancel."""
    asked, faults = history.by("key", "asked"), history.all("fault")
    over = {story.key: story.place for story in history.all("told")}
    made = {task.key: task for task in _tasks(history)}
    for end in history.all("event", kind="ended"):
        if end.key not in made:
            continue
        if end.state == "cancelled" and not _given_up(asked[end.key]):
            yield f"{end.key} was cancelled, and nobody asked: {end.reason}"
        if end.state != "failed" or (end.exit_code == 1 and made[end.key].fails):
            continue
        first, last = (
            _start_of_outage(history, asked[end.key][0].place),
            over.get(end.key, end.place),
        )
        met = [fault for fault in faults if first <= fault.place <= last]
        causes = _CAUSES.get(end.failure.replace("_", " "), ())
        if not any(
            f.name in causes or (f.name, vars(f).get("task")) == ("kill command", end.id)
            for f in met
        ):
            yield f"{end.key} failed ({end.failure}) with no fault to explain it: {end.reason}"


def no_message_lost(history):
    """Each message was delivered and stored once, or is still queued, or its task was given up."""
    prompts = "\n".join(prompt.text for prompt in history.all("prompt"))
    tasks, asked, items = history.by("key", "task"), history.by("key", "asked"), _items(history)
    for message in history.all("acknowledged", operation="message"):
        said = [i for i in items.get(f"task-{message.id}", ()) if i["kind"] == "user"]
        copies = sum(item["text"] == message.text for item in said)
        waits = any(message.text in task.waiting for task in tasks[message.key])
        later = [change for change in asked[message.key] if change.place > message.place]
        failed = any(task.state == "failed" for task in tasks[message.key])
        # An archive clears the messages that still wait.
        cleared = _given_up(later) or (failed and any(c.operation == "archive" for c in later))
        name = message.text.splitlines()[0]
        if copies > 1:
            yield f"{name!r} is stored {copies} times"
        elif not (waits or cleared or (copies and message.text in prompts)):
            yield f"{name!r} was {'not given to the agent' if copies else 'not stored'}"


def no_item_lost(history):
    """Every item that was imported, sent to a watcher, or output by an intact run is stored."""
    items, events = _items(history), history.by("key", "event", kind="ended")
    for key, imports in history.by("key", "acknowledged", operation="import").items():
        found = [item["text"].split()[2] for item in items.get(f"claude-{key}", ())]
        if found[: imports[-1].count] != [str(n) for n in range(imports[-1].count)]:
            yield f"{key} was imported with {imports[-1].count} items, and has {len(found)}"
    for made in _tasks(history):
        its = items.get(f"task-{made.id}", [])
        first_end = next(iter(events[made.key]), None)
        if [item["id"] for item in its].count("prompt") != 1:
            yield f"{made.key} has no prompt in its conversation"
        if unfinished := [item["id"] for item in its if not item["complete"]]:
            yield f"{made.key} has items that were never completed: {unfinished}"
        if made.operation == "shell task":
            yield from _output_faults(made, its, first_end)
        elif first_end and (first_end.state, first_end.runs) == ("succeeded", 1):
            said = [item["text"] for item in its if item["text"] in made.sayings]
            cut_short = history.all("asked", key=made.key, operation="message")
            if said != made.sayings[: len(said) if cut_short else None]:
                yield f"{made.key} said {made.sayings}, and {said} is stored"
    for conversation, messages in history.by("watch", "heard").items():
        stored = {item["id"]: item for item in items.get(conversation, ())}
        for item in _entries(messages) if conversation.startswith("task-") else ():
            if stored.get(item["id"], {"revision": 0})["revision"] < item["revision"]:
                yield f"a watcher saw {item['id']} of {conversation}, which is not stored so"


def _output_faults(made, items, end):
    text = "".join(item["text"] for item in items if item["kind"] == "command_output")
    printed = [int(n) for n in re.findall(rf"{made.key} line (\d+)", text)]
    whole = end and (end.state == "succeeded" or end.exit_code == 1)
    if printed != list(range(1, (made.lines if whole else len(printed)) + 1)):
        yield f"{made.key} printed {made.lines} lines, and {printed} are stored"


def no_command_run_twice(history):
    begun = history.by("key", "deed", what="began")
    for made in history.all("asked", operation="shell task"):
        if len(begun[made.key]) > 1:
            yield f"{made.key} began {len(begun[made.key])} times"


def no_limit_exceeded(history):
    """No limit is exceeded, according to either the scheduler's events or what really ran."""
    limits = history.all("terms")[0].limits
    workspaces = {made.key: made.workspace for made in _tasks(history)}
    events = history.all("event", is_check=False)  # A merge's check takes no slot.
    by_events = [(e.place, e.key, e.key, e.state in _HOLDS_SLOT) for e in events]
    for source, steps in (("events", by_events), ("deeds", sorted(_real_steps(history)))):
        running = {}
        for place, run, key, runs in steps:
            running.pop(run, None)
            running |= {run: workspaces.get(key)} if runs else {}
            for name, count in Counter(["machine"] * len(running) + [*running.values()]).items():
                if runs and count > limits.get(name, count):
                    yield f"by the {source}, {name} ran {count} tasks at line {place}: {[*running]}"
    for screens in history.all("screens"):
        if screens.count > limits["desktops"]:
            yield f"{screens.count} desktops ran at line {screens.place}"


def _real_steps(history):
    """Work out when each run really held a slot.

    A run holds one from its first recorded action to its last. Once paused, it holds one only at
    each action.
    """
    pauses = history.by("key", "asked", operation="pause")
    for run, deeds in history.by("run", "deed").items():
        key = deeds[0].key
        paused_at = pauses[key][0].place if pauses[key] else deeds[-1].place + 1
        for deed, following in zip(deeds, [*deeds[1:], None], strict=True):
            yield deed.place, run, key, True
            if not following or following.place > paused_at:
                yield deed.place + 0.5, run, key, False


def no_gap_or_repeat_in_a_watch(history):
    """What a watcher received across all outages equals one read of the log at the end."""
    heard, items = history.by("watch", "heard"), _items(history)
    for watch, messages in list(heard.items()):
        entries = _entries(messages)
        if watch.startswith("task-"):
            revisions = [item["revision"] for item in entries]
            if revisions != sorted(set(revisions)):
                yield f"the watch of {watch} repeated itself or went back: {revisions}"
            if {i["id"]: i for i in entries} != {i["id"]: i for i in items.get(watch, ())}:
                yield f"the watch of {watch} did not end at what is stored"
            continue
        for message in messages:
            if message.after is not None and message.revision - message.after != len(
                message.entries
            ):
                span = f"{message.after} to {message.revision}"
                yield f"the watch of {watch} went from {span} with {len(message.entries)} changes"
        if f"{watch} anew" in heard and entries != _entries(heard[f"{watch} anew"]):
            yield f"the watch of {watch} heard other changes than are stored"
    revoked = _entries(heard["revocations"])
    for token in history.all("acknowledged", operation="revoke"):
        if revoked.count(token.id) != 1:
            yield f"the revocation of {token.key} was heard {revoked.count(token.id)} times"
    jumps = [jump.place for jump in history.all("fault", name="clock forward")]
    for refusal in history.all("out of range"):
        # Readings expire by age, and a jump of the clock makes them older.
        if not (refusal.watch == "readings" and jumps and jumps[0] < refusal.place):
            yield f"the watch of {refusal.watch} could not resume: {refusal.text}"


def _nothing_left(*kinds):
    def rule(history):
        for survey in history.all("left"):
            for kind in kinds:
                yield from (f"{kind}: {name}" for name in vars(survey).get(kind, ()))

    return rule


def index_equals_a_scan(history):
    texts = [
        (conversation, item["id"], fold(item["text"]))
        for conversation, items in _items(history).items()
        for item in items
    ]
    for search in history.all("search"):
        query = fold(search.query)
        scanned = Counter(
            (where, id, text.count(query)) for where, id, text in texts if query in text
        )
        found = Counter(map(tuple, search.hits))
        if found != scanned:
            missed, extra = [*(scanned - found)][:3], [*(found - scanned)][:3]
            yield f"a search for {search.query!r} misses {missed} and adds {extra}"
    for database in history.all("database"):
        if database.verdict.strip() != "('ok',)":
            yield f"{database.name} is damaged: {database.verdict}"


def all_comes_to_rest(history):
    for unrest in history.all("unrest"):
        yield f"{unrest.what} still waits for {' '.join(unrest.waits_for.split())}"


def no_crash(history):
    """No traceback, no internal error, and no part that ends by itself."""
    tracebacks = Counter(
        (log.name, "\n".join(found.splitlines()[-_TRACEBACK_LINES:]))
        for log in history.all("log")
        for found in _TRACEBACK.findall(log.text)
    )
    for (name, end), count in tracebacks.items():
        yield f"{name} has {count} tracebacks that end:\n{end}"
    for (call, code, text), count in Counter(
        (error.call, error.code, error.text) for error in history.all("error")
    ).items():
        yield f"{call} met {code} {count} times: {text}"
    for exit in history.all("exit"):
        if exit.status != _KILLED and (exit.served or not _began_on_full_disk(history, exit)):
            yield f"{exit.part} ended by itself with {exit.status} at line {exit.place}"


def clock_was_shifted(history):
    """Check the trial itself: tasks created under a shifted clock carry the shifted time."""
    shifted = [seen for seen in history.all("clock") if abs(seen.shift) > 1000]
    if len(shifted) >= 10 and not any(abs(seen.off_seconds) < 100 for seen in shifted):
        yield "the scheduler does not see the shifted clock"


def _tasks(history):
    return [made for made in history.all("acknowledged") if made.operation in _TASKS]


def _items(history):
    return {conversation.id: conversation.items for conversation in history.all("conversation")}


def _entries(messages):
    return [entry for message in messages for entry in message.entries]


def _given_up(changes):
    return any(change.operation in ("cancel", "archive unfinished") for change in changes)


def _start_of_outage(history, place):
    """Return the position at which the disk was filled, if it is full here, or else this one."""
    fills = [fill.place for fill in history.all("fault", name="fill disk") if fill.place < place]
    freed = sum(space.place < place for space in history.all("space"))
    return fills[-1] if len(fills) > freed else place


def _began_on_full_disk(history, exit):
    began = max(
        (e.place for e in history.all("exit", part=exit.part) if e.place < exit.place), default=0
    )
    first = _start_of_outage(history, began)
    return any(first <= fill.place < exit.place for fill in history.all("fault", name="fill disk"))


# These rules need the final survey. Without it they would report everything as lost.
_OF_THE_SURVEY = {
    "no task lost": no_task_lost,
    "no task ended without cause": no_task_ended_without_cause,
    "no message lost": no_message_lost,
    "no item lost": no_item_lost,
    "no gap or repeat in a watch": no_gap_or_repeat_in_a_watch,
    "the index equals a scan": index_equals_a_scan,
    "the base never goes red": merge_rules.base_never_goes_red,
    "only what was shown lands": merge_rules.only_what_was_shown_lands,
    "each task lands once or not at all": merge_rules.each_task_lands_once_or_not_at_all,
}
RULES = _OF_THE_SURVEY | {
    "no command run twice": no_command_run_twice,
    "no limit exceeded": no_limit_exceeded,
    "no process left": _nothing_left("process"),
    "no cgroup left": _nothing_left("cgroup"),
    "no worktree left": _nothing_left("worktree"),
    "no desktop left": _nothing_left("desktop"),
    "no spool left": _nothing_left("spool"),
    REST: all_comes_to_rest,
    "no crash": no_crash,
    "the clock was shifted": clock_was_shifted,
}


def check(history):
    """Return the violations of each rule that has any."""
    surveyed = history.all("surveyed")
    rules = {name: rule for name, rule in RULES.items() if surveyed or name not in _OF_THE_SURVEY}
    broken = {name: found for name, rule in rules.items() if (found := list(rule(history)))}
    return broken if surveyed else {REST: ["the trial did not finish"]} | broken
