"""Backups: one file that holds a home. docs/operations.md describes its format."""
