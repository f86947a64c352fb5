"""Formats the services' answers for a terminal."""
