"""Proposals for uv, Poetry and pip. Each installs into a .venv of the worktree's own."""

import re
import shlex
from collections.abc import Iterable, Iterator
from typing import Any

from shiftboss_runner.onboarding.proposals import Folder, Part, Proposal, in_turn, table

MANIFESTS = ("pyproject.toml", "setup.py", "requirements.txt")
ACTIVATE = ". .venv/bin/activate"
_FOR_TESTS = re.compile(r"(?<![a-z])(tests?|testing)(?![a-z])", re.IGNORECASE)
_FOR_DEVELOPMENT = re.compile(r"(?<![a-z])(dev|devel|develop|development)(?![a-z])", re.IGNORECASE)
_TEST_FILES = ("test_*.py", "*/test_*.py", "*_test.py", "conftest.py", "*/conftest.py")
_UNITTEST_FILES = ("test.py", "tests.py", "*/tests.py")
_REQUIREMENTS = re.compile(r"(tests?/)?[^/]*requirements[^/]*\.txt|requirements/[^/]*\.txt")
_MAIN_REQUIREMENTS = ("requirements.txt", "requirements/base.txt")
# Left to themselves, these tools install into an environment that the user has activated or named.
_UV = "UV_PROJECT_ENVIRONMENT=.venv uv"
_POETRY = (
    "env -u VIRTUAL_ENV -u CONDA_PREFIX POETRY_VIRTUALENVS_CREATE=true"
    " POETRY_VIRTUALENVS_IN_PROJECT=true poetry install --no-interaction"
)
_PIP = ".venv/bin/python -m pip install"


def detect(folder: Folder) -> Part | None:
    project = folder.toml("pyproject.toml")
    runner = _test_runner(folder, project)
    is_workspace = "workspace" in table(project, "tool", "uv")
    if "uv.lock" in folder and folder.has_program("uv"):
        return Part("uv", [*_with_uv(folder, project, runner, is_workspace)], is_workspace)
    uses_poetry = "poetry.lock" in folder or table(project, "tool", "poetry")
    if uses_poetry and folder.has_program("poetry"):
        return Part("Poetry", [*_with_poetry(folder, project, runner)])
    proposals = [*_with_pip(folder, project, runner)]
    return Part("pip", proposals) if proposals else None


def _test_runner(folder: Folder, project: dict[str, Any]) -> str:
    """Return the arguments of `python` that run the tests, or "" if there are none.

    `python -m pytest` cannot be another environment's pytest, as `pytest` on the PATH can.
    """
    settings = (folder.text(name) for name in ("setup.cfg", "tox.ini"))
    is_configured = (
        "pytest" in table(project, "tool")
        or bool(folder.matching("pytest.ini", "pytest.toml", "conftest.py"))
        or any(re.search(r"^\[(tool:)?pytest]", text, re.MULTILINE) for text in settings)
    )
    has_tests, others = folder.matching(*_TEST_FILES), folder.matching(*_UNITTEST_FILES)
    if "manage.py" in folder and (has_tests or others) and not is_configured:
        return "manage.py test --noinput"
    if has_tests or is_configured:
        return "-m pytest"
    return f"-m pytest {shlex.join(others)}" if others else ""


def _with_uv(
    folder: Folder, project: dict[str, Any], runner: str, is_workspace: bool
) -> Iterator[Proposal]:
    groups, extras = table(project, "dependency-groups"), _extras(folder, project)
    # uv installs the group `dev` unasked.
    for_tests = [f"--group {shlex.quote(name)}" for name in _named(_FOR_TESTS, groups)]
    usual = _named(_FOR_TESTS, extras) or _named(_FOR_DEVELOPMENT, extras)
    for_tests += [f"--extra {shlex.quote(name)}" for name in usual]
    choices = [for_tests]
    if groups or extras or is_workspace:
        choices += [["--all-groups", "--all-extras"], []]
    is_locked = re.search(r'^name = "pytest"', folder.text("uv.lock"), re.MULTILINE)
    tool = " --with pytest" if "pytest" in runner and not is_locked else ""
    for choice in choices:
        options = " ".join(["--frozen", *["--all-packages"] * is_workspace, *choice])
        check = runner and f"{_UV} run {options}{tool} python {runner}"
        yield Proposal(f"{_UV} sync {options}", check)


