"""Works out forges and repositories from URLs. No error repeats a URL, which may hold a secret."""

import ipaddress
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from shiftboss.internal.runner.v1.repo_ops_pb2 import Remotes
from shiftboss_common.errors import FailedPrecondition, InvalidArgument
from shiftboss_common.git import remote_urls
from shiftboss_common.git.remote_urls import RemoteUrl
from shiftboss_scheduler.forges.contract import Repository

GITHUB = "https://github.com"
_GITHUB_HOSTS = ("github.com", "www.github.com", "ssh.github.com")
_REPOSITORY = re.compile(r"(?P<folder>.*)/(?P<owner>[\w.-]+)/(?P<name>[\w.-]+?)(\.git)?")
_PAGE = re.compile(r"(.*/.+/.+)/(issues|pulls?)/([1-9][0-9]{0,8})(/(files|commits|checks))?")


class NotOnForge(FailedPrecondition):
    """A remote is missing, or is a folder."""


@dataclass(frozen=True)
class Page:
    repository: Repository
    kind: str = ""  # "issues", "pulls", or "" for the repository's own page.
    number: int = 0


@dataclass(frozen=True)
class Places:
    base: Repository  # Has the issues and the pull requests.
    head: Repository  # Has the tasks' branches.

    def on_one_forge(self, way_out: str) -> "Places":
        if self.base.address != self.head.address:
            raise FailedPrecondition(
                f"The remote upstream is on {self.base.address}, but origin is on"
                f" {self.head.address}; {way_out}.",
                reason="NO_FORGE",
            )
        return self


def parse_address(text: str) -> str:
    """Return the address of a forge's pages. A bare host stands for HTTPS."""
    url = remote_urls.parse(text if "://" in text else f"https://{text}")
    if not (url and url.is_web) or "@" in text:
        raise InvalidArgument(
            "That is not the address of a forge; write it like https://git.example.com, with no"
            " user or password.",
            reason="FORGE_URL",
        )
    return GITHUB if url.host in _GITHUB_HOSTS else str(url)


def parse_ssh_host(text: str) -> str:
    url = remote_urls.parse(f"ssh://{text}")
    if text and not (url and url.host == text.lower()):
        raise InvalidArgument(
            "That is not an SSH host; write it like ssh.example.com, with no user or port."
        )
    return text.lower()


def parse_page(text: str) -> Page:
    """Parse the URL of a repository, or of one of its issues or pull requests."""
    url = remote_urls.parse(text)
    if url and url.is_web:
        found = _PAGE.fullmatch(url.path)
        if repository := _repository(replace(url, path=found[1]) if found else url):
            if not found:
                return Page(repository)
            return Page(repository, "issues" if found[2] == "issues" else "pulls", int(found[3]))
    raise InvalidArgument(
        "That is not the URL of a repository, an issue or a pull request; write it like"
        " https://github.com/OWNER/NAME/issues/12.",
        reason="FORGE_URL",
    )


def gh_host(address: str) -> str:
    """Return the host for which `gh` may be asked, or "" if its token must not go there."""
    url = remote_urls.parse(address)
    if not url or url.path or not (url.scheme == "https" or _is_loopback(url.host)):
        return ""
    return url.authority


def locate(remotes: Remotes, known: Mapping[str, str]) -> Places:
    """Return a project's repositories. `known` has the SSH host of each forge with a token."""
    head = _chosen(remotes.origin, known, "origin")
    return Places(_chosen(remotes.upstream, known, "upstream") if remotes.is_fork else head, head)


def _chosen(urls: Sequence[str], known: Mapping[str, str], remote: str) -> Repository:
    guesses = []
    for url in filter(None, map(remote_urls.parse, urls)):
        if not (guess := _repository(url)):
            continue
        addresses = [a for a, ssh_host in known.items() if _serves(a, ssh_host, url, guess)]
        if guess.address in addresses and (url.is_web or len(addresses) == 1):
            return guess
        if len(addresses) > 1:
            raise FailedPrecondition(
                f"The remote {remote} could be on {' or '.join(sorted(addresses))}; give it an"
                " HTTPS URL, or run `shiftboss forge logout` for the wrong one.",
                reason="NO_FORGE",
            )
        if addresses:
            return replace(guess, address=addresses[0])
        guesses.append(guess)
    if not guesses:
        raise NotOnForge(
            f"The project has no remote named {remote} that is on a forge; set one with"
            f" `git remote add {remote} URL`, or `git remote set-url {remote} URL`.",
            reason="NO_FORGE",
        )
    return next((guess for guess in guesses if guess.address == GITHUB), guesses[0])


def _serves(address: str, ssh_host: str, url: RemoteUrl, guess: Repository) -> bool:
    if url.is_web:
        return address in (guess.address, guess.address.replace("http:", "https:", 1))
    forge = remote_urls.parse(address)
    return address == guess.address or url.host in (ssh_host, forge and forge.host)


def _repository(url: RemoteUrl) -> Repository | None:
    """Return the repository at a URL. Over SSH, its forge is taken to be HTTPS on that host."""
    if not (found := _REPOSITORY.fullmatch(url.path)) or not found["name"].strip("."):
        return None
    if url.host in _GITHUB_HOSTS:
        return None if found["folder"] else Repository(GITHUB, found["owner"], found["name"])
    forge = (
        replace(url, path=found["folder"]) if url.is_web else RemoteUrl("https", url.host, 0, "")
    )
    return Repository(str(forge), found["owner"], found["name"])


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
