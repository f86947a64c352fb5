"""The client of Gitea, and of Forgejo, which has the same API."""

from shiftboss_scheduler.forges.gitea.client import Gitea, connect

__all__ = ["Gitea", "connect"]
