"""Signed tokens, and the checks of a caller's role and workspace."""
