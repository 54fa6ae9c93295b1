"""SessionService.Watch: every event once and in order, from any cursor, on any replica."""

import asyncio
import json

import grpc
import pytest

from tests.support.flows import ask, assign, each, fail, pipeline, stage, terminal
from tests.support.users import status

TWO_STEPS = pipeline(
    ask("first"), each("fan", "[1, 2]", "set"), ask("second"), terminal(), extra=[assign("set", "x", "1")]
)


async def finished(user):
    execution = await user.start(await user.put(TWO_STEPS))
    for _ in range(2):
        execution = await user.settle((await user.answer(execution, {})).execution)
    return execution


async def test_events_are_numbered_without_a_gap_and_any_of_them_is_a_cursor(user):
    execution = await finished(user)
    events = await user.events(execution)
    assert [it.sequence for it in events] == list(range(1, execution.sequence + 1))
    assert (events[0].type, events[-1].type) == ("session_started", "session_completed")
    for after in range(len(events) + 1):
        assert await user.events(execution, after) == events[after:]


@pytest.mark.parametrize(("size", "items"), [(1, 2000), (300_000, 20)])
async def test_batches_hold_the_same_events_and_fit_a_default_client(user, size, items):
    say = stage("say", "LogStage", vars={"message": "text"})
    name = await user.put(pipeline(each("fan", "vars.xs", "say"), extra=[say]))
    execution = await user.settle(await user.start(name, {"text": "ж" * size, "xs": [0] * items}))
    messages = await user("Session.Watch", execution_id=execution.id, after=3, batched=True)
    events = [event for message in messages for event in message.events]
    assert [it.sequence for it in events] == list(range(4, execution.sequence + 1))
    assert 1 < len(messages) < len(events) / 3
    assert events[-20:] == await user.events(execution, execution.sequence - 20)


@pytest.mark.parametrize("after", [-1, 10**6])
async def test_a_cursor_that_names_no_event_is_refused(user, after):
    execution = await finished(user)
    assert (await user.refusal("Session.Watch", execution_id=execution.id, after=after)).code == "INVALID_ARGUMENT"


async def test_another_users_events_are_not_found(user, other_user):
    execution = await finished(user)
    assert (await other_user.refusal("Session.Watch", execution_id=execution.id)).code == "NOT_FOUND"


async def test_a_live_stream_follows_the_commits_of_both_replicas_and_closes_at_the_end(user, replica):
    execution = await user.start(await user.put(TWO_STEPS))
    stream, seen = user.stream("Session.Watch", execution_id=execution.id), []
    for caller in (user.on(replica), user):
        while len(seen) < execution.sequence:
            seen.append((await stream.read()).event)
        execution = await caller.settle((await caller.answer(execution, {})).execution)
    while (message := await stream.read()) is not grpc.aio.EOF:
        seen.append(message.event)
    assert seen == await user.on(replica).events(execution)


async def test_a_stream_closes_at_a_failure_and_its_cursor_serves_after_a_repair(user):
    name = await user.put(pipeline(fail("node")))
    execution = await user.start(name)
    last = (await user.events(execution))[-1]
    assert last.type == "session_failed"
    assert json.loads(last.payload_json) == {"type": "RuntimeError", "error": "boom", "node": "node"}

    await user.put(pipeline(stage("node", "LogStage")), name)
    await user("Session.Resume", execution_id=execution.id, workflow_version=2)
    types = [it.type for it in await user.events(execution, last.sequence) if it.type != "checkpoint"]
    assert types[:2] + types[-1:] == ["session_repaired", "session_resumed", "session_completed"]


async def test_a_reader_that_stalls_holds_up_nobody_and_misses_nothing(user):
    say = stage("say", "LogStage", vars={"message": "text"})
    name = await user.put(pipeline(ask(), each("fan", "vars.xs", "say"), extra=[say]))
    execution = await user.start(name, {"text": "x" * 100_000, "xs": [0] * 100})
    slow = user.on(user.server).stream("Session.Watch", execution_id=execution.id)
    sequences = [(await slow.read()).event.sequence]

    execution = await user.settle((await user.answer(execution, {})).execution)
    assert status(execution) == "completed"
    assert len(await user.events(execution)) == execution.sequence

    while (message := await slow.read()) is not grpc.aio.EOF:
        sequences.append(message.event.sequence)
    assert sequences == list(range(1, execution.sequence + 1))


async def test_concurrent_answers_through_two_replicas_give_every_reader_one_order(user, replica):
    fan = each("fan", str(list(range(12))), "ask", mode="parallel")
    execution = await user.start(await user.put(pipeline(fan, extra=[ask()])))
    callers = [user, user.on(replica)]
    answers = (callers[index % 2].answer(execution, {}, index) for index in range(12))
    one, other, *_ = await asyncio.gather(*(caller.events(execution) for caller in callers), *answers)
    assert one == other
    assert [it.sequence for it in one] == list(range(1, len(one) + 1))
    assert sorted(it.branch for it in one if it.type == "step_answered") == sorted(f"fan[{n}]" for n in range(12))
