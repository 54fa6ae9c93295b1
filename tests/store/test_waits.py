"""The statements on the table of waits read only the rows that they need, however many are open."""

import re
import time
from datetime import UTC, datetime
from types import SimpleNamespace
from uuid import UUID, uuid4

import pytest

from tests.support.connections import connected
from tests.support.rows import EXECUTION_ROW
from tests.support.servers import start_server
from waypost.store import commits, leases, waits
from waypost.store.database import _PLANNER
from waypost.store.heads import Heads, QueueKey

USER, EXECUTION = -1, uuid4()
FIRST = (datetime(2000, 1, 1, tzinfo=UTC), UUID(int=0), "")
FILL = """insert into waits (execution_id, id, user_id, kind, queue, body, frozen, state, lease, free_at, opened_at)
    select $1, n::text, $2, case when n % 2 = 0 then 'task' else 'agent' end, 'q', '', false,
        case when n < 5000 then 'leased' else 'ready' end::lease_state, n::text,
        case when n < 5000 then now() + interval '1 hour' end, clock_timestamp()
    from generate_series(1, 20000) n"""
ROWS_READ = """select sum(pg_stat_get_xact_tuples_returned(oid)) from pg_class
    where oid = 'waits'::regclass or oid in (select indexrelid from pg_index where indrelid = 'waits'::regclass)"""


@pytest.fixture
async def db(postgres):
    """A database that no other test's server uses."""
    async with start_server(url := await postgres.create_database()):
        pass
    async with connected(url) as connection:
        yield connection


@pytest.mark.parametrize("planned", ["while empty", "without statistics", "with statistics"])
async def test_no_statement_reads_the_backlog(db, planned):
    clock = SimpleNamespace(now=time.time, has_old_snapshot=False)
    heads, keys = Heads(clock), [QueueKey(USER, False, "q", workflow) for workflow in ("", "rare")]

    def take(*workflows):
        bid = leases.Bid(leases.Pool(USER, False, ("q", "r"), workflows), "token", uuid4(), "ann", 60, 1)
        return leases.take(clock, heads, db, [bid])

    def page(is_task, **fields):
        return lambda: waits.page(db, USER, waits.Filter(is_task, **fields), FIRST, 10)

    calls = {
        "take": take,
        "take for one workflow": lambda: take("rare"),
        "offered": lambda: leases.offered(db, heads, keys, 10),
        "renew together": lambda: leases.renew_unlocked(
            db, [(EXECUTION, USER, "4001", ""), (EXECUTION, USER, "2", "2")]
        ),
        "renew a claim": lambda: leases.renew(db, EXECUTION, USER, "4001"),
        "renew a lease": lambda: leases.renew(db, EXECUTION, USER, "4002", "4002"),
        "release": lambda: leases.release(db, EXECUTION, USER, "4003"),
        "defer": lambda: leases.defer(db, EXECUTION, USER, "4004", "4004", 600),
        "lapse": lambda: leases.lapse(db, 10),
        "details": lambda: waits.details(db, USER, EXECUTION, ["7", "9"]),
        "steps": page(False),
        "tasks": page(True),
        "locks": page(False, kind="lock"),
        "signals": page(False, kind="signal"),
        "steps of a queue": page(False, queues=["r"]),
        "steps of a large queue": page(False, queues=["q"]),
        "steps of a workflow": page(False, workflows=["rare"]),
        "steps with a label": page(False, labels={"ticket": "1"}),
        "steps of a holder": page(False, holder_key=uuid4()),
        "tasks of a stage": page(True, queues=["r"]),
        "tasks of a workflow": page(True, workflows=["rare"]),
        "tasks of an execution": page(True, execution_id=uuid4()),
    }
    await db.execute("begin")  # The counts of rows are those of one transaction.
    for setting in _PLANNER.items():
        await db.execute("select set_config($1, $2, true)", *setting)
    for call in calls.values() if planned == "while empty" else ():
        await call()
    await db.execute(EXECUTION_ROW, EXECUTION)
    await db.execute(FILL, EXECUTION, USER)
    if planned == "with statistics":
        await db.execute("analyze waits")
    read = {}
    for name, call in calls.items():
        before = await db.fetchval(ROWS_READ)
        await call()
        read[name] = await db.fetchval(ROWS_READ) - before
    assert {name: rows for name, rows in read.items() if rows >= 100} == {}


@pytest.mark.parametrize("is_one_write", [False, True])
@pytest.mark.parametrize("is_vacuumed", [False, True])
async def test_a_commit_that_was_planned_on_small_tables_finds_each_row_by_its_key(db, is_one_write, is_vacuumed):
    for setting in _PLANNER.items():
        await db.execute("select set_config($1, $2, false)", *setting)
    if is_vacuumed:
        await db.execute("vacuum analyze")
        await db.execute(FILL.replace("20000", "3000"), EXECUTION, USER)
        await db.executemany(EXECUTION_ROW, [(uuid4(),) for _ in range(300)])
    statement = commits._statement(tuple((it, is_one_write) for it in (commits._FENCED_UPDATE, *commits._EXTRAS)), True)
    await db.execute(f"prepare step as {statement}")
    nulls = ", ".join(["null"] * len(set(re.findall(r"\$\d+", statement))))
    plan = "\n".join(row[0] for row in await db.fetch(f"explain execute step({nulls})"))
    scans = re.findall(r"Scan using ((?:waits|executions|frames|pages|signals)_\w+).*\n(.*)", plan)
    assert len(scans) > 8 and "Seq Scan" not in plan
    for index, below in scans:
        key = r"id = " if index == "executions_pkey" else r"\((execution_id|user_id) = .* AND "
        assert re.search(rf"Index Cond: \({key}", below), plan
    assert {index for index, _ in scans if not index.endswith("_pkey")} == {"waits_to_offer"}
