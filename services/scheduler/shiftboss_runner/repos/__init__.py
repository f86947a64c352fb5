"""Tasks' branches and worktrees. The entry point is `manager.Repos`."""
