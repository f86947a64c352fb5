"""Searches a folder's bytes for a secret, also where git has compressed them."""

import subprocess
import sys

# In a process of its own: closing a database's file would drop this process's locks on it.
_SEARCH = """
import sys
from pathlib import Path
folder, secret = sys.argv[1:]
for path in Path(folder).rglob("*"):
    try:
        if secret in path.name or (path.is_file() and secret.encode() in path.read_bytes()):
            print(path)
    except FileNotFoundError:
        pass
"""


def files_with(folder, secret):
    """Return the files whose name or content has the secret, and the repositories that have it."""
    search = [sys.executable, "-S", "-c", _SEARCH, folder, secret]
    found = subprocess.run(search, capture_output=True, text=True, check=True).stdout.splitlines()
    for repository in (*folder.glob("depots/*.git"), *folder.glob("mirrors/*/*/.git")):
        dump = ["git", f"--git-dir={repository}", "cat-file", "--batch-all-objects", "--batch"]
        if secret.encode() in subprocess.run(dump, capture_output=True, check=True).stdout:
            found.append(str(repository))
    return found
