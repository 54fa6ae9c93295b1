"""DeleteExecution, and the filters of `prune`."""

import asyncio
import base64
import secrets
from datetime import timedelta

import pytest

from tests.support.flows import declare, deliver, each, fail, fork, lock, pipeline, terminal
from tests.support.redoing import WORK, asked, complete, point, poll, register_work, rewind, row, rows_of, say, start
from tests.support.servers import start_server
from tests.support.signals import send, wait
from tests.support.users import Refused, first_step, outcome, status
from waypost.hosting.admin import prune_ended


@pytest.fixture(scope="module")
async def server(postgres):
    """These tests read every row of every table, so they keep away from the database that all the others fill."""
    async with start_server(await postgres.create_database()) as server:
        yield server


@pytest.fixture(scope="module")
async def replica(server):
    async with start_server(server.database_url) as replica:
        yield replica


async def tables_with(db, *texts):
    """The tables in which any row has one of these texts, as text or as bytes."""
    needles = [form for text in texts for form in (text, text.encode().hex(), text.replace("-", ""))]
    tables = await db.fetchval("select array_agg(tablename::text) from pg_tables where schemaname = 'public'")
    query = "select exists (select from {} it where it::text like any($1))"
    return {table for table in tables if await db.fetchval(query.format(table), [f"%{it}%" for it in needles])}


async def failed_with_everything(user, marker):
    """It has a row in every table that an execution can have one in, and the marker wherever a user's text goes."""
    await register_work(user)
    nodes = (
        asked("a"),
        deliver({"a": "body"}),
        each("loop", "[1]", "work"),
        fork("all", "b", "gate", "again"),
        wait(),
        terminal(),
    )
    extra = [WORK, asked("b", next="boom"), fail(), lock(), WORK | {"id": "again"}]
    registry = {"body": declare("string", default="{{a}}"), "given": declare("string"), "brought": declare("object")}
    definition = pipeline(*nodes, extra=extra, variableRegistry=registry)
    part = {"path": marker, "data": base64.b64encode(marker.encode()).decode()}
    files = {"brought": (await user("File.Upload", parts=[part], last=True)).upload_id}
    execution = await start(
        user, definition, {"given": marker}, labels={"team": marker}, request_id=marker, files=files
    )
    await user("Key.CreateKey", execution_id=execution.id, name=marker)
    await send(user, execution, marker)
    await say(user, execution, marker)
    execution = await say(user, await rewind(user, execution, "a", request_id=f"{marker} again"), marker * 200)
    await user("Materialize.GetFiles", execution_id=execution.id)
    await user.answer(execution, {})
    await complete(user, await poll(user), marker)
    execution = await say(user, await user.current(execution), marker)
    assert status(execution) == "failed"
    return execution


@pytest.mark.parametrize("how", ["delete", "cancel and delete", "cancel and prune"])
async def test_no_row_and_no_byte_is_left(user, db, how):
    marker = secrets.token_hex(8)
    execution = await failed_with_everything(user, marker)
    tables = await db.fetchval(
        """select array_agg(table_name::text) from information_schema.columns
        where table_schema = 'public' and column_name = 'execution_id'"""
    )
    assert await tables_with(db, execution.id) == {"executions", *tables}
    with_text = {"history", "journal", "pages", "waits", "signals", "execution_labels", "chunks"}
    assert await tables_with(db, marker) >= with_text
    if "cancel" in how:
        await user("Session.Cancel", execution_id=execution.id, reason=marker)
    if "prune" in how:
        assert await prune_ended(user.server.database_url, timedelta(0), user.name) == 1
    else:
        await user("Session.DeleteExecution", execution_id=execution.id, request_id="delete")
    assert await tables_with(db, execution.id, marker) == set()


