"""Waits for an execution to have something new for the model, and collects what it said meanwhile."""

import asyncio
from contextlib import aclosing, suppress
from time import monotonic

from cachetools import LRUCache

from waypost.client import Client, Execution, NotAllowed, WaypostError, WhileRunning
from waypost.client.models import Notification

# Hosts commonly give up on a tool after a minute.
_WAIT_SECONDS = 40.0
_CATCH_UP_SECONDS = 5.0
_POLL_SECONDS = 2.0


class Follower:
    def __init__(self, client: Client) -> None:
        self._client = client
        # By execution and branch: the last event that a reply covered, and the standstill that it reported.
        self._told: LRUCache[tuple[str, str], tuple[int, list[str]]] = LRUCache(1000)

    async def after(self, execution: Execution, branch: str) -> Execution:
        """The execution once the automatic work that follows a call has run."""
        settled = await self._client.settle(execution, branch=branch, wait=WhileRunning(_WAIT_SECONDS))
        return await self._finish(await self._with_work(settled, branch), branch, execution.sequence)

    async def look(self, execution_id: str, branch: str) -> Execution:
        """A lock or an awaited signal is reported at once, for the model to pass on. Asking again waits for it."""
        until = monotonic() + _WAIT_SECONDS
        execution = await self._current(execution_id, branch)
        shown, standstill = self._told.get((execution.id, branch), (execution.sequence, []))
        while standstill and _standstill(execution) == standstill and (left := until - monotonic()) > 0:
            if execution.steps:
                await self._next_event(execution, left)
                execution = await self._current(execution_id, branch)
            else:
                execution = await self._client.settle(execution, branch=branch, wait=left)
        if not execution.steps:
            settled = await self._client.settle(execution, branch=branch, wait=WhileRunning(until - monotonic()))
            execution = await self._with_work(settled, branch)
        return await self._finish(execution, branch, shown)

    async def _current(self, execution_id: str, branch: str) -> Execution:
        return await self._with_work(await self._client.current_step(execution_id, branch=branch), branch)

    async def _with_work(self, execution: Execution, branch: str) -> Execution:
        """If locks fill the first page of steps, it adds a later step that the model can answer."""
        if execution.next_page_token and _standstill(execution):
            async for step in self._client.open_steps(execution.id, branch=branch):
                if step.kind != "lock":
                    execution.steps.append(step)
                    break
        return execution

    async def _next_event(self, execution: Execution, seconds: float) -> None:
        """The server holds no call while a step is open, and a lock is one."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                try:
                    async with aclosing(self._client.watch(execution.id, after=execution.sequence)) as events:
                        await anext(events, None)
                except NotAllowed:  # A key that is bound or narrowed to queues may not watch.
                    await asyncio.sleep(_POLL_SECONDS)

    async def _finish(self, execution: Execution, branch: str, shown: int) -> Execution:
        if shown < execution.sequence:
            await self._catch_up(execution, shown)
        self._told[execution.id, branch] = execution.sequence, _standstill(execution)
        return execution

    async def _catch_up(self, execution: Execution, after: int) -> None:
        """Adds the notifications of work that ran between calls, which no reply carries. A bound key gets none."""
        with suppress(WaypostError, TimeoutError):
            async with asyncio.timeout(_CATCH_UP_SECONDS):
                async for event in self._client.watch(execution.id, after=after, until=execution.sequence):
                    if event.type == "notification":
                        execution.notifications.append(Notification(event.node_id, event.payload.get("message", "")))


def _standstill(execution: Execution) -> list[str]:
    """The locks or the signals that it waits for, if it has nothing for the model to do."""
    if execution.steps:
        return [it.id for it in execution.steps] if all(it.kind == "lock" for it in execution.steps) else []
    return execution.awaited_signals if execution.needs_signal and not execution.branch_idle else []
