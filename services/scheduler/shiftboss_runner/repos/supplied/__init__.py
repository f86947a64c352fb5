"""The files in a worktree that the task did not write: copies, a set-up's and a check's."""
