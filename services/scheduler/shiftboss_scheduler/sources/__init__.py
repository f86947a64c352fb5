"""Sources of tasks that nobody types: schedules and issue trackers."""
