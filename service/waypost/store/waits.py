"""Reads the table of open waits."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from msgspec import Struct

from waypost.engine.waits import TRAITS, Awaited
from waypost.store import listing
from waypost.store.database import LAST_ID, Queryable
from waypost.store.labels import to_pairs
from waypost.store.leases import IS_HELD
from waypost.store.listing import Arguments, matching

_MAX_QUEUES, _MAX_HOLDERS = 2000, 20
_FEW_EXECUTIONS = 500
"""Labels that more waiting executions have are met soon enough in the order of age."""
_STEP_KINDS = [kind for kind, traits in TRAITS.items() if traits.awaits not in (Awaited.WORKER, Awaited.TIMER)]


class Listed(NamedTuple):
    execution_id: UUID
    id: str
    opened_at: datetime
    kind: str
    queue: str
    workflow: str
    labels: list[str]
    priority: int
    state: str | None
    holder: str | None
    """While it is held."""
    free_at: datetime | None
    attempt: int
    log: str
    frozen: bool
    node_id: bytes


class Filter(Struct, frozen=True):
    """An empty field matches all."""

    is_task: bool
    kind: str = ""
    queues: Sequence[str] = ()
    workflows: Sequence[str] = ()
    labels: dict[str, str] = {}
    execution_id: UUID | None = None
    holder_key: UUID | None = None


class Queue(NamedTuple):
    name: str
    is_task: bool
    waiting: int
    held: int
    oldest: datetime | None
    """Of those that wait."""
    holders: list[str]


Position = tuple[datetime, UUID, str]


def _in_order(equal: str, column: str, value: str) -> str:
    """SQL for the user's rows that have a value, from the page's beginning on. The column is compared as a range and
    is part of the order, which only the index that has it before `opened_at` can then give."""
    return f"""user_id = $1::int8 and {equal} and {column} <= {value}
        and ({column}, opened_at) >= ({value}, $2::timestamptz) order by {column}, opened_at"""


def _of_kind(is_task: bool) -> str:
    return f"(kind = 'task') = (select {is_task})"  # With a constant, the planner would simplify the expression away.


def _pairs(is_task: bool, queue: str = "") -> str:
    """SQL for the pairs of a queue and a workflow that have rows. It skips from each to the next in the index."""
    first = f"""select queue, workflow from waits where user_id = $1::int8 and {_of_kind(is_task)}
        {queue and f"and queue <= {queue}"} and (queue, workflow) {{}} order by queue, workflow limit 1"""
    start, after = first.format(f">= ({queue or repr('')}, '')"), first.format("> (pairs.queue, pairs.workflow)")
    return f"""(with recursive pairs as (({start}) union all select next.* from pairs, lateral ({after}) next)
        select * from pairs) pair"""


async def _sources(db: Queryable, user_id: int, wanted: Filter, arguments: Arguments) -> tuple[str, str]:
    """The filter that an index can serve best: SQL for some groups `g`, and for the rows of each, oldest first."""
    add, ids, oldest_first = arguments.add, [wanted.execution_id], "order by opened_at"
    if wanted.holder_key:
        holder = add(wanted.holder_key, "uuid")
        return "(select) g", f"holder_key = {holder} and {IS_HELD} and kind <> 'task' {oldest_first}"
    if wanted.labels and not wanted.execution_id:
        own = Arguments([user_id])
        waiting = matching(listing.Filter(labels=wanted.labels, waits_for=-1), LAST_ID, own)
        ids = [row[0] for row in await db.fetch(f"{waiting} limit {_FEW_EXECUTIONS}", *own)]
    if ids != [None] and len(ids) < _FEW_EXECUTIONS:
        return f"unnest({add(ids, 'uuid[]')}) g(execution)", f"execution_id = g.execution {oldest_first}"
    if wanted.is_task or wanted.queues:
        pairs = _pairs(wanted.is_task)
        if wanted.queues:
            queues = add(list(set(wanted.queues)), "text[]")
            pairs = f"unnest({queues}) wanted, lateral {_pairs(wanted.is_task, 'wanted')}"
        if wanted.workflows:
            pairs += f" where pair.workflow = any({add(wanted.workflows, 'text[]')})"
        rows = _in_order(f"{_of_kind(wanted.is_task)} and queue = g.queue", "workflow", "g.workflow")
        return f"(select pair.* from {pairs}) g", rows
    kinds = f"unnest({add([wanted.kind] if wanted.kind else _STEP_KINDS, 'text[]')}) g(kind)"
    if not wanted.workflows:
        return kinds, _in_order("kind <> 'task'", "kind", "g.kind")
    names = f"{kinds}, unnest({add(list(set(wanted.workflows)), 'text[]')}) wanted"
    return names, _in_order("kind <> 'task' and kind = g.kind", "workflow", "wanted")


async def page(db: Queryable, user_id: int, wanted: Filter, after: Position, limit: int) -> list[Listed]:
    """Oldest first. The steps of a frozen frame are not open, so they are left out."""
    arguments = Arguments([user_id, *after, limit])
    labels = "(select labels from executions e where e.id = execution_id)"
    conditions = arguments.conditions(
        ("kind = {}", wanted.kind, "text"),
        ("queue = any({})", wanted.queues, "text[]"),
        ("workflow = any({})", wanted.workflows, "text[]"),
        (labels + " @> {}", to_pairs(wanted.labels), "text[]"),
        ("execution_id = {}", wanted.execution_id, "uuid"),
    )
    groups, rows = await _sources(db, user_id, wanted, arguments)
    # Wrapped so, the rest counts as one condition that half of the rows meet. The planner would otherwise expect no
    # more than a row, and take sorting to be free.
    rows = f"""case when user_id = $1::int8 and (kind = 'task') = {wanted.is_task} {conditions}
        and (kind = 'task' or not frozen) and (opened_at, execution_id, id) > ($2::timestamptz, $3, $4)
        then true end and {rows}"""
    found = await db.fetch(
        f"""select execution_id, id, opened_at, kind, queue, workflow, {labels}, priority, state::text,
            case when {IS_HELD} then holder end, free_at, attempt, log, frozen, node
        from (select own.* from {groups}, lateral (select * from waits where {rows}
            fetch first ($5::int8) rows with ties) own
            order by own.opened_at, own.execution_id, own.id limit $5) page order by opened_at, execution_id, id""",
        *arguments,
    )
    return [Listed(*row) for row in found]


async def queues(db: Queryable, user_id: int) -> list[Queue]:
    rows = await db.fetch(
        f"""select queue, kind = 'task', count(*) filter (where not is_held), count(*) filter (where is_held),
            min(opened_at) filter (where not is_held),
            coalesce((array_agg(distinct holder) filter (where is_held and holder is not null))[:{_MAX_HOLDERS}],
                '{{}}')
        from (select *, {IS_HELD} as is_held from waits where user_id = $1 and state is not null and not frozen) open
        group by 1, 2 order by 2, 1 limit {_MAX_QUEUES}""",
        user_id,
    )
    return [Queue(*row) for row in rows]


async def claimed_by(db: Queryable, execution_id: UUID, key_id: UUID) -> dict[str, str]:
    """The steps that a key holds in an execution, each with its branch."""
    query = f"""select id, branch from waits
        where execution_id = $1 and holder_key = $2 and kind <> 'task' and {IS_HELD} order by opened_at"""
    return {row[0]: row[1].decode() for row in await db.fetch(query, execution_id, key_id)}


async def locks(db: Queryable, user_id: int, execution_id: UUID, queues: Sequence[str]) -> list[str]:
    """The ids of an execution's open locks: those of these queues, or with none given, all."""
    query = """select id from waits where execution_id = $1 and user_id + 0 = $2 and kind || '' = 'lock'
        and (cardinality($3::text[]) = 0 or queue = any($3))"""  # `+ 0` and `||` keep the planner on the primary key.
    return [row[0] for row in await db.fetch(query, execution_id, user_id, queues)]


async def details(db: Queryable, user_id: int, execution_id: UUID, ids: Sequence[str]) -> dict[str, tuple[bytes, str]]:
    """The body and the log of each that has a row."""
    query = """select id, body, log from unnest($2::text[]) wanted, lateral (
        select * from waits where execution_id = $1 and id = wanted and user_id + 0 = $3 offset 0) found"""
    return {row[0]: (row[1], row[2]) for row in await db.fetch(query, execution_id, ids, user_id)} if ids else {}
