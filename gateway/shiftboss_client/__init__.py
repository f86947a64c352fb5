"""A client for Shiftboss, which finds the server and its token as the command does."""

from shiftboss_client.client import Client
from shiftboss_client.retries import OutcomeUnknown
from shiftboss_common.errors import ShiftbossError

__all__ = ["Client", "OutcomeUnknown", "ShiftbossError"]
