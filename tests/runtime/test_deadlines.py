"""Deadlines on a real clock. Their rules are in tests/nodes/test_steps.py."""

import asyncio

from tests.support.flows import ask, deliver, flow
from tests.support.servers import start_server
from tests.support.users import Refused, new_user, outcome, token
from tests.support.waiting import eventually


def timed(node, seconds):
    step = node | {"timeoutSeconds": seconds, "connections": {"timeout": "late"}}
    return flow(step, ask("in-time"), extra=[ask("late", next="end")])


async def start(user, name):
    return (await user("Session.Start", workflow=name)).execution


async def moves_to(user, execution):
    async def moved():
        steps = (await user.current(execution)).steps
        return steps and steps[0].id != execution.steps[0].id and steps[0].node_id

    return await eventually(moved)


async def test_a_step_shows_a_deadline_that_reading_does_not_move(user, replica, db):
    execution = await start(user, await user.put(timed(ask(), 3600)))
    deadline = execution.steps[0].deadline
    assert 3500 < deadline.seconds - await db.fetchval("select extract(epoch from now())::int8") <= 3601
    again = await user.on(replica)("Session.CurrentStep", execution_id=execution.id)
    assert again.execution.steps[0].deadline == deadline


async def test_a_step_that_timed_out_takes_no_answer_and_serves_no_files(user):
    execution = await start(user, await user.put(timed(deliver({"a": None}), 0.3)))
    assert await moves_to(user, execution) == "late"
    [step] = execution.steps
    assert (await user.refusal("Session.Step", execution_id=execution.id, step_id=step.id)).reason == "STEP_NOT_OPEN"
    assert (await user.refusal("Materialize.StreamArchive", token=token(execution))).reason == "INVALID_TOKEN"


async def test_a_deadline_outlives_the_replica_that_set_it(server):
    async with start_server(server.database_url) as doomed, await new_user(server) as user:
        execution = await start(user.on(doomed), await user.put(timed(ask(), 1)))
        await doomed.service.runtime.drain()
        assert await moves_to(user, execution) == "late"


async def test_an_answer_that_races_the_deadline_has_one_winner(user, replica):
    name, there = await user.put(timed(ask(), 0.3)), user.on(replica)

    async def race(delay):
        execution = await start(user, name)
        await asyncio.sleep(delay)
        reply = await outcome(there.answer(execution, {}))
        lost = isinstance(reply, Refused)
        assert not lost or reply.reason == "STEP_NOT_OPEN"
        assert await moves_to(user, execution) == ("late" if lost else "in-time")
        await user("Session.Cancel", execution_id=execution.id)
        types = [event.type for event in await user.events(execution)]
        assert (types.count("step_timed_out"), types.count("step_answered")) == (lost, not lost)

    await asyncio.gather(*(race(0.2 + number / 100) for number in range(12)))
