"""Parses, formats and sanitizes text."""
