"""Streams of events. A reader pulls from the journal at its own pace, so a slow one holds up nobody."""

from collections.abc import AsyncIterator, Iterator, Sequence
from datetime import datetime
from typing import Annotated
from uuid import UUID

import msgspec
from msgspec import Meta, Struct

from waypost.engine.frames import Origin
from waypost.engine.state import ENDED, Status
from waypost.engine.storage import decode_events
from waypost.errors import Reason, Refusal
from waypost.languages.values import MAX_INT, MIB, to_text
from waypost.runtime.inputs import FIRST_ID, LAST_ID, read_name, read_token, write_token
from waypost.runtime.keys import TRUST_SECONDS, Caller, Keys, no_execution
from waypost.runtime.sessions import own_id
from waypost.runtime.turns import Signals
from waypost.store import executions, journal
from waypost.store.database import Database
from waypost.store.journal import Commit

_MAX_PAYLOAD = 2 * MIB
_QUIET_SECONDS = 0.2
"""How often a stream of all events looks for other replicas' commits."""
_Count = Annotated[int, Meta(ge=0, le=MAX_INT)]


class Event(Struct):
    execution_id: UUID
    sequence: int
    type: str
    origin: Origin
    node_id: str
    payload: str
    time: datetime


class _Cursor(Struct, array_like=True):
    """All is seen up to this commit, and within it up to `sequence`; 0 means the whole commit."""

    position: _Count
    execution_id: UUID
    sequence: _Count = 0


class Events:
    def __init__(self, db: Database, keys: Keys, progress: Signals[UUID], activity: Signals[int]) -> None:
        self._db, self._keys, self._progress, self._activity = db, keys, progress, activity

    async def watch(self, caller: Caller, execution_id: str, after: int) -> AsyncIterator[Event]:
        id = own_id(caller, execution_id)
        if after < 0:
            raise Refusal(Reason.INVALID_REQUEST, "after must not be negative")
        while True:
            if (summary := await executions.summary(self._db, caller.user_id, id)) is None:
                raise no_execution()
            if after > summary.sequence:
                raise Refusal(Reason.INVALID_REQUEST, f"after is {after}, and the last event is {summary.sequence}")
            stopped = summary.status in ENDED or summary.status == Status.FAILED
            while after < summary.sequence and (commits := await journal.after(self._db, id, after)):
                for commit in commits:
                    for event in _events(commit, after):
                        await self._keys.authenticate(caller.secret)
                        yield event
                    after = commit.sequence
            if stopped and after <= summary.sequence:
                return
            while not stopped and not await self._progress.wait([id], summary.sequence, TRUST_SECONDS):
                await self._keys.authenticate(caller.secret)

    async def watch_all(
        self, caller: Caller, types: Sequence[str], token: str, from_now: bool
    ) -> AsyncIterator[tuple[Event | None, str]]:
        """Each event comes with the cursor that follows it."""
        if len(types) > 100:
            raise Refusal(Reason.INVALID_REQUEST, "types holds at most 100 names")
        wanted = {read_name("types", type, 100) for type in types}
        cursor = _Cursor(await journal.horizon(self._db) - 1, LAST_ID) if from_now else _Cursor(0, FIRST_ID)
        if token:
            cursor = read_token("cursor", token, _Cursor)
            if cursor.position >= await journal.horizon(self._db):
                raise Refusal(
                    Reason.INVALID_PAGE_TOKEN,
                    "cursor is ahead of this database, as after a restore; start again without it",
                )
        yield None, write_token(cursor)
        told = cursor
        while True:
            await self._keys.authenticate(caller.secret)
            # A cursor within a commit reads that commit again.
            after = UUID(int=max(cursor.execution_id.int - 1, 0)) if cursor.sequence else cursor.execution_id
            commits = await journal.of_user(self._db, caller.user_id, cursor.position, after, sorted(wanted))
            for commit in commits:
                resumed = (commit.position, commit.execution_id) == (cursor.position, cursor.execution_id)
                for event in _events(commit, cursor.sequence if resumed else 0, wanted):
                    await self._keys.authenticate(caller.secret)
                    told = _Cursor(commit.position, commit.execution_id, event.sequence)
                    yield event, write_token(told)
                cursor = _Cursor(commit.position, commit.execution_id)
            is_quiet = not commits and not await self._activity.wait([caller.user_id], 0, _QUIET_SECONDS)
            if is_quiet and (told.position, told.execution_id) != (cursor.position, cursor.execution_id):
                told = cursor
                yield None, write_token(cursor)


def _events(commit: Commit, after: int, types: set[str] | None = None) -> Iterator[Event]:
    stored = decode_events(commit.events) if commit.events else []
    for sequence, (type, origin, node, payload) in enumerate(stored, commit.sequence - len(stored) + 1):
        if sequence > after and (not types or type in types):
            yield Event(commit.execution_id, sequence, type, origin, node, _payload(payload, origin), commit.time)


def _payload(stored: msgspec.Raw, origin: Origin) -> str:
    if len(stored) > _MAX_PAYLOAD:
        payload = {"omitted_bytes": len(stored)}
    elif origin.call:
        payload = msgspec.json.decode(stored)
    else:
        return bytes(stored).decode()
    return to_text(payload | {"subpipeline_node": origin.caller} if origin.call else payload)
