"""Restarts a home's background processes after a crash. `shiftboss_cli.supervisor` starts it."""
