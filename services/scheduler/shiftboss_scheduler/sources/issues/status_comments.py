"""Keeps an issue's one status comment up to date."""

from collections.abc import Sequence

from shiftboss_scheduler.forges import markers
from shiftboss_scheduler.forges.contract import Comment, Forge, ForgeError
from shiftboss_scheduler.sources.issues.status import Status
from shiftboss_scheduler.store.issues import TrackedIssue

_PREFIX = "status:"


def text_to_post(tracked: TrackedIssue, status: Status) -> str:
    """Return the comment's new text, or "" if it is right as it is."""
    if status.word == "deleted" and tracked.posted_end:  # It goes on telling how the task ended.
        return ""
    text = markers.marked(status.sentence, _PREFIX + tracked.key)
    return text if tracked.has_status and text != tracked.posted else ""


async def post(forge: Forge, tracked: TrackedIssue, text: str) -> str:
    """Write the comment, and return its id. It is safe to repeat after any failure."""
    if tracked.comment_id:
        try:
            await forge.edit_comment(tracked.comment_id, text)
        except ForgeError as error:
            # Someone has deleted it, or the token is now another user's.
            if error.reason not in ("FORGE_NOT_FOUND", "FORGE_REFUSED"):
                raise
        else:
            return tracked.comment_id
    # An earlier try may have added it, although its answer was lost.
    for own in (await own_by_key(forge, await forge.comments(tracked.number))).values():
        await forge.edit_comment(own.id, text)
        return own.id
    return (await forge.add_comment(tracked.number, text)).id


async def own_by_key(forge: Forge, comments: Sequence[Comment]) -> dict[str, Comment]:
    """Return the user's status comments, by the key of the labelling that each is about."""
    user = await forge.own_login()
    return {
        key.removeprefix(_PREFIX): comment
        for comment in comments
        if comment.author == user
        for key in markers.keys_in(comment.body)
        if key.startswith(_PREFIX)
    }
