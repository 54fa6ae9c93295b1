"""A signal that is acknowledged is never lost and is taken once. Who may send one, and how a wait is shown."""

import asyncio
import json
from uuid import uuid4

import pytest

from tests.support.flows import ask, assign, call, each, fail, flow, fork, pipeline, subgraph, terminal
from tests.support.queues import finds_no_step, listed, named_key
from tests.support.redoing import artifacts, asked, ending, entries, rewind, rows_of, say, shown, start, variables
from tests.support.servers import ServerProcess
from tests.support.signals import NUMBERED, kept, reaches, send, signalling, wait, waits
from tests.support.users import Refused, new_user, outcome, status
from waypost.v1.execution_pb2 import AWAITED_SIGNAL, STEP_KIND_SIGNAL


def timed(timeout, **fields):
    """After the timeout comes a step, and then a second wait, which takes a signal that was too late."""
    late = [asked("late", next="again"), wait("again", "ci", next="ended"), terminal("again", id="ended")]
    return pipeline(wait(timeout=timeout, on_timeout="late", **fields), terminal("ci"), extra=late)


def failing_beside(*nodes):
    """Answering `first` with 0 fails the execution, until it is `repaired`."""
    check = assign("check", "ratio", "1 / vars.first")
    return pipeline(
        fork("fork", "first", nodes[0]["id"]), terminal("ci"), extra=[asked("first", next="check"), check, *nodes]
    )


async def repaired(user, execution, definition):
    mended = json.loads(json.dumps(definition).replace("1 / vars.first", "1"))
    await user.put(mended, execution.workflow)
    return (await user("Session.Resume", execution_id=execution.id, workflow_version=2)).execution


async def test_a_signal_wakes_its_wait_on_any_replica(user, replica, db):
    execution = await start(user, waits("ci"))
    assert (status(execution), list(execution.steps), execution.awaited_signals) == ("waiting", [], ["ci"])

    sent = await send(user.on(replica), execution, "green")
    assert (sent.woken, sent.replayed, artifacts(sent.execution)) == (1, False, {"ci": "green"})
    assert await kept(db, execution) == []
    assert (await user.refusal("Session.Signal", **signalling(execution))).reason == "EXECUTION_ENDED"


async def test_early_signals_are_kept_in_order(user, replica, db):
    execution = await start(user, waits("a", "b", "c", first=["first"]))
    assert [(await send(it, execution, n)).woken for n, it in enumerate([user, user.on(replica)])] == [0, 0]
    assert await kept(db, execution) == [0, 1]

    assert (await say(user, execution, "go")).awaited_signals == ["ci"]
    assert await kept(db, execution) == []
    assert artifacts((await send(user, execution, 2)).execution) == {"a": 0, "b": 1, "c": 2}


async def test_signals_sent_to_two_replicas_at_once_are_each_taken_once(user, replica, db):
    ids = [f"w{n}" for n in range(20)]
    execution, users = await start(user, waits(*ids, first=["first"])), [user, user.on(replica)]
    calls = [send(it, execution, n, request_id=f"r{n}") for n in range(20) for it in users]
    calls.insert(14, say(user, execution, "go"))
    replies = await asyncio.gather(*calls)
    del replies[14]

    assert sorted(artifacts(await reaches(user, execution, "completed")).values()) == list(range(20))
    assert [one.replayed + other.replayed for one, other in zip(replies[::2], replies[1::2], strict=True)] == [1] * 20
    assert await kept(db, execution) == []


async def test_a_request_id_makes_a_repeat_safe_even_after_the_end(user, replica):
    execution = await start(user, waits("a", "b"))
    await send(user, execution, 1, request_id="one")
    again = await send(user.on(replica), execution, 1, request_id="one")
    assert (again.replayed, again.woken, status(again.execution)) == (True, 0, "waiting")
    assert (await send(user, execution, 1, request_id="one")).replayed
    refused = await user.refusal("Session.Signal", **signalling(execution, 2, request_id="one"))
    assert refused.reason == "REQUEST_ID_REUSED"

    await send(user, execution, 2, request_id="two")
    assert artifacts((await send(user, execution, 2, request_id="two")).execution) == {"a": 1, "b": 2}


