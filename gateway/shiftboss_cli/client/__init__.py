"""Connects to the services, and retries calls whose response was lost."""