async def test_no_replica_shows_or_revives_it_from_its_cache(user, replica, db):
    execution = await say(user, await start(user, pipeline(asked("a"), fail(), terminal())), 1)
    target, id = await point(user, execution, "a"), {"execution_id": execution.id}
    calls = dict.fromkeys(("CurrentStep", "GetHistory", "GetVariables", "Resume", "Cancel", "Watch"), id)
    calls |= dict.fromkeys(("Rewind", "Fork", "Step"), target) | {"DeleteExecution": id}
    twin = user.on(replica)
    await twin.current(execution)
    await user("Session.DeleteExecution", **id)
    for method in sorted(calls):  # Cancel comes first, and writes without reading.
        for it in (twin, user):
            assert (await it.refusal(f"Session.{method}", **calls[method])).reason == "EXECUTION_NOT_FOUND", method
    assert await tables_with(db, execution.id) == set()


async def test_a_live_execution_is_refused_and_stays_whole(user, db):
    execution = await start(user, row("a"))
    before, request = await rows_of(db, execution), {"execution_id": execution.id, "request_id": "once"}
    assert (await user.refusal("Session.DeleteExecution", **request)).reason == "EXECUTION_NOT_ENDED"
    assert await rows_of(db, execution) == before
    await say(user, execution, 1)
    await asyncio.gather(*(user("Session.DeleteExecution", **request) for _ in range(3)))
    assert not (await user("Session.ListExecutions")).executions


async def test_the_lease_of_a_deleted_executions_task_is_dead(user):
    await register_work(user)
    extra = [WORK, asked("b", next="boom"), fail()]
    execution = await say(
        user, await start(user, pipeline(asked("a"), fork("all", "work", "b"), terminal(), extra=extra)), 1
    )
    task = await poll(user)
    await say(user, execution, 2)
    await user("Session.DeleteExecution", execution_id=execution.id)
    assert (await user("Task.Heartbeat", lease=task.lease)).cancelled
    assert (await user.refusal("Task.CompleteTask", lease=task.lease)).reason == "LEASE_LOST"


async def test_of_a_deletion_and_a_rewind_at_once_one_wins(user, replica, db):
    name, twin = await user.put(row("a")), user.on(replica)
    for turn in range(12):
        execution = await user.start(name)
        await say(user, execution, secrets.token_hex(2000))

        async def delete(id=execution.id, delay=turn / 2000):
            await asyncio.sleep(delay)
            return await outcome(user("Session.DeleteExecution", execution_id=id))

        deleted, rewound = await asyncio.gather(delete(), outcome(twin("Session.Rewind", **first_step(execution))))
        if isinstance(deleted, Refused):
            assert deleted.reason == "EXECUTION_NOT_ENDED"
            assert status(await say(user, rewound.execution, 1)) == "completed"
        else:
            assert rewound.reason == "EXECUTION_NOT_FOUND"
            assert not any(await rows_of(db, execution))


async def test_a_key_that_is_bound_while_its_execution_is_deleted_is_not_left_behind(user, replica, db):
    name, twin = await user.put(pipeline(fail(), terminal())), user.on(replica)
    for _ in range(30):
        id = (await user.start(name)).id
        await asyncio.gather(
            outcome(twin("Key.CreateKey", execution_id=id)), user("Session.DeleteExecution", execution_id=id)
        )
        assert not await db.fetch("select from keys where execution_id = $1", id)


async def test_prune_is_narrowed_by_user_workflow_and_label(user, other_user):
    for it in (user, other_user):
        for name in ("one", "two"):
            await it.put(pipeline(terminal()), name)
            for labels in ({"a": "1"}, {"a": "1", "b": "2"}):
                await it.start(name, labels=labels)

    async def prune(*filters):
        return await prune_ended(user.server.database_url, timedelta(0), *filters)

    assert await prune(user.name, "one", {"a": "1", "b": "2"}) == 1
    assert await prune(user.name, "two") == 2
    [left] = (await user("Session.ListExecutions")).executions
    assert (left.workflow, left.labels) == ("one", {"a": "1"})
    assert len((await other_user("Session.ListExecutions")).executions) == 4
