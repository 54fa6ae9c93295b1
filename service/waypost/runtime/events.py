"""Streams of events. A reader pulls from the journal at its own pace, and a little at a time, so a slow one holds up
nobody and little memory."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from typing import Annotated
from uuid import UUID

import msgspec
from cachetools import LRUCache
from msgspec import Meta, Struct, structs

from waypost.engine.events import Origin, Piece, cut_events, decode_events
from waypost.engine.state import STOPPED
from waypost.errors import Reason, Refusal
from waypost.languages.values import KIB, MAX_INT, MIB, to_text
from waypost.runtime.concurrency import SharedReads
from waypost.runtime.inputs import read_name, read_token, write_token
from waypost.runtime.keys import Caller, Keys, Role, no_execution, own_id
from waypost.runtime.tails import QUIET_SECONDS, Tails
from waypost.runtime.waiting import Notifier
from waypost.store import epochs, executions, journal
from waypost.store.database import FIRST_ID, LAST_ID, Database, Unreachable
from waypost.store.journal import Commit, Place
from waypost.telemetry import metrics

_MAX_PAYLOAD = 2 * MIB
_BATCH_CHARACTERS, _ENVELOPE = 64 * KIB, 200
KEEPALIVE_SECONDS = 20
"""A stream that has been quiet for so long gives an empty batch, since proxies close silent connections."""
_Count = Annotated[int, Meta(ge=0, le=MAX_INT)]


class Event(Struct):
    commit: Commit
    sequence: int
    type: str
    origin: Origin
    node_id: str
    payload: str
    cursor: str = ""


class _Cursor(Struct, array_like=True):
    """All is seen up to this commit, and within it up to `sequence`; 0 means the whole commit."""

    position: _Count
    execution_id: UUID
    sequence: _Count = 0
    epoch: _Count = 0


class Events:
    def __init__(self, db: Database, keys: Keys, commits: Notifier[UUID], tails: Tails) -> None:
        self._db, self._keys, self._commits, self._tails, self._reads = db, keys, commits, tails, SharedReads()
        self._cuts, self._cutting = LRUCache[tuple[UUID, int, int], list[Piece]](1000), asyncio.Lock()

    async def watch(self, caller: Caller, execution_id: str, after: int) -> AsyncIterator[list[Event]]:
        id = own_id(caller, execution_id)
        if after < 0:
            raise Refusal(Reason.INVALID_REQUEST, "after must not be negative")
        while True:
            if (summary := await self._reads.read(executions.get, self._db, caller.user_id, id)) is None:
                raise no_execution()
            if after > summary.sequence:
                raise Refusal(Reason.INVALID_REQUEST, f"after is {after}, and the last event is {summary.sequence}")
            stopped = summary.status in STOPPED
            while (before := after) < summary.sequence:
                if commits := await self._reads.read(journal.after, self._db, id, after):
                    async for part in self._in_parts(commits, before):
                        for batch in _batches(event for commit in part for event in _events(commit, before)):
                            yield batch if caller.role is Role.OWNER else list(map(_redacted, batch))
                        after = part[-1].sequence if part else after
                if after == before:  # It has been deleted. A normal end would say that the reader has seen it all.
                    raise no_execution()
            if stopped and after <= summary.sequence:
                return
            if not stopped and not await self._commits.wait(caller, [id], summary.sequence, KEEPALIVE_SECONDS):
                yield []

    async def watch_all(
        self, caller: Caller, types: Sequence[str], token: str, from_now: bool
    ) -> AsyncIterator[tuple[list[Event], str]]:
        """Each batch comes with the cursor that follows it. An empty one only moves the cursor."""
        if len(types) > 100:
            raise Refusal(Reason.INVALID_REQUEST, "types holds at most 100 names")
        wanted = {read_name("types", type, 100) for type in types}
        cursor = await self._in_live_epoch(read_token("cursor", token, _Cursor) if token else None)
        if from_now and not token:
            position = await journal.last_position(self._db, caller.user_id, cursor.epoch)
            cursor = _Cursor(position, LAST_ID, epoch=cursor.epoch)
        yield [], write_token(cursor)
        is_sent, sent_at = True, self._db.now()
        while True:
            await self._keys.authenticate(caller.secret)
            if cursor.epoch != self._db.epoch:
                cursor = await self._in_live_epoch(cursor)
            # A cursor within a commit reads that commit again.
            after = UUID(int=max(cursor.execution_id.int - 1, 0)) if cursor.sequence else cursor.execution_id
            place = Place(cursor.epoch, cursor.position, after)
            commits, has_more = await journal.of_user(self._db, caller.user_id, place, sorted(wanted))
            if commits:
                metrics.WATCH_LAG.observe(max(self._db.now() - commits[0].time.timestamp(), 0))
                last, is_sent = commits[-1], False
                is_resumed = (last.position, last.execution_id) == (cursor.position, cursor.execution_id)
                async for part in self._in_parts(commits, cursor.sequence if is_resumed else 0):
                    for batch in _batches(_with_cursors(part, cursor, wanted)):
                        yield batch, batch[-1].cursor
                        is_sent, sent_at = batch[-1].commit[:2] == last[:2], self._db.now()
                place = Place(cursor.epoch, last.position, last.execution_id)
                cursor = _Cursor(last.position, last.execution_id, epoch=cursor.epoch)
            is_quiet = False
            if not has_more:
                left = sent_at + KEEPALIVE_SECONDS - self._db.now() if is_sent else QUIET_SECONDS
                passed, has_news = await self._tails.wait(caller, place, wanted, left)
                if passed != place:
                    cursor, is_sent = _Cursor(passed.position, passed.execution_id, epoch=cursor.epoch), False
                is_quiet = not has_news
            if is_quiet or self._db.now() - sent_at >= KEEPALIVE_SECONDS:
                yield [], write_token(cursor)
                is_sent, sent_at = True, self._db.now()

    async def _in_parts(self, commits: Sequence[Commit], after: int) -> AsyncIterator[Sequence[Commit]]:
        """The commits of one read. If the last is large, it follows as several smaller ones, from after a sequence."""
        if (last := commits[-1]).size <= journal.READ_BYTES:
            yield commits
            return
        yield commits[:-1]
        for offset, length, later in await self._pieces(last):
            if last.sequence - later > after:
                if (text := await self._reads.read(journal.piece, self._db, last, offset, length)) is None:
                    return
                yield [last._replace(sequence=last.sequence - later, events=b"[%s]" % text)]

    async def _pieces(self, commit: Commit) -> list[Piece]:
        async with self._cutting:  # Only here is a large commit held whole.
            if (pieces := self._cuts.get(key := commit[:3])) is None:
                text = await journal.piece(self._db, commit, 0, commit.size)
                pieces = self._cuts[key] = cut_events(text, journal.READ_BYTES // 2) if text else []
        return pieces

    async def _in_live_epoch(self, cursor: _Cursor | None) -> _Cursor:
        """The same place in the database's present history. With no cursor, its beginning."""
        start = cursor or _Cursor(0, FIRST_ID)
        epoch, is_contained = await epochs.locate(self._db, start.epoch, start.position)
        if epoch is None:
            raise Unreachable
        if cursor and not is_contained:
            raise Refusal(
                Reason.INVALID_PAGE_TOKEN,
                "cursor is from a history that this database does not have, as after a restore; start again without it",
            )
        return structs.replace(start, epoch=epoch)


