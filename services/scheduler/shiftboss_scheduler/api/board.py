"""The gRPC servicer for the board."""

from shiftboss.scheduler.v1 import board_pb2 as pb
from shiftboss.scheduler.v1.board_pb2_grpc import BoardServiceServicer
from shiftboss_common.rpc.etags import with_etag
from shiftboss_common.rpc.interceptor import Context
from shiftboss_scheduler.change import cards
from shiftboss_scheduler.change.callers import current_actor
from shiftboss_scheduler.change.idempotency import once
from shiftboss_scheduler.dispatcher import Dispatcher
from shiftboss_scheduler.operations import board


class BoardServicer(BoardServiceServicer):
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher

    async def GetCard(self, request: pb.GetCardRequest, context: Context) -> pb.Card:
        return await self._dispatcher.read(lambda tx: with_etag(board.whole_card(tx, request.task)))

    async def ListCards(
        self, request: pb.ListCardsRequest, context: Context
    ) -> pb.ListCardsResponse:
        page = await self._dispatcher.read(lambda tx: board.page_of_cards(tx, request))
        for card in page.cards:
            with_etag(card)
        return page

    async def UpdateCard(self, request: pb.UpdateCardRequest, context: Context) -> pb.Card:
        actor = current_actor()
        return await self._dispatcher.change_then(
            once(lambda tx: cards.update(tx, request, actor)),
            lambda tx, _: with_etag(board.whole_card(tx, request.card.task)),
        )

    async def EditBlockers(self, request: pb.EditBlockersRequest, context: Context) -> pb.Card:
        actor = current_actor()
        return await self._dispatcher.change_then(
            once(lambda tx: cards.edit_blockers(tx, request, actor)),
            lambda tx, _: with_etag(board.whole_card(tx, request.task)),
        )

    async def ListCardMoves(
        self, request: pb.ListCardMovesRequest, context: Context
    ) -> pb.ListCardMovesResponse:
        return await self._dispatcher.read(lambda tx: board.page_of_moves(tx, request))

    async def ListBlockerSets(
        self, request: pb.ListBlockerSetsRequest, context: Context
    ) -> pb.ListBlockerSetsResponse:
        return await self._dispatcher.read(lambda tx: board.page_of_blocker_sets(tx, request))
