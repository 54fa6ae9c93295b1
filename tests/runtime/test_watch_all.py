"""The stream of all of a user's events."""

import asyncio
from contextlib import contextmanager

import pytest

from tests.support.flows import ask, flow, notify, write_note
from tests.support.waiting import eventually


@contextmanager
def watching(user, types=("notification",), **fields):
    stream = user.stream("Session.WatchAll", types=types, **fields)
    try:
        yield stream
    finally:
        stream.cancel()


async def take(stream, count):
    """The next messages that hold an event."""
    found = []
    while len(found) < count:
        if (message := await stream.read()).HasField("event"):
            found.append(message)
    return found


def nodes(messages):
    return [message.event.node_id for message in messages]


async def tell(user, *ids):
    return await user.start(await user.put(flow(*map(notify, ids))))


async def test_it_gives_the_users_own_events_of_the_wanted_types_from_any_replica(user, other_user, replica):
    await tell(user, "before")
    with watching(user) as stream:
        await stream.read()
        await tell(other_user, "foreign")
        await user.start(await user.put(flow(ask(directive='["notification"'))))
        execution = await tell(user.on(replica), "after")
        messages = await take(stream, 2)
    assert nodes(messages) == ["before", "after"]
    assert messages[1].event.execution_id == execution.id


async def test_with_no_filter_it_gives_what_watch_gives(user):
    execution = await user.start(await user.put(flow(notify(), ask())))
    await user.answer(execution, {})
    events = await user.events(execution)
    with watching(user, types=()) as stream:
        messages = await take(stream, len(events))
    for message, event in zip(messages, events, strict=True):
        event.cursor = message.cursor
        assert message.event == event


async def test_batches_hold_the_same_events_and_each_has_a_cursor_of_its_own(user):
    await tell(user, "a", "b", "c")
    with watching(user) as stream:
        singly = [it.event for it in await take(stream, 3)]
    with watching(user, batched=True) as stream:
        assert not (await stream.read()).events
        message = await stream.read()
    assert (list(message.events), message.cursor, message.HasField("event")) == (singly, singly[-1].cursor, False)


async def test_it_resumes_after_any_event_even_inside_a_commit(user, replica):
    await tell(user, "a", "b", "c")
    await tell(user, "d", "e")
    with watching(user) as stream:
        messages = await take(stream, 5)
    await tell(user, "f")
    for seen, message in enumerate(messages, 1):
        with watching(user.on(replica), cursor=message.cursor) as stream:
            assert nodes(await take(stream, 6 - seen)) == [*"abcdef"][seen:]


async def test_from_now_leaves_out_the_past_and_its_first_cursor_can_be_kept(user):
    await tell(user, "past")
    with watching(user) as stream:
        await take(stream, 1)
    with watching(user, from_now=True) as stream:
        cursor = (await stream.read()).cursor
    await tell(user, "missed")
    with watching(user, cursor=cursor, from_now=True) as stream:
        assert nodes(await take(stream, 1)) == ["missed"]


async def test_it_skips_nothing_when_an_earlier_commit_finishes_later(user, replica, db):
    slow = await user.start(await user.put(flow(ask(), write_note("k", "text"), notify("slow"))))
    fast = await user.put(flow(notify("fast")))
    blocked = "select count(*) from pg_locks where not granted and pg_backend_pid() = any(pg_blocking_pids(pid))"
    with watching(user.on(replica)) as stream:
        async with db.transaction():
            # The slow commit takes its transaction id as it saves the note, and then waits for this lock.
            await db.execute("lock table notes in share mode")
            answer = asyncio.create_task(user.answer(slow, {}))
            await eventually(lambda: db.fetchval(blocked))
            await user.on(replica).start(fast)
            first = asyncio.create_task(take(stream, 1))
            await asyncio.wait([first], timeout=0.5)  # Its chance to run ahead.
        await answer
        assert nodes(await first) == ["slow"]
        assert nodes(await take(stream, 1)) == ["fast"]


async def test_it_gives_each_event_of_concurrent_executions_once_and_in_their_order(user, replica):
    name = await user.put(flow(notify("one"), ask(), notify("two")))

    async def drive(caller):
        execution = await caller.start(name)
        await caller.answer(execution, {})
        return execution.id

    with watching(user) as stream:
        ids = await asyncio.gather(*map(drive, [user, user.on(replica)] * 10))
        messages = await take(stream, 40)
    for id in ids:
        assert nodes(it for it in messages if it.event.execution_id == id) == ["one", "two"]


@pytest.mark.parametrize("cursor", ["not a cursor", "WzFd"])
async def test_a_made_up_cursor_is_refused(user, cursor):
    assert (await user.refusal("Session.WatchAll", cursor=cursor)).reason == "INVALID_PAGE_TOKEN"


async def test_it_needs_an_owner_key(user):
    assert (await (await user.with_role("agent")).refusal("Session.WatchAll")).reason == "ROLE_FORBIDS"
