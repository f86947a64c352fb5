"""Notifications: from the event log, through an outbox, to each target."""
