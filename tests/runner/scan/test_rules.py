"""Protected paths, credentials, dependencies and size."""

import json
import random
import string
import subprocess

import pytest

from shiftboss_common.text.masking import Masker
from shiftboss_runner.scan import size
from shiftboss_runner.scan.patterns import Patterns
from tests.runner.scan.diffs import evidence, flags
from tests.support.repositories import git

# Generated, so that no scanner takes this file for a leak.
RANDOM = "".join(random.Random(1).choices(string.ascii_letters + string.digits, k=80))
TOKEN = f"ghp_{RANDOM[:36]}"


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (".shiftboss.toml", "adds Shiftboss's settings"),
        (".shiftboss/templates/fix.md", "adds Shiftboss's settings"),
        (".GitHub/Workflows/ci.yml", "adds CI's set-up"),
        ("web/.claude/settings.json", "adds settings with which an agent runs code"),
        (".husky/pre-commit", "adds git hooks"),
        ("db/migrations/1.sql", 'adds what "migrations/" protects'),
        ("db/migrations/README.md", ""),
        (".github/ISSUE_TEMPLATE/bug.md", ""),
        ("src/migrations", ""),
    ],
)
def test_protected_paths(path, expected):
    found = flags({}, {path: "x"}, protect=["migrations/", "!README.md", "!.husky/"])

    assert evidence(found, "protected-path") == expected


def test_patterns_match_as_they_do_in_gitignore(tmp_path):
    chance = random.Random(1)
    names, parts = ["a", "b", "ab", "a.c"], ["a", "b", "*", "**", "a*", "?", "*.c", "[ab]", "[^a]"]
    paths = sorted({"/".join(chance.choices(names, k=chance.randint(1, 4))) for _ in range(150)})
    git(tmp_path, "init", "-q")
    for _ in range(60):
        body = "/".join(chance.choices(parts, k=chance.randint(1, 3)))
        pattern = chance.choice(["", "/"]) + body + chance.choice(["", "", "/"])
        (tmp_path / ".gitignore").write_text(pattern)
        asked = ["git", "-C", tmp_path, "check-ignore", "--no-index", *paths]
        ignored = subprocess.run(asked, capture_output=True, text=True).stdout.split()

        assert [path for path in paths if Patterns([pattern]).match(path)] == ignored, pattern


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (f"x = '{TOKEN}'", "a GitHub token"),
        (f"x = '{TOKEN}'".encode("utf-16"), "a GitHub token"),
        (f"x = '{TOKEN}'".encode("utf-16-be"), "a GitHub token"),
        (f"-----BEGIN RSA PRIVATE KEY-----\r\n{RANDOM[:64]}\r\n", "a private key"),
        (f"AKIA{RANDOM[:16].upper()}", "an AWS access key"),
        (f"sk-ant-api03-{RANDOM}", "an API key of a model provider"),
        (f"postgres://app:{RANDOM[:12]}@db.acme.io/app", "a password in a URL"),
        (f"DB_PASSWORD={RANDOM[:20]}", "a random value under a secret's name"),
        (f'{{"apiKey": "{RANDOM[:32]}"}}', "a random value under a secret's name"),
        (f"Authorization: Bearer {RANDOM}", "a bearer token"),
        (f"join shiftboss1_{RANDOM}", "a Shiftboss token"),
        ("log in with correct horse", "one of the task's secrets"),
        ("AKIAIOSFODNN7EXAMPLE", ""),
        (f"ghp_{'x' * 36}", ""),
        ("postgres://app:postgres@localhost/app", ""),
        ("https://app:${DB_PASS}@db.acme.io", ""),
        ("password = os.environ['DB_PASSWORD_2']", ""),
        ('token_type = "utf8_base64_encoded"', ""),
        (f'public_key = "{RANDOM}"', ""),
        ("if '-----BEGIN PRIVATE KEY-----' in text:", ""),
    ],
)
def test_credentials(content, expected):
    found = flags({}, {"settings": content}, masker=Masker(["correct horse"]))

    assert evidence(found, "secret") == expected


def test_a_credential_that_the_base_has_may_move():
    assert not flags({"a": f"x = {TOKEN}"}, {"a": None, "b": f"y = '{TOKEN}'"})


def test_no_evidence_holds_a_credential():
    before = {"a.test.js": f"it('takes {TOKEN} or correct horse', () => {{}})"}
    edits = {
        "a.test.js": None,
        f".husky/{TOKEN}": "correct horse",
        "requirements.txt": f"x @ https://me:{RANDOM}@host.acme.io/x.whl",
    }

    found = flags(before, edits, masker=Masker(["correct horse"]))

    assert set(found) == {"tests-weakened", "protected-path", "secret", "dependencies"}
    assert RANDOM[:8] not in str(found) and "horse" not in str(found)


