"""Workspaces and projects."""

import json
from collections.abc import Iterator

from sqlalchemy import Connection, bindparam, delete, insert, select

from shiftboss.scheduler.v1.workspaces_pb2 import Project, Workspace
from shiftboss_common.db.prepared import Prepared
from shiftboss_common.errors import NotFound
from shiftboss_common.text.plain import one_line, suggestion
from shiftboss_scheduler.store.tables import PROJECTS, WORKSPACES
from shiftboss_scheduler.store.tasks import ID

_WORKSPACE = Prepared(select(WORKSPACES.c.record).where(WORKSPACES.c.id == bindparam("id")))
_PROJECTS = select(PROJECTS.c.id, PROJECTS.c.record)
_PROJECT = Prepared(_PROJECTS.where(PROJECTS.c.id == bindparam("id")))
_PROJECT_AT = Prepared(
    _PROJECTS.where(
        PROJECTS.c.machine == bindparam("machine"), PROJECTS.c.directory == bindparam("directory")
    )
)


def find_workspace(db: Connection, id: str) -> Workspace | None:
    record = _WORKSPACE.value(db, {"id": id})
    return None if record is None else _workspace(id, record)


def get_workspace(db: Connection, id: str) -> Workspace:
    if (workspace := find_workspace(db, id)) is None:
        known = db.scalars(select(WORKSPACES.c.id).limit(20))
        raise NotFound(
            f'There is no workspace "{one_line(id, 70)}"; make it with'
            f" `shiftboss workspace create`, or {suggestion(id, known)}",
            reason="WORKSPACE_NOT_FOUND",
        )
    return workspace


def workspaces_after(db: Connection, past: str) -> Iterator[Workspace]:
    rows = db.execute(select(WORKSPACES).where(WORKSPACES.c.id > past).order_by(WORKSPACES.c.id))
    return (_workspace(id, record) for id, record in rows.all())


def save_workspace(db: Connection, workspace: Workspace) -> None:
    row = {"id": workspace.id, "record": workspace.SerializeToString()}
    db.execute(insert(WORKSPACES).prefix_with("OR REPLACE"), row)


def delete_workspace(db: Connection, id: str) -> None:
    db.execute(delete(WORKSPACES).where(WORKSPACES.c.id == id))


def get_project(db: Connection, id: str) -> Project:
    row = _PROJECT.row(db, {"id": int(id)}) if ID.fullmatch(id) else None
    if row is None:
        raise NotFound(
            f'There is no project "{one_line(id, 70)}"; `shiftboss project list` has the ids.',
            reason="PROJECT_NOT_FOUND",
        )
    return _project(*row)


def project_at(db: Connection, machine: str, directory: str) -> Project | None:
    row = _PROJECT_AT.row(db, {"machine": machine, "directory": directory})
    return _project(*row) if row else None


def projects_after(db: Connection, past: int) -> Iterator[Project]:
    rows = db.execute(_PROJECTS.where(PROJECTS.c.id > past).order_by(PROJECTS.c.id))
    return (_project(*row) for row in rows.all())


def save_project(db: Connection, project: Project) -> None:
    """Store a project, and give a new one its id."""
    id = int(project.id) if project.id else None
    place = {"machine": project.machine, "directory": project.directory}
    rules = {"has_limit": project.HasField("max_running"), "needs": json.dumps(needs_of(project))}
    row = {"id": id, **place, **rules, "record": project.SerializeToString()}
    project.id = str(db.execute(insert(PROJECTS).prefix_with("OR REPLACE"), row).lastrowid)


def needs_of(project: Project) -> list[str]:
    return sorted(project.needs or project.file_needs)


def _workspace(id: str, record: bytes) -> Workspace:
    workspace = Workspace.FromString(record)
    workspace.id = id
    return workspace


def _project(id: int, record: bytes) -> Project:
    project = Project.FromString(record)
    project.id = str(id)
    return project
