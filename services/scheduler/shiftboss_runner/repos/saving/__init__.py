"""Commits what a run leaves, and keeps what no commit holds."""