async def test_a_signal_that_races_its_timeout_is_taken_or_kept_and_never_both(user, replica):
    name, other = await user.put(timed(0.3)), user.on(replica)

    async def race(number):
        execution = await user.start(name)
        await asyncio.sleep(0.02 * number)
        sent = await send(other if number % 2 else user, execution, number)
        if sent.woken:
            assert artifacts(await user.current(execution)) == {"ci": number}
        else:
            assert artifacts(await say(user, await user.current(execution), "go")) == {"again": number}
        return sent.woken

    assert 0 in await asyncio.gather(*map(race, range(24)))


async def test_a_failed_execution_keeps_a_signal_that_came_in_time(user, db):
    definition = failing_beside(wait(timeout=1.5, on_timeout="late"), asked("late"))
    execution = await say(user, await start(user, definition), 0)
    sent = await send(user, execution, "green")
    assert (sent.woken, status(sent.execution), await kept(db, execution)) == (0, "failed", ["green"])

    await asyncio.sleep(1.6)
    assert artifacts(await repaired(user, execution, definition)) == {"ci": "green"}


async def test_a_paused_execution_loses_no_signal(user):
    execution = await start(user, waits("a", "b"), debug=True)
    debug = {"execution_id": execution.id}
    assert status((await send(user, execution, 1)).execution) == "paused"
    await user("Session.Debug", action="DEBUG_ACTION_STEP", **debug)
    assert status((await send(user, execution, 2)).execution) == "paused"

    await user("Session.Debug", action="DEBUG_ACTION_CONTINUE", **debug)
    assert artifacts(await reaches(user, execution, "completed")) == {"a": 1, "b": 2}


async def test_signals_waits_and_deadlines_outlive_a_kill(postgres):
    async with ServerProcess(await postgres.create_database()) as server, await new_user(server) as user:
        early, timing = await start(user, waits("a", "b", first=["first"])), await start(user, timed("2s"))
        await send(user, early, 1, request_id="one")
        await server.kill()
        await server.start()
        after = user.on(server)

        assert (await send(after, early, 1, request_id="one")).replayed
        await say(after, early, "go")
        assert artifacts((await send(after, early, 2)).execution) == {"a": 1, "b": 2}
        assert shown(await after.current(timing, wait=True)) == ["late"]


async def test_of_several_names_the_first_to_arrive_wins_and_the_other_stays(user, db):
    execution = await start(
        user, pipeline(asked("first"), wait("any", ["ci", "abort"], "got"), asked("last"), terminal())
    )
    await send(user, execution, "stop", "abort")
    await send(user, execution, "green")

    await say(user, execution, "go")
    found = await variables(user, execution)
    assert (found["got"], found["any"]) == ("stop", {"name": "abort", "payload": {"value": "stop"}})
    assert await kept(db, execution) == ["green"]


async def test_a_wait_for_several_names_stops_listening_for_them_all(user):
    execution = await start(user, pipeline(wait("any", ["ci", "abort"], "got"), asked("last"), terminal()))
    assert execution.awaited_signals == ["abort", "ci"]
    assert [(await send(user, execution, 1, name)).woken for name in ("abort", "ci")] == [1, 0]


async def test_a_signal_goes_to_every_branch_that_waits_for_it(user):
    fan = each("fan", "[1, 2, 3]", "ci", mode="parallel", collect=["ci"])
    sent = await send(user, await start(user, pipeline(fan, terminal("ci"), extra=[wait()])), "green")
    assert (sent.woken, artifacts(sent.execution)) == (3, {"ci": ["green"] * 3})


