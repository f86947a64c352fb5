"""From a repository's remotes, as git has them, to its forge."""

import os
import shlex

import pytest

from shiftboss.internal.runner.v1.repo_ops_pb2 import Remotes
from shiftboss_common.errors import FailedPrecondition, InvalidArgument
from shiftboss_common.git import remote_urls
from shiftboss_common.git.run import Git
from shiftboss_runner.repo_ops import remotes as reporting
from shiftboss_scheduler.forges import remotes
from tests.support.checks import require_program
from tests.support.repositories import ISOLATED, git, make_repository

KNOWN = {
    "https://git.example:3000/code": "",
    "https://forge.example": "ssh.forge.example",
    "https://two.example": "",
    "https://two.example:8443": "",
}


def located(url):
    return remotes.locate(Remotes(origin=[str(remote_urls.parse(url))]), KNOWN).base.url


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://ada:s3cret@GitHub.com:443/a/b.git/", "https://github.com/a/b"),
        ("git@github.com:a/b.js.git", "https://github.com/a/b.js"),
        ("ssh://git@ssh.github.com:443/a/b", "https://github.com/a/b"),
        ("http://github.com/a/b", "https://github.com/a/b"),
        ("https://git.example:3000/code/a/b.git?token=1", "https://git.example:3000/code/a/b"),
        ("ssh://git@git.example:2222/a/b.git", "https://git.example:3000/code/a/b"),
        ("git@ssh.forge.example:a/b.git", "https://forge.example/a/b"),
        ("http://forge.example/a/b", "https://forge.example/a/b"),
        ("https://forge.example:444/a/b", "https://forge.example:444/a/b"),
        ("https://forge.example@other.example/a/b", "https://other.example/a/b"),
        ("https://two.example:8443/a/b", "https://two.example:8443/a/b"),
        ("git@other.example:/a/b.git", "https://other.example/a/b"),
        ("http://[::1]:3000/a/b", "http://[::1]:3000/a/b"),
    ],
)
def test_a_remote_names_its_repository(url, expected):
    assert located(url) == expected


@pytest.mark.parametrize(
    "url",
    ["/srv/a/b.git", "../a:b/c", "file:///a/b", "ext::sh -c x", "https://x/b", "ssh://-o/a/b"],
)
def test_a_remote_that_is_on_no_forge_is_refused(url):
    with pytest.raises(remotes.NotOnForge, match="git remote set-url origin"):
        located(url)


def test_an_ssh_host_with_two_forges_is_not_guessed():
    with pytest.raises(FailedPrecondition, match=r"two.example or https://two.example:8443"):
        located("git@two.example:a/b")


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://github.com/a/b/pull/3/files#top", ("https://github.com/a/b", "pulls", 3)),
        ("http://x:3000/code/a/b/issues/12/", ("http://x:3000/code/a/b", "issues", 12)),
        ("https://x/issues/12", ("https://x/issues/12", "", 0)),
    ],
)
def test_a_page_names_its_repository(url, expected):
    page = remotes.parse_page(url)
    assert (page.repository.url, page.kind, page.number) == expected


@pytest.mark.parametrize(
    "url",
    ["", "12", "ftp://x/a/b", "https://x:y/a/b", "https://x/a/../issues/1", "https://x/a\n/b"],
)
def test_a_bad_page_is_refused(url):
    with pytest.raises(InvalidArgument, match="write it like"):
        remotes.parse_page(url)


@pytest.mark.parametrize(
    ("address", "host"),
    [
        ("https://ghe.example", "ghe.example"),
        ("http://127.0.0.1:3000", "127.0.0.1:3000"),
        ("http://ghe.example", ""),
        ("https://ghe.example/pages", ""),
    ],
)
def test_the_token_of_gh_goes_only_to_the_top_of_its_host_over_https(address, host):
    assert remotes.gh_host(address) == host


async def test_the_runner_resolves_short_names_and_reports_no_credential(tmp_path):
    repo = make_repository(tmp_path / "repo")
    (settings := tmp_path / "ssh_config").write_text("Host work\n  HostName github.com\n")
    # ssh finds its settings by the user's id, and not by HOME.
    wrapped = shlex.join([require_program("ssh"), "-F", str(settings)])
    (tmp_path / "ssh").write_text(f'#!/bin/sh\nexec {wrapped} "$@"\n')
    (tmp_path / "ssh").chmod(0o755)
    git(repo, "remote", "add", "origin", "git@work:ada/app.git")
    git(repo, "remote", "add", "upstream", "forge:acme/app")
    git(repo, "config", "url.https://ada:s3cret@forge.example/.insteadOf", "forge:")
    env = {**ISOLATED, "PATH": f"{tmp_path}:{os.environ['PATH']}"}

    reported = await reporting.read(Git(repo, env))

    places = remotes.locate(reported, KNOWN)
    assert places.base.url == "https://forge.example/acme/app"
    assert places.head.url == "https://github.com/ada/app"
    assert "s3cret" not in str(reported)
