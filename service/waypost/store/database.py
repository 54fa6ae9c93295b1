"""The connections to Postgres, its clock, and the one place where driver errors become Waypost's."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Final, Protocol
from uuid import UUID
from weakref import WeakSet

import asyncpg
import structlog
from asyncpg.pgproto import pgproto

from waypost.errors import Reason, Refusal
from waypost.store.urls import Connector

log = structlog.get_logger()

Row = asyncpg.Record
Id = pgproto.UUID
"""The UUID that rows hold. Unlike the standard one, it is parsed, hashed and compared in C."""
FIRST_ID, LAST_ID = UUID(int=0), UUID(int=(1 << 128) - 1)
LONG_AGO = datetime(2000, 1, 1, tzinfo=UTC)

_CONNECTION_LOST = (
    OSError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
    asyncpg.PostgresConnectionError,
    asyncpg.exceptions.OperatorInterventionError,
)
OLDEST_POSTGRES = 14
_CONSTRAINTS = {
    "projects_one_name": (Reason.PROJECT_NAME_TAKEN, "you have a project with this name; choose another"),
    "projects_one_folder": (Reason.WORKSPACE_TAKEN, "this folder is not available; choose another path"),
}
# Every query looks rows up by key. A plan made while a table was tiny would otherwise go on scanning it as it grows,
# or gather and sort all the rows of a key for the first few, and statements over arrays would be planned on each call.
_PLANNER = {"enable_seqscan": "off", "enable_bitmapscan": "off", "plan_cache_mode": "force_generic_plan", "jit": "off"}
_PLAN_SECONDS = 5
"""To the planner, all ways to read an empty table cost the same. So no plan is kept for long while tables fill."""
# After waiting for a lock, a statement must see what its holder committed, whatever the database's default is.
ISOLATION: Final = "read_committed"
_SESSION = _PLANNER | {"default_transaction_isolation": "read committed"}
_BOUND_LOCKS = "set local idle_in_transaction_session_timeout = '30s'; set local lock_timeout = '10s'"
"""Postgres would keep the locks of a frozen replica, or of a lost host, for hours."""
_PASSING = ("40", "55P03", "25006", "23503")
"""A deadlock, a lock that was not had in time, a standby during a failover, and files that were collected just as
something came to keep them."""


class Conflict(Exception):
    """Another commit came first. Nothing was written."""


class StatementFailed(Refusal):
    """Postgres refused a statement, so it is certain that nothing was written."""

    def __init__(self, error: asyncpg.PostgresError) -> None:
        self.cause = type(error).__name__
        super().__init__(Reason.DATABASE_UNAVAILABLE, f"the database refused a statement ({self.cause}); try again")


class Unreachable(Refusal):
    def __init__(self, cause: str = "") -> None:
        self.cause = cause
        """For the operator, and not the caller."""
        advice = "the database is not available; repeat the call unchanged in a moment"
        super().__init__(Reason.DATABASE_UNAVAILABLE, advice)


class Queryable(Protocol):
    async def fetch(self, query: str, /, *arguments: Any) -> list[Row]: ...


def translate(error: Exception) -> Exception:
    if isinstance(error, _CONNECTION_LOST):
        return Unreachable(str(error) if isinstance(error, OSError) else type(error).__name__)
    if not isinstance(error, asyncpg.PostgresError):
        return error
    if getattr(error, "sqlstate", "").startswith(_PASSING):
        return Refusal(Reason.CONTENDED, "the database is busy; repeat the call unchanged in a moment")
    if getattr(error, "column_name", None) == "position":  # See NEXT_POSITION in commits.py.
        return Unreachable("the database was restored or upgraded")
    constraint = getattr(error, "constraint_name", None)
    if constraint in ("requests_once", "executions_once"):
        return Conflict()
    if constraint in _CONSTRAINTS:
        return Refusal(*_CONSTRAINTS[constraint])
    # The detail would quote the row, which holds answers.
    log.error("statement failed", error=type(error).__name__, message=getattr(error, "message", ""))
    return StatementFailed(error)


@contextmanager
def translated() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if (own := translate(error)) is error:
            raise
        raise own from None


async def one(db: Queryable, query: str, *arguments: Any) -> Row | None:
    rows = await db.fetch(query, *arguments)
    return rows[0] if rows else None


class Database:
    def __init__(
        self, url: str, *, pool_size: int = 2, pooler: bool = False, patient: bool = False, needs_fsync: bool = False
    ) -> None:
        self.healthy, self._is_open, self.needs_fsync = True, False, needs_fsync
        self.epoch: int | None = None
        """As the last health check found it."""
        self.oldest_snapshot, self.has_old_snapshot = 0, False
        """Whether the same snapshot has been the oldest at two health checks, with many transactions since it began."""
        self._offset = time.time() - time.monotonic()
        self._url = url
        self._host: int | None = None
        self._options: dict[str, Any] = {"command_timeout": None if patient else 20}
        self._options["max_cached_statement_lifetime"] = _PLAN_SECONDS
        # PgBouncer in transaction mode passes on neither named statements nor settings.
        self._options |= {"statement_cache_size": 0} if pooler else {"server_settings": _SESSION}
        self._is_pooled, self._schema, self._begin = pooler, "", _BOUND_LOCKS
        # With a minimum, the pool would log each try to refill itself during an outage.
        self._pool = asyncpg.create_pool(min_size=0, max_size=pool_size, reset=_keep_session, connect=self._refill)
        self._transactions = asyncio.Semaphore(max(pool_size // 2, 1))
        """They may wait for locks, so they never get the whole pool."""
        self._connections: WeakSet[asyncpg.Connection[Row]] = WeakSet()

    def use_schema(self, name: str) -> None:
        """Call it before `open`, if the tables are not on the database's own search path."""
        self._schema, self._begin = name, f"{_BOUND_LOCKS}; set local search_path = {name}"
        if self._is_pooled:
            self._options["connection_class"] = _in_schema(name)
        else:
            self._options["server_settings"] = _SESSION | {"search_path": name}

    async def open(self) -> None:
        with translated():
            await self._pool
        self._is_open = True

    async def close(self) -> None:
        if self._is_open:
            self._pool.terminate()

    @cached_property
    def _connector(self) -> Connector:
        """Made at the first connection, so that a bad URL is reported as any other failure to connect is."""
        return Connector(self._url)

    async def connect(self) -> "asyncpg.Connection[Row]":
        """A connection outside the pool. However that fails, it raises OSError."""
        was_healthy, connection = self.healthy, await self._connector.connect(**self._options)
        if was_healthy and not self.healthy:  # `give_up` has missed it, and a pooler would hold its statements.
            connection.terminate()
            raise ConnectionAbortedError("the database went down while a connection was being made")
        previous, self._host = self._host, self._connector.host
        if previous not in (None, self._host):
            log.warning("the database is on another host", host=self._host + 1)
            self._terminate()  # Calls would hang on the connections to a host that has fallen silent.
        self._connections.add(connection)
        return connection

    async def _refill(self, *_: Any, **__: Any) -> "asyncpg.Connection[Row]":
        self.require()
        return await self.connect()

    def pool_usage(self) -> tuple[int, int]:
        """How many pooled connections are in use, and how many may be."""
        return self._pool.get_size() - self._pool.get_idle_size(), self._pool.get_max_size()

    def require(self) -> None:
        if not self.healthy:
            raise Unreachable

    def give_up(self) -> None:
        """Fail what is in flight too: a silent host, or a pooler in front of a dead one, would hold it for minutes."""
        self.healthy = False
        self._terminate()

    def _terminate(self) -> None:
        for connection in list(self._connections):
            connection.terminate()

    def now(self) -> float:
        """The database's time, so that all replicas agree on what is due."""
        return time.monotonic() + self._offset

    def set_clock(self, database_time: float, sent: float) -> None:
        """From the reply to a query that was sent then. The clock runs a little behind, so nothing is due early."""
        earliest, latest = database_time - time.monotonic(), database_time - sent
        if not earliest <= self._offset <= latest:
            self._offset = earliest

    async def fetch(self, query: str, /, *arguments: Any) -> list[Row]:
        self.require()
        with translated():
            return await self._pool.fetch(query, *arguments)

    async def copy(self, table: str, rows: Sequence[tuple[Any, ...]]) -> None:
        self.require()
        with translated():
            await self._pool.copy_records_to_table(table, records=rows, schema_name=self._schema or None)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Queryable]:
        """Errors of the block's own, from the disk for one, must not be OSError: that reads as a lost connection."""
        self.require()
        with translated():
            async with (
                self._transactions,
                self._pool.acquire() as connection,
                connection.transaction(isolation=ISOLATION),
            ):
                await connection.execute(self._begin)
                yield connection


def _in_schema(name: str) -> type:
    class Connection(asyncpg.Connection):
        """Behind a pooler only a transaction can have a search path, so each statement gets one."""

        async def fetch(self, query: str, *arguments: Any, **options: Any) -> Any:
            if self.is_in_transaction():
                return await super().fetch(query, *arguments, **options)
            async with self.transaction(isolation=ISOLATION):
                await self.execute(f"set local search_path = {name}")
                return await super().fetch(query, *arguments, **options)

    return Connection


async def _keep_session(_: object) -> None:
    """Nothing here changes a session, so releasing a connection needs no round trip to reset it."""
