"""Leases on tasks, and claims on queued steps, which are the same thing. The rows come and go with commits.

| State | Means | When `free_at` comes |
|---|---|---|
| `parked` | Its key has as many tasks at work as the stage allows. | It is spent: it has waited too long. |
| `ready` | The next holder may take it. | The same. |
| `leased` | One holder has it. | It is ready again, or spent if that was its last lease or it has timed out. |
| `deferred` | Its holder has put it off. | It is ready again, or parked. |
| `spent` | Its node is about to fail. | The scheduler tries that again. |
"""

from collections.abc import Collection, Sequence
from functools import cache
from operator import attrgetter, itemgetter
from typing import NamedTuple
from uuid import UUID

from msgspec import Struct

from waypost.store.database import Database, Queryable, one
from waypost.store.gauges import written_queue
from waypost.store.heads import Heads, QueueKey

_LOG_CHARACTERS = 20_000
_LIMITS_LOCK = 0x576178
IS_HELD = "state = 'leased' and free_at > now()"
# `user_id + 0` keeps the planner off the indexes that begin with the user.
_TASK = "execution_id = $1 and user_id + 0 = $2 and lease = $3 and id = $4 and kind = 'task'"
_CLAIM = "execution_id = $1 and user_id + 0 = $2 and lease = $3 and kind <> 'task'"
_WAITING_AGAIN = "now() + make_interval(secs => wait_seconds)"
# What one holder has uploaded or fetched must not count for the next.
_FORGET_HOLDER = """, dropped as (update file_holds set execution_id = null, wait_id = '', expires_at = now()
        where id = any(array(select hold.id from ended, lateral (select id from file_holds
            where execution_id = ended.execution_id and wait_id = ended.id offset 0) hold))),
    unserved as (delete from deliveries where ctid = any(array(select
        (select ctid from deliveries where execution_id = ended.execution_id and step_id = ended.id) from ended)))"""


def logged(event: str, holder: str = "holder", log: str = "log") -> str:
    """SQL for a row's log with one more line. A very long log loses its oldest lines."""
    line = f"{event} || ' ' || round(extract(epoch from now()), 3) || ' ' || {holder} || chr(10)"
    return f"right({log} || coalesce({line}, ''), {_LOG_CHARACTERS})"


class LogLine(NamedTuple):
    event: str
    """`taken`, `lost`, `released` or `deferred`."""
    at: float
    holder: str


def read_log(log: str | None) -> list[LogLine]:
    lines = (log or "").split("\n")[len(log or "") >= _LOG_CHARACTERS : -1]
    return [LogLine(event, float(at), holder) for event, at, holder in (line.split(" ", 2) for line in lines)]


class Pool(NamedTuple):
    """The rows that a caller may be given."""

    user_id: int
    is_task: bool
    queues: tuple[str, ...]
    workflows: tuple[str, ...]
    """Empty for any."""

    def queue_keys(self) -> list[QueueKey]:
        return [QueueKey(*self[:2], name, workflow) for name in self.queues for workflow in self.workflows or ("",)]


class Bid(Struct, frozen=True):
    pool: Pool
    token: str
    key_id: UUID
    holder: str
    seconds: float | None
    """None takes the stage's."""
    count: int
    """How many it takes at most. They share the token, so a bid for claims takes one."""


class Leased(NamedTuple):
    execution_id: UUID
    id: str
    queue: str
    body: bytes
    """JSON of the node's id and a task's arguments, or a step's queue as its workflow writes it."""
    delivery: int
    lease_seconds: float
    timeout_seconds: float
    attempt: int
    workflow: str
    labels: list[str]
    nonce: int
    """The execution's, at that instant."""
    traceparent: str | None


class Spent(NamedTuple):
    execution_id: UUID
    id: str
    user_id: int
    is_task: bool
    timed_out: bool
    losses: int
    was_leased: bool
    """If not, it waited too long to be."""


class LimitKey(NamedTuple):
    user_id: int
    stage: str
    key: bytes


