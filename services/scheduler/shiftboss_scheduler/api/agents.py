"""The gRPC servicer for accounts, daily usage and agent settings."""

from datetime import UTC, datetime

from shiftboss.scheduler.v1 import agents_pb2 as pb
from shiftboss.scheduler.v1.agents_pb2_grpc import AgentServiceServicer
from shiftboss_common.errors import InvalidArgument
from shiftboss_common.rpc import requests
from shiftboss_common.rpc.etags import with_etag
from shiftboss_common.rpc.interceptor import Context
from shiftboss_common.rpc.update_masks import masked_fields
from shiftboss_common.times import from_timestamp
from shiftboss_scheduler.change import agents
from shiftboss_scheduler.dispatcher import Dispatcher
from shiftboss_scheduler.store import accounts, usage

_LATEST_START = datetime(2200, 1, 1, tzinfo=UTC)


class AgentsServicer(AgentServiceServicer):
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher

    async def GetAccount(self, request: pb.GetAccountRequest, context: Context) -> pb.Account:
        return await self._dispatcher.read(lambda tx: agents.described_account(tx, request.id))

    async def ListAccounts(
        self, request: pb.ListAccountsRequest, context: Context
    ) -> pb.ListAccountsResponse:
        size = requests.page_size(request.page_size)
        [past] = requests.read_page_token(request.page_token, [str]) or [""]
        described = await self._dispatcher.read(agents.described_accounts)
        found = [account for id, account in described.items() if id > past]
        more = requests.write_page_token([found[size - 1].id]) if found[size:] else ""
        return pb.ListAccountsResponse(accounts=found[:size], next_page_token=more)

    async def UpdateAccount(self, request: pb.UpdateAccountRequest, context: Context) -> pb.Account:
        names = masked_fields(request.account, request.update_mask)
        return await self._dispatcher.change_then(
            lambda tx: agents.update_account(tx, request.account, names),
            lambda tx, _: agents.described_account(tx, request.account.id),
        )

    async def ResumeAccount(self, request: pb.ResumeAccountRequest, context: Context) -> pb.Account:
        return await self._dispatcher.change_then(
            lambda tx: agents.resume_account(tx, request.id),
            lambda tx, _: agents.described_account(tx, request.id),
        )

    async def ListDailyUsage(
        self, request: pb.ListDailyUsageRequest, context: Context
    ) -> pb.ListDailyUsageResponse:
        size = requests.page_size(request.page_size)
        past = requests.read_page_token(request.page_token, [str, str])
        since = _start_of(request)
        found = await self._dispatcher.read(
            lambda tx: usage.page(tx.db, since=since, past=past, size=size + 1)
        )
        page = pb.ListDailyUsageResponse(daily_usage=found[:size])
        if found[size:]:
            last = found[size - 1]
            page.next_page_token = requests.write_page_token([last.date, last.account])
        return page

    async def GetAgentSettings(
        self, request: pb.GetAgentSettingsRequest, context: Context
    ) -> pb.AgentSettings:
        return await self._dispatcher.read(lambda tx: with_etag(accounts.settings(tx.db)))

    async def UpdateAgentSettings(
        self, request: pb.UpdateAgentSettingsRequest, context: Context
    ) -> pb.AgentSettings:
        names = masked_fields(request.agent_settings, request.update_mask)
        return await self._dispatcher.change(
            lambda tx: agents.update_settings(tx, request.agent_settings, names)
        )


def _start_of(request: pb.ListDailyUsageRequest) -> datetime | None:
    start = request.start_time
    if start.seconds > _LATEST_START.timestamp() or not 0 <= start.nanos < 10**9:
        raise InvalidArgument(f"start_time must be a time before {_LATEST_START.year}.")
    return from_timestamp(start) if start.seconds > 0 else None
