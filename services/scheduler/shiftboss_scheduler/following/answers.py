"""Posts one answer to each comment of a round. The forge itself records which are posted."""

from datetime import UTC, datetime

from shiftboss_common.text.masking import Masker
from shiftboss_common.text.plain import one_line, plain
from shiftboss_common.text.references import inert
from shiftboss_scheduler.forges import markers
from shiftboss_scheduler.forges.contract import Comment, Forge, Pull
from shiftboss_scheduler.store.following import Asked, Ledger

_NAME_CHARACTERS = 80


async def posted(forge: Forge, number: int) -> set[str]:
    """Return the keys of the answers that a pull request has."""
    own = await forge.own_login()
    comments = [*await forge.comments(number), *await forge.replies(number)]
    return {key for one in comments if one.author == own for key in markers.keys_in(one.body)}


async def post(forge: Forge, pull: Pull, ledger: Ledger, masker: Masker) -> None:
    done = await posted(forge, pull.number) if ledger.round_comments else set()
    commit = pull.head_commit if pull.head_commit != ledger.round_start else ""
    for asked in ledger.round_comments:
        if asked.key in done:
            continue
        body = markers.marked(inert(masker.mask(_text(asked, commit))), asked.key)
        if asked.is_review:
            await forge.add_comment(pull.number, body)
        else:
            comment = Comment(asked.id, asked.author, "", datetime.fromtimestamp(0, UTC))
            await forge.reply(pull.number, comment, body)


def _text(asked: Asked, commit: str) -> str:
    what = (
        f"the review by {one_line(asked.author, _NAME_CHARACTERS)}" if asked.is_review else "this"
    )
    outcome = f"The branch is updated to {commit}." if commit else "No code was changed."
    if not (answer := plain(asked.answer).strip()):
        return f"Shiftboss's agent has read {what}. {outcome}"
    # As a quotation, no line of it can be a command to a bot, such as "/deploy".
    quoted = "\n".join(f"> {line}".rstrip() for line in answer.splitlines())
    return f"Shiftboss's agent answers {what}:\n\n{quoted}\n\n{outcome}"
