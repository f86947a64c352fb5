"""Git in a sandbox.

A private repository covers the project's git folder, and borrows its objects. Git never runs in it
from outside: `syncing` reads its files as untrusted data, and copies the task's work between the
two. `guard` keeps the runner's own git from running anything that the task wrote in its worktree.
"""
