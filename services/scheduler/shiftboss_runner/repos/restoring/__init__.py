"""Reconciles a worktree with its repository after a restore or a move."""
