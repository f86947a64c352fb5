"""Confines the commands of a task: what they can read, write and connect to."""