PYPROJECT = '[project]\nversion = "1.0"\ndependencies = ["click>=8", "rich"]\n'
PACKAGE = '{"name": "app", "version": "1.0", "dependencies": {"react": "^18"}}'
CARGO = '[package]\nversion = "1.0"\n[dependencies]\nlog = "0.4"\n'
CARGO += 'own = { path = "own", version = "1.0" }\n'
CARGO_LOCK = '[[package]]\nname = "app"\nversion = "1.0"\n'
CARGO_LOCK += '[[package]]\nname = "log"\nversion = "0.4"\nsource = "registry"\n'
UV_LOCK = '[[package]]\nname = "app"\nversion = "1.0"\nsource = { editable = "." }\n'
NPM_LOCK = json.dumps({"packages": {"": {"version": "1.0"}, "node_modules/a": {"version": "2"}}})
GO_MOD = "module app\ngo 1.22\nrequire (\n\tx.org/a v1.1.0 // indirect\n)\n"


@pytest.mark.parametrize(
    ("path", "text", "old", "new", "expected"),
    [
        ("pyproject.toml", PYPROJECT, '"rich"', '"httpx"', "adds httpx; removes rich"),
        ("pyproject.toml", PYPROJECT, ">=8", ">=9", "changes click"),
        ("pyproject.toml", PYPROJECT, "1.0", "1.1", ""),
        ("pyproject.toml", PYPROJECT, '"click>=8", "rich"', '"rich",\n"click >= 8"', ""),
        ("pyproject.toml", '[tool.poetry.dependencies]\na = "1"', "1", "2", "changes a"),
        ("requirements/dev.txt", "a==1  # via b\n", "==1", "==2", "changes a"),
        ("requirements.txt", "a==1  # via b\n", "via b", "via c", ""),
        ("setup.py", "setup(install_requires=['a[b]'])", "'a[b]'", "'a[b]', 'c'", "adds c"),
        ("package.json", PACKAGE, "^18", "^19", "changes react"),
        ("package.json", PACKAGE, "1.0", "1.1", ""),
        (
            "package.json",
            PACKAGE,
            "}}",
            '}, "scripts": {"install": "x"}}',
            "adds the install script",
        ),
        ("package-lock.json", NPM_LOCK, '"2"', '"3"', "changes a"),
        ("package-lock.json", NPM_LOCK, "1.0", "1.1", ""),
        ("yarn.lock", 'a@1:\n  resolved "a-1.tgz"\n', "a-1", "b-1", "changes what is installed"),
        ("Cargo.toml", CARGO, "0.4", "0.5", "changes log"),
        ("Cargo.toml", CARGO, "1.0", "1.1", ""),
        ("Cargo.lock", CARGO_LOCK, "0.4", "0.5", "changes log"),
        ("Cargo.lock", CARGO_LOCK, "1.0", "1.1", ""),
        ("uv.lock", UV_LOCK, "1.0", "1.1", ""),
        ("uv.lock", UV_LOCK, "editable", "registry", "adds app"),
        ("go.mod", GO_MOD, "v1.1.0", "v1.2.0", "changes x.org/a"),
        ("go.mod", GO_MOD, " // indirect", "", ""),
    ],
)
def test_dependencies(path, text, old, new, expected):
    assert old in text

    found = flags({path: text}, {path: text.replace(old, new)})

    assert evidence(found, "dependencies") == expected


def lines(count):
    return "".join(f"line {n}\n" for n in range(count))


@pytest.mark.parametrize(
    ("before", "edits", "expected"),
    [
        ({}, {"a": lines(size.MAX_LINES)}, None),
        ({}, {"a": lines(size.MAX_LINES + 1)}, "changes 2,001 lines"),
        ({"a": lines(3000)}, {"a": None}, "changes 3,000 lines"),
        ({"a": lines(3000)}, {"a": None, "b": lines(3001)}, None),
        ({}, {"Cargo.lock": lines(3000)}, None),
        ({}, {f"f{n}": f"{n}" for n in range(size.MAX_FILES + 1)}, "changes 101 files"),
        ({}, {"min.js": "x" * 300 * 1024}, "adds 300 KiB of text"),
        ({}, {"a.png": b"\x89PNG\0"}, "has 1 binary file"),
        ({"a.png": b"\x89PNG\0"}, {"a.png": None, "b.png": b"\x89PNG\0"}, None),
        ({}, {"a.txt": "text".encode("utf-16")}, None),
    ],
)
def test_size(before, edits, expected):
    found = flags(before, edits)

    assert (found["large"].summary if "large" in found else None) == expected


def test_tests_that_cannot_be_compared_are_not_passed_as_merely_large():
    nested = "describe('a group', () => {" * 5000

    found = flags({"a.test.js": "it('a', () => {})"}, {"a.test.js": nested})

    assert found["large"].summary == found["tests-weakened"].summary == "could not be scanned whole"
