"""Runs tasks as Kubernetes Jobs. Only `settings` is imported unless there is a pool."""
