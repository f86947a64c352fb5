"""PROTECTED_PATH: the project's own list, and files that run code or set the rules."""

import re
from collections.abc import Iterator, Sequence

from shiftboss_runner.scan.diff import LINK, SUBMODULE, Diff, Finding
from shiftboss_runner.scan.patterns import Patterns

_BUILT_IN = {
    "Shiftboss's settings": ["/.shiftboss.toml", "/.shiftboss/"],
    "CI's set-up": [
        *("/.github/workflows/", "/.github/actions/", "/.gitea/workflows/", "/.forgejo/workflows/"),
        *("*.gitlab-ci.yml", "/.gitlab/ci/", "/.circleci/", "/.buildkite/", "/.travis.yml"),
        *("azure-pipelines*.yml", "azure-pipelines*.yaml", "/.azure-pipelines/", "Jenkinsfile*"),
        *("/bitbucket-pipelines.yml", "/.drone.yml", "/.woodpecker/", "/.woodpecker.y*ml"),
        *("/appveyor.yml", "/.appveyor.yml", "/.cirrus.yml", "/.semaphore/", "/.teamcity/"),
        *("/cloudbuild.y*ml", "/buildspec.y*ml", "/.builds/", "/.build.yml", "/.tekton/"),
    ],
    "who must review changes": ["CODEOWNERS"],
    "settings with which an agent runs code": [
        *("**/.claude/settings.json", "**/.claude/settings.local.json", "**/.claude/hooks/"),
        *(".mcp.json", "**/.codex/config.toml", "**/.codex/hooks.json", "**/.codex/rules/"),
        *("**/.gemini/settings.json", "opencode.json", "opencode.jsonc", "**/.opencode/plugin*/"),
        *("**/.opencode/tool*/", "**/.cursor/mcp.json", "**/.cursor/hooks.json"),
        *("**/.qwen/settings.json", "**/.vibe/*.toml", "**/.vibe/tools/", "/.github/hooks/"),
        *("/.github/copilot/settings*.json", "/.github/mcp.json", "/.github/lsp.json"),
    ],
    "git hooks": [
        *(".husky/", ".githooks/", ".git-hooks/", "/.hooks/", ".pre-commit-config.yaml"),
        *("/lefthook*.y*ml", "/.lefthook*", "/lefthook.toml", "/.overcommit.yml", "/.huskyrc*"),
        *("/.simple-git-hooks.*", "/.lintstagedrc*", "/lint-staged.config.*"),
    ],
    "settings with which a shell or an editor runs code": [
        *(".envrc", "**/.vscode/tasks.json", "**/.vscode/mcp.json", ".devcontainer/"),
        ".devcontainer.json",
    ],
}
_GROUPS = {what: Patterns(texts) for what, texts in _BUILT_IN.items()}
_WILDCARD = re.compile(r"[*?\[\\!]")


def watched(protect: Sequence[str]) -> list[str]:
    """Return the protected paths that may be symbolic links, whose targets are protected too."""
    texts = [*(text for group in _BUILT_IN.values() for text in group), *protect]
    paths = (text.removeprefix("**/").strip("/") for text in texts)
    return sorted({path for path in paths if not _WILDCARD.search(path)})


def find(diff: Diff, protect: Sequence[str]) -> Iterator[Finding]:
    own = Patterns(protect)
    for change in diff.changes:
        is_link = bool({change.old.mode, change.new.mode} & {LINK, SUBMODULE})
        if why := _why(change.path, own, is_link):
            verb = "changes" if change.old.exists else "adds"
            yield _finding(change.path, f"{verb if change.new.exists else 'deletes'} {why}")
    changed = [f"{change.path}/" for change in diff.changes]
    for path in diff.differing:
        is_explained = any(
            f"{path}/".startswith(one) or one.startswith(f"{path}/") for one in changed
        )
        if not is_explained and (why := _why(path, own, is_link=True)):
            yield _finding(path, f"changes {why}, through a symbolic link")


def _why(path: str, own: Patterns, is_link: bool) -> str:
    if pattern := own.match(path, is_link=is_link):
        return f'what "{pattern}" protects'
    return next((what for what, group in _GROUPS.items() if group.match(path, is_link=is_link)), "")


def _finding(path: str, text: str) -> Finding:
    return Finding(path, text, phrase="changes {}", noun="protected file")
