"""One worker's stream: results come in and tasks go out, both in batches.

The worker says how much room it has, and is never sent more. The room that comes with a result is first offered to
that result's own commit, which may open the next task already leased. Whatever room is left takes from the backlog.
"""

import asyncio
from collections.abc import AsyncIterator, Coroutine, Sequence
from time import monotonic
from typing import Any, NamedTuple, TypeAlias
from uuid import UUID

from waypost.errors import Reason, Refusal
from waypost.languages.values import MIB
from waypost.runtime.keys import Caller
from waypost.runtime.offers import Offers
from waypost.runtime.tasks import LeasedTask, Report, Tasks, read_stages

MAX_ROOM = 10_000
_TAKEN_AT_ONCE = 128
_WAVE = 16
"""So many executions go on together, so that Postgres stores one wave while the next is computed."""
_UNCOMMITTED_BYTES = 8 * MIB
_UNSENT_RECEIPTS = 10_000
_REPORT_BYTES = 4096
"""What a result costs in memory besides its outputs."""
_WAIT_SECONDS = 30
_QUIET_SECONDS = 10
"""After so long without a reply any message gets one, so that neither the worker nor a proxy gives the stream up."""


class Result(NamedTuple):
    lease: str
    outputs_json: str
    charges: dict[str, float]


Request: TypeAlias = tuple[int, Sequence[Result]]
"""More room, and results."""


class Receipt(NamedTuple):
    lease: str
    replayed: bool = False
    refusal: Refusal | None = None


class Work:
    def __init__(
        self, tasks: Tasks, offers: Offers, caller: Caller, stages: Sequence[str], requests: AsyncIterator[Request]
    ) -> None:
        self._tasks, self._offers, self._caller = tasks, offers, caller
        self._pool = offers.pool(caller, True, read_stages(stages))
        self._room = self._uncommitted = 0
        self._replied = monotonic()
        self._has_successors = True
        """The last result opened a task. If not, room is better spent on the backlog at once."""
        self._leased: list[LeasedTask] = []
        self._receipts: list[Receipt] = []
        self._has_room, self._has_news, self._may_read = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._jobs: set[asyncio.Task[None]] = set()
        self._error: BaseException | None = None
        self._is_ending = self._is_closed = False
        self._waiting: asyncio.Task[bool] | None = None
        self._start(self._take())
        self._listening = [self._start(self._read(requests)), self._start(self._end_on_drain())]

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run it as part of the stream, which its error ends."""
        self._jobs.add(job := asyncio.create_task(work))
        job.add_done_callback(self._ended)
        return job

    async def _read(self, requests: AsyncIterator[Request]) -> None:
        async for room, results in requests:
            await self._receive(room, results)
        self._end()

    async def _end_on_drain(self) -> None:
        await self._offers.draining.wait()
        self._end()

    async def _receive(self, room: int, results: Sequence[Result]) -> None:
        """It returns once the stream may read more."""
        if not 0 <= room <= MAX_ROOM - self._room:
            raise Refusal(Reason.INVALID_REQUEST, f"room must not be negative, and adds up to at most {MAX_ROOM:,}")
        if len(results) > MAX_ROOM:
            raise Refusal(Reason.INVALID_REQUEST, f"a message holds at most {MAX_ROOM:,} results")
        if room and not (results and self._has_successors and self._offers.hands_over):
            self._add_room(room)  # First, so that Postgres searches the backlog while the results are applied.
            await _let_statement_go()
            offered = 0
        else:
            offered = room
        groups: dict[UUID, list[Report]] = {}
        for result in results:
            try:
                report = Report.read(self._caller, result.lease, result.outputs_json, result.charges)
            except Refusal as refusal:  # It is copied, because its traceback holds the whole message.
                self._receipts.append(Receipt(result.lease[:200], refusal=Refusal(refusal.reason, refusal.message)))
            else:
                groups.setdefault(report.lease.execution_id, []).append(report)
        for number, reports in enumerate(groups.values(), 1):
            offered -= (share := min(len(reports), offered))
            self._uncommitted += (size := sum(_REPORT_BYTES + report.size for report in reports))
            self._start(self._commit(reports, share, size))
            if number % _WAVE == 0 and number < len(groups):
                await _let_statement_go()
        self._add_room(offered)
        if self._receipts or not (room or results) or monotonic() - self._replied >= _QUIET_SECONDS:
            self._has_news.set()
        while self._uncommitted > _UNCOMMITTED_BYTES or len(self._receipts) > _UNSENT_RECEIPTS:
            self._may_read.clear()
            await self._may_read.wait()

    def _end(self) -> None:
        """The worker takes no more. It still gets what was leased to it, and the receipts."""
        self._is_ending = True
        self._has_room.set()
        for job in filter(None, (self._waiting, *self._listening)):
            job.cancel()

    async def news(self) -> AsyncIterator[tuple[list[LeasedTask], list[Receipt]]]:
        while self._jobs or self._has_news.is_set():
            await self._has_news.wait()
            self._has_news.clear()
            news, self._leased, self._receipts = (self._leased, self._receipts), [], []
            self._may_read.set()
            if self._room:
                self._has_room.set()
            if any(news) or not (self._error or self._is_ending):
                self._replied = monotonic()
                yield news
            if self._error:
                raise self._error

    async def close(self) -> None:
        self._is_closed = True
        for job in (jobs := list(self._jobs)):
            job.cancel()
        await asyncio.gather(*jobs, return_exceptions=True)

    def _ended(self, job: asyncio.Task[None]) -> None:
        self._jobs.remove(job)
        self._error = self._error or (None if job.cancelled() else job.exception())
        if self._error or not self._jobs:
            self._has_news.set()

    def _add_room(self, room: int) -> None:
        if room:
            self._room += room
            self._has_room.set()

    async def _commit(self, reports: list[Report], room: int, size: int) -> None:
        bid = self._offers.bid(self._caller, self._pool, None, room)
        outcomes, handed, opened = await self._tasks.complete_together(self._caller, reports, bid)
        self._has_successors = opened
        for report, outcome in zip(reports, outcomes, strict=True):
            self._receipts.append(
                Receipt(report.text, refusal=outcome) if isinstance(outcome, Refusal) else Receipt(report.text, outcome)
            )
        self._leased += handed
        self._add_room(room - len(handed))
        self._uncommitted -= size
        self._has_news.set()
        self._may_read.set()

    async def _take(self) -> None:
        while not self._is_ending:
            await self._offers.check_key(self._caller)
            if self._is_ending:
                return
            if not self._room or len(self._leased) >= _TAKEN_AT_ONCE:  # The worker must read those first.
                self._has_room.clear()
                await self._has_room.wait()
                continue
            bid = self._offers.bid(self._caller, self._pool, None, min(self._room, _TAKEN_AT_ONCE))
            before = self._offers.announced(self._pool)
            if taken := await self._offers.submit(bid):
                self._room -= len(taken)
                self._leased += [LeasedTask.of(task, bid.token) for task in taken]
                self._has_news.set()
            if len(taken) < bid.count and not self._is_ending and before == self._offers.announced(self._pool):
                # In a task of its own, so that `_end` can stop the wait and never a lease that is being taken.
                self._waiting = asyncio.create_task(self._offers.wait(self._caller, self._pool, _WAIT_SECONDS))
                try:
                    await self._waiting
                except asyncio.CancelledError:
                    if not self._is_ending or self._is_closed:
                        raise


async def _let_statement_go() -> None:
    """Waits for the passes of the event loop in which work that has just been started runs, and sends its statement."""
    for _ in range(3):
        await asyncio.sleep(0)
