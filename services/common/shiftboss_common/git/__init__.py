"""Runs git, and handles its bundles and patches."""
