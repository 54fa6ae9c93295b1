"""The commit of a step: one statement that compares the revision, writes what changed and appends a journal row.
Steps of different executions share a statement. It has only the clauses that they need."""

import asyncio
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import nullcontext
from functools import cache
from itertools import count
from typing import Any
from uuid import UUID

from msgspec import Struct
from msgspec.structs import astuple

from waypost.engine.items import NO_ITEM, FrameIndex
from waypost.engine.notebook import Notebook
from waypost.engine.records import Entry
from waypost.engine.storage import Changes
from waypost.engine.waits import Fence, Terms, Wait
from waypost.languages.values import KIB, encode
from waypost.store import epochs, notes, projects, schema
from waypost.store.connections import Batcher
from waypost.store.database import Conflict, Database, Queryable
from waypost.store.grants import Grant
from waypost.store.labels import to_pairs
from waypost.store.leases import IS_HELD, Bid, logged
from waypost.store.requests import Request

_NO_TERMS = (None,) * len(Terms._fields)
_NOBODY = (None,) * 4
_FRAME = ("body", *FrameIndex._fields)
_SHARED_BYTES = 64 * KIB
"""A larger write goes alone, so that it does not hold up the small ones."""


class Identity(Struct, frozen=True):
    """What never changes about an execution."""

    id: UUID
    user_id: int
    workflow: str
    labels: dict[str, str]
    project_id: UUID | None
    key: str = ""
    traceparent: str = ""


class Write(Struct):
    identity: Identity
    base_nonce: int
    """0 for a new execution."""
    nonce: int
    version_id: int
    status: str
    due: float | None
    note: str
    has_frames: bool
    changes: Changes
    waits_for: int = 0
    error_name: bytes | None = None
    actor: str | None = None
    grants: Sequence[Grant] = ()
    request: Request | None = None
    notebook: Notebook | None = None
    project_revision: int = 0
    own_due: float | None = None
    """When this replica should move it on. `due` leaves it time to, before another does."""
    node_visits: int = 0
    priority: int = 0
    fences: Sequence[Fence] = ()
    claimed_step: str = ""
    """The new step that the fence's claim passes on to."""
    limit_keys: Collection[tuple[str, bytes]] = ()
    """The stages and keys whose tasks it opens or closes."""
    is_version_guessed: bool = False
    """A new execution is stored only if its version is still the workflow's current one."""
    closed: Sequence[tuple[Wait, str, Entry]] = ()
    """The steps and tasks that it closes, each with its branch."""
    spent: Mapping[str, float] = {}
    """What it adds to the execution's meters."""
    stops: bool = False
    """It ends the execution, or makes it fail."""
    bid: Bid | None = None
    handed: Collection[str] = ()
    """The tasks that open already leased to the bid, unless it has others to take first."""
    was_handed: bool = False
    """The commit sets it."""


class _Clause(Struct, frozen=True, eq=False):
    """Rows that are passed as arrays, and the statement that stores them, in which they are `{rows}`."""

    columns: str
    statement: str
    rows: Callable[[Write], Iterable[tuple[Any, ...]]]


def _execution(write: Write) -> tuple[Any, ...]:
    changes = write.changes
    entry = changes.history[0] if changes.history else None
    return (
        write.identity.id,
        write.base_nonce,
        changes.sequence,
        write.nonce,
        write.version_id,
        write.status,
        write.due,
        write.note.encode() if write.note else None,
        write.has_frames or None,
        write.waits_for,
        write.error_name,
        changes.top,
        changes.events,
        _array_text(changes.frames) if changes.frames else None,
        write.actor,
        entry and entry.key,
        (entry and entry.branch) or None,
        entry and entry.body,
    )


def _array_text(numbers: Iterable[int]) -> str:
    """Postgres has no arrays of arrays that differ in length, so such an element is passed as text."""
    return f"{{{','.join(map(str, numbers))}}}"


