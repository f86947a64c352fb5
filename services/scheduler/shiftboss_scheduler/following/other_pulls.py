"""Finds out whether a stranger's pull request may have started jobs on a task's commit.

CI reports by commit, and most results do not say what started them. So a job of anyone's pull
request with the same head counts as the task's, and can quote their title in its name or its log.
"""

from datetime import timedelta

from shiftboss_scheduler.forges.contract import Forge, ForgeError, Pull

_HEAD_START = timedelta(hours=1)  # A branch is public before its pull request is.


async def doubt_about_ci(forge: Forge, ours: Pull) -> str:
    """Return why CI's results must not reach the agent, or "". A passing failure is raised."""
    try:
        other = await _strangers_pull(forge, ours)
    except ForgeError as error:
        if error.reason not in ("FORGE_NOT_FOUND", "FORGE_REFUSED"):
            raise
        return "the forge will not tell whether a stranger's pull request has had it as its head"
    if not other:
        return ""
    return f"{other.url}, by someone with no known write access, may have started jobs on it"


async def _strangers_pull(forge: Forge, ours: Pull) -> Pull | None:
    since = ours.create_time - _HEAD_START
    trusted = {await forge.own_login(): True, forge.repository.owner: True}
    for other in await forge.pulls_updated(since):
        if other.number == ours.number:
            continue
        if other.author not in trusted:
            trusted[other.author] = await forge.can_write(other.author)
        if not trusted[other.author] and (
            other.head_commit == ours.head_commit
            or (other.source, other.branch) == (ours.source, ours.branch)
            or await forge.may_have_had(other, ours.head_commit, since)
        ):
            return other
    return None