@pytest.mark.parametrize("is_early", [True, False])
@pytest.mark.parametrize("is_stored", [True, False])
async def test_a_wait_may_stand_in_a_subpipeline_or_a_called_workflow(user, is_stored, is_early):
    if is_stored:
        inner = await user.put(flow(wait(), result=["ci"]))
        outer = await user.put(flow(subgraph("inner", inner, outputs={"ci": "ci"}), result=["ci"]))
        child, document = subgraph("child", outer, outputs={"ci": "ci"}), {}
    else:
        child, document = call("child", "sub", artifact_outputs={"ci": "ci"}), {"subpipelines": {"sub": waits("ci")}}
    execution = await start(user, pipeline(asked("first"), child, terminal("ci"), **document))

    for is_signal in (is_early, not is_early):
        await (send if is_signal else say)(user, execution, "green")
    assert artifacts(await user.current(execution)) == {"ci": "green"}


@pytest.mark.parametrize("first", [[], [asked("first")]])
@pytest.mark.parametrize(
    ("fields", "reason", "hint"),
    [
        ({"name": "cj"}, "UNKNOWN_SIGNAL", "ci"),
        ({"name": ""}, "INVALID_REQUEST", "name"),
        ({"name": "c\0i"}, "INVALID_REQUEST", "name"),
        ({"payload_json": '{"value": "text"}'}, "INVALID_SIGNAL", "value"),
        ({"payload_json": ""}, "INVALID_SIGNAL", "value"),
        ({"payload_json": "[1]"}, "INVALID_INPUT", "object"),
        ({"payload_json": "{"}, "INVALID_JSON", "payload_json"),
        ({"payload_json": json.dumps({"value": "x" * 2**20})}, "TOO_LARGE", "1 MiB"),
        ({"workflow": "w", "key": "k"}, "INVALID_REQUEST", "either"),
        ({"execution_id": "", "key": "k"}, "INVALID_REQUEST", "either"),
        ({"execution_id": ""}, "INVALID_REQUEST", "either"),
    ],
    ids=lambda it: str(it)[:30],
)
async def test_a_bad_signal_is_refused_at_once_and_changes_nothing(user, db, first, fields, reason, hint):
    execution = await start(user, pipeline(*first, wait(inputSchema=NUMBERED), terminal("ci")))
    before = await rows_of(db, execution)

    refused = await user.refusal("Session.Signal", **signalling(execution, request_id="one") | fields)
    assert (refused.reason, hint in refused.message) == (reason, True)
    assert (await rows_of(db, execution), await kept(db, execution)) == (before, [])
    assert not (await send(user, execution, request_id="one")).replayed


@pytest.mark.parametrize(("count", "value"), [(1000, 1), (16, "x" * (2**20 - 20))], ids=["count", "bytes"])
async def test_kept_signals_are_bounded_and_a_full_execution_still_wakes(user, count, value):
    execution = await start(user, pipeline(wait("go"), wait(outputs={}), asked("last"), terminal()))
    for _ in range(count):
        await send(user, execution, value)
    refused = await user.refusal("Session.Signal", **signalling(execution, value))
    assert (refused.code, refused.reason) == ("FAILED_PRECONDITION", "TOO_MANY_SIGNALS")

    assert shown((await send(user, execution, 1, "go")).execution) == ["last"]
    assert (await send(user, execution, value)).woken == 0


async def test_a_step_writes_only_a_count_of_the_kept_signals(user, db):
    name, written = await user.put(waits("ci", first=["first", "second"])), []
    for count in (0, 50):
        execution = await user.start(name)
        for _ in range(count):
            await send(user, execution, "x" * 10_000)
        rows = await db.fetch("select ctid::text, xmin::text from signals where execution_id = $1", execution.id)
        await say(user, execution, "go")
        assert rows == await db.fetch(
            "select ctid::text, xmin::text from signals where execution_id = $1", execution.id
        )
        size = """select length(state) + length(events) from executions e join journal j
            on (execution_id, j.sequence) = (id, e.sequence) where id = $1"""
        written.append(await db.fetchval(size, execution.id))
    assert written[1] - written[0] < 80


async def test_a_rewind_keeps_the_kept_signals_and_does_not_bring_back_a_taken_one(user, db):
    execution = await start(user, waits("ci", first=["first"]))
    for value in (1, 2, 3):
        await send(user, execution, value)
    assert artifacts(await say(user, execution, "go")) == {"ci": 1}

    assert artifacts(await say(user, await rewind(user, execution, "first"), "go")) == {"ci": 2}
    assert artifacts(await rewind(user, execution, "ci")) == {"ci": 3}
    assert (await rewind(user, execution, "ci")).awaited_signals == ["ci"]
    assert await kept(db, execution) == []


