"""The runner's part of a backup and of a restore."""
