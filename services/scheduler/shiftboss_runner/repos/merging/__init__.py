"""Brings a base into a task's worktree, and tracks the conflicts there."""
