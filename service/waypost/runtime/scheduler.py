"""Work that nobody calls for: long automatic runs, timers, lapsed tasks and old grants. It is all found through
the database, so whichever replica is alive does it."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Hashable
from typing import Any
from uuid import UUID

import structlog

from waypost.engine.run import Run
from waypost.errors import Refusal
from waypost.runtime.executor import TAKEOVER_SECONDS, Executor, Job
from waypost.store import executions, grants, tasks
from waypost.store.database import Database
from waypost.store.lines import Line

log = structlog.get_logger()

_TICK_SECONDS = 0.2
_SWEEP_SECONDS = 60
_AT_ONCE = 4
"""Executions that move in the background at once. Each takes a burst from every turn of the event loop."""
_BACKLOG = 256


class Scheduler:
    def __init__(self, db: Database, executor: Executor, give_up: Callable[[tasks.Spent], Awaitable[None]]) -> None:
        self._db, self._line, self._executor, self._give_up = db, Line(db), executor, give_up
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._jobs: dict[Hashable, asyncio.Task[None]] = {}
        self._alarms: dict[UUID, asyncio.TimerHandle] = {}
        self._again: set[UUID] = set()
        self._closed = False
        self._start("tick", self._tick_forever)
        self._start("sweep", self._sweep_forever)

    def plan(self, id: UUID, due: float | None) -> None:
        """This replica has committed the execution. What is due soon it does itself, and the rest the tick finds."""
        if alarm := self._alarms.pop(id, None):
            alarm.cancel()
        if due is None or (delay := due - self._db.now()) > TAKEOVER_SECONDS:
            return
        if delay <= 0:
            self._wake(id)
        else:  # The loop's timers have a grain of a millisecond, and may ring that much early.
            self._alarms[id] = asyncio.get_running_loop().call_later(delay + 0.002, self._wake, id)

    async def close(self) -> None:
        self._closed = True
        for alarm in self._alarms.values():
            alarm.cancel()
        for job in self._jobs.values():
            job.cancel()
        await asyncio.gather(*self._jobs.values(), return_exceptions=True)
        self._line.close()

    def _wake(self, id: UUID) -> None:
        if alarm := self._alarms.pop(id, None):
            alarm.cancel()
        self._again.add(id)
        self._start(id, lambda: self._drive(id))

    def _start(self, key: Hashable, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        if key not in self._jobs and not self._closed:
            self._jobs[key] = asyncio.create_task(self._guard(key, work))

    async def _guard(self, key: Hashable, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        try:
            await work()
        except Refusal as refusal:  # The row is still due, so a later tick tries again.
            log.debug("background work put off", job=str(key), reason=refusal.reason.name)
        except Exception:
            log.exception("background work failed", job=str(key))
        finally:
            del self._jobs[key]

    async def _drive(self, id: UUID) -> None:
        while id in self._again:
            async with self._turns:
                self._again.discard(id)
                await self._executor.run(Job(id, None, _nothing, drives=True))

    async def _tick_forever(self) -> None:
        while True:
            try:
                await self._tick()
            except Refusal as refusal:
                if self._db.healthy and not await self._answers():
                    log.error("the database is down", reason=refusal.message)
                    self._db.healthy = False
            await asyncio.sleep(_TICK_SECONDS)

    async def _answers(self) -> bool:
        """One cut connection is no outage."""
        try:
            await self._probe()
        except Refusal:
            return False
        return True

    async def _probe(self) -> None:
        await self._db.probe(self._line)
        if not self._db.healthy:
            log.info("the database is back")
            self._db.healthy = True

    async def _tick(self) -> None:
        await self._probe()
        if (room := _BACKLOG - len(self._jobs)) > 0:
            for id in await executions.claim_due(self._line, TAKEOVER_SECONDS, room):
                self._wake(id)
        for task in await tasks.spent(self._line, _BACKLOG):
            self._start((task.execution_id, task.id), lambda task=task: self._fail(task))  # type: ignore[misc]

    async def _fail(self, task: tasks.Spent) -> None:
        async with self._turns:
            await self._give_up(task)

    async def _sweep_forever(self) -> None:
        while True:
            try:
                while await grants.sweep(self._db):
                    pass
            except Refusal as refusal:
                log.debug("sweep put off", reason=refusal.reason.name)
            await asyncio.sleep(_SWEEP_SECONDS)


def _nothing(run: Run) -> None:
    pass
