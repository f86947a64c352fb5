"""Keeps the conversations of tasks: records them as they happen, and erases them."""
