"""Builds the branch statuses that a runner reports."""

from shiftboss.internal.runner.v1.repo_ops_pb2 import BranchStatus


def branch_status(id, *paths, gone=False, merge_commit="", flags=(), changes=(), **fields):
    counted = {"head_commit": f"c{id}", "file_count": len(paths), "merge_commit": merge_commit}
    return BranchStatus(
        base="main",
        branch=f"shiftboss/{id}",
        worktree="" if gone else f"/trees/{id}",
        changes=counted | {"scan": {"flags": flags}} | dict(changes),
        paths=paths,
        **fields,
    )
