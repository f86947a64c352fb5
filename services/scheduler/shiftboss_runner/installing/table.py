"""The agents that install without the registry: those with a profile, at the tested versions."""

from shiftboss_runner.host.profiles import BUILT_IN
from shiftboss_runner.installing.releases import NpmPackage, PythonPackage, Release


def _release(name: str, source: NpmPackage | PythonPackage, program: str) -> Release:
    return Release(name, source.version, source, program, has_profile=True)


def _from_npm(name: str, package: str, program: str, *, runs_scripts: bool = False) -> Release:
    package_name, _, version = package.rpartition("@")
    return _release(name, NpmPackage(package_name, version, runs_scripts), program)


RELEASES = {
    release.name: release
    for release in (
        *(_from_npm(p.name, p.package, p.command[0]) for p in BUILT_IN if p.is_adapter),
        _from_npm("gemini", "@google/gemini-cli@0.72.0", "gemini"),
        # Its install script puts the program for this platform in place.
        _from_npm("opencode", "opencode-ai@1.19.5", "opencode", runs_scripts=True),
        _from_npm("copilot", "@github/copilot@1.0.102", "copilot"),
        _from_npm("qwen", "@qwen-code/qwen-code@0.24.4", "qwen"),
        # Its dependencies have no wheels for a later Python.
        _release("vibe", PythonPackage("mistral-vibe", "3.0.2", python=">=3.12,<3.15"), "vibe-acp"),
    )
}
# The registry's ids for the same agents.
_REGISTRY_IDS = {
    "claude-acp": "claude",
    "codex-acp": "codex",
    "github-copilot-cli": "copilot",
    "qwen-code": "qwen",
    "mistral-vibe": "vibe",
}


def own_name(name: str) -> str:
    return _REGISTRY_IDS.get(name, name)
