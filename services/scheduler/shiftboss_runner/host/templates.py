"""Reads a project's templates from the user's checkout, and never from a task's worktree."""

from pathlib import Path

from shiftboss.internal.runner.v1.runner_pb2 import TemplateFile
from shiftboss_common.contracts import template_files
from shiftboss_common.errors import FailedPrecondition
from shiftboss_runner.host import layouts


def of_project(top: Path | None, project: Path) -> list[TemplateFile]:
    """`top` is the checkout that was named, which counts if it is one of the user's own."""
    is_users = top and top != project and not layouts.is_in_tasks_worktree(top)
    checkout = top if top and is_users else layouts.checkout(project)
    if layouts.is_in_tasks_worktree(checkout):  # A repository that a task made, or a submodule.
        return []
    folder = checkout.resolve() / template_files.PROJECT_FOLDER
    try:
        return template_files.read_folder(folder, follow_links=False)
    except OSError as error:
        raise FailedPrecondition(
            f"Cannot read {folder} ({error.strerror}); check its permissions."
        ) from None
