"""The `[pools.NAME]` tables of config.toml."""

import re
from datetime import timedelta
from typing import Annotated

from pydantic import AfterValidator, Field, model_validator

from shiftboss_common.rpc.remote import Address
from shiftboss_common.settings import Duration, Section, checked_name


def _label(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", text):
        raise ValueError("Kubernetes takes up to 63 small letters, digits and inner dashes here")
    return text


def _image(text: str) -> str:
    if not re.fullmatch(r"[!-~]+", text):
        raise ValueError('write it like "registry.example.net/shiftboss-runner:1"')
    return text


Label = Annotated[str, AfterValidator(_label)]
_Name = Annotated[str, AfterValidator(checked_name)]
_Address = Annotated[str, AfterValidator(lambda text: text and str(Address.to_dial(text)))]


class PoolSettings(Section):
    context: str = ""
    kubeconfig: str = ""
    in_cluster: bool = False
    namespace: Label
    image: Annotated[str, AfterValidator(_image)]
    agents: list[_Name] | None = None
    capabilities: list[_Name] = []  # noqa: RUF012
    max_running: int = Field(default=10, ge=0, le=10_000)
    spill: bool = False
    pod_template: str = ""
    server_address: _Address = ""
    pending_timeout: Duration = Field(default=timedelta(minutes=5), gt=timedelta(0))
    pending_backoff: Duration = Field(default=timedelta(minutes=1), gt=timedelta(0))

    @model_validator(mode="after")
    def _names_one_cluster(self) -> "PoolSettings":
        # Never default to the usual kubeconfig's current context, which can change while the server
        # runs.
        if self.in_cluster == bool(self.context or self.kubeconfig):
            raise ValueError("give it either in_cluster = true, or a context or a kubeconfig")
        return self
