"""Puts the load service together."""

import contextlib
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path

from shiftboss.internal.load.v1 import sampler_pb2, sampler_pb2_grpc
from shiftboss.load.v1 import load_pb2, load_pb2_grpc
from shiftboss_common.clock import Clock
from shiftboss_common.db.storage import open_database
from shiftboss_common.home import Home
from shiftboss_common.loops import keep_running
from shiftboss_common.rpc.serving import Binding, Service
from shiftboss_load.metrics import measure
from shiftboss_load.monitor import Monitor
from shiftboss_load.reports import Reports
from shiftboss_load.servicers import LoadServicer, SamplerServicer
from shiftboss_load.settings import LoadSettings
from shiftboss_load.thinning import keep_thinning

MIGRATIONS = Path(__file__).with_name("migrations")


@contextlib.asynccontextmanager
async def open_load(home: Home, settings: LoadSettings, clock: Clock) -> AsyncIterator[Service]:
    async with open_database(home.database("load"), MIGRATIONS) as database:
        monitor = Monitor(database, settings, clock)
        thinning = partial(keep_thinning, database, settings, clock)
        yield Service(
            bindings=[
                Binding(
                    LoadServicer(Reports(database, settings, clock)),
                    load_pb2_grpc.add_LoadServiceServicer_to_server,
                    load_pb2.DESCRIPTOR,
                ),
                Binding(
                    SamplerServicer(monitor),
                    sampler_pb2_grpc.add_SamplerServiceServicer_to_server,
                    sampler_pb2.DESCRIPTOR,
                ),
            ],
            loops=[
                partial(keep_running, "keep the gates current", monitor.keep_gates_current),
                partial(keep_running, "thin the load history", thinning),
            ],
            measure=partial(measure, database, settings, clock),
        )