def _opened_waits(write: Write) -> Iterable[tuple[Any, ...]]:
    changes, bid = write.changes, write.bid
    for id, it in changes.opened_waits.items():
        state = None if it.terms is None else "parked" if it.terms.limit_key else "ready"
        carried_from = write.fences[0].wait.id if id == write.claimed_step else None
        taker = (
            (bid.token, bid.key_id, bid.holder, " ".join(bid.pool.queues)) if bid and id in write.handed else _NOBODY
        )
        names = (it.kind, it.queue, write.identity.workflow, it.node.encode(), it.branch.encode())
        body = encode((it.node, it.arguments or it.written_queue))
        row = (*names, body, write.priority, it.attempt, changes.frozen_waits.get(id, False))
        yield write.nonce, id, *row, state, *(it.terms or _NO_TERMS), carried_from, *taker


def _new_execution(write: Write) -> Iterable[tuple[Any, ...]]:
    it = write.identity
    labels = encode(to_pairs(it.labels)).decode()
    rest = (it.key or None, it.traceparent or None, write.is_version_guessed)
    return [(*_execution(write), it.user_id, it.workflow, it.project_id, labels, *rest)]


_COLUMNS = (
    "id uuid, base_nonce int8, sequence int8, nonce int8, version_id int8, status text, due float8, note bytea, "
    "has_frames bool, waits_for int2, error_name bytea, state bytea, events bytea, touched text, actor text, "
    "key int8, branch bytea, entry bytea"
)
NEXT_POSITION = f"""(select epoch_base + pg_current_xact_id()::text::int8 from installation
    where {epochs.IS_LIVE} and {schema.OLDEST_FORMAT} <= {schema.FORMAT})"""
"""Null, which fails the commit, from the instant of a restore or an upgrade until the health check has seen it."""
_JOURNAL = f""", journaled as (
    insert into journal (execution_id, sequence, nonce, user_id, position, frames, events, actor)
    select id, sequence, nonce, moved.user_id, {NEXT_POSITION}, touched::int8[], events, actor from moved
    ), recorded as (
    insert into history select id, key, coalesce(branch, ''), entry from moved where key is not null)"""
"""A commit's first row of history travels with the execution's row, so an ordinary step needs no further clause."""

# A row that someone else has locked counts as a lost race: waiting for it would stall the rest of the batch.
# Only a select can skip a locked row, hence the lateral subquery.
_UPDATE = _Clause(
    _COLUMNS,
    """moved as (
    update executions e set sequence = r.sequence, nonce = r.nonce, version_id = r.version_id,
        status = r.status::execution_status, due_at = to_timestamp(r.due),
        note = coalesce(r.note, ''), has_frames = r.has_frames is true,
        waits_for = r.waits_for, error_name = r.error_name,
        state = r.state, updated_at = now()
    from {rows}, lateral (select id from executions where id = r.id and nonce = r.base_nonce
                          for no key update skip locked) locked
    where e.id = locked.id
    returning e.id, e.user_id, r.sequence, r.nonce, r.touched, r.events, r.actor, r.key, r.branch, r.entry)"""
    + _JOURNAL,
    lambda write: [_execution(write)],
)
# Locking the wait's row keeps anyone from taking it between this check and the commit. No id or token has a dot.
_FENCED_UPDATE = _Clause(
    f"{_COLUMNS}, fenced text, tokens text",
    _UPDATE.statement.replace(
        "where e.id = locked.id",
        f"""where e.id = locked.id and not exists (
        select from unnest(string_to_array(r.fenced, '.'), string_to_array(r.tokens, '.')) fence(id, token)
        where not exists (select from waits w where w.execution_id = r.id and w.id = fence.id
            and coalesce(case when {IS_HELD} then lease end, '') = coalesce(fence.token, '')
            for update skip locked))""".replace("state =", "w.state ="),
    ),
    lambda write: [
        (*_execution(write), ".".join(it.wait.id for it in write.fences), ".".join(it.token for it in write.fences))
    ],
)
_INSERT = _Clause(
    f"{_COLUMNS}, user_id int8, workflow text, project_id uuid, labels text, business_key text, "
    "traceparent text, is_guessed bool",
    """moved as (select *, array(select json_array_elements_text(labels::json)) as pairs from {rows}
    where not is_guessed or version_id = (
        select version_id from workflows w where w.user_id = r.user_id and name = r.workflow and not deleted)),
    inserted as (
    insert into executions (id, user_id, sequence, nonce, version_id, due_at, project_id, has_frames, waits_for,
                            error_name, status, workflow, labels, note, state, key, traceparent, created_at)
    select id, user_id, sequence, nonce, version_id, to_timestamp(due), project_id, has_frames is true, waits_for,
           error_name, status::execution_status, workflow, pairs, coalesce(note, ''), state, business_key, traceparent,
           near_id(id, now())
    from moved), labelled as (
    insert into execution_labels select user_id, unnest(pairs), id from moved)"""
    + _JOURNAL,
    _new_execution,
)