async def test_a_fork_has_none_of_its_sources_signals(user, db):
    source = await start(user, pipeline(wait("a", "ci"), asked("mid"), wait("b", "ci"), terminal("a", "b")))
    for value in (1, 2):
        await send(user, source, value)

    forked = await say(user, await rewind(user, source, "mid", method="Session.Fork"), "go")
    assert artifacts((await send(user, forked, 3)).execution) == {"a": 1, "b": 3}
    assert (await rewind(user, source, "a", method="Session.Fork")).awaited_signals == ["ci"]
    assert await kept(db, source) == [2]


@pytest.mark.parametrize("is_kept", [True, False])
async def test_a_migration_may_change_the_name_that_an_open_wait_listens_for(user, replica, is_kept):
    execution = await start(user, pipeline(wait("a", "old"), wait("b", "ci"), terminal("a")))
    if is_kept:
        await send(user, execution, "green")
    await user.put(waits("a"), execution.workflow)

    migrated = (await user("Session.MigrateExecution", execution_id=execution.id, workflow_version=2)).execution
    if not is_kept:
        assert migrated.awaited_signals == ["ci"]
        assert (await user.refusal("Session.Signal", **signalling(execution, name="old"))).reason == "UNKNOWN_SIGNAL"
        migrated = (await send(user.on(replica), execution, "green")).execution
    assert artifacts(migrated) == {"a": "green"}


async def test_deleting_an_execution_deletes_its_signals(user, db):
    execution = await start(user, waits("ci", first=["first"]))
    await send(user, execution, request_id="one")
    await user("Session.Cancel", execution_id=execution.id)
    await user("Session.DeleteExecution", execution_id=execution.id)

    assert await kept(db, execution) == []
    refused = await user.refusal("Session.Signal", **signalling(execution, request_id="one"))
    assert refused.reason == "EXECUTION_NOT_FOUND"


async def test_only_owner_and_signal_keys_send(user, other_user):
    execution = await start(user, waits("ci"))
    keys = [await user.with_role(role) for role in ("agent", "worker", "approver")]
    keys += [await named_key(user, "k", **it) for it in ({"queues": ["q"]}, {"execution_id": execution.id})]
    keys.append(await named_key(user, "k", workflows=[execution.workflow]))

    assert {(await it.refusal("Session.Signal", **signalling(execution))).reason for it in keys} == {"ROLE_FORBIDS"}
    assert (await other_user.refusal("Session.Signal", **signalling(execution))).reason == "EXECUTION_NOT_FOUND"
    assert (await send(await named_key(user, "ci server", "signal"), execution)).woken == 1
    assert [it.actor for it in await entries(user, execution)] == ["ci server"]


async def test_a_signal_key_is_narrowed_to_workflows_by_id_and_by_key(user):
    own, other = [await start(user, waits("a", "b"), key="T-1") for _ in range(2)]
    key = await named_key(user, "ci", "signal", workflows=[own.workflow])
    absent = await key.refusal("Session.Signal", execution_id=str(uuid4()), name="ci")

    for target in ({"execution_id": other.id}, {"workflow": other.workflow, "key": "T-1"}):
        assert await key.refusal("Session.Signal", name="unknown", **target) == absent
    assert (await send(key, own)).woken == 1
    assert (await send(key, own, execution_id="", workflow=own.workflow, key="T-1")).woken == 1
    assert (await user.refusal("Key.CreateKey", role="ROLE_SIGNAL", queues=["q"])).reason == "INVALID_REQUEST"


@pytest.mark.parametrize("then", [[asked("last", "{{x}}")], [], [fail(message="secret")]], ids=str)
async def test_a_signal_key_learns_nothing_that_the_execution_holds(user, then):
    execution = await start(
        user, pipeline(wait(), *then, terminal("x")), {"x": "secret"}, labels={"a": "secret"}, key="secret"
    )
    key = await user.with_role("signal")
    for _ in range(2):
        sent = await send(key, execution, request_id="one")
        assert "secret" not in str(sent)
        assert not sent.execution.steps


