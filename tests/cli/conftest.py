"""Runs commands against grpcio-testing's channel, with each test playing the server."""

import concurrent.futures
import threading

import grpc
import grpc_testing
import pytest
from click.testing import CliRunner
from google.rpc import error_details_pb2, status_pb2

from shiftboss.access.v1 import access_pb2
from shiftboss.chat.v1 import chat_pb2
from shiftboss.desktops.v1 import desktops_pb2
from shiftboss.load.v1 import load_pb2
from shiftboss.scheduler.v1 import (
    agents_pb2,
    comments_pb2,
    machines_pb2,
    review_pb2,
    scheduler_pb2,
    workspaces_pb2,
)
from shiftboss_cli.main import cli
from shiftboss_cli.render.output import remark
from shiftboss_client import Client

SCHEDULER = (agents_pb2, comments_pb2, machines_pb2, review_pb2, scheduler_pb2, workspaces_pb2)
SERVICES = [
    service
    for module in (access_pb2, chat_pb2, desktops_pb2, load_pb2, *SCHEDULER)
    for service in module.DESCRIPTOR.services_by_name.values()
]
METHODS = {method.name: method for service in SERVICES for method in service.methods}


class Terminal:
    def __init__(self):
        self._channel = grpc_testing.channel(SERVICES, grpc_testing.strict_real_time())
        self._result = None
        self.metadata = {}

    def start(self, *arguments, **options):
        """Start a command in a thread; answer its calls, then take `result()`."""
        client = Client(notify=remark, dial=lambda address: _Unregistered(self._channel))
        self._result = concurrent.futures.Future()

        def invoke():
            self._result.set_result(CliRunner().invoke(cli, arguments, obj=client, **options))

        threading.Thread(target=invoke, daemon=True).start()

    def answer(self, method, response, code=grpc.StatusCode.OK, details="", trailers=()):
        """Answer the next unary call of a method, and return its request."""
        metadata, request, call = self._channel.take_unary_unary(METHODS[method])
        self.metadata = dict(metadata)
        call.terminate(response, trailers, code, details)
        return request

    def fail(self, method, status, details="", reason=""):
        packed = status_pb2.Status()
        packed.details.add().Pack(error_details_pb2.ErrorInfo(reason=reason))
        trailers = [("grpc-status-details-bin", packed.SerializeToString())] if reason else ()
        return self.answer(method, None, grpc.StatusCode[status], details, trailers)

    def stream(self, method):
        """Return the request and the call of the next server stream of a method."""
        _, request, call = self._channel.take_unary_stream(METHODS[method])
        return request, call

    def result(self):
        result = self._result.result(timeout=60)
        if not isinstance(result.exception, SystemExit | None):
            raise result.exception
        return result

    def run(self, *arguments, **options):
        """Run a command that makes no call."""
        self.start(*arguments, **options)
        return self.result()


class _Unregistered:
    """The testing channel predates the `_registered_method` option that stubs pass."""

    def __init__(self, channel):
        self._channel = channel

    def __getattr__(self, kind):
        def method(path, _registered_method=None, **codecs):
            return getattr(self._channel, kind)(path, **codecs)

        return method


@pytest.fixture
def terminal(home, monkeypatch):
    monkeypatch.setenv("SHIFTBOSS_HOME", str(home.path))
    monkeypatch.delenv("SHIFTBOSS_TOKEN", raising=False)
    home.token.write_text("owner-token\n")
    home.endpoints.write_text('{"grpc": "127.0.0.1:1", "pids": {"server": 1}}')
    return Terminal()