# Rows name their write by its nonce: a call that gave up and its repeat may both be in one statement.
# A delete looks each row up by its key in a subquery, and removes it by its address. Given a join, the planner may
# instead read all the rows of the execution. A row of `waits` may move meanwhile, as its lease changes, so it is
# found by a join after all, and `offset 0` gives the join both parts of the key at once.
_EXTRAS = (
    _Clause(
        "nonce int8, key int8, branch bytea, body bytea",
        "more_recorded as (insert into history select id, r.key, r.branch, body from {rows} join moved using (nonce))",
        lambda write: [(write.nonce, *astuple(row)) for row in write.changes.history[1:]],
    ),
    _Clause(
        "nonce int8, frame int8, body bytea, item int8, is_idle bool, item_branch bytea, step_key int8, awaited int2, "
        "step_order bytea, due float8",
        f"""frames_written as (insert into frames select id, frame, {", ".join(f"r.{it}" for it in _FRAME)}
        from {{rows}} join moved using (nonce) on conflict (execution_id, id) do update
        set {", ".join(f"{it} = excluded.{it}" for it in _FRAME)})""",
        lambda write: [
            (write.nonce, id, body, *write.changes.indexes.get(id, NO_ITEM))
            for id, body in write.changes.frames.items()
            if body
        ],
    ),
    _Clause(
        "nonce int8, frame int8",
        """frames_removed as (delete from frames where ctid = any(array(
        select (select ctid from frames where execution_id = moved.id and frames.id = r.frame)
        from {rows} join moved using (nonce))))""",
        lambda write: [(write.nonce, id) for id, body in write.changes.frames.items() if not body],
    ),
    _Clause(
        "nonce int8, key int8, body bytea",
        "pages_written as (insert into pages select id, r.key, body from {rows} join moved using (nonce))",
        lambda write: [(write.nonce, key, body) for key, body in write.changes.pages.items() if body],
    ),
    _Clause(
        "nonce int8, key int8",
        """pages_removed as (delete from pages where ctid = any(array(
        select (select ctid from pages where execution_id = moved.id and pages.key = r.key)
        from {rows} join moved using (nonce))))""",
        lambda write: [(write.nonce, key) for key, body in write.changes.pages.items() if not body],
    ),
    _Clause(
        "nonce int8, visit int8, outer_id int8, inner_ids text, frame bytea, leaves bytea",
        """visits_ended as (insert into visits select id, visit, outer_id, inner_ids::int8[], frame, leaves
        from {rows} join moved using (nonce) on conflict (execution_id, id) do update
        set inner_ids = excluded.inner_ids, frame = excluded.frame, leaves = excluded.leaves)""",
        lambda write: [
            (write.nonce, id, it.outer, _array_text(it.inner), it.frame, it.leaves)
            for id, it in write.changes.visits.items()
        ],
    ),
    _Clause(
        "nonce int8, token_hash bytea, step text, revision int4, workflow text, seconds float8, delivery text",
        """granted as (insert into grants select id, token_hash, moved.user_id, step, revision, r.workflow,
        now() + make_interval(secs => seconds), delivery from {rows} join moved using (nonce))""",
        lambda write: [(write.nonce, *grant[:-1]) for grant in write.grants],
    ),
    _Clause(
        "nonce int8, wait text, kind text, queue text, workflow text, node bytea, branch bytea, body bytea, "
        "priority int4, attempt int4, frozen bool, state text, most int4, lease float8, timeout float8, "
        "patience float8, limit_key bytea, limit_count int4, carried_from text, token text, taker_key uuid, "
        "taker text, stages text",
        f"""waits_opened as (insert into waits (execution_id, id, user_id, kind, queue, workflow, node, branch, body,
        priority, attempt, frozen, max_deliveries, timeout_seconds, wait_seconds, limit_key, limit_count, opened_at,
        state, lease_seconds, lease, holder_key, holder, deliveries, log, free_at, deadline)
        select moved.id, wait, moved.user_id, r.kind, r.queue, r.workflow, r.node, r.branch, r.body, r.priority,
        r.attempt, r.frozen, most, timeout, patience, r.limit_key, r.limit_count, clock_timestamp(),
        coalesce(claim.state, r.state::lease_state), coalesce(claim.lease_seconds, r.lease), claim.lease, holder_key,
        holder, (claim.state is not null)::int, {logged("'taken'", log="''")},
        now() + make_interval(secs => case when claim.state is null then patience
            else least(coalesce(claim.lease_seconds, r.lease), timeout) end),
        case when claim.state is not null then now() + make_interval(secs => timeout) end
        from {{rows}} join moved using (nonce) left join lateral (
            select state, lease_seconds, lease, holder_key, holder from waits
            where carried_from is not null and execution_id = moved.id and id = carried_from
            union all select 'leased', null, token, taker_key, taker where token is not null and not exists (
                select from unnest(string_to_array(stages, ' ')) stage, lateral (select from waits
                    where user_id = moved.user_id and (kind = 'task') = (r.kind = 'task') and queue = stage
                        and state = 'ready' and not frozen and -priority::int8 <= -r.priority::int8
                    order by -priority::int8, opened_at limit 1) ahead)
            offset 0) claim on true returning lease)""",
        _opened_waits,
    ),
    _Clause(
        "nonce int8, wait text",
        """waits_closed as (delete from waits w using (select id, wait from {rows} join moved using (nonce) offset 0) r
        where w.execution_id = r.id and w.id = r.wait)""",
        lambda write: [(write.nonce, id) for id in write.changes.closed_waits],
    ),
    _Clause(
        "nonce int8, wait text, frozen bool",
        """waits_frozen as (update waits w set frozen = r.frozen, free_at = case when w.state in ('ready', 'parked')
        then now() + make_interval(secs => wait_seconds) else free_at end
        from (select id, wait, r.frozen from {rows} join moved using (nonce) offset 0) r
        where w.execution_id = r.id and w.id = r.wait)""",
        lambda write: [(write.nonce, *change) for change in write.changes.frozen_waits.items()],
    ),
    # Every clause sees the tables as they were before the statement, so a wait's row is still there to be read.
    _Clause(
        "nonce int8, key int8, branch bytea, body bytea, wait text, task bytea",
        """tasks_recorded as (insert into history select id, r.key, r.branch, body,
        coalesce(r.task, listed.task), log from {rows} join moved using (nonce) left join lateral (
            select case when kind = 'task' then body end as task, log from waits w
            where w.execution_id = moved.id and w.id = r.wait offset 0) listed on true)""",
        lambda write: [
            (write.nonce, *astuple(row), id, write.changes.unlisted_tasks.get(id))
            for id, row in write.changes.listed_history.items()
        ],
    ),
    _Clause(
        "nonce int8, set_id uuid",
        """files_held as (insert into file_holds (set_id, user_id, execution_id)
        select set_id, moved.user_id, id from {rows} join moved using (nonce))""",
        lambda write: [(write.nonce, set_id) for set_id in write.changes.new_files],
    ),
    _Clause(
        "nonce int8, name text, number int8, payload bytea, received_at float8",
        """signal_kept as (insert into signals select id, name, number, payload, received_at
        from {rows} join moved using (nonce))""",
        lambda write: (
            [(write.nonce, it.name, it.sequence, it.body, it.received_at)] if (it := write.changes.kept_signal) else []
        ),
    ),
    _Clause(
        "nonce int8, name text, number int8",
        """signals_taken as (delete from signals where ctid = any(array(
        select (select ctid from signals s where (execution_id, s.name, s.sequence) = (moved.id, r.name, number))
        from {rows} join moved using (nonce))))""",
        lambda write: [(write.nonce, it.name, it.sequence) for it in write.changes.taken_signals],
    ),
    _Clause(
        "nonce int8, request text, request_digest bytea",
        """requested as (insert into requests select moved.user_id, request, request_digest, uuid_send(id), id
        from {rows} join moved using (nonce))""",
        lambda write: [(write.nonce, write.request.id, write.request.digest)] if write.request else [],
    ),
)


