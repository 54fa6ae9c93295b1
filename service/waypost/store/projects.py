"""Projects. Whatever changes one locks its row first, so starts, conversions and confirmations cannot interleave."""

from datetime import datetime
from uuid import UUID

from msgspec import Struct, structs

from waypost.store.database import Conflict, Queryable, one

_FOLDERS_LOCK = 0x57617971


class ProjectRow(Struct, frozen=True):
    id: UUID
    user_id: int
    name: str
    folder_name: str
    """Its folder under the managed root."""
    mode: str
    workspace_path: str | None
    created_at: datetime
    workspace_verified_at: datetime | None = None
    revision: int = 1
    image: str = ""
    container_state: str | None = None
    container_image: str = ""
    container_reason: str = ""
    failure_reason: str = ""
    failure_message: str = ""


_COLUMNS = ", ".join(ProjectRow.__struct_fields__)
_VALUES = ", ".join(f"${number}" for number in range(1, len(ProjectRow.__struct_fields__) + 1))


async def get(db: Queryable, user_id: int, id: UUID, *, lock: bool = False) -> ProjectRow | None:
    query = f"select {_COLUMNS} from projects where id = $1 and user_id = $2{' for update' if lock else ''}"
    row = await one(db, query, id, user_id)
    return ProjectRow(*row) if row else None


async def page(db: Queryable, user_id: int, after: str, limit: int) -> list[ProjectRow]:
    query = f"select {_COLUMNS} from projects where user_id = $1 and name > $2 order by name limit $3"
    return [ProjectRow(*row) for row in await db.fetch(query, user_id, after, limit)]


async def save(db: Queryable, project: ProjectRow) -> None:
    query = f"""insert into projects ({_COLUMNS}) values ({_VALUES})
        on conflict (id) do update set ({_COLUMNS}) = ({_VALUES})"""
    await db.fetch(query, *structs.astuple(project))
    if project.mode == "mounted" and project.workspace_verified_at:
        await db.fetch(
            "insert into folders values ($1, $2) on conflict do nothing", project.workspace_path, project.user_id
        )


async def delete(db: Queryable, id: UUID) -> None:
    await db.fetch("delete from projects where id = $1", id)


async def is_busy(db: Queryable, id: UUID) -> bool:
    """Whether it has an execution that has not ended. Lock the row first: Start holds it until it commits."""
    query = """select from executions where project_id = $1 and status in ('running', 'waiting', 'paused', 'failed')
        limit 1"""
    return bool(await db.fetch(query, id))


async def hold(db: Queryable, id: UUID, revision: int) -> None:
    """Keep the project where it is until the transaction ends. Raises Conflict if it has moved or gone."""
    if not await db.fetch("select from projects where id = $1 and revision = $2 for share", id, revision):
        raise Conflict


async def folder_is_taken(db: Queryable, path: str, project: ProjectRow) -> bool:
    """Whether another mounted project, or a folder that was made for another user, is at, above or below the path.
    In a transaction, the answer holds until it ends: an index cannot forbid nesting, so a lock does."""
    await db.fetch(f"select pg_advisory_xact_lock({_FOLDERS_LOCK})")
    query = """select from (select workspace_path from projects where mode = 'mounted' and id <> $1
                     union all select path from folders where user_id <> $2) other(path)
        where starts_with(path || '/', $3) or starts_with($3, path || '/') limit 1"""
    return bool(await db.fetch(query, project.id, project.user_id, f"{path}/"))
