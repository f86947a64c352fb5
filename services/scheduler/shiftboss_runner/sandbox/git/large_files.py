"""Chooses the server from which the runner's Git LFS downloads into a sandboxed task's worktree.

Git LFS runs outside the sandbox, and would otherwise take its server from the task's `.lfsconfig`.
"""

import os
from collections.abc import Mapping
from pathlib import Path

from shiftboss_common.git.run import Git

KEYS = r"^(lfs\.url|remote\.lfsdefault|remote\..+\.(lfs)?url)$"


async def server(git: Git, settings: Mapping[str, str], checkout: Path) -> str:
    """Return the `lfs.url` that amounts to what Git LFS chooses in the user's checkout."""
    if (file := checkout / ".lfsconfig").is_file():
        listed = await git("config", "--file", str(file), "-z", "--get-regexp", KEYS, check=False)
        settings = {**dict(one.partition("\n")[::2] for one in listed.fields), **settings}
    remotes = [key[7:-4] for key in settings if key.startswith("remote.") and key.endswith(".url")]
    remote = settings.get("remote.lfsdefault") or (remotes[0] if len(remotes) == 1 else "origin")
    if url := settings.get("lfs.url") or settings.get(f"remote.{remote}.lfsurl"):
        return url
    if remote not in remotes:
        return Path(os.devnull).as_uri()
    url = (await git("remote", "get-url", "--", remote)).text.rstrip("/")  # After any `insteadOf`.
    if url.startswith(("http://", "https://", "git://")):
        return f"{url.removesuffix('.git')}.git/info/lfs"
    return url if ":" in url else (checkout / url).resolve().as_uri()
