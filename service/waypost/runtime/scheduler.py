"""Work that nobody calls for: long automatic runs, timers, schedules, lapsed tasks, old grants and files. It is all
found through the database, so whichever replica is alive does it."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from itertools import count
from uuid import UUID

import structlog

from waypost.errors import Refusal
from waypost.runtime.concurrency import KeyedSemaphore
from waypost.runtime.executor import TAKEOVER_SECONDS, Executor, Job, nothing
from waypost.runtime.offers import Offers
from waypost.store import executions, files, grants, health, leases
from waypost.store.connections import DedicatedConnection
from waypost.store.database import Database, Unreachable
from waypost.telemetry import metrics

log = structlog.get_logger()

_TICK_SECONDS = 0.2
_SCHEDULE_SECONDS = 0.5
_PROBE_SECONDS = 2.5
_PROBES_A_CONNECTION = 25
_SWEEP_SECONDS = 60
_SHORT_AT_ONCE, _LONG_AT_ONCE = 32, 2
"""How many of one user's executions move in the background at once. Those that are due go side by side, so that they
share statements. Those that run on after a slice queue apart, so that they hold up no timer."""
_CLAIMS, _BACKLOG = 256, 20_000


class Scheduler:
    def __init__(
        self,
        db: Database,
        executor: Executor,
        offers: Offers,
        give_up: Callable[[leases.Spent], Awaitable[None]],
        start_scheduled: Callable[[], Awaitable[None]],
    ) -> None:
        self._db, self._connection, self._executor, self._give_up = db, DedicatedConnection(db), executor, give_up
        self._offers = offers
        self._short, self._long = KeyedSemaphore[int](_SHORT_AT_ONCE), KeyedSemaphore[int](_LONG_AT_ONCE)
        self._unstarted, self._has_room = Counter[int](), asyncio.Event()
        """For each user, the executions that are due and wait here for their first slice."""
        self._driven = Counter[int]()
        """For each user, the executions that move or wait here. One user's backlog must not stop another's claims."""
        self._jobs: dict[tuple[UUID, str], asyncio.Task[None]] = {}
        """By execution, and by task for one that fails a task."""
        self._alarms: dict[UUID, asyncio.TimerHandle] = {}
        self._again: set[UUID] = set()
        self._probes, self._closed = count(1), False
        chores = (
            _every(_TICK_SECONDS, self._check_health),
            _every(0, self._claim),
            _every(_TICK_SECONDS, self._lapse),
            _every(TAKEOVER_SECONDS, self._admit),
            _every(_SCHEDULE_SECONDS, start_scheduled),
            _every(_SWEEP_SECONDS, self._sweep),
        )
        self._chores = [asyncio.create_task(chore) for chore in chores]

    def plan(self, id: UUID, user_id: int, due: float | None) -> None:
        """This replica has committed the execution. What is due soon it does itself, and the rest the tick finds."""
        if alarm := self._alarms.pop(id, None):
            alarm.cancel()
        if due is None or (delay := due - self._db.now()) > TAKEOVER_SECONDS:
            return
        if delay <= 0:
            self._wake(id, user_id)
        else:  # The loop's timers have a grain of a millisecond, and may ring that much early.
            self._alarms[id] = asyncio.get_running_loop().call_later(delay + 0.002, self._wake, id, user_id)

    async def close(self) -> None:
        self._closed = True
        for alarm in self._alarms.values():
            alarm.cancel()
        running = [*self._chores, *self._jobs.values()]
        for job in running:
            job.cancel()
        await asyncio.gather(*running, return_exceptions=True)
        self._connection.close()

    def _wake(self, id: UUID, user_id: int) -> None:
        if alarm := self._alarms.pop(id, None):
            alarm.cancel()
        self._again.add(id)
        if (id, "") not in self._jobs:
            self._unstarted[user_id] += 1
            self._driven[user_id] += 1
            self._start(id, "", partial(self._drive, id, user_id))

    def _start(self, id: UUID, task_id: str, work: Callable[[], Awaitable[None]]) -> None:
        async def job() -> None:
            try:
                await _guarded(work, execution_id=str(id))
            finally:
                del self._jobs[id, task_id]

        if (id, task_id) not in self._jobs and not self._closed:
            self._jobs[id, task_id] = asyncio.create_task(job())

    @asynccontextmanager
    async def _permit(self, user_id: int, is_long: bool = False) -> AsyncIterator[None]:
        await (permits := self._long if is_long else self._short).enter(user_id)
        try:
            yield
        finally:
            permits.leave(user_id)

    async def _drive(self, id: UUID, user_id: int) -> None:
        is_long = False
        try:
            while id in self._again:
                async with self._permit(user_id, is_long):
                    self._again.discard(id)
                    if not is_long:
                        self._count_started(user_id)
                    await self._executor.run(Job(id, user_id, nothing, drives=True))
                is_long = True
        finally:
            self._again.discard(id)
            if others := self._driven.pop(user_id) - 1:
                self._driven[user_id] = others

    def _count_started(self, user_id: int) -> None:
        if left := self._unstarted.pop(user_id) - 1:
            self._unstarted[user_id] = left
        if left == _CLAIMS // 2:
            self._has_room.set()

    async def _fail(self, task: leases.Spent) -> None:
        async with self._permit(task.user_id):
            await self._give_up(task)

    async def _claim(self) -> None:
        """Claims all that is due, but for the users who have enough waiting here. It comes back for more of theirs as
        soon as that runs low."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_TICK_SECONDS):
                await self._has_room.wait()
        self._has_room.clear()
        while self._db.healthy:
            supplied = [
                id for id, count in self._driven.items() if count >= _BACKLOG or self._unstarted[id] > _CLAIMS // 2
            ]
            due = await executions.claim_due(self._db, TAKEOVER_SECONDS, _CLAIMS, supplied)
            for id, user_id in due:
                self._wake(id, user_id)
            if len(due) < _CLAIMS:
                return

    async def _lapse(self) -> None:
        has_more = self._db.healthy
        while has_more and len(self._jobs) - self._driven.total() < _BACKLOG:
            spent, parked, lost, has_more = await leases.lapse(self._db, _CLAIMS)
            self._offers.admit(parked)
            for kind, name in lost:
                metrics.lost_leases(kind, name).inc()
            for task in spent:
                self._start(task.execution_id, task.id, partial(self._fail, task))

    async def _admit(self) -> None:
        """A replica admits tasks after its own commits. This finds those that it missed, by dying or by a failure."""
        if self._db.healthy:
            self._offers.admit(await leases.keys_with_room(self._db))

    async def _check_health(self) -> None:
        cause = await self._trouble() and await self._trouble()  # One cut connection is no outage.
        if not cause and not self._db.healthy:
            log.info("the database is back")
            self._db.healthy = True
        elif cause and self._db.healthy:
            log.error("the database is down", cause=cause)
            self._db.give_up()

    async def _trouble(self) -> str:
        """Empty if the database can be used."""
        if not self._db.healthy or next(self._probes) % _PROBES_A_CONNECTION == 0:
            self._connection.close()  # Only a new connection sees a changed default of the database, or a new primary.
        try:
            async with asyncio.timeout(_PROBE_SECONDS):
                await health.check(self._db, self._connection)
        except TimeoutError:
            return f"no answer within {_PROBE_SECONDS} seconds"
        except Refusal as refusal:
            return (isinstance(refusal, Unreachable) and refusal.cause) or refusal.message
        return ""

    async def _sweep(self) -> None:
        while await grants.sweep(self._db):
            pass
        await files.sweep(self._db)


async def _every(seconds: float, work: Callable[[], Awaitable[None]]) -> None:
    while True:
        await _guarded(work)
        await asyncio.sleep(seconds)


async def _guarded(work: Callable[[], Awaitable[None]], **about: str) -> None:
    """What failed is still due in the database, so a later tick tries it again."""
    try:
        await work()
    except Refusal as refusal:
        log.debug("background work put off", reason=refusal.reason.name, **about)
    except Exception:
        log.exception("background work failed", **about)
