"""The `[forges.NAME]` tables of config.toml."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from shiftboss_common.errors import InvalidArgument
from shiftboss_common.settings import Section
from shiftboss_scheduler.forges import remotes


def _address(url: str) -> str:
    try:
        return remotes.parse_address(url)
    except InvalidArgument:
        raise ValueError('write it like "https://git.example.com", with no password') from None


def _ssh_host(host: str) -> str:
    try:
        return remotes.parse_ssh_host(host)
    except InvalidArgument:
        raise ValueError('write it like "ssh.example.com", with no user or port') from None


class ForgeSettings(Section):
    # No setting names a variable, since tasks inherit the server's environment.
    url: Annotated[str, AfterValidator(_address)]
    token_file: str = Field(pattern=r"^[^\x00]+$")
    kind: Literal["github", "gitea", "forgejo"] | None = None
    ssh_host: Annotated[str, AfterValidator(_ssh_host)] = ""
