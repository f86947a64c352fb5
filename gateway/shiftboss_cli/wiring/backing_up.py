"""What a backup needs from the runner, which alone knows git."""

from shiftboss_runner.backing_up import WorktreePlan, is_record, plan

__all__ = ["WorktreePlan", "is_record", "plan"]
