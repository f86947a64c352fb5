"""The states of a task's preview."""

from shiftboss.scheduler.v1 import preview_pb2

WANTED = (preview_pb2.PREVIEW_STATE_STARTING, preview_pb2.PREVIEW_STATE_RUNNING)
# In these it may have processes.
ALIVE = (*WANTED, preview_pb2.PREVIEW_STATE_STOPPING)
