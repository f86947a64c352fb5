"""The stand-in's GraphQL API, which runs queries on an extract of GitHub's own schema."""

import graphql

from tests.support.forges.github.description import PUBLISHED

_SCHEMA = graphql.build_schema((PUBLISHED / "schema.graphql").read_text())


class _NotFound(Exception):
    pass


def answer(site, request):
    def repository(_, owner, name, **options):
        if not (repo := site.names.get((owner, name))):
            raise _NotFound
        return {"issue": lambda _, number: _issue(repo.issues.get(number))}

    def nodes(_, ids):
        assert len(ids) <= 100
        texts = {f"N{id}": text for id, text in site.texts.items()}
        return [_text(texts.get(id)) for id in ids]

    root = {"repository": repository, "nodes": nodes}
    result = graphql.graphql_sync(
        _SCHEMA, request["query"], root, variable_values=request["variables"]
    )
    for error in result.errors or ():
        if not isinstance(error.original_error, _NotFound):
            raise error
    errors = [{"type": "NOT_FOUND", "message": "Could not resolve"} for _ in result.errors or ()]
    return {"data": result.data} | ({"errors": errors} if errors else {})


def _actor(login):
    kind = "Bot" if login and login.endswith("[bot]") else "User"
    return login and {"__typename": kind, "login": login.removesuffix("[bot]")}


def _text(text):
    if not text:
        return _NotFound()
    time, editor = text.edits[-1] if text.edits else (None, None)
    edit = {"lastEditedAt": time, "editor": _actor(editor)}
    return {"__typename": text.kind, "body": text.body, **edit}


def _issue(issue):
    if not issue:
        raise _NotFound
    # The history is newest first. Once there is an edit, it has the first version too.
    history = [*reversed(issue.edits), (issue.created, issue.author)] if issue.edits else []
    edits = [{"editedAt": time, "editor": _actor(editor)} for time, editor in history]
    renames = [
        {
            "__typename": "RenamedTitleEvent",
            "createdAt": e["created_at"],
            "actor": _actor(e["actor"]),
        }
        for e in issue.events
        if e["event"] == "renamed"
    ]

    def user_content_edits(_, first):
        assert first <= 100
        return {"nodes": edits[:first], "pageInfo": {"hasNextPage": len(edits) > first}}

    def timeline_items(_, last, itemTypes):
        assert last <= 100 and itemTypes == ["RENAMED_TITLE_EVENT"]
        return {"nodes": renames[-last:], "pageInfo": {"hasPreviousPage": len(renames) > last}}

    connections = {"userContentEdits": user_content_edits, "timelineItems": timeline_items}
    return _text(issue) | {"title": issue.title} | connections