def _ready(is_narrowed: bool) -> str:
    """SQL for the ready rows in the range `r` of a queue, best first. The two indexes spell the rank differently, so
    that the planner can use only the one that is meant."""
    rank, workflow = ("(0 - priority::int8)", "and workflow = r.workflow") if is_narrowed else ("(-priority::int8)", "")
    return f"""from waits where user_id = r.user_id and (kind = 'task') = r.is_task and queue = r.queue {workflow}
        and state = 'ready' and not frozen and ({rank}, opened_at) >= (r.rank, r.since) and {rank} < r.next_rank
        order by {rank}, opened_at"""


_RANGES = """unnest($1::int8[], $2::bool[], $3::text[], $4::text[], $5::int8[], $6::timestamptz[], $7::int8[])
    r(user_id, is_task, queue, workflow, rank, since, next_rank)"""


def _ranges(heads: Heads, keys: Collection[QueueKey]) -> list[tuple[object, ...]]:
    return list(zip(*((*key, *it) for key in keys for it in heads.ranges(key)), strict=True))


@cache
def _take(is_narrowed: bool) -> str:
    # `ctid = any(array(…))` finds the rows by their addresses. Given only the join, the planner may read the table.
    return f"""with picked as (select address, row_number() over () as number from (
        select best.address from {_RANGES}, lateral (select ctid as address, priority, opened_at
            {_ready(is_narrowed)} limit cardinality($8::text[]) for update skip locked) best
        order by priority desc, opened_at limit cardinality($8)) first)
    update waits w set state = 'leased', lease = $8[number], holder_key = ($9::uuid[])[number],
        holder = ($10::text[])[number], deliveries = deliveries + 1, log = {logged("'taken'", "$10[number]")},
        lease_seconds = coalesce(($11::float8[])[number], lease_seconds),
        free_at = now() + make_interval(secs => least(coalesce($11[number], lease_seconds), timeout_seconds)),
        deadline = now() + make_interval(secs => timeout_seconds)
    from picked where w.ctid = any(array(select address from picked)) and w.ctid = picked.address
    returning number, priority, case when $12 then opened_at end, execution_id, id, queue, body, deliveries,
        lease_seconds, timeout_seconds, attempt, workflow,
        (select (labels, nonce, traceparent) from executions e where e.id between execution_id and execution_id
            order by e.id desc limit 1)"""  # Backwards, the row's newest version comes before those a dump keeps.


async def take(database: Database, heads: Heads, db: Queryable, bids: Sequence[Bid]) -> list[list[Leased]]:
    """For each bid, the rows with the highest priority and then the oldest. Bids for one pool share a statement."""
    pools: dict[Pool, list[Bid]] = {}
    for bid in bids:
        pools.setdefault(bid.pool, []).extend([bid] * bid.count)
    taken: dict[str, list[Leased]] = {bid.token: [] for bid in bids}
    for pool, alike in pools.items():
        keys = pool.queue_keys()
        columns = zip(*map(attrgetter("token", "key_id", "holder", "seconds"), alike), strict=True)
        began, keeps_place = database.now(), database.has_old_snapshot
        rows = await db.fetch(_take(bool(pool.workflows)), *_ranges(heads, keys), *columns, keeps_place)
        for number, _, _, *row, execution in sorted(rows, key=itemgetter(0)):
            taken[alike[number - 1].token].append(Leased(*row, *execution))
        for key in keys if keeps_place else ():
            own = [(-it[1], it[2]) for it in rows if it["queue"] == key.name and key.workflow in ("", it["workflow"])]
            heads.searched(key, began, own, len(rows) < len(alike))
    return [taken[bid.token] for bid in bids]


async def offered(db: Queryable, heads: Heads, keys: Collection[QueueKey], most: int) -> list[tuple[QueueKey, int]]:
    """The queues that have ready rows, each with how many, up to about `most`."""
    found = [(key, 1) for key in keys if heads.needs_whole_search(key)]  # One caller makes it.
    for is_narrowed in (False, True):
        if alike := [it for it in keys if bool(it.workflow) == is_narrowed and not heads.needs_whole_search(it)]:
            query = f"""select r.user_id, r.is_task, r.queue, r.workflow, count(*)
                from {_RANGES}, lateral (select {_ready(is_narrowed)} limit $8) ready group by 1, 2, 3, 4"""
            found += [(QueueKey(*row[:4]), row[4]) for row in await db.fetch(query, *_ranges(heads, alike), most)]
    return found


