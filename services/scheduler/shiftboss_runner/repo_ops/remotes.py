"""Reports where a repository's `origin` and `upstream` are, without their credentials."""

import contextlib
import re
import shutil
from dataclasses import replace

from shiftboss.internal.runner.v1.repo_ops_pb2 import Remotes
from shiftboss_common.git import remote_urls
from shiftboss_common.git.remote_urls import RemoteUrl
from shiftboss_common.git.run import Git, execute

_SSH_SECONDS = 5
_SSH_HOST = re.compile(r"^hostname (\S+)$", re.MULTILINE)


async def read(git: Git) -> Remotes:
    names = (await git("remote")).text.split("\n")
    found = Remotes(is_fork="upstream" in names)
    if "origin" in names:
        found.origin[:] = await _urls(git, "origin", pushed_to=True)
    if found.is_fork:
        found.upstream[:] = await _urls(git, "upstream", pushed_to=False)
    return found


async def _urls(git: Git, name: str, *, pushed_to: bool) -> list[str]:
    """Return a remote's URL as git uses it, and then as it is written.

    `insteadOf` may expand a short name to the forge's URL, or send the forge's URL to a mirror.
    """
    texts = [(await git("remote", "get-url", *(["--push"] if pushed_to else []), name)).text]
    for key in ("pushurl", "url") if pushed_to else ("url",):
        texts.append((await git("config", "--get", f"remote.{name}.{key}", check=False)).text)
    urls: list[RemoteUrl] = []
    for url in filter(None, map(remote_urls.parse, dict.fromkeys(texts))):
        urls += [await _without_alias(git, url), url] if url.scheme == "ssh" else [url]
    return list(dict.fromkeys(map(str, urls)))


async def _without_alias(git: Git, url: RemoteUrl) -> RemoteUrl:
    """Replace a host that is an alias in the user's SSH settings. This connects to nothing."""
    if program := shutil.which("ssh", path=git.env["PATH"]):
        with contextlib.suppress(TimeoutError, OSError):
            command = [program, "-G", url.host]
            done = await execute(command, git.env, "/", input=None, timeout=_SSH_SECONDS)
            if found := _SSH_HOST.search(done.text):
                return replace(url, host=found[1].lower())
    return url