async def test_a_wait_spends_no_seconds(user):
    execution = await start(user, waits("ci"), policy={"limits": {"counters": {"seconds": 1}}})
    await asyncio.sleep(1.2)
    assert artifacts((await send(user, execution)).execution) == {"ci": 1}


async def test_a_wait_is_shown_as_waiting_for_an_event_and_never_as_work(user):
    execution = await start(user, timed("1h", inputSchema=NUMBERED) | {"queue": "q"})
    agent = await user.with_role("agent")
    seen = (await agent("Session.GetExecution", execution_id=execution.id)).execution
    assert (status(seen), seen.total_steps, [it.awaited for it in seen.waiting]) == ("waiting", 0, [AWAITED_SIGNAL])
    assert [it.id for it in await listed(user, "Session.ListExecutions", "executions", waits_for="AWAITED_SIGNAL")] == [
        execution.id
    ]

    [open] = await listed(user, kind="STEP_KIND_SIGNAL")
    assert (open.execution_id, open.step.kind, open.step.node_id) == (execution.id, STEP_KIND_SIGNAL, "ci")
    assert await listed(user, kind="STEP_KIND_AGENT") == []
    assert await finds_no_step(agent)
    step = {"execution_id": execution.id, "step_id": open.step.id}
    for method, fields in (("Session.Step", {"input_json": '{"value": 1}'}), ("Session.Approve", {"approved": True})):
        assert isinstance(await outcome(user.call(method, step | fields)), Refused)
    assert (await send(user, execution)).woken == 1
    assert await listed(user) == []


async def test_an_agent_that_polls_through_a_wait_gets_the_step_after_it(user, replica):
    execution = await start(user, pipeline(wait(), asked("last"), terminal()))
    polling = asyncio.create_task(user.on(replica).current(execution, wait=True))
    await asyncio.sleep(0.3)
    assert not polling.done()
    await send(user, execution)
    assert shown(await polling) == ["last"]


async def test_the_history_has_each_wait_and_shows_its_payload_to_an_owner_alone(user):
    execution = await start(user, timed(0.05))
    await say(user, await user.current(execution, wait=True), "go")
    await send(user, execution, "green")

    timed_out, _, taken = await entries(user, execution)
    assert [(it.kind, ending(it)) for it in (timed_out, taken)] == [
        (STEP_KIND_SIGNAL, "timed_out"),
        (STEP_KIND_SIGNAL, "answered"),
    ]
    assert json.loads(taken.answer_json) == {"name": "ci", "payload": {"value": "green"}}
    agent = await user.with_role("agent")
    assert "green" not in str(await entries(agent, execution))
    for caller, more in ((user, {"payload": {"value": "green"}}), (agent, {})):
        [received] = [it for it in await caller.events(execution) if "green" in it.payload_json or "kept" in str(it)]
        assert json.loads(received.payload_json) == {"name": "ci", "kept": False, **more}


@pytest.mark.parametrize("patience", [0.05, "0.05s", "0.001m"])
@pytest.mark.parametrize("is_step", [True, False])
async def test_a_timeout_may_come_from_a_variable(user, patience, is_step):
    step = ask(timeoutSeconds="{{patience}}", connections={"timeout": "late"})
    definition = pipeline(step, terminal(), extra=[asked("late", next="done")]) if is_step else timed("{{patience}}")
    execution = await start(user, definition, {"patience": patience})
    await asyncio.sleep(0.1)
    assert shown(await user.current(execution, wait=True)) == ["late"]


@pytest.mark.parametrize("given", [{}, *({"patience": it} for it in (0, -1, "soon", True, None, 1e30, [1]))], ids=str)
async def test_a_variable_that_is_no_timeout_fails_the_node(user, given):
    execution = await start(user, timed("{{patience}}"), given)
    assert (execution.error.name, "timeout" in execution.error.message) == ("TemplateError", True)
