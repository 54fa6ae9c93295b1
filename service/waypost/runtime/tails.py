"""Holds the streams of a user's events that have read all there is. One scan serves them all, and wakes only those
whose types it finds."""

import asyncio

from msgspec import Struct

from waypost.errors import Refusal
from waypost.runtime.keys import Caller
from waypost.runtime.waiting import News, Notifier, Waiters, WaitingRoom, tell
from waypost.store import journal
from waypost.store.database import Database
from waypost.store.journal import Place

QUIET_SECONDS = 0.2
"""How often a scan looks for other replicas' commits."""
_PAUSE_SECONDS = 0.01
"""Between two scans of a busy user's commits."""


class _Reader(Struct):
    place: Place
    types: set[str]
    has_moved: bool = False


class Tails:
    def __init__(self, db: Database, room: WaitingRoom) -> None:
        self._db, self._room = db, room
        self.activity = Notifier[int](room)
        self._readers: Waiters[int, _Reader] = {}
        self._scanners: dict[int, asyncio.Task[None]] = {}

    async def wait(self, caller: Caller, place: Place, types: set[str], seconds: float) -> tuple[Place, bool]:
        """A place up to which no commit has one of the types, and whether the next ones may."""
        user_id, reader = caller.user_id, _Reader(place, types)
        if user_id not in self._scanners:
            self._scanners[user_id] = asyncio.create_task(self._scan(user_id))
        has_news = await self._room.hold(caller, self._readers, [user_id], reader, seconds)
        return reader.place, has_news

    def close(self) -> None:
        for task in self._scanners.values():
            task.cancel()

    async def _scan(self, user_id: int) -> None:
        try:
            while readers := dict(self._readers.get(user_id, {})):
                try:
                    await self._look(user_id, readers)
                except Refusal:  # Each then meets the fault for itself.
                    for news in readers:
                        tell(news)
                await asyncio.sleep(_PAUSE_SECONDS)
        finally:
            del self._scanners[user_id]

    async def _look(self, user_id: int, readers: dict[News, _Reader]) -> None:
        first = min(it.place for it in readers.values())
        types = list(set[str]().union(*(it.types for it in readers.values())))
        last, found = await journal.scan(self._db, user_id, first, types) or (first, set())
        for news, it in readers.items():
            is_behind = it.place < last and not news.done()
            if it.place.epoch != self._db.epoch or (is_behind and (not it.types or it.types & found)):
                tell(news)
            elif is_behind and it.place.epoch == last.epoch:
                it.place, it.has_moved = last, True
        if last is first and not await self.activity.wait(None, [user_id], 0, QUIET_SECONDS):
            for news, it in readers.items():
                if it.has_moved:  # A quiet moment is the time to tell its client how far it has come.
                    tell(news, False)
