"""Schedules: tasks that are queued again and again, at set times."""
