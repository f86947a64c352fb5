"""Assembles services into processes. Only the commands that start a process import this."""
