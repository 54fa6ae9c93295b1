"""NoteService, and how the note nodes share a user's notes."""

import asyncio
import json

import pytest

from tests.support.flows import ask, compare, declare, deliver, flow, notify, read_notes, write_note
from tests.support.users import status
from tests.support.waiting import eventually


async def save(user, key, value="text", **fields):
    return (await user("Note.SaveNote", key=key, value=value, **fields)).note


async def keys(user, **filters):
    return [note.key for note in (await user("Note.ListNotes", **filters)).notes]


async def test_a_note_is_saved_read_on_any_replica_and_deleted(user, other_user, replica):
    there = user.on(replica)
    await save(user, "k", "old", tags=["a"])
    assert (await there("Note.GetNote", key="k")).note.value == "old"
    second = await save(user, "k", "nul \0 and я")
    assert (second.version, second.tags) == (2, [])
    assert (await there("Note.GetNote", key="k")).note == second
    assert (await other_user.refusal("Note.GetNote", key="k")).reason == "NOTE_NOT_FOUND"
    await user("Note.DeleteNote", key="k")
    assert (await there.refusal("Note.GetNote", key="k")).reason == "NOTE_NOT_FOUND"


async def test_a_list_is_filtered_and_paged(user):
    for key, tag in [("plan-b", "x"), ("Plan-a", "y"), ("other", "x")]:
        await save(user, key, tags=[tag])
    assert await keys(user, tag="x") == ["other", "plan-b"]
    assert await keys(user, key_contains="PLAN") == ["Plan-a", "plan-b"]
    token = (await user("Note.ListNotes", page_size=2)).next_page_token
    assert await keys(user, page_token=token) == ["plan-b"]


async def test_a_repeated_save_or_delete_acts_once(user):
    assert await save(user, "k", request_id="save") == await save(user, "k", request_id="save")
    await user("Note.DeleteNote", key="k", request_id="delete")
    await save(user, "k")
    await user("Note.DeleteNote", key="k", request_id="delete")
    assert await keys(user) == ["k"]


async def test_of_saves_that_expect_one_version_one_wins(user, replica):
    callers = [user, user.on(replica)] * 2
    saves = [save(caller, "k", expected_version=0) for caller in callers]
    lost = [it.code().name for it in await asyncio.gather(*saves, return_exceptions=True) if isinstance(it, Exception)]
    assert lost == ["ABORTED"] * 3


@pytest.mark.parametrize(
    "fields",
    [{"key": ""}, {"key": "a b"}, {"key": "k\n"}, {"value": "я" * 51_201}, {"tags": [""]}, {"tags": [*"abcdefghijk"]}],
    ids=["no key", "a space", "a newline", "too long", "an empty tag", "eleven tags"],
)
async def test_a_note_that_breaks_a_rule_is_refused(user, fields):
    assert (await user.refusal("Note.SaveNote", **{"key": "k"} | fields)).reason == "INVALID_NOTE"


async def test_a_spent_quota_is_freed_by_deleting(user):
    text = "x" * 100 * 1024
    for number in range(10):
        await save(user, f"k{number}", text)
    assert (await user.refusal("Note.SaveNote", key="more", value=text)).reason == "NOTE_QUOTA_SPENT"
    await user("Note.DeleteNote", key="k0")
    assert (await save(user, "more", text)).version == 1


async def test_an_agent_key_reads_notes_and_cannot_write_them(user):
    await save(user, "k")
    agent = await user.with_role("agent")
    assert await keys(agent) == ["k"]
    for call in ("Note.SaveNote", "Note.DeleteNote"):
        assert (await agent.refusal(call, key="k")).reason == "ROLE_FORBIDS"


