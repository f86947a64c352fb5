"""Gives a worktree the settings, hooks and submodules of the user's checkout."""
