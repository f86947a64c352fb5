"""Spools a run's output on disk, and uploads it to the chat service."""
