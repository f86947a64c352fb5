"""The diff parser, on the output of real git."""

import os
import subprocess
from dataclasses import replace

import pytest

from shiftboss_common.git.diff_parser import FileDiff, LineKind, parse_files, parse_lines
from tests.support.repositories import ISOLATED, commit, git, make_repository, write

NAMES = [
    "plain",
    "two words",
    "a b/c",
    "x b/x b/x",
    "ends in a space ",
    "né 😀",
    'say "é"',
    'ends in a quote"',
    "back\\slash\\n\\303",
    "controls\a\b\t\n\v\f\r\x1b\x7f1",
]


@pytest.fixture
def repository(tmp_path):
    return make_repository(tmp_path / "repository")


def diff(repository, *options, quote_path=True):
    """Return the staged changes exactly as git prints them."""
    setting = f"core.quotePath={quote_path}"
    command = ["git", "-C", repository, "-c", setting, "diff", "--cached", *options]
    return subprocess.check_output(command, env={"PATH": os.environ["PATH"], **ISOLATED}).decode()


def summary(*pages):
    return parse_files(pages, keep_hunks=False)


@pytest.fixture
def mixed_patch(repository):
    before = {"old name": "same\n", "gone": "x\n", "a b/c": "-- one\nkept\n", "run": "true\n"}
    commit(repository, before)
    git(repository, "mv", "old name", "né")
    git(repository, "rm", "-q", "gone")
    write(repository, {"a b/c": "kept\n++ two\ndiff --git a/x b/x\n\f", 'say "é"': "\0"})
    (repository / "run").chmod(0o755)
    git(repository, "add", "--all")
    return diff(repository)


@pytest.mark.parametrize("quote_path", [True, False])
@pytest.mark.parametrize("content", ["", "line\n", "\0"], ids=["empty", "text", "binary"])
def test_every_name_of_a_new_file_is_read_back(repository, content, quote_path):
    write(repository, dict.fromkeys(NAMES, content))
    git(repository, "add", "--all")

    files = summary(diff(repository, quote_path=quote_path))

    new = FileDiff("", content.count("\n"), created_with_mode="100644", binary=content == "\0")
    assert files == [replace(new, path=name) for name in sorted(NAMES)]


@pytest.mark.parametrize("quote_path", [True, False])
def test_both_names_of_a_renamed_file_are_read_back(repository, quote_path):
    renames = {f"old/{old}": new for old, new in zip(NAMES, reversed(NAMES), strict=True)}
    write(repository, {old: f"{number}\n" for number, old in enumerate(renames)})
    git(repository, "add", "--all")
    git(repository, "commit", "-qm", "Add the files")
    for old, new in renames.items():
        (repository / new).parent.mkdir(parents=True, exist_ok=True)
        (repository / old).rename(repository / new)
    git(repository, "add", "--all")

    files = summary(diff(repository, quote_path=quote_path))

    assert {file.renamed_from: file.path for file in files} == renames


def test_a_copy_names_its_source(repository):
    commit(repository, {"é": "same\n"})
    write(repository, {"the copy": "same\n"})
    git(repository, "add", "--all")

    patch = diff(repository, "--find-copies-harder")

    assert summary(patch) == [FileDiff("the copy", copied_from="é")]


def test_bytes_of_a_name_that_are_not_utf8_are_replaced(repository):
    blob = git(repository, "rev-parse", "HEAD:README")
    git(repository, "update-index", "--add", "--cacheinfo", f"100644,{blob},caf".encode() + b"\xe9")

    assert [file.path for file in summary(diff(repository))] == ["caf\ufffd"]


def test_the_result_is_the_same_wherever_the_pages_end(mixed_patch):
    whole = parse_files([mixed_patch])
    splits = ([mixed_patch[:at], mixed_patch[at:]] for at in range(len(mixed_patch) + 1))

    for pages in (*splits, list(mixed_patch)):
        assert summary(*pages) == [
            FileDiff("a b/c", 3, 1),
            FileDiff("gone", 0, 1, deleted_with_mode="100644"),
            FileDiff("né", renamed_from="old name"),
            FileDiff("run", changed_to_mode="100755"),
            FileDiff('say "é"', created_with_mode="100644", binary=True),
        ]
        assert parse_files(pages) == whole
        assert "".join(f"{line}\n" for _, line in parse_lines(pages)) == mixed_patch


def test_a_page_can_be_parsed_without_its_neighbours(mixed_patch):
    whole = parse_files([mixed_patch])

    for at in range(len(mixed_patch) + 1):
        first, second = parse_files([mixed_patch[:at]]), parse_files([mixed_patch[at:]])
        complete_before, complete_after = first[:-1], second[1:]
        assert complete_before == whole[: len(complete_before)]
        assert complete_after == whole[len(whole) - len(complete_after) :]


def test_the_rest_of_a_file_from_an_earlier_page_has_no_path(mixed_patch):
    rest, following, *_ = parse_files([mixed_patch[mixed_patch.index("+++ two") :]])

    assert (rest.path, rest.added_lines, following.path) == ("", 3, "gone")


def test_content_that_looks_like_a_header_is_content(mixed_patch):
    kinds = {line: kind for kind, line in parse_lines([mixed_patch])}

    assert kinds["--- a/gone"] == kinds["+++ /dev/null"] == LineKind.FILE_HEADER
    assert kinds["@@ -1,2 +1,4 @@"] == LineKind.HUNK_HEADER
    assert kinds["--- one"] == LineKind.REMOVED
    assert kinds["+++ two"] == kinds["+diff --git a/x b/x"] == kinds["+\f"] == LineKind.ADDED
    assert kinds[" kept"] == kinds["\\ No newline at end of file"] == LineKind.CONTEXT


def test_an_empty_diff_has_no_files():
    assert parse_files([""]) == []