async def test_a_directive_keeps_the_note_it_opened_with_and_a_file_gets_the_current_one(user, replica):
    registry = {"body": declare("string", default="{{note:k}}")}
    await save(user, "k", "old")
    execution = await user.start(
        await user.put(flow(ask(directive="{{note:k}}"), deliver({"a": "body"}), registry=registry))
    )
    await save(user, "k", "new")
    again = await user.on(replica)("Session.CurrentStep", execution_id=execution.id)
    assert again.execution.steps[0].directive == "old"
    await user.answer(execution, {})
    await save(user, "k", "newest")
    assert (await user("Materialize.GetFiles", execution_id=execution.id)).files[0].content == "newest"


async def test_a_step_that_fails_to_commit_saves_no_note_and_sends_no_notification(user, db):
    execution = await user.start(await user.put(flow(ask(), write_note("k", "text"), notify())))
    await db.execute(
        f"alter table journal add constraint refused check (execution_id <> '{execution.id}') not valid",
    )
    try:
        refused = await user.refusal("Session.Step", execution_id=execution.id, step_id=execution.steps[0].id)
    finally:
        await db.execute("alter table journal drop constraint refused")
    assert (refused.code, await keys(user)) == ("UNAVAILABLE", [])
    assert status(await user.settle((await user.answer(execution, {})).execution)) == "completed"
    assert (await user("Note.GetNote", key="k")).note.version == 1
    events = await user("Session.Watch", execution_id=execution.id)
    assert [it.event.type for it in events].count("notification") == 1


async def test_a_step_that_loses_its_race_saves_no_note(user, replica):
    name = await user.put(flow(ask(answer={"by": "string"}), write_note("{{ask.by}}", "text"), ask("after")))
    execution, there = await user.start(name), user.on(replica)
    await there.answer(execution, {"by": "winner"})
    late = {"execution_id": execution.id, "step_id": execution.steps[0].id, "input_json": '{"by": "loser"}'}
    assert (await user.refusal("Session.Step", **late)).reason == "STEP_ALREADY_ANSWERED"
    assert await keys(user) == ["winner"]


async def test_two_executions_never_act_on_one_stale_read(user, replica, db):
    free = {"id": "free", "type": "condition", "condition": compare("read.found.length", "eq", 0)}
    claim = write_note("claim", "{{executionId}}", next="end")
    name = await user.put(flow(ask(), read_notes(), free | {"connections": {"true": "save"}}, extra=[claim]))
    callers = [user, user.on(replica)]
    executions = [await caller.start(name) for caller in callers]
    blocked = (
        "select count(*) = 2 from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'"
    )

    async def both_have_read():
        await db.execute("select pg_stat_clear_snapshot()")
        return await db.fetchval(blocked)

    async with db.transaction():
        await db.execute("select from users where name = $1 for no key update", user.name)
        answers = asyncio.gather(*(caller.answer(it, {}) for caller, it in zip(callers, executions, strict=True)))
        await eventually(both_have_read)
    ended = [await user.settle(reply.execution) for reply in await answers]
    note = (await user("Note.GetNote", key="claim")).note
    assert [it.id for it in ended if "save" in json.loads(it.result_json)] == [note.value]
    assert note.version == 1


async def test_concurrent_appends_lose_nothing(user, replica):
    await save(user, "log", "")
    name = await user.put(flow(read_notes(singleMode=True), write_note("log", "{{read.found.value}}x")))
    await asyncio.gather(*(caller.start(name) for caller in [user, user.on(replica)] * 6))
    assert (await user("Note.GetNote", key="log")).note.value == "x" * 12


async def test_a_flow_without_notes_never_queries_them(user, db):
    registry = {"body": declare("string", default="{{executionId}}")}
    name = await user.put(flow(ask(directive="{{body}}"), deliver({"a": "body"}), notify(), registry=registry))
    async with db.transaction():
        await db.execute("lock table notes")  # Any query of the table would now wait until its call timed out.
        execution = (await user.answer(await user.start(name), {})).execution
        await user("Materialize.GetFiles", execution_id=execution.id)
        assert status(await user.settle((await user.answer(execution, {})).execution)) == "completed"
