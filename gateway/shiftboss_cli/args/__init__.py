"""Parses flags, arguments and task files."""
