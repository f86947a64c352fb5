"""Polls open pull requests, and has the agents of followed tasks see them through review."""
