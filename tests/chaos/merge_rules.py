"""The checker's rules for the merge queue."""

from collections import Counter

from tests.support import landings


def base_never_goes_red(history):
    return landings.failing(_landings(history))


def only_what_was_shown_lands(history):
    shown = {id: [one.change for one in read] for id, read in history.by("id", "shown").items()}
    return landings.unshown(_landings(history), shown)


def each_task_lands_once_or_not_at_all(history):
    """The base has one commit for a task that is said to have landed, and none for any other."""
    commits = Counter(id for base in history.all("base") for id in base.tasks)
    for task in history.all("task"):
        if commits[task.id] != (task.merge == "landed"):
            said = f"its merge is {task.merge or 'unasked'}. {task.merge_reason}"
            yield f"{task.key} is in the base {commits[task.id]} times, and {said}"


def _landings(history):
    return [record.landing for record in history.all("landing")]
