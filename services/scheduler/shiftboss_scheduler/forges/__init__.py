"""Clients of the hosts that keep a project's issues and pull requests."""
