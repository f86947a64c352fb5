"""What `init` proposes for a project's files."""

import json
from pathlib import PurePosixPath

import pytest

from shiftboss_common.errors import InvalidArgument
from shiftboss_runner.onboarding import detection
from shiftboss_runner.onboarding.proposals import Folder
from tests.support.repositories import write

PROJECT = '[project]\nname = "app"\n'
PLACEHOLDER = 'echo "Error: no test specified" && exit 1'


@pytest.fixture
def parts(tmp_path):
    def parts(files, programs=("uv", "poetry", "pnpm", "yarn", "npx")):
        write(tmp_path / "app", files)
        write(tmp_path / "bin", dict.fromkeys(programs, ""))
        for name in programs:
            (tmp_path / "bin" / name).chmod(0o755)
        top = Folder(tmp_path / "app", PurePosixPath(), frozenset(files), str(tmp_path / "bin"))
        return {part.name: part.proposals for part in detection.parts_of(top)}

    return parts


def package(scripts=None, **fields):
    return json.dumps({"scripts": scripts or {}, **fields})


@pytest.mark.parametrize(
    ("files", "name", "set_up", "check"),
    [
        (
            {"pyproject.toml": "[dependency-groups]\ntests = []", "uv.lock": "", "test_a.py": ""},
            *("uv", "uv sync --frozen --group tests", "tests --with pytest python -m pytest"),
        ),
        (
            {"pyproject.toml": "[tool.uv.workspace]", "uv.lock": "", "a/setup.py": ""},
            *("uv", "uv sync --frozen --all-packages", ""),
        ),
        (
            {"pyproject.toml": "[tool.poetry.group.test]\noptional = true\n[tool.pytest]"},
            *("Poetry", "install --no-interaction --with test", "activate && python -m pytest"),
        ),
        (
            {"pyproject.toml": f"{PROJECT}optional-dependencies.test = []", "tests/test_a.py": ""},
            *("pip", "pip install -e '.[test]' pytest", "activate && python -m pytest"),
        ),
        (
            {"setup.py": "setup(extras_require={'testing': []})", "tests.py": ""},
            *("pip", "pip install -e '.[testing]' pytest", "python -m pytest tests.py"),
        ),
        (
            dict.fromkeys(
                ("requirements.txt", "requirements-dev.txt", "manage.py", "a/tests.py"), ""
            ),
            *("pip", "-r requirements.txt -r requirements-dev.txt", "manage.py test --noinput"),
        ),
        (
            {"package.json": package({"test": "jest"}), "package-lock.json": ""},
            *("npm", "CI=true npm ci", "CI=true npm run test"),
        ),
        (
            {"package.json": package({"test": PLACEHOLDER}, devDependencies={"husky": "9"})},
            *("npm", "HUSKY=0 npm install --no-package-lock", ""),
        ),
        (
            {"package.json": package({"test": "ava"}), "yarn.lock": ""},
            *("yarn", "yarn install --frozen-lockfile", "yarn run test"),
        ),
        (
            {"package.json": package(packageManager="yarn@4.1.0"), "yarn.lock": ""},
            *("yarn", "yarn install --immutable", ""),
        ),
        (
            {
                "package.json": package(),
                "pnpm-lock.yaml": "",
                "pnpm-workspace.yaml": "packages:\n  - 'libs/*' # All.\n  - '!libs/old'\nx: y\n",
                "libs/a b/package.json": package({"test": "vitest"}),
                "libs/new/package.json": package({"test": PLACEHOLDER}),
                "libs/old/package.json": package({"test": "vitest"}),
            },
            *(
                "pnpm",
                "pnpm install --frozen-lockfile",
                "(cd './libs/a b' && CI=true pnpm run test)",
            ),
        ),
        (
            {"Cargo.toml": "[workspace]", "Cargo.lock": "", "a/Cargo.toml": ""},
            *("Cargo", "cargo fetch --locked", "test --locked --target-dir target --workspace"),
        ),
        ({"go.mod": "", "examples/go.mod": ""}, "Go", "", "go test ./..."),
        ({"Makefile": "test := 1\nall check: a\n"}, "make", "", "make check"),
        ({"Makefile": "test:\n", "test/a.c": ""}, "make", "", "make -B test"),
    ],
)
def test_the_first_proposal(parts, files, name, set_up, check):
    [(found, [first, *_])] = parts(files).items()

    assert found == name
    assert first.set_up.endswith(set_up) and bool(first.set_up) == bool(set_up)
    assert first.check.endswith(check) and bool(first.check) == bool(check)


@pytest.mark.parametrize(
    ("scripts", "check"),
    [
        ({"test": "jest --watchAll"}, "npm run test -- --watchAll=false"),
        ({"test": "jest --watchAll=false"}, "npm run test"),
        ({"test": "ng test"}, "npm run test -- --watch=false"),
        ({"test": "mocha -w", "test:ci": "mocha"}, "npm run test:ci"),
        ({"test": "npm run unit", "unit": "jest --watch"}, ""),
        ({"test": "vitest watch"}, ""),
        ({"test": "exit 0", "build": "tsc"}, "npm run build"),
        ({"test": "echo Testing && tape"}, "npm run test"),
        ({"test": "tape", "build": "tsc", "prepare": "tsc"}, "npm run build && npm run test"),
    ],
)
def test_a_script_is_proposed_only_if_it_ends_and_tests_the_present_code(parts, scripts, check):
    [first, *_] = parts({"package.json": package(scripts)})["npm"]

    assert first.check.replace("CI=true ", "") == check


def test_a_mixed_project_has_a_part_for_each_language(parts):
    found = parts(
        {
            "package.json": package(),
            "web/package.json": package({"test": "jest"}),
            "api/requirements.txt": "",
            "api/test_a.py": "",
            "docs/requirements.txt": "",
            "tools/cli/go.mod": "",
        }
    )

    assert list(found) == ["npm", "pip in api", "npm in web", "Go in tools/cli"]
    assert found["Go in tools/cli"][0].check == "(cd ./tools/cli && go test ./...)"


def test_a_missing_package_manager_is_replaced(parts):
    files = {"pyproject.toml": PROJECT, "uv.lock": ""}
    found = parts(files | {"package.json": package(packageManager="pnpm@9.1.0+sha")}, ["npx"])

    assert found["pip"][0].set_up.endswith("pip install -e .")
    assert "npx --yes pnpm@9.1.0 install" in found["pnpm"][0].set_up


@pytest.mark.parametrize(
    "name", ["pyproject.toml", "package.json", "web/package.json", "Cargo.toml"]
)
def test_a_broken_manifest_is_named(parts, name):
    with pytest.raises(InvalidArgument, match=f"^{name} is not valid .*line 2"):
        parts({name: "\n<<<<<<< HEAD\n"})