@cache
def _statement(clauses: tuple[tuple[_Clause, bool], ...], has_bids: bool) -> str:
    """Each clause comes with whether its row is passed as plain values, which is cheaper than arrays of one."""
    numbers, texts = count(1), []
    for clause, is_scalar in clauses:
        # In a select list, unnest streams. In a from clause, each array would first be copied to a store of its own.
        form = "${}::{} as {}" if is_scalar else "unnest(${}::{}[]) as {}"
        columns = (column.split() for column in clause.columns.split(", "))
        values = ", ".join(form.format(next(numbers), type, name) for name, type in columns)
        texts.append(clause.statement.format(rows=f"(select {values}) r"))
    leases = " union all select null, lease from waits_opened where lease is not null" if has_bids else ""
    return f"with {', '.join(texts)} select nonce, null from moved{leases}"


def _arrays(rows: Sequence[tuple[Any, ...]]) -> list[tuple[Any, ...] | None]:
    """A column of nulls is passed as no array, which costs nothing to encode. Postgres pads it with nulls."""
    return [None if it[0] is None and it.count(None) == len(it) else it for it in zip(*rows, strict=True)]


async def _store(db: Queryable, writes: Sequence[Write]) -> list[Conflict | None]:
    main = _FENCED_UPDATE if any(write.fences for write in writes) else _UPDATE if writes[0].base_nonce else _INSERT
    busy = [write for write in writes if write.grants or write.request or not write.changes.is_plain]
    clauses, arguments = [], list[Any]()
    for clause in (main, *_EXTRAS) if busy else (main,):
        if rows := [row for write in (writes if clause is main else busy) for row in clause.rows(write)]:
            is_scalar = len(rows) == len(writes) == 1  # In a batch it would make too many different statements.
            clauses.append((clause, is_scalar))
            arguments += rows[0] if is_scalar else _arrays(rows)
    bidding = [write for write in busy if write.handed]
    stored = {row[0] or row[1] for row in await db.fetch(_statement(tuple(clauses), bool(bidding)), *arguments)}
    for write in bidding:
        write.was_handed = bool(write.bid and write.bid.token in stored)
    return [None if write.nonce in stored else Conflict() for write in writes]