async def held(db: Queryable, execution_id: UUID, user_id: int, token: str, task_id: str = "") -> str | None:
    """The id of the task that a lease holds, or with no `task_id` of the step that a claim holds."""
    query = f"select id from waits where {_TASK if task_id else _CLAIM} and {IS_HELD}"
    row = await one(db, query, execution_id, user_id, token, *filter(None, [task_id]))
    return row[0] if row else None


async def renew(db: Queryable, execution_id: UUID, user_id: int, token: str, task_id: str = "") -> str | None:
    """As `held`."""
    query = f"""update waits set free_at = least(now() + make_interval(secs => lease_seconds), deadline)
        where {_TASK if task_id else _CLAIM} and {IS_HELD} returning id"""
    row = await one(db, query, execution_id, user_id, token, *filter(None, [task_id]))
    return row[0] if row else None


async def renew_unlocked(db: Queryable, wanted: Sequence[tuple[UUID, int, str, str]]) -> list[str | None]:
    """As `renew`, for many. It passes over a row that is locked, since waiting for several could deadlock."""
    free = f"select ctid as address from waits where {{}} and {IS_HELD} for update skip locked"
    task, claim = (free.format(it.replace("$", "r.p")) for it in (_TASK, _CLAIM))
    rows = await db.fetch(
        f"""with picked as (select number, coalesce((select address from ({task}) task),
                case when p4 = '' then (select address from ({claim}) claim limit 1) end) as address
            from unnest($1::uuid[], $2::int8[], $3::text[], $4::text[]) with ordinality r(p1, p2, p3, p4, number))
        update waits w set free_at = least(now() + make_interval(secs => lease_seconds), deadline) from picked
        where w.ctid = any(array(select address from picked)) and w.ctid = picked.address returning number, id""",
        *zip(*wanted, strict=True),
    )
    found = {row[0]: row[1] for row in rows}
    return [found.get(number) for number in range(1, len(wanted) + 1)]


async def release(db: Queryable, execution_id: UUID, user_id: int, token: str) -> QueueKey | None:
    """Give a claim back. Gives its queue, if it was held."""
    query = f"""with ended as (update waits set state = 'ready', free_at = null, log = {logged("'released'")}
        where {_CLAIM} and {IS_HELD} returning execution_id, id, queue, workflow){_FORGET_HOLDER}
        select queue, workflow from ended"""
    row = await one(db, query, execution_id, user_id, token)
    return QueueKey(user_id, False, *row) if row else None


async def defer(
    db: Queryable, execution_id: UUID, user_id: int, token: str, task_id: str, seconds: float
) -> tuple[bool, LimitKey | None]:
    """Whether the lease was held, and the key that now has room. A repeat is known by the deadline being gone."""
    task = (execution_id, user_id, token, task_id)
    query = f"""with ended as (update waits set state = 'deferred', free_at = now() + make_interval(secs => $5),
            deadline = null, log = {logged("'deferred'")} where {_TASK} and {IS_HELD}
        returning execution_id, id, queue, limit_key){_FORGET_HOLDER} select queue, limit_key from ended"""
    # A statement of its own sees a repeat that committed while the first statement waited for the row.
    repeat = f"select queue, limit_key from waits where {_TASK} and deadline is null and state <> 'spent'"
    row = await one(db, query, *task, seconds) or await one(db, repeat, *task)
    return bool(row), LimitKey(user_id, *row) if row and row[1] else None


async def holder_of(db: Queryable, execution_id: UUID, wait_id: str) -> UUID | None:
    """The key that has the step or the task now."""
    query = f"select holder_key from waits where execution_id = $1 and id = $2 and {IS_HELD}"
    row = await one(db, query, execution_id, wait_id)
    return row[0] if row else None


