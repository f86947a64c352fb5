"""Connects to a pool's cluster, and checks that Jobs can be created there."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping
from http import HTTPStatus
from pathlib import Path

from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.text.plain import listing
from shiftboss_scheduler.kubernetes.api import Cluster, Refused, open_cluster
from shiftboss_scheduler.kubernetes.kubeconfigs import load_kubeconfig
from shiftboss_scheduler.kubernetes.manifests import RUNNER_BYTES, Blueprint, Memory, job_for
from shiftboss_scheduler.kubernetes.settings import PoolSettings
from shiftboss_scheduler.kubernetes.templates import read_template

RIGHTS = {
    "jobs": ("create", "list", "watch", "delete"),
    "pods": ("list", "watch"),
    "secrets": ("create",),
    "events": ("list",),
}


@contextlib.asynccontextmanager
async def checked_cluster(
    name: str, owner: str, settings: PoolSettings, home: Path, environment: Mapping[str, str]
) -> AsyncIterator[tuple[Cluster, Blueprint]]:
    path = home / Path(settings.pod_template).expanduser() if settings.pod_template else None
    template = await asyncio.to_thread(read_template, path) if path else {}
    config = await asyncio.to_thread(load_kubeconfig, settings, home, environment)
    blueprint = Blueprint(name, owner, settings, template)
    async with open_cluster(config, settings.namespace) as cluster:
        await _check_rights(cluster)
        await _dry_run_job(cluster, blueprint, path)
        yield cluster, blueprint


async def _check_rights(cluster: Cluster) -> None:
    lacking = []
    for resource, verbs in RIGHTS.items():
        try:
            missing = [verb for verb in verbs if not await cluster.allows(verb, resource)]
        except Refused as refused:
            raise FailedPrecondition(
                f"{cluster.host} does not say what the pool may do ({refused}); check the"
                " kubeconfig's user and cluster."
            ) from None
        if missing:
            lacking.append(f"{listing(missing, 'or')} {resource}")
    if lacking:
        raise FailedPrecondition(
            f"In the namespace {cluster.namespace}, the pool's account may not"
            f" {', nor '.join(lacking)}; grant that in a Role, or name another namespace."
        )


async def _dry_run_job(cluster: Cluster, blueprint: Blueprint, template: Path | None) -> None:
    job = job_for(blueprint, "0-0-check", Memory(RUNNER_BYTES, RUNNER_BYTES))
    try:
        await cluster.create(job, dry_run=True)
    except Refused as refused:
        if refused.http_status == HTTPStatus.NOT_FOUND:
            raise FailedPrecondition(
                f"There is no namespace {cluster.namespace} on {cluster.host}; create it, or name"
                " another."
            ) from None
        # A full quota is temporary, and is shown as each task's wait reason.
        if "exceeded quota" not in str(refused):
            way_out = f"; mend the pod template {template}" if template else ""
            raise FailedPrecondition(
                f"Kubernetes refuses the pool's Jobs: {refused}{way_out}."
            ) from None
