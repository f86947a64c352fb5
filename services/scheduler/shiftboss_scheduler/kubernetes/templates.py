"""Reads a pool's pod template. It may hold secrets, so no message repeats a value from it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from shiftboss_common.errors import InvalidArgument
from shiftboss_common.text.plain import one_line
from shiftboss_common.text.toml_files import decode_text
from shiftboss_scheduler.kubernetes.manifests import CONTAINER, Json
from shiftboss_scheduler.kubernetes.yaml_files import parse_yaml

# The parts that Shiftboss adds to, which must have the right type. Kubernetes checks the rest.
_CONTAINER = {
    "env": [],
    "volumeMounts": [],
    "resources": {"requests": {}, "limits": {}},
    "securityContext": {},
}
_OUTLINE = {
    "metadata": {"labels": {}},
    "spec": {"containers": [_CONTAINER], "volumes": [], "securityContext": {}},
}


def read_template(path: Path) -> Json:
    try:
        return parse_template(decode_text(path.read_bytes(), str(path)), str(path))
    except OSError as error:
        raise InvalidArgument(
            f"The pod template {path} cannot be read ({error.strerror}); mend pod_template."
        ) from None


def parse_template(text: str, name: str) -> Json:
    template = parse_yaml(text, f"The pod template {name}") or {}
    if fault := next(_faults(template), ""):
        raise InvalidArgument(f"In the pod template {name}, {fault}.")
    return {key: part for key, part in template.items() if key in _OUTLINE}


def _faults(template: Any) -> Iterator[str]:
    """Yield a template's faults. Take only the first: each check relies on the earlier ones."""
    yield from _misshapen(template, _OUTLINE, "")
    if template.get("kind") not in (None, "Pod"):
        yield "kind must be Pod; of a Job or a Deployment, keep what is under template"
    for key in template.keys() - {"apiVersion", "kind", *_OUTLINE}:
        yield f'there is no part "{one_line(key, 40)}"; write a pod\'s metadata and spec'
    spec = template.get("spec", {})
    if spec.get("restartPolicy", "Never") != "Never":
        yield "restartPolicy must go, since only Shiftboss retries a task"
    if spec.get("automountServiceAccountToken"):
        yield "automountServiceAccountToken must go, since a task's pod gets no such token"
    containers = spec.get("containers", [])
    for security in (part.get("securityContext", {}) for part in (spec, *containers)):
        if security.get("runAsNonRoot") is False or security.get("runAsUser") == 0:
            yield "a securityContext asks for root; a task's pod runs as another user"
    for container in containers:
        if container.get("name") == CONTAINER:
            yield from _overrides(container)
        elif "image" not in container:
            yield f"a container has no image; name the one that runs the task {CONTAINER}"


def _overrides(runner: Json) -> Iterator[str]:
    for key in ("image", "command", "args"):
        if key in runner:
            yield f"the {key} of {CONTAINER} must go, since Shiftboss sets what it runs"
    resources = runner.get("resources", {})
    if any("memory" in resources.get(kind, {}) for kind in ("requests", "limits")):
        yield f"the memory of {CONTAINER} must go, since each task's booking sets it"


def _misshapen(value: Any, outline: Any, place: str) -> Iterator[str]:
    if not isinstance(value, type(outline)):
        kind = "a list" if isinstance(outline, list) else "a mapping"
        yield f"{place.lstrip('.') or 'the whole'} must be {kind}"
    elif isinstance(outline, dict):
        for key in (key for key in outline if key in value):
            yield from _misshapen(value[key], outline[key], f"{place}.{key}")
    elif outline:
        for number, entry in enumerate(value):
            yield from _misshapen(entry, outline[0], f"{place}[{number}]")
