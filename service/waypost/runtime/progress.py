"""Wakes the calls that wait for an execution, each only when a commit concerns it."""

import asyncio
from collections.abc import Mapping
from functools import partial
from time import monotonic
from uuid import UUID

from msgspec import Struct

from waypost.engine.items import branch_test
from waypost.engine.state import State, Status
from waypost.engine.waits import STEP_BITS
from waypost.errors import Refusal
from waypost.runtime.executor import Executor
from waypost.runtime.keys import Caller
from waypost.runtime.waiting import News, Notifier, Waiters, WaitingRoom, tell
from waypost.store import executions
from waypost.store.commits import Write
from waypost.store.database import Database

_PAUSE_SECONDS, _PAUSE_SECONDS_A_CALL = 0.005, 0.00003
"""Between two looks at a busy execution on behalf of the calls that wait for its branches."""


class Awaiting(Struct):
    """What a call of CurrentStep waits for, besides a step."""

    branch: str
    was_live: bool
    """The branch is known to have begun."""
    while_running: bool

    def is_over(self, status: Status, is_idle: bool, is_moving: bool) -> bool:
        """`is_idle` is said of the branch, and `is_moving` of the execution's automatic nodes."""
        has_ended, self.was_live = is_idle and self.was_live, self.was_live or not is_idle
        is_stuck = status is Status.WAITING or (is_idle and not is_moving)
        return has_ended or status not in (Status.RUNNING, Status.WAITING) or (self.while_running and is_stuck)


class Progress:
    def __init__(self, db: Database, executor: Executor, room: WaitingRoom) -> None:
        self._executor, self._room = executor, room
        self.commits = Notifier[UUID](room, partial(executions.moved_on, db))
        self._stops = Notifier[UUID](room, partial(executions.moved_on, db, unless_busy=True))
        """As `commits`, less those after which an execution only goes on by itself."""
        self._branches: Waiters[UUID, Awaiting] = {}
        self._followers: dict[UUID, asyncio.Task[None]] = {}
        self._reading: set[UUID] = set()

    def committed(self, write: Write) -> None:
        self.commits.raise_to(write.identity.id, write.changes.sequence)
        if write.status != "running" or write.waits_for & STEP_BITS:
            self._stops.raise_to(write.identity.id, write.changes.sequence)

    async def wait(self, caller: Caller, id: UUID, sequence: int, awaiting: Awaiting, seconds: float) -> None:
        """Until the execution may have what is awaited. Call it straight after the look that gave `sequence`."""
        if not awaiting.branch:
            await self._stops.wait(caller, [id], sequence, seconds)
            return
        if id not in self._followers:
            self._followers[id] = asyncio.create_task(self._follow(id, caller.user_id, sequence))
        try:
            await self._room.hold(caller, self._branches, [id], awaiting, seconds)
        finally:
            if id not in self._branches and id in self._followers and id not in self._reading:
                self._followers.pop(id).cancel()

    def close(self) -> None:
        for task in self._followers.values():
            task.cancel()
        self.commits.close()
        self._stops.close()

    async def _follow(self, id: UUID, user_id: int, sequence: int) -> None:
        """Reads the execution once after its commits, for all the calls that wait for its branches."""
        try:
            while id in self._branches:
                if not await self.commits.wait(None, [id], sequence, 60):
                    continue
                began = monotonic()
                self._reading.add(id)  # A read that was cancelled would lose the cached copy.
                try:
                    named = {it.branch for it in self._branches.get(id, {}).values()}
                    async with self._executor.reading(id, user_id, branches=named) as copy:
                        sequence = copy.sequence
                        _tell_concerned(copy.state, calls := self._branches.get(id, {}), named)
                finally:
                    self._reading.remove(id)
                await asyncio.sleep(began + _PAUSE_SECONDS + _PAUSE_SECONDS_A_CALL * len(calls) - monotonic())
        except Refusal:  # Each then meets the fault for itself.
            for news in self._branches.get(id, ()):
                tell(news)
        finally:
            if self._followers.get(id) is asyncio.current_task():
                del self._followers[id]


def _tell_concerned(state: State, calls: Mapping[News, Awaiting], named: set[str]) -> None:
    status, live, is_moving = state.status, state.live_branches(), bool(state.ready)
    is_known = branch_test(state)
    for news, it in calls.items():
        is_unknown = state.rest and not (it.branch in named and is_known(it.branch))
        if is_unknown or it.is_over(status, it.branch not in live, is_moving) or state.open_steps(it.branch):
            tell(news)
