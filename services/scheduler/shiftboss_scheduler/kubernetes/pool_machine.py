"""A pool's entry in the fleet, which it keeps whether or not its cluster is reachable."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from shiftboss_common.contracts.pods import CONNECTING
from shiftboss_common.logs import log
from shiftboss_scheduler.decide.model import Setback, Trouble
from shiftboss_scheduler.dispatcher import Dispatcher
from shiftboss_scheduler.kubernetes.router import Router
from shiftboss_scheduler.kubernetes.settings import PoolSettings


class PoolMachine:
    def __init__(self, name: str, settings: PoolSettings, dispatcher: Dispatcher) -> None:
        self.name = name
        self.settings = settings
        self.dispatcher = dispatcher
        self.router = Router(name, dispatcher)
        self.trouble = Trouble(CONNECTING)

    def set_problem(self, problem: str) -> None:
        if problem and problem != self.trouble.problem:
            log.error("a pool cannot be used", pool=self.name, cause=problem)
        self._change(problem=problem)
        self.dispatcher.wake()
        self.router.changed.fire()

    def set_back(self, setback: Setback) -> None:
        now = self.dispatcher.clock.now()
        self._change(setbacks=(setback, *(s for s in self.trouble.setbacks if s.until > now)))

    def set_delays(self, delays: Mapping[str, str]) -> None:
        self._change(delays=delays)

    def _change(self, **parts: Any) -> None:
        if (trouble := replace(self.trouble, **parts)) != self.trouble:
            self.trouble = trouble
            self.dispatcher.fleet.note_trouble(self.name, trouble)
