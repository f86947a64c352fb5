"""The parts of GitHub's REST answers that Shiftboss reads."""

from typing import Annotated, Literal

from pydantic import Field

from shiftboss_scheduler.forges.http import Number, Shape, Time

Commit = Annotated[str, Field(pattern=r"^[0-9a-f]{40,64}$")]
Url = Annotated[str, Field(pattern=r"^https?://[!-~]+$", max_length=2000)]


class User(Shape):
    login: str
    type: str


def login_of(user: User | None) -> str:
    """Return "" for a deleted account. A bot's name can be a person's too, so it is marked."""
    if not user:
        return ""
    if user.type == "User" or user.login.endswith("]"):
        return user.login
    return f"{user.login}[{user.type.lower()}]"


class Permission(Shape):
    permission: str


class RepositoryId(Shape):
    id: int


class Repository(RepositoryId):
    url: str
    full_name: str
    owner: User


class Label(Shape):
    name: str


class Issue(Shape):
    number: Number
    html_url: Url
    repository_url: str
    title: str
    body: str | None = None
    user: User | None
    state: Literal["open", "closed"]
    labels: list[Label]
    updated_at: Time
    pull_request: Shape | None = None


class Event(Shape):
    id: int
    event: str
    actor: User | None
    created_at: Time
    label: Label | None = None


class Text(Shape):
    id: int
    node_id: str
    user: User | None
    body: str


class Comment(Text):
    created_at: Time
    updated_at: Time


class FileComment(Comment):
    pull_request_review_id: int | None
    in_reply_to_id: int | None = None
    path: str
    diff_hunk: str
    side: str | None = None
    line: Number | None = None  # None once a push has changed the line.
    original_line: Number | None = None
    start_side: str | None = None
    start_line: Number | None = None
    original_start_line: Number | None = None


class Review(Text):
    state: str


class Base(Shape):
    ref: str


class Head(Base):
    sha: Commit
    repo: RepositoryId | None  # None if the fork is deleted.


class Pull(Shape):
    number: Number
    html_url: Url
    state: Literal["open", "closed"]
    user: User | None
    created_at: Time
    updated_at: Time
    base: Base
    head: Head
    merged_at: Time | None
    merge_commit_sha: Commit | Literal[""] | None
    mergeable: bool | None = None


class Comparison(Shape):
    total_commits: int


class App(Shape):
    slug: str = ""


class Suite(Shape):
    id: int


class Output(Shape):
    title: str | None
    summary: str | None


class CheckRun(Shape):
    id: int
    name: str
    status: str
    conclusion: str | None
    html_url: str | None
    output: Output
    app: App | None
    check_suite: Suite | None


class WorkflowRun(Shape):
    check_suite_id: int | None = None
    workflow_id: int
    event: str
    actor: User | None = None


class Status(Shape):
    id: int
    context: str
    state: Literal["error", "failure", "pending", "success"]
    description: str | None
    target_url: str | None