def _batches(events: Iterable[Event]) -> Iterator[list[Event]]:
    batch, size = [], 0
    for event in events:
        batch.append(event)
        size += _ENVELOPE + len(event.payload) + len(event.node_id) + len(event.origin.branch) + len(event.origin.path)
        if size > _BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _with_cursors(commits: Sequence[Commit], start: _Cursor, types: set[str]) -> Iterator[Event]:
    for commit in commits:
        is_resumed = (commit.position, commit.execution_id) == (start.position, start.execution_id)
        for event in _events(commit, start.sequence if is_resumed else 0, types):
            event.cursor = write_token(_Cursor(commit.position, commit.execution_id, event.sequence, start.epoch))
            yield event


def _events(commit: Commit, after: int, types: set[str] | None = None) -> Iterator[Event]:
    stored = decode_events(commit.events) if commit.events else []
    for sequence, it in enumerate(stored, commit.sequence - len(stored) + 1):
        if sequence > after and (not types or it.type in types):
            yield Event(commit, sequence, it.type, it.origin, it.node, _payload(it.payload, it.origin))


def _redacted(event: Event) -> Event:
    """As in the history, only an owner sees what a signal carried."""
    if event.type != "signal_received":
        return event
    fields = msgspec.json.decode(event.payload)
    return structs.replace(event, payload=to_text({name: it for name, it in fields.items() if name != "payload"}))


def _payload(stored: msgspec.Raw, origin: Origin) -> str:
    if len(stored) > _MAX_PAYLOAD:
        payload = {"omitted_bytes": len(stored)}
    elif origin.call:
        payload = msgspec.json.decode(stored)
    else:
        return bytes(stored).decode()
    return to_text(payload | {"subpipeline_node": origin.caller} if origin.call else payload)
