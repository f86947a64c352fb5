"""The calls to a cluster's API server. The errors that they raise are safe to show to users."""

import asyncio
import contextlib
import re
from collections.abc import AsyncIterator, Iterator, Mapping
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

import httpx2
from lightkube import ApiError, AsyncClient, ConfigError
from lightkube.config.kubeconfig import SingleConfig
from lightkube.generic_resource import create_global_resource, create_namespaced_resource
from lightkube.types import CascadeType

from shiftboss_common.errors import FailedPrecondition, Unavailable
from shiftboss_common.text.plain import one_line
from shiftboss_scheduler.kubernetes.manifests import Json
from shiftboss_scheduler.kubernetes.plugins import plugin_advice, with_exec_info

# Plain mappings, so that a template can have fields that are newer than the library.
_KINDS: Mapping[str, Any] = {
    "Job": create_namespaced_resource("batch", "v1", "Job", "jobs"),
    "Pod": create_namespaced_resource("", "v1", "Pod", "pods"),
    "Secret": create_namespaced_resource("", "v1", "Secret", "secrets"),
    "Event": create_namespaced_resource("", "v1", "Event", "events"),
    "SelfSubjectAccessReview": create_global_resource(
        "authorization.k8s.io", "v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews"
    ),
}
# Without a timeout, a connection that died silently would be watched for ever.
_WATCH_SECONDS = 300
_PAGE_SIZE = 500
_MAX_CHARACTERS = 400
_QUOTED_VALUE = re.compile(r'^[^:]*(: "(?:[^"\\]|\\.)*"|: [-\d.]+)(?=:|$)')


class Refused(FailedPrecondition):
    """The API server understood the request and rejected it."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.http_status = status


@dataclass(frozen=True)
class Listing:
    objects: list[Json]
    version: str


class Cluster:
    def __init__(self, client: AsyncClient, namespace: str, host: str, advice: str) -> None:
        self._client = client
        self._advice = advice
        self.namespace = namespace
        self.host = host

    async def create(self, manifest: Json, *, dry_run: bool = False) -> Json:
        # The library's own `create` lets the server silently drop a misspelt field.
        params = {"fieldValidation": "Strict", "dryRun": "All" if dry_run else None}
        with self._translated():
            made: Json = await self._client._client.request(
                "post", obj=_KINDS[manifest["kind"]](manifest), params=params
            )
        return made

    async def list(
        self, kind: str, labels: Json | None = None, fields: Json | None = None
    ) -> Listing:
        with self._translated():
            pages = self._client.list(
                _KINDS[kind], labels=labels, fields=fields, chunk_size=_PAGE_SIZE
            )
            return Listing([found async for found in pages], pages.resourceVersion)

    async def watch(self, kind: str, labels: Json, version: str) -> AsyncIterator[tuple[str, Json]]:
        """Yield each change with its type, and end when it is time to list again."""
        events = self._client.watch(_KINDS[kind], labels=labels, resource_version=version)
        try:
            with self._translated():
                while True:
                    async with asyncio.timeout(_WATCH_SECONDS):
                        event = await anext(events)  # type: ignore[call-overload]
                    yield event
        except TimeoutError:
            return
        except Refused as refused:
            if refused.http_status != HTTPStatus.GONE:
                raise

    async def delete_job(self, name: str) -> None:
        try:
            with self._translated():  # Without a cascade, the Job's pod would stay.
                await self._client.delete(_KINDS["Job"], name, cascade=CascadeType.BACKGROUND)
        except Refused as refused:
            if refused.http_status != HTTPStatus.NOT_FOUND:
                raise

    async def allows(self, verb: str, resource: str) -> bool:
        group = "batch" if resource == "jobs" else ""
        act = {"namespace": self.namespace, "verb": verb, "group": group, "resource": resource}
        review = {"kind": "SelfSubjectAccessReview", "spec": {"resourceAttributes": act}}
        return bool((await self.create(review))["status"]["allowed"])

    @contextlib.contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except ApiError as error:
            raise self._answered(error.status.code or 0, _without_values(error)) from None
        except httpx2.HTTPStatusError as error:
            response = error.response
            raise self._answered(response.status_code, response.reason_phrase) from None
        except (httpx2.LocalProtocolError, ConfigError, KeyError, ValueError, OSError) as error:
            if isinstance(error, TimeoutError):
                raise
            # These errors' messages can contain a token, or the output of a log-in plugin.
            raise FailedPrecondition(
                f"The log-in to {self.host} failed, or that is no API server; check the"
                f" kubeconfig's user and cluster.{self._advice}"
            ) from None
        except httpx2.HTTPError as error:
            cause = one_line(str(error), _MAX_CHARACTERS).rstrip(".") or "it took too long"
            raise Unavailable(f"The API server at {self.host} does not answer: {cause}.") from None

    def _answered(self, status: int, text: str) -> Exception:
        if status == HTTPStatus.UNAUTHORIZED:
            return FailedPrecondition(
                f"The API server at {self.host} does not accept the pool's log-in; renew it."
            )
        if status >= HTTPStatus.INTERNAL_SERVER_ERROR or status == HTTPStatus.TOO_MANY_REQUESTS:
            return Unavailable(f"The API server at {self.host} is in trouble: {text}.")
        return Refused(text, status)


@contextlib.asynccontextmanager
async def open_cluster(config: SingleConfig, namespace: str) -> AsyncIterator[Cluster]:
    try:
        host = httpx2.URL(config.cluster.server).netloc.decode()
        client = AsyncClient(with_exec_info(config), namespace)
    except (ConfigError, OSError, ValueError, httpx2.InvalidURL):
        raise FailedPrecondition(
            f'The address, a certificate or the log-in of the context "{config.context_name}"'
            " cannot be used; mend the kubeconfig."
        ) from None
    try:
        yield Cluster(client, namespace, host, plugin_advice(config))
    finally:
        await client.close()


def _without_values(error: ApiError) -> str:
    """Return an API error's message without field values, which may be the template's secrets."""
    status = error.status
    causes = status.details.causes if status.details and status.reason == "Invalid" else None
    complaints = [f"{cause.field}: {_complaint(cause.message or '')}" for cause in causes or ()]
    return one_line("; ".join(complaints) or status.message or "", _MAX_CHARACTERS).rstrip(".")


def _complaint(message: str) -> str:
    kind = message.partition(":")[0]
    if kind in ("Required value", "Forbidden"):
        return message
    quoted = _QUOTED_VALUE.match(message)
    return kind + (message[quoted.end() :] if quoted else "")
