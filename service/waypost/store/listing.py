"""Lists executions, newest first, at a cost that follows what is found and not what is stored.

Each filter has an index that ends in the execution's id. The search asks them in turn for their highest id that is no
higher than the last answer. When a whole round gives the same id, that execution matches all of them. So the rarest
filter sets the pace, whichever it is.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple
from uuid import UUID

from msgspec import Struct

from waypost.engine.waits import AWAITED_BITS
from waypost.languages.values import MIB
from waypost.store.database import FIRST_ID, Queryable
from waypost.store.executions import ROW, ExecutionRow, read_row
from waypost.store.labels import to_pairs

_LISTED_BYTES = 4 * MIB
_ID_SECONDS = 5
"""An id begins with a time, and `created_at` is kept within so many seconds of it. So a time bounds the ids."""
_ALL_WAITS = range(1, sum(AWAITED_BITS.values()) + 1)


class Filter(Struct, frozen=True):
    """An empty field matches all."""

    status: str = ""
    workflow: str = ""
    labels: dict[str, str] = {}
    version: int = 0
    waits_for: int = 0
    """One of the bits of the column."""
    error_name: str = ""
    created_after: datetime | None = None
    created_before: datetime | None = None
    updated_before: datetime | None = None
    within: Sequence[str] = ()
    """The workflows that the caller may see."""
    key: str = ""
    key_prefix: str = ""


class _Index(NamedTuple):
    column: str
    """The one before the id."""
    values: str
    """An array. The column must equal one of them."""
    rows: str = "executions where user_id = $1::int8"
    id: str = "id"

    def highest(self, bound: str) -> str:
        """The column is compared as a range and is part of the order, which only this index can then give."""
        column, values, rows, id = self
        return f"""select found.id from unnest({values}) value, lateral (select {id} as id from {rows}
            and {column} >= value and ({column}, {id}) <= (value, {bound}) and not (walk.is_match and {id} = walk.id)
            order by {column} desc, {id} desc limit 1) found order by 1 desc limit 1"""


class Arguments(list[Any]):
    def add(self, value: Any, type: str) -> str:
        self.append(value)
        return f"${len(self)}::{type}"

    def conditions(self, *filters: tuple[str, Any, str]) -> str:
        """SQL that continues a `where`. A filter is a condition, a value and its type. An empty one is left out."""
        return " ".join(f"and {text.format(self.add(value, type))}" for text, value, type in filters if value)


def _indexes(wanted: Filter, arguments: Arguments) -> list[_Index]:
    add, indexes, own = arguments.add, [], "where user_id = $1::int8"
    for pair in to_pairs(wanted.labels):
        indexes.append(_Index("label", add([pair], "text[]"), f"execution_labels {own}", "execution_id"))
    if wanted.error_name:
        digests = f"array[md5({add(wanted.error_name.encode(), 'bytea')})]"
        indexes.append(_Index("md5(error_name)", digests, f"executions {own} and error_name is not null"))
    for status in filter(None, (wanted.status, wanted.error_name and "failed")):
        indexes.append(_Index("status", add([status], "text[]::execution_status[]")))
    if wanted.waits_for:
        sets = add([it for it in _ALL_WAITS if it & wanted.waits_for], "int2[]")
        indexes.append(_Index("waits_for", sets, f"executions {own} and waits_for <> 0"))
    for names in filter(None, (wanted.workflow and [wanted.workflow], wanted.within)):
        indexes.append(_Index("workflow", add(names, "text[]")))
    if wanted.version:
        named = f"and name = {add(wanted.workflow, 'text')}" if wanted.workflow else ""
        ids = f"array(select id from versions {own} {named} and version = {add(wanted.version, 'int4')})"
        indexes.append(_Index("version_id", ids, "executions where true"))
    return indexes or [_Index("user_id", "array[$1::int8]", "executions where true")]


def _id_at(moment: datetime, seconds: float) -> UUID:
    return UUID(int=max(int((moment.timestamp() + seconds) * 1000), 0) << 80)


def matching(wanted: Filter, before: UUID, arguments: Arguments) -> str:
    """SQL for the ids that the indexes give, highest first. `$1` is the user."""
    if wanted.key:
        names = f"workflow = {arguments.add(wanted.workflow, 'text')} and key = {arguments.add(wanted.key, 'text')}"
        only = f"(select id from executions where user_id = $1::int8 and {names})"
        first, lowest = f"{only}, false where {only} < {arguments.add(before, 'uuid')}", only
    else:
        for moment in filter(None, (wanted.created_before, wanted.updated_before)):
            before = min(before, _id_at(moment, _ID_SECONDS + 1))
        first = f"{arguments.add(before, 'uuid')}, true"  # As if it had matched, which leaves it out.
        after = _id_at(wanted.created_after, -_ID_SECONDS - 1) if wanted.created_after else FIRST_ID
        lowest = arguments.add(after, "uuid")
    steps, last = "", "walk"
    for number, index in enumerate(_indexes(wanted, arguments)):
        steps, last = f"{steps}, lateral ({index.highest(f'{last}.id')}) step{number}", f"step{number}"
    return f"""with recursive walk(id, is_match) as (select {first} union all
        select {last}.id, {last}.id = step0.id from walk{steps} where {last}.id >= {lowest})
        select id from (select * from walk offset 1) walk where is_match"""


async def page(db: Queryable, user_id: int, wanted: Filter, before: UUID, limit: int) -> list[ExecutionRow]:
    arguments = Arguments([user_id, limit])
    ids = matching(wanted, before, arguments)
    conditions = arguments.conditions(
        ("created_at >= {}", wanted.created_after, "timestamptz"),
        ("created_at < {}", wanted.created_before, "timestamptz"),
        ("updated_at < {}", wanted.updated_before, "timestamptz"),
        ("starts_with(key, {})", wanted.key_prefix, "text"),
    )
    query = f"""{ROW}, case when sum(octet_length(state)) over earlier - octet_length(state) < {_LISTED_BYTES}
        then state end from (select e.* from ({ids}) found, lateral (select * from executions
            where id = found.id and user_id + 0 = $1::int8 {conditions} offset 0) e limit $2) e
        window earlier as (order by id desc rows unbounded preceding) order by id desc"""
    return [read_row(row) for row in await db.fetch(query, *arguments)]
