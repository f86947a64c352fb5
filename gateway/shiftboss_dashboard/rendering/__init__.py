"""Renders HTML, in which untrusted text is always escaped."""
