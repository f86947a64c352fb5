"""One trial, inside its box: work and faults concurrently, then quiescence, then the survey."""

import asyncio
import contextlib
import itertools
import json
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from random import Random

from shiftboss.scheduler.v1.workspaces_pb2 import CreateWorkspaceRequest, Workspace
from tests.chaos import box, processes, survey
from tests.chaos.client import Client
from tests.chaos.faults import Faults, deck, plan
from tests.chaos.history import Recorder
from tests.chaos.merge_story import MergeStory
from tests.chaos.site import LIMITS, NARROW, Site
from tests.chaos.stories import AgentStory, DesktopStory, ImportStory, ShellStory, TokenStory
from tests.chaos.watches import Watches

HISTORY = "history.jsonl"
# How many stories run at once: more than the limits allow to run.
CAST = (
    *(*[ShellStory] * 5, *[AgentStory] * 4, *[DesktopStory] * 2),
    *(ImportStory, TokenStory, MergeStory, MergeStory),
)
# After this many faults all work must finish, or a later fault could clear a stall and hide it.
_FAULTS_BETWEEN_RESTS = 50
_PROGRESS_SECONDS = 10
_TIDYING_SECONDS = 30
_MOST_MISSES = 50


@dataclass(frozen=True)
class Terms:
    seed: int
    layout: str
    faults: int
    only: list[str]  # The faults to choose from. Empty is all.
    patience_seconds: float
    source: str  # A PYTHONPATH with the product's code. Empty is the installed one.


async def _within(seconds, condition):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        await asyncio.sleep(0.15)
    return condition()


class Trial:
    def __init__(self, terms, site, group):
        self._terms = terms
        self._site = site
        self._group = group
        self._client = Client(site)
        self._watches = Watches(site, self._client)
        self._numbers = [itertools.count(1) for _ in CAST]
        self._keys = []
        self._under_way = {}
        self._resting = False

    async def run(self):
        site, client = self._site, self._client
        narrow = CreateWorkspaceRequest(workspace=Workspace(id=NARROW, max_running=LIMITS[NARROW]))
        await client.call(client.workspaces.CreateWorkspace, narrow)
        watching = [watch.follow() for watch in (*self._watches.logs, self._watches.readings)]
        observers = [self._group.create_task(o) for o in (*watching, self._count_desktops())]
        await self._work_under_faults()
        for task in (*observers, *self._under_way.values()):
            task.cancel()
        try:
            async with asyncio.timeout(2 * self._terms.patience_seconds + len(self._keys)):
                await self._survey()
        except TimeoutError:
            site.record("unrest", what="the survey", waits_for="answers")
        await site.down()
        await _within(10, lambda: not processes.members(site))
        site.record("left", process=[member.words for member in processes.members(site)])

    async def _work_under_faults(self):
        terms, site = self._terms, self._site
        order, pace = self._random("order"), self._random("pace")
        faults = Faults(site, self._random("faults"))
        names = plan(terms.only or deck(site.parts), order)
        for done in range(0, terms.faults, _FAULTS_BETWEEN_RESTS):
            self._resting = False
            tellers = [self._group.create_task(self._tell(part)) for part in range(len(CAST))]
            for _ in range(min(_FAULTS_BETWEEN_RESTS, terms.faults - done)):
                await self._let_work(pace)
                for name in itertools.islice(names, _MOST_MISSES):
                    if await faults.inflict(name):
                        break
            await faults.over()
            self._resting = True
            if (await asyncio.wait(tellers, timeout=terms.patience_seconds))[1]:
                for story in self._under_way:
                    site.record("unrest", what=story.key, waits_for=story.stuck_at())
                return
            count = min(done + _FAULTS_BETWEEN_RESTS, terms.faults)
            print(f"{terms.layout}: at rest after {count} faults", file=sys.stderr)

    async def _let_work(self, pace):
        """Usually wait until a new run is working. The remaining faults land during a recovery."""
        site, earlier = self._site, self._commands()
        pause, patient = pace.uniform(0.1, 0.5), pace.random() < 0.7 or not earlier
        await asyncio.sleep(pause)
        if patient and not site.disk_full:
            await _within(self._terms.patience_seconds, lambda: site.up)
            await _within(_PROGRESS_SECONDS, lambda: self._commands() - earlier)

    def _commands(self):
        return {m.process for m in processes.members(self._site) if m.role == "command"}

    async def _tell(self, part):
        while not self._resting:
            story = self._story(CAST[part], f"k{part:02}n{next(self._numbers[part]):04}")
            self._under_way[story] = asyncio.current_task()
            await story.tell()
            del self._under_way[story]
            self._site.record("told", key=story.key)

    def _story(self, kind, key):
        self._keys.append(key)
        return kind(key, self._random(key), self._site, self._client, self._watches)

    def _random(self, purpose):
        return Random(f"{self._terms.seed} {self._terms.layout} {purpose}")

    async def _count_desktops(self):
        before = 0
        while True:
            if (count := processes.running_desktops(self._site)) != before:
                self._site.record("screens", count=(before := count))
            await asyncio.sleep(0.5)

    async def _survey(self):
        site, client = self._site, self._client
        deadline = time.monotonic() + _TIDYING_SECONDS
        while any((left := await survey.leftovers(site, client)).values()):
            if time.monotonic() > deadline:
                break
            await asyncio.sleep(0.5)
        site.record("left", **left)
        # An import returns once everything is indexed, so the searches use the index alone.
        await self._story(ImportStory, "last").tell()
        await survey.tasks(site, client)
        survey.merges(site)
        await survey.desktops(site, client)
        await survey.conversations(site, client)
        await survey.searches(site, client, self._keys)
        await survey.watches(client, self._watches)
        site.record("surveyed")


async def main(folder, terms):
    record = Recorder(folder / HISTORY)
    record("terms", limits=LIMITS, **vars(terms))
    site = Site(folder, terms.layout, terms.source, record)
    with contextlib.ExitStack() as stack:
        stack.callback(survey.files, site)
        async with asyncio.TaskGroup() as group:
            supervisors = [group.create_task(site.supervise(part)) for part in site.parts]
            assert await _within(120, lambda: site.up), site.boss.logs()
            await Trial(terms, site, group).run()
            for task in supervisors:
                task.cancel()


if __name__ == "__main__":
    box.settle_in(sys.argv[1])
    asyncio.run(main(Path(sys.argv[1]), Terms(**json.loads(sys.argv[2]))))
