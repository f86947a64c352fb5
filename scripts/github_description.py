"""Extract the parts of GitHub's published API descriptions that the tests hold its stand-in to.

Usage: python scripts/github_description.py   (it needs npm)
"""

import json
import re
import subprocess
import tarfile
import tempfile
from pathlib import Path

import graphql

REST, GRAPHQL = "@octokit/openapi@24.0.0", "@octokit/graphql-schema@16.0.0"
FOLDER = Path(__file__).parent.parent / "tests/support/forges/github/published"
OPERATIONS = [
    "actions/download-job-logs-for-workflow-run",
    "actions/list-workflow-runs-for-repo",
    "checks/list-for-ref",
    "issues/create-comment",
    "issues/get",
    "issues/list-comments",
    "issues/list-events",
    "issues/list-for-repo",
    "issues/update-comment",
    "pulls/create",
    "pulls/create-reply-for-review-comment",
    "pulls/get",
    "pulls/list",
    "pulls/list-review-comments",
    "pulls/list-reviews",
    "repos/compare-commits",
    "repos/get",
    "repos/get-collaborator-permission-level",
    "repos/get-combined-status-for-ref",
    "users/get-authenticated",
]
# The GraphQL types, each with the fields that are kept of it.
TYPES = {
    "Query": "id nodes repository",
    "Node": "id",
    "Repository": "id issue",
    "Issue": "id title body editor lastEditedAt userContentEdits timelineItems",
    **dict.fromkeys(
        ["Comment", "IssueComment", "PullRequestReview", "PullRequestReviewComment"],
        "id body editor lastEditedAt",
    ),
    **dict.fromkeys(["Actor", "User", "Bot"], "id login"),
    **dict.fromkeys(
        ["UserContentEditConnection", "IssueTimelineItemsConnection"], "nodes pageInfo"
    ),
    "PageInfo": "hasNextPage hasPreviousPage",
    "UserContentEdit": "id editedAt editor",
    "RenamedTitleEvent": "id actor createdAt",
    **dict.fromkeys(["IssueTimelineItems", "IssueTimelineItemsItemType", "DateTime"], ""),
}
PROSE = ("description", "example", "examples", "title", "discriminator")


def download(package, *names):
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["npm", "pack", "--silent", package], cwd=folder, check=True)
        with tarfile.open(next(Path(folder).iterdir())) as archive:
            return [archive.extractfile(f"package/{name}").read().decode() for name in names]


def extract_rest(whole):
    """Return the operations, with their schemas as JSON Schema and without prose."""
    schemas = {}

    def resolve(node):
        if "$ref" not in node:
            return node
        _, _, section, name = node["$ref"].split("/")
        return whole["components"][section][name]

    def convert(schema):
        if "$ref" in schema:
            name = schema["$ref"].rpartition("/")[2]
            if name not in schemas:
                schemas[name] = None  # A schema may refer to itself.
                schemas[name] = convert(resolve(schema))
            return {"$ref": f"#/schemas/{name}"}
        kept = {k: v for k, v in schema.items() if k not in PROSE and not k.startswith("x-")}
        for key, value in kept.items():
            if key == "properties":
                kept[key] = {name: convert(part) for name, part in value.items()}
            elif key in ("allOf", "anyOf", "oneOf"):
                kept[key] = [convert(part) for part in value]
            elif key in ("items", "additionalProperties") and isinstance(value, dict):
                kept[key] = convert(value)
        return {"anyOf": [{"type": "null"}, kept]} if kept.pop("nullable", False) else kept

    def body(node):
        content = resolve(node).get("content", {}).get("application/json")
        return convert(content["schema"]) if content else None

    operations = {
        operation["operationId"]: {
            "method": method.upper(),
            "path": path,
            "query": {
                parameter["name"]: convert(parameter["schema"])
                for parameter in map(resolve, operation.get("parameters", []))
                if parameter["in"] == "query"
            },
            "body": body(operation.get("requestBody", {})),
            "responses": {code: body(node) for code, node in operation["responses"].items()},
        }
        for path, methods in whole["paths"].items()
        for method, operation in methods.items()
        if operation["operationId"] in OPERATIONS
    }
    return {"operations": operations, "schemas": schemas}


def extract_graphql(text):
    """Return the schema of TYPES, with each kept field exactly as GitHub defines it."""

    class Trim(graphql.Visitor):
        def enter(self, node, key, parent, path, ancestors):
            match node.kind:
                case "directive" | "directive_definition":
                    return graphql.REMOVE
                case "field_definition" if node.name.value not in self.fields:
                    return graphql.REMOVE
                case "named_type" if isinstance(key, int) and node.name.value not in TYPES:
                    return graphql.REMOVE  # From a union, or a list of interfaces.
                case kind if kind.endswith("_type_definition"):
                    if node.name.value not in TYPES:
                        return graphql.REMOVE
                    self.fields = TYPES[node.name.value].split()
            return None

    without_prose = re.sub(r'""".*?"""', "", text, flags=re.DOTALL)
    return graphql.print_ast(graphql.visit(graphql.parse(without_prose), Trim()))


def main():
    rest, rest_licence = download(REST, "generated/api.github.com.json", "LICENSE")
    schema, schema_licence = download(GRAPHQL, "schema.graphql", "LICENSE.md")
    extract = extract_rest(json.loads(rest))
    # A line for each operation and schema, so that an update's diff can be read.
    sections = [
        f'"{section}":{{\n'
        + ",\n".join(f'"{k}":{json.dumps(v, separators=",:")}' for k, v in sorted(entries.items()))
        + "\n}"
        for section, entries in extract.items()
    ]
    (FOLDER / "rest.json").write_text("{" + ",\n".join(sections) + "}\n")
    (FOLDER / "schema.graphql").write_text(extract_graphql(schema) + "\n")
    (FOLDER / "LICENSE").write_text(
        "These files are extracts, made by scripts/github_description.py.\n\n"
        f"rest.json is from GitHub's OpenAPI description, in npm's {REST}:\n\n{rest_licence}\n"
        f"schema.graphql is from GitHub's GraphQL schema, in npm's {GRAPHQL}:\n\n{schema_licence}"
    )


if __name__ == "__main__":
    main()
