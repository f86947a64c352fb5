"""Reads the files of `run --from`."""