async def lapse(db: Queryable, limit: int) -> tuple[list[Spent], set[LimitKey], list[tuple[str, str]], bool]:
    """Move on the rows whose time has come. Gives those that are spent, the keys that have a task newly parked, the
    kind and the name under which each lost lease is counted, and whether there may be more."""
    is_last = "losses + 1 >= max_deliveries or coalesce(free_at >= deadline, false)"
    rows = await db.fetch(
        f"""with due as (select ctid as address, state as before,
            case when state = 'leased' and not ({is_last}) or state = 'deferred' and limit_key is null then 'ready'
                when state = 'deferred' then 'parked' else 'spent' end::lease_state as after
            from waits where free_at <= now() and not frozen order by free_at limit $1 for update skip locked),
        moved as (update waits w set state = after, losses = losses + (before = 'leased')::int,
            log = case when before = 'leased' then {logged("'lost'")} else log end,
            lease = case when before in ('ready', 'parked') then null else lease end,
            deadline = case when before = 'leased' and after = 'spent' and free_at < deadline then null
                else deadline end,
            free_at = case when after = 'spent' then now() + interval '2 seconds' else {_WAITING_AGAIN} end
            from due where w.ctid = any(array(select address from due)) and w.ctid = due.address
            returning execution_id, id, user_id, kind = 'task' as is_task, deadline is not null as timed_out, losses,
                lease is not null as was_leased, before, after, queue, limit_key,
                case when kind <> 'task' then body end as step),
        ended as (select * from moved where before = 'leased'){_FORGET_HOLDER} select * from moved""",
        limit,
    )
    parked = {LimitKey(row["user_id"], row["queue"], row["limit_key"]) for row in rows if row["after"] == "parked"}
    ended = [(row["queue"], row["step"]) for row in rows if row["before"] == "leased"]
    lost = [("step", written_queue(step)) if step else ("task", queue) for queue, step in ended]
    return [Spent(*row[:7]) for row in rows if row["after"] == "spent"], parked, lost, len(rows) == limit


async def admit(db: Database, key: LimitKey) -> int:
    """Make ready as many of a key's parked tasks as its limit has room for, and say how many.
    It skips locked rows, because a commit locks them in another order and the two could deadlock."""
    of_key = "user_id = $1 and queue = $2 and limit_key = $3"
    async with db.transaction() as transaction:
        lock = f"select pg_advisory_xact_lock({_LIMITS_LOCK}, hashtext($1::int8 || $2::text || $3::bytea::text))"
        await transaction.fetch(lock, *key)
        # A failed execution may stay frozen for ever, and must not keep a place meanwhile.
        unready = "state = 'ready' or state = 'leased' and free_at <= now()"
        await transaction.fetch(
            f"""with idle as (select ctid as address, state = 'leased' as is_lost from waits
                where {of_key} and state in ('ready', 'leased') and frozen and ({unready}) for update skip locked),
            moved as (update waits w set state = 'parked', free_at = null,
                log = case when is_lost then {logged("'lost'")} else log end
                from idle where w.ctid = any(array(select address from idle)) and w.ctid = idle.address
                returning execution_id, id, is_lost),
            ended as (select * from moved where is_lost){_FORGET_HOLDER} select""",
            *key,
        )
        best = f"from waits where {of_key} and state = 'parked' and not frozen order by priority desc, opened_at"
        admitted = f"select count(*) from waits where {of_key} and state in ('ready', 'leased')"
        rows = await transaction.fetch(
            f"""update waits set state = 'ready' where ctid = any(array(select ctid {best}
                limit greatest((select limit_count {best} limit 1) - ({admitted}), 0) for update skip locked))
                returning 1""",
            *key,
        )
    return len(rows)


async def keys_with_room(db: Queryable) -> list[LimitKey]:
    """The keys that have a parked task and fewer at work than their limit. It skips from key to key in the index."""
    parked = "select user_id, queue, limit_key, limit_count from waits where state = 'parked' and not frozen"
    first = "order by user_id, queue, limit_key, priority desc, opened_at limit 1"
    rows = await db.fetch(
        f"""with recursive keys as (({parked} {first}) union all select next.* from keys k, lateral (
            {parked} and (user_id, queue, limit_key) > (k.user_id, k.queue, k.limit_key) {first}) next)
        select user_id, queue, limit_key from keys k where limit_count > (select count(*) from waits
            where (user_id, queue, limit_key) = (k.user_id, k.queue, k.limit_key) and state in ('ready', 'leased')
                and not (frozen and (state = 'ready' or free_at <= now())))"""
    )
    return [LimitKey(*row) for row in rows]
