"""Connects to the services, and repeats a call whose answer was lost."""
