"""A stub for each service. Each is imported on first use, so that a program starts quickly."""

from functools import cached_property
from typing import TYPE_CHECKING

from shiftboss_client.connection import Connection

if TYPE_CHECKING:
    from shiftboss.access.v1.access_pb2_grpc import AccessServiceStub
    from shiftboss.chat.v1.chat_pb2_grpc import ChatServiceStub
    from shiftboss.desktops.v1.desktops_pb2_grpc import DesktopServiceStub
    from shiftboss.load.v1.load_pb2_grpc import LoadServiceStub
    from shiftboss.scheduler.v1.agents_pb2_grpc import AgentServiceStub
    from shiftboss.scheduler.v1.board_pb2_grpc import BoardServiceStub
    from shiftboss.scheduler.v1.comments_pb2_grpc import CommentServiceStub
    from shiftboss.scheduler.v1.forge_pb2_grpc import ForgeServiceStub
    from shiftboss.scheduler.v1.machines_pb2_grpc import MachineServiceStub
    from shiftboss.scheduler.v1.review_pb2_grpc import ReviewServiceStub
    from shiftboss.scheduler.v1.scheduler_pb2_grpc import SchedulerServiceStub
    from shiftboss.scheduler.v1.schedules_pb2_grpc import ScheduleServiceStub
    from shiftboss.scheduler.v1.source_pb2_grpc import SourceServiceStub
    from shiftboss.scheduler.v1.storage_pb2_grpc import StorageServiceStub
    from shiftboss.scheduler.v1.templates_pb2_grpc import TemplateServiceStub
    from shiftboss.scheduler.v1.workspaces_pb2_grpc import WorkspaceServiceStub


class Stubs(Connection):
    @cached_property
    def scheduler(self) -> "SchedulerServiceStub":
        from shiftboss.scheduler.v1.scheduler_pb2_grpc import SchedulerServiceStub

        return SchedulerServiceStub(self.channel("scheduler"))

    @cached_property
    def machines(self) -> "MachineServiceStub":
        from shiftboss.scheduler.v1.machines_pb2_grpc import MachineServiceStub

        return MachineServiceStub(self.channel("scheduler"))

    @cached_property
    def workspaces(self) -> "WorkspaceServiceStub":
        from shiftboss.scheduler.v1.workspaces_pb2_grpc import WorkspaceServiceStub

        return WorkspaceServiceStub(self.channel("scheduler"))

    @cached_property
    def agents(self) -> "AgentServiceStub":
        from shiftboss.scheduler.v1.agents_pb2_grpc import AgentServiceStub

        return AgentServiceStub(self.channel("scheduler"))

    @cached_property
    def reviews(self) -> "ReviewServiceStub":
        from shiftboss.scheduler.v1.review_pb2_grpc import ReviewServiceStub

        return ReviewServiceStub(self.channel("scheduler"))

    @cached_property
    def comments(self) -> "CommentServiceStub":
        from shiftboss.scheduler.v1.comments_pb2_grpc import CommentServiceStub

        return CommentServiceStub(self.channel("scheduler"))

    @cached_property
    def forges(self) -> "ForgeServiceStub":
        from shiftboss.scheduler.v1.forge_pb2_grpc import ForgeServiceStub

        return ForgeServiceStub(self.channel("scheduler"))

    @cached_property
    def schedules(self) -> "ScheduleServiceStub":
        from shiftboss.scheduler.v1.schedules_pb2_grpc import ScheduleServiceStub

        return ScheduleServiceStub(self.channel("scheduler"))

    @cached_property
    def sources(self) -> "SourceServiceStub":
        from shiftboss.scheduler.v1.source_pb2_grpc import SourceServiceStub

        return SourceServiceStub(self.channel("scheduler"))

    @cached_property
    def templates(self) -> "TemplateServiceStub":
        from shiftboss.scheduler.v1.templates_pb2_grpc import TemplateServiceStub

        return TemplateServiceStub(self.channel("scheduler"))

    @cached_property
    def storage(self) -> "StorageServiceStub":
        from shiftboss.scheduler.v1.storage_pb2_grpc import StorageServiceStub

        return StorageServiceStub(self.channel("scheduler"))

    @cached_property
    def board(self) -> "BoardServiceStub":
        from shiftboss.scheduler.v1.board_pb2_grpc import BoardServiceStub

        return BoardServiceStub(self.channel("scheduler"))

    @cached_property
    def chat(self) -> "ChatServiceStub":
        from shiftboss.chat.v1.chat_pb2_grpc import ChatServiceStub

        return ChatServiceStub(self.channel("chat"))

    @cached_property
    def load(self) -> "LoadServiceStub":
        from shiftboss.load.v1.load_pb2_grpc import LoadServiceStub

        return LoadServiceStub(self.channel("load"))

    @cached_property
    def desktops(self) -> "DesktopServiceStub":
        from shiftboss.desktops.v1.desktops_pb2_grpc import DesktopServiceStub

        return DesktopServiceStub(self.channel("desktops"))

    @cached_property
    def access(self) -> "AccessServiceStub":
        from shiftboss.access.v1.access_pb2_grpc import AccessServiceStub

        return AccessServiceStub(self.channel("access"))
