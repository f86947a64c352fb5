"""The Job and the Secret of a run, from the pool's settings, its template and the booking."""

import copy
import json
from dataclasses import asdict, dataclass
from typing import Any

from shiftboss_common.contracts.pods import CREDENTIAL_VARIABLE, SETTINGS_FILE
from shiftboss_common.rpc.remote import Remote
from shiftboss_common.text.units import MIB
from shiftboss_scheduler.decide.model import Basis, Shape
from shiftboss_scheduler.kubernetes.settings import PoolSettings
from shiftboss_scheduler.settings import SchedulerSettings

Json = dict[str, Any]

CONTAINER = "runner"
OWNER_LABEL = "shiftboss/owner"
RUN_LABEL = "shiftboss/run"
# Extra memory for the runner, its keeper and git, which no booking counts.
RUNNER_BYTES = 256 * MIB
_HOME = "/var/lib/shiftboss"
_SECRETS = "/var/run/shiftboss"
_CREDENTIAL = "credential.json"
_GRACE_SECONDS = 120
# This matters only if the server never comes back. Otherwise the server removes its Jobs.
_KEPT_SECONDS = 7 * 24 * 3600


@dataclass(frozen=True)
class Blueprint:
    """What all the Jobs of a pool have in common."""

    pool: str
    owner: str  # Tells this pool's Jobs from those of another server in the same namespace.
    settings: PoolSettings
    template: Json


@dataclass(frozen=True)
class Memory:
    request: int
    limit: int


def memory_for(shape: Shape, settings: SchedulerSettings) -> Memory:
    """Return a pod's memory request and limit.

    Exceeding the limit kills the pod, so a learned estimate gets a margin.
    """
    limit = shape.booking
    if shape.basis == Basis.LEARNED:
        limit = max(2 * shape.booking, settings.memory_for(shape.agent))
    return Memory(shape.booking + RUNNER_BYTES, (shape.memory_limit or limit) + RUNNER_BYTES)


def name_of(run: str) -> str:
    return f"shiftboss-{run}"


def job_for(blueprint: Blueprint, run: str, memory: Memory) -> Json:
    labels, pod = _labels(blueprint, run), copy.deepcopy(blueprint.template)
    metadata, spec = pod.setdefault("metadata", {}), pod.setdefault("spec", {})
    metadata.setdefault("labels", {}).update(labels)
    # Otherwise a Service named shiftboss would set variables that clash with Shiftboss's own.
    spec.setdefault("enableServiceLinks", False)
    spec.setdefault("terminationGracePeriodSeconds", _GRACE_SECONDS)
    spec.update(restartPolicy="Never", automountServiceAccountToken=False)
    security = spec.setdefault("securityContext", {})
    security.setdefault("seccompProfile", {"type": "RuntimeDefault"})
    security["runAsNonRoot"] = True
    spec.setdefault("volumes", []).extend(
        [
            {"name": "shiftboss-home", "emptyDir": {}},
            {"name": "shiftboss-credential", "secret": {"secretName": name_of(run)}},
        ]
    )
    containers = spec.setdefault("containers", [])
    if (runner := next((c for c in containers if c.get("name") == CONTAINER), None)) is None:
        containers.insert(0, runner := {"name": CONTAINER})
    _fill_in(runner, blueprint.settings.image, memory)
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name_of(run), "labels": labels},
        "spec": {"backoffLimit": 0, "ttlSecondsAfterFinished": _KEPT_SECONDS, "template": pod},
    }


def secret_for(blueprint: Blueprint, run: str, job_uid: str, contents: Json) -> Json:
    """Return a run's Secret.

    The Job owns it, so it is deleted with the Job, and the server needs no right to read Secrets.
    """
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name_of(run), "uid": job_uid}
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {
            "name": name_of(run),
            "labels": _labels(blueprint, run),
            "ownerReferences": [owner],
        },
        "immutable": True,
        "stringData": contents,
    }


def secret_contents(credential: Remote, pod_settings: str) -> Json:
    return {_CREDENTIAL: json.dumps(asdict(credential)), SETTINGS_FILE: pod_settings}


def _labels(blueprint: Blueprint, run: str) -> dict[str, str]:
    return {
        "app.kubernetes.io/managed-by": "shiftboss",
        "shiftboss/pool": blueprint.pool,
        "shiftboss/task": run.partition("-")[0],
        OWNER_LABEL: blueprint.owner,
        RUN_LABEL: run,
    }


def _fill_in(container: Json, image: str, memory: Memory) -> None:
    container.update(image=image, args=["shiftboss", "serve", "run"])
    container.setdefault("terminationMessagePolicy", "FallbackToLogsOnError")
    container.setdefault("env", []).extend(
        [
            # Below the mount, which belongs to root and so cannot be made private.
            {"name": "SHIFTBOSS_HOME", "value": f"{_HOME}/home"},
            {"name": CREDENTIAL_VARIABLE, "value": f"{_SECRETS}/{_CREDENTIAL}"},
        ]
    )
    container.setdefault("volumeMounts", []).extend(
        [
            {"name": "shiftboss-home", "mountPath": _HOME},
            {"name": "shiftboss-credential", "mountPath": _SECRETS, "readOnly": True},
        ]
    )
    resources = container.setdefault("resources", {})
    resources.setdefault("requests", {})["memory"] = _quantity(memory.request)
    resources.setdefault("limits", {})["memory"] = _quantity(memory.limit)
    security = container.setdefault("securityContext", {})
    security.setdefault("allowPrivilegeEscalation", False)
    security.setdefault("capabilities", {"drop": ["ALL"]})


def _quantity(size: int) -> str:
    return f"{-(-size // MIB)}Mi"
