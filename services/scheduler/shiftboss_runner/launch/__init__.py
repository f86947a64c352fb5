"""Starts a process under a keeper."""
