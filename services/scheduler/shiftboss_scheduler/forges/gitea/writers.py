"""Establishes who may push to a repository. No one route of Gitea's says so.

`assignees` also lists the members of teams that may write only issues, or only read pull requests.
`collaborators/USER/permission` answers only an admin, and ignores a team's rights for each unit.
"""

import re
from typing import TypeVar

from shiftboss_scheduler.forges.contract import ForgeError, Repository
from shiftboss_scheduler.forges.gitea import shapes
from shiftboss_scheduler.forges.gitea.shapes import API, Team
from shiftboss_scheduler.forges.http import Api

T = TypeVar("T")

_LOGIN = re.compile(r"\w[\w.-]{0,99}", re.ASCII)
_ADMINS = ("admin", "owner")
_NO_ORGANISATION = 405


async def can_write(api: Api, repository: Repository, login: str, own_login: str) -> bool:
    path = f"{API}/repos/{repository.owner}/{repository.name}"
    if not _LOGIN.fullmatch(login):
        return False
    if login.lower() == own_login.lower():
        rights = (await api.get(path, shapes.Repository)).permissions
        return bool(rights and rights.push)
    assignees = await _if_told(api, f"{path}/assignees", list[shapes.User]) or []
    if not any(user.login.lower() == login.lower() for user in assignees):
        return False
    teams = await _teams(api, path)
    others = [team for team in teams or () if not _pushes(team)]
    if teams is not None and not others:
        return True
    access = await _if_told(api, f"{path}/collaborators/{login}/permission", shapes.Access)
    if access and access.permission in _ADMINS:
        return True
    if teams is None:
        return False
    # A team's overall level can be "write" although it does not have the code.
    if access and access.permission == "write" and all(t.permission != "write" for t in others):
        return True
    for team in filter(_pushes, teams):
        if await _if_told(api, f"{API}/teams/{team.id}/members/{login}", shapes.User):
            return True
    return False


async def _teams(api: Api, path: str) -> list[Team] | None:
    """Return all of the repository's teams, or None if Gitea may have left some out."""
    try:
        teams = await api.get(f"{path}/teams", list[Team])
    except ForgeError as error:
        if error.http_status == _NO_ORGANISATION:
            return []
        if error.http_status in (403, 404):
            return None
        raise
    return teams if any(team.permission == "owner" for team in teams) else None


def _pushes(team: Team) -> bool:
    code = (team.units_map or {}).get("repo.code")
    return team.permission in _ADMINS or code in ("write", *_ADMINS)


async def _if_told(api: Api, path: str, shape: type[T]) -> T | None:
    try:
        return await api.get(path, shape)
    except ForgeError as error:
        if error.reason in ("FORGE_NOT_FOUND", "FORGE_REFUSED"):
            return None
        raise