class Committer:
    """A commit goes on if its caller gives up, and `announce` hears of it all the same."""

    def __init__(self, db: Database, announce: Callable[[Sequence[Write]], None]) -> None:
        self._db, self._announce = db, announce
        self._shared = Batcher[Write, None](db, self._commit_together)
        self._starts = Batcher[Write, None](db, self._commit_together)
        self._alone: set[asyncio.Task[None]] = set()

    def commit(self, write: Write) -> asyncio.Future[None]:
        """It fails with Conflict if the execution, or the notes or the project that it read, changed meanwhile."""
        checks = write.notebook or write.project_revision
        if not checks and write.changes.size <= _SHARED_BYTES:
            return (self._shared if write.base_nonce else self._starts).submit(write)
        task = asyncio.create_task(self._commit_alone(write))
        self._alone.add(task)
        task.add_done_callback(self._forget)
        return asyncio.shield(task)

    async def close(self) -> None:
        await self._shared.close()
        await self._starts.close()
        for task in self._alone:
            task.cancel()

    def _forget(self, task: asyncio.Task[None]) -> None:
        self._alone.remove(task)
        if not task.cancelled():
            task.exception()  # Its caller may have left, and a lost race is then of no interest.

    async def _commit_together(self, db: Queryable, writes: Sequence[Write]) -> list[Conflict | None]:
        conflicts = await _store(db, writes)
        self._announce([write for write, conflict in zip(writes, conflicts, strict=True) if conflict is None])
        return conflicts

    async def _commit_alone(self, write: Write) -> None:
        identity, checks = write.identity, write.notebook or write.project_revision
        async with self._db.transaction() if checks else nullcontext(self._db) as db:
            if identity.project_id and write.project_revision:
                await projects.hold(db, identity.project_id, write.project_revision)
            if write.notebook:
                await notes.store(db, identity.user_id, write.notebook)
            if conflict := (await _store(db, [write]))[0]:
                raise conflict
        self._announce([write])
