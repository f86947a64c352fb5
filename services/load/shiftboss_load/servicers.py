"""The load service's RPCs."""

from collections.abc import AsyncIterator

from shiftboss.internal.load.v1 import sampler_pb2, sampler_pb2_grpc
from shiftboss.load.v1 import load_pb2, load_pb2_grpc
from shiftboss_common.auth.guard import current_caller
from shiftboss_common.errors import PermissionDenied
from shiftboss_common.logs import log
from shiftboss_common.rpc.interceptor import Context
from shiftboss_common.rpc.requests import page_size
from shiftboss_common.times import from_timestamp
from shiftboss_load.monitor import Monitor
from shiftboss_load.reports import Reports
from shiftboss_load.validation import BadSample


class LoadServicer(load_pb2_grpc.LoadServiceServicer):
    def __init__(self, reports: Reports) -> None:
        self._reports = reports

    async def ListReadings(
        self, request: load_pb2.ListReadingsRequest, context: Context
    ) -> load_pb2.ListReadingsResponse:
        return await self._reports.latest(page_size(request.page_size), request.page_token)

    def WatchReadings(
        self, request: load_pb2.WatchReadingsRequest, context: Context
    ) -> AsyncIterator[load_pb2.WatchReadingsResponse]:
        resuming = request.HasField("after_revision")
        return self._reports.watch(request.after_revision if resuming else None)

    async def ListReadingHistory(
        self, request: load_pb2.ListReadingHistoryRequest, context: Context
    ) -> load_pb2.ListReadingHistoryResponse:
        return await self._reports.history(
            request.machine,
            from_timestamp(request.start_time) if request.HasField("start_time") else None,
            from_timestamp(request.end_time) if request.HasField("end_time") else None,
            page_size(request.page_size),
            request.page_token,
        )

    async def ListAlerts(
        self, request: load_pb2.ListAlertsRequest, context: Context
    ) -> load_pb2.ListAlertsResponse:
        return await self._reports.alerts(page_size(request.page_size), request.page_token)


class SamplerServicer(sampler_pb2_grpc.SamplerServiceServicer):
    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor

    async def ReportSamples(
        self, request_iterator: AsyncIterator[sampler_pb2.ReportSamplesRequest], context: Context
    ) -> sampler_pb2.ReportSamplesResponse:
        machine = current_caller().subject
        if not machine:
            raise PermissionDenied("That token names no machine; use the machine's own token.")
        logged: set[str] = set()
        async for request in request_iterator:
            try:
                await self._monitor.record(machine, request.reading)
            except BadSample as fault:
                # A broken probe repeats itself every interval.
                if fault.field not in logged:
                    logged.add(fault.field)
                    log.warning("dropped a reading", machine=machine, cause=str(fault))
        return sampler_pb2.ReportSamplesResponse()
