"""One user's load holds up no other, and a database in a bad state is met with a clear refusal."""

import asyncio
import json
import threading

import grpc
import pytest

from tests.support.connections import connected
from tests.support.flows import ask, assign, deliver, flow, pipeline, sleep, terminal
from tests.support.servers import start_server
from tests.support.users import new_user, status
from tests.support.waiting import eventually
from waypost.runtime import executor, scheduler, workflows
from waypost.runtime.inputs import write_token
from waypost.settings import StartupError
from waypost.store import notes
from waypost.store.database import LAST_ID


async def test_one_users_long_runs_hold_up_no_other_users_timer(postgres, monkeypatch):
    monkeypatch.setattr(executor, "SLICE_SECONDS", 0.002)
    monkeypatch.setattr(scheduler, "_BACKLOG", 100)
    async with (
        start_server(await postgres.create_database()) as server,
        await new_user(server) as busy,
        await new_user(server) as other,
    ):
        endless = {"entry": "spin", "nodes": [assign("spin", "n", "1", next="spin")]}
        name = await busy.put(endless, policy={"allow_cycles": True})
        await asyncio.gather(*(busy("Session.Start", workflow=name) for _ in range(270)))

        # Longer than a replica keeps an alarm for, so it must be claimed from the database.
        slept = await other.start(await other.put(pipeline(sleep("nap", 2.1), terminal())))

        assert status(slept) == "completed"
        assert (await busy("Session.ListExecutions", status="EXECUTION_STATUS_BUDGET_EXCEEDED")).executions == []


async def test_one_users_definitions_are_checked_in_turn_with_anothers(user, other_user, monkeypatch):
    arrived, checked, gate = [], [], threading.Event()
    upload, compile = workflows.Workflows._upload, workflows.compile_workflow

    def held(definition, *rest):
        gate.wait(60)
        checked.append(json.loads(definition)["id"])
        return compile(definition, *rest)

    def validate(who, id):
        return asyncio.ensure_future(who("Workflow.ValidateWorkflow", definition_json=json.dumps(flow(ask(), id=id))))

    monkeypatch.setattr(workflows.Workflows, "_upload", lambda *it: arrived.append(it) or upload(*it))
    monkeypatch.setattr(workflows, "compile_workflow", held)
    calls = [validate(user, "busy") for _ in range(20)]
    await eventually(lambda: len(arrived) == 20)
    calls.append(validate(other_user, "other"))
    await eventually(lambda: len(arrived[0][0]._validating._thread._waiters or ()) == 1 and len(arrived) == 21)
    gate.set()
    await asyncio.gather(*calls)
    assert checked.index("other") <= 1


async def test_calls_that_wait_for_a_lock_leave_connections_for_other_users(replica, user, other_user, db):
    async with replica.service.runtime.db.transaction() as held:
        await notes.lock(held, await db.fetchval("select id from users where name = $1", user.name))
        [setting] = await held.fetch("show idle_in_transaction_session_timeout")
        saves = [user.call("Note.SaveNote", {"key": f"k{number}"}) for number in range(12)]

        assert not (await other_user("Workflow.ListWorkflows")).workflows
        assert setting[0] == "30s" and not any(save.done() for save in saves)
    assert [(await save).note.version for save in saves] == [1] * 12


async def test_requests_that_never_arrive_hold_up_no_other_key(user):
    agent = await user.with_role("agent")
    begin = agent.channel.stream_unary("/waypost.v1.SessionService/Step")
    stalled = [begin(metadata=agent.metadata) for _ in range(40)]
    await asyncio.gather(*(call.wait_for_connection() for call in stalled))

    assert not (await user("Workflow.ListWorkflows")).workflows
    for call in stalled:
        call.cancel()


async def test_a_cursor_from_a_history_that_was_rolled_back_is_refused(user, db):
    ahead = await db.fetchval("select epoch_base + pg_current_xact_id()::text::int8 + 5000 from installation")
    epoch = await db.fetchval("select epoch from installation")
    refused = await user.refusal("Session.WatchAll", cursor=write_token([ahead, LAST_ID, 0, epoch]))
    assert refused.reason == "INVALID_PAGE_TOKEN"


async def test_a_passing_database_error_is_no_failure_of_a_grant(postgres):
    url = await postgres.create_database()
    async with start_server(url) as server, await new_user(server) as user, connected(url) as db:
        execution = await user.start(await user.put(flow(ask(), deliver({"a": None}))))
        await db.execute("""
            create function deadlock() returns trigger language plpgsql as $$ begin raise deadlock_detected; end $$;
            create trigger once before insert on grants for each row execute function deadlock()""")
        with pytest.raises(grpc.aio.AioRpcError, match="UNAVAILABLE"):
            await user.answer(execution, {})
        await db.execute("drop trigger once on grants")

        assert (await user.answer(execution, {})).execution.steps[0].command


async def test_a_database_that_cannot_hold_all_text_is_refused_at_start(postgres):
    async with connected(postgres.url) as db:
        await db.execute("create database latin template template0 encoding 'LATIN1' locale 'C'")
    with pytest.raises(StartupError, match="UTF8"):
        async with start_server(postgres.url.replace("/postgres?", "/latin?")):
            pass
