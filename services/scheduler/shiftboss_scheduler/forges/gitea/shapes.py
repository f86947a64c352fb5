"""The fields that the client reads of Gitea's answers. Gitea writes an empty list as null."""

from typing import Annotated, Literal

from pydantic import Field, RootModel

from shiftboss_scheduler.forges.http import Number, Shape, Time

API = "/api/v1"
PAGE = 50  # Gitea's default limit.

Commit = Annotated[str, Field(pattern=r"^([0-9a-f]{40}|[0-9a-f]{64})?$")]


class User(Shape):
    id: int
    login: str


class Authored(Shape):
    user: User | None
    original_author: str = ""

    @property
    def author(self) -> str:
        """Empty for a deleted user, and for imported text, whose `user` is the importer."""
        return (
            self.user.login if self.user and self.user.id > 0 and not self.original_author else ""
        )


class Label(Shape):
    name: str


class Issue(Authored):
    number: Number
    title: str
    body: str
    state: Literal["open", "closed"]
    labels: list[Label] | None
    updated_at: Time
    pull_request: Shape | None = None


class Event(Authored):
    id: int
    type: str
    body: str
    created_at: Time
    label: Label | None = None


class Timeline(RootModel[list[Event] | None]):
    pass


class Revision(Shape):
    name: str  # HTML.


class History(Shape):
    results: list[Revision] | None


class Version(Shape):
    version: str


class Comment(Authored):
    id: int
    body: str
    created_at: Time
    path: str = ""
    position: Number = 0
    diff_hunk: str = ""


class Review(Authored):
    id: int
    state: str
    body: str
    dismissed: bool


class Permissions(Shape):
    push: bool


class Repository(Shape):
    full_name: str
    permissions: Permissions | None = None


class Branch(Shape):
    ref: str
    label: str  # Its name, which `ref` is only while it exists.
    sha: Commit
    repo: Repository | None


class Pull(Authored):
    number: Number
    state: Literal["open", "closed"]
    draft: bool = False
    mergeable: bool
    merged: bool
    merge_base: str
    merge_commit_sha: Commit | None
    created_at: Time
    updated_at: Time
    base: Branch
    head: Branch


class Comparison(Shape):
    total_commits: int


class Target(Shape):
    sha: Commit


class Reference(Shape):
    object: Target


class Status(Shape):
    id: int
    context: str
    status: str
    description: str
    target_url: str


class Statuses(Shape):
    statuses: list[Status] | None = None
    total_count: int


class Linked(Shape):
    id: int
    html_url: str


class Jobs(Shape):
    jobs: list[Linked] | None


class Runs(Shape):
    workflow_runs: list[Linked] | None


class Access(Shape):
    permission: str


class Team(Shape):
    id: int
    permission: str
    units_map: dict[str, str] | None = None
