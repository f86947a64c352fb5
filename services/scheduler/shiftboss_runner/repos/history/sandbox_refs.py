"""Makes the stashes and other branches of a sandbox in a mirror travel with the task's work."""

from shiftboss_common.git.run import Git
from shiftboss_common.text.plain import encodable
from shiftboss_runner.repos.saving import history_filter
from shiftboss_runner.repos.work import HEADS, Work

_MAX_REFS = 100


async def keep(git: Git, work: Work) -> list[str]:
    """Give each a ref under `kept/`, which is uploaded, and return notes."""
    prefix, notes = f"{work.refs}sandbox/", []
    found = await git.refs(prefix)
    known = await git.refs(f"{work.refs}kept/") if found else {}
    for ref in sorted(found)[:_MAX_REFS]:
        commit = await git.commit_of(ref)
        if not commit or await git.contains(HEADS + work.task.branch, commit):
            continue
        commit = await history_filter.cleaned(git, work, commit)
        name = encodable(ref.removeprefix(prefix).partition("/")[2])
        # A commit on top records the name. The ref's own could be taken for a merged tip.
        fixed = git.as_shiftboss().with_fixed_dates()
        label = await fixed.commit(f"{commit}^{{tree}}", [commit], f"The task's {name}\n")
        if (kept := f"{work.refs}kept/{label}") not in known:
            await git.change_refs(f"update {kept} {label}")
            notes.append(f"The task's {name} goes to the project's own machine as {kept}^.")
    return notes
