"""Reads agents' history files. It runs on the agents' machine, and imports no storage code."""
