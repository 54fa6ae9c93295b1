"""Ways for calls to wait: for a place, for company, for a worker thread, and for a shared read."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Hashable
from typing import Any, Generic, TypeVar
from uuid import UUID

from waypost.errors import Reason, Refusal

_Key = TypeVar("_Key", bound=Hashable)
_Result = TypeVar("_Result")
_RECENT_CALLS, _LARGEST_GROUP = 64, 16
_LOAD_CALLS, _LOAD_SECONDS = 12, 0.03
"""Fewer calls than this in so long is no load, and none waits for another."""
_SECONDS_EACH = 0.001


class KeyedSemaphore(Generic[_Key]):
    """For each key, `width` may be inside at once, first come first served. A key costs nothing while none is."""

    def __init__(self, width: int = 1) -> None:
        self._width = width
        self._inside: dict[_Key, int] = {}
        self._queues: dict[_Key, deque[asyncio.Future[None]]] = {}

    async def enter(self, key: _Key) -> int:
        """Gives how many are inside now."""
        if (inside := self._inside.get(key, 0)) < self._width:
            self._inside[key] = inside + 1
            return inside + 1
        self._queues.setdefault(key, deque()).append(waiter := asyncio.get_running_loop().create_future())
        try:
            await waiter
        except asyncio.CancelledError:
            if not waiter.cancelled():
                self.leave(key)
            raise
        return self._inside[key]

    def has_queue(self, key: _Key) -> bool:
        return key in self._queues

    def leave(self, key: _Key) -> None:
        while self._queues and (queue := self._queues.get(key)):
            waiter = queue.popleft()
            if not queue:
                del self._queues[key]
            if not waiter.cancelled():
                waiter.set_result(None)
                return
        if others := self._inside.pop(key) - 1:
            self._inside[key] = others


class BatchWindow:
    """Under load, lets calls go on in groups. gRPC hands over one call at a time, so each would otherwise have a
    statement to itself, which costs more than its own work. A group is a share of the executions that are busy, so
    that the rest keep the process fed."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._recent: deque[tuple[float, UUID]] = deque(maxlen=_RECENT_CALLS)
        self._group: list[asyncio.Future[None]] = []
        self._alarm: asyncio.TimerHandle | None = None
        self._wanted, self._most, self._present = 2, 8, 0

    def join(self, execution_id: UUID | None) -> asyncio.Future[None] | None:
        """What to wait for, if anything. Call `leave` once the call is served. A claim has no execution yet."""
        recent, now = self._recent, self._loop.time()
        is_alone = not self._present  # One caller that goes from execution to execution is no crowd.
        self._present += 1
        if execution_id:
            recent.append((now, execution_id))
        if not self._group:
            if is_alone or len(recent) < _LOAD_CALLS or now - recent[-_LOAD_CALLS][0] > _LOAD_SECONDS:
                return None
            self._wanted = min(len({id for _, id in recent}) // 2, self._most)
            if self._wanted < 2:
                return None
            self._alarm = self._loop.call_later(self._wanted * _SECONDS_EACH, self._release)
        self._group.append(waiter := self._loop.create_future())
        if len(self._group) >= self._wanted:
            self._release()
        return waiter

    def leave(self) -> None:
        self._present -= 1

    def _release(self) -> None:
        assert self._alarm
        self._alarm.cancel()
        group, self._group = self._group, []
        self._most = (
            min(self._most * 3 // 2, _LARGEST_GROUP)
            if len(group) >= self._wanted
            else max(len(group), self._most // 2, 2)
        )
        for waiter in group:
            if not waiter.done():
                waiter.set_result(None)


class BoundedThreadRunner:
    """Runs heavy pure work in a thread, one piece at a time, and refuses more than it has room to queue."""

    def __init__(self, room: int) -> None:
        self._room, self._thread = room, asyncio.Lock()

    async def run(self, work: Callable[[], _Result], weight: int) -> _Result:
        if self._room <= 0:
            raise Refusal(Reason.OVERLOADED, "the server has too much such work queued; try again in a moment")
        self._room -= weight
        try:
            await self._thread.acquire()
        finally:
            self._room += weight
        job = asyncio.get_running_loop().run_in_executor(None, work)
        # A thread cannot be cancelled, so the lock stays taken until it is done, even if the caller has left.
        job.add_done_callback(lambda _: self._thread.release())
        return await asyncio.shield(job)


class SharedReads:
    """Calls that ask for the same thing in one pass of the event loop share a statement. None joins one that has been
    sent, so each sees all that was committed before it asked."""

    def __init__(self) -> None:
        self._unsent: dict[Hashable, asyncio.Task[Any]] = {}

    def read(self, function: Callable[..., Awaitable[_Result]], *arguments: Hashable) -> Awaitable[_Result]:
        async def send() -> _Result:
            del self._unsent[key]
            return await function(*arguments)

        if (key := (function, *arguments)) not in self._unsent:
            self._unsent[key] = task = asyncio.create_task(send())
            task.add_done_callback(lambda it: it.cancelled() or it.exception())  # Its callers may all have left.
        return asyncio.shield(self._unsent[key])
