"""Reads a request for a batch as the scheduler does."""

from shiftboss_common.contracts.task_defaults import with_defaults


def tasks_of(request):
    return [with_defaults(entry, request.defaults) for entry in request.entries]