def _with_poetry(folder: Folder, project: dict[str, Any], runner: str) -> Iterator[Proposal]:
    groups = table(project, "tool", "poetry", "group")
    optional = [name for name in groups if table(groups, name).get("optional")]
    wanted = _named(_FOR_TESTS, optional) + _named(_FOR_DEVELOPMENT, optional)
    install = _POETRY + (f" --with {shlex.quote(','.join(wanted))}" if wanted else "")
    lacks_pytest = "pytest" in runner and "pytest" not in folder.text("pyproject.toml")
    tool = f"{_PIP} pytest" if lacks_pytest else ""
    check = runner and f"{ACTIVATE} && python {runner}"
    yield Proposal(in_turn([install, tool]), check)
    if _extras(folder, project) or table(project, "tool", "poetry", "extras"):
        yield Proposal(in_turn([f"{install} --all-extras", tool]), check)
    # Poetry fails on an application that is no package, unless it says so.
    yield Proposal(in_turn([f"{install} --no-root", tool]), check, other_installer=True)


def _with_pip(folder: Folder, project: dict[str, Any], runner: str) -> Iterator[Proposal]:
    is_package = "setup.py" in folder or bool({"project", "build-system"} & project.keys())
    check = runner and f"{ACTIVATE} && python {runner}"
    choices = _pip_arguments(folder, project, is_package)
    if is_package and any(name in folder for name in _MAIN_REQUIREMENTS):
        choices += _pip_arguments(folder, project, False)[:1]  # It may not be installable.
    tool = " pytest" if "pytest" in runner else ""
    for arguments in choices:
        newer = f"{_PIP} 'pip>=25.1'" if "--group" in arguments else ""
        install = f"{_PIP} {shlex.join(arguments)}{tool}"
        yield Proposal(in_turn(["python3 -m venv .venv", newer, install]), check)
    if choices and folder.has_program("uv"):
        # uv needs no ensurepip, and finds the version of Python that the project asks for.
        install = f"uv pip install --python .venv {shlex.join(choices[0])}{tool}"
        yield Proposal(f"uv venv --allow-existing .venv && {install}", check, other_installer=True)


def _pip_arguments(folder: Folder, project: dict[str, Any], is_package: bool) -> list[list[str]]:
    """Return what to install: with what tests need, with what development needs, all, and none."""
    files = sorted(filter(_REQUIREMENTS.fullmatch, folder.files))
    main = [name for name in _MAIN_REQUIREMENTS if name in folder][:1]
    groups = table(project, "dependency-groups")
    extras = _extras(folder, project) if is_package else []

    def arguments(extras: list[str], groups: list[str], files: list[str]) -> list[str]:
        package = ["-e", f".[{','.join(extras)}]" if extras else "."] if is_package else []
        options = [("--group", name) for name in groups] + [("-r", name) for name in main + files]
        return package + [word for option in options for word in option]

    sources = (extras, groups, files)
    tests, development = (
        [_named(pattern, names) for names in sources] for pattern in (_FOR_TESTS, _FOR_DEVELOPMENT)
    )
    choices = [arguments(*chosen) for chosen in (tests, development) if any(chosen)]
    plain, full = (
        arguments([], [], []),
        arguments(extras, *(tests if any(tests) else development)[1:]),
    )
    choices += [full, plain] if choices else [plain, full]
    return [choice for choice in choices if choice]


def _extras(folder: Folder, project: dict[str, Any]) -> list[str]:
    if declared := table(project, "project", "optional-dependencies"):
        return list(declared)
    # Finding them for certain would mean running setup.py. pip only warns of a wrong guess.
    _, _, rest = (folder.text("setup.cfg") + folder.text("setup.py")).partition("extras_require")
    found = re.findall(r"""(?:^|["'])(tests?|testing|dev)(?:["']\s*:|\s*=)""", rest, re.MULTILINE)
    return list(dict.fromkeys(found))


def _named(pattern: re.Pattern[str], names: Iterable[str]) -> list[str]:
    """Return the plainest name that matches, such as `test` rather than `test-gpu`, if any."""
    return sorted(filter(pattern.search, names), key=len)[:1]
