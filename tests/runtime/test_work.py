"""The stream on which a worker takes tasks and hands in results."""

import asyncio
import json

import grpc
import pytest

from tests.runtime.test_tasks import artifacts, begin, complete, count_tasks, end_lease, poll, register
from tests.support.flows import each, pipeline, stage, terminal
from tests.support.relay import database_relay
from tests.support.servers import start_server
from tests.support.users import Refused, new_user
from tests.support.work import Stream, result
from waypost.runtime import work
from waypost.runtime.offers import Offers
from waypost.v1.task_pb2 import CompleteTaskRequest

CHAIN = pipeline(*(stage(id, "Work", outputs={"n": id}) for id in "abc"), terminal(*"abc"))


def fan(width, **arguments):
    body = stage("work", "Work", {"item.$": "vars.item"} | arguments, outputs={"n": "n"})
    return pipeline(
        each("fan", str(list(range(width))), "work", mode="parallel", collect=["n"]), terminal("n"), extra=[body]
    )


async def commits(db, execution):
    return await db.fetchval("select count(*) from journal where execution_id = $1", execution.id)


async def opened(user, room):
    await (stream := Stream(user, ["Work"])).send(room)
    return stream


async def test_the_next_task_is_leased_in_the_commit_that_stores_a_result(user, db):
    execution, stream = await begin(user, CHAIN), await opened(user, 1)
    [first], _ = await stream.take(1)
    await stream.send(1, [result(first, n=1)])
    [second], [receipt] = await stream.take(1, 1)
    assert (receipt.lease, receipt.reason, receipt.replayed) == (first.lease, "", False)
    same_commit = """select w.xmin = j.xmin and state = 'leased' and deadline > now() and free_at < deadline
        from waits w join journal j using (execution_id) where execution_id = $1 order by sequence desc"""
    assert await db.fetchval(same_commit, execution.id)
    assert (second.node_id, second.delivery, second.attempt, second.workflow) == ("b", 1, 1, execution.workflow)
    assert not (await user("Task.Heartbeat", lease=second.lease)).cancelled
    await complete(user, second, 2)
    await complete(user, await poll(user), 3)
    assert await artifacts(user, execution) == {"a": 1, "b": 2, "c": 3}
    entries = (await user("Session.GetHistory", execution_id=execution.id)).entries
    assert [len(it.leases) for it in entries] == [1, 1, 1]


async def test_results_of_one_execution_that_arrive_together_share_a_commit(user, db):
    execution, stream = await begin(user, fan(20)), await opened(user, 20)
    tasks, _ = await stream.take(20)
    before = await commits(db, execution)
    await stream.send(0, [result(it, n=json.loads(it.arguments_json)["item"]) for it in tasks])
    _, receipts = await stream.take(receipts=20)
    assert ({it.reason for it in receipts}, await commits(db, execution)) == ({""}, before + 1)
    assert await artifacts(user, execution) == {"n": list(range(20))}


async def test_a_worker_gets_no_more_than_its_room_and_none_for_a_result_that_gives_none(user, db):
    execution, stream = await begin(user, fan(5)), await opened(user, 2)
    tasks, _ = await stream.take(2)
    await stream.send(0, [result(tasks[0], n=0)])
    late, [_] = await stream.finish()
    assert (late, await count_tasks(db, execution, "state = 'leased'")) == ([], 1)


@pytest.mark.parametrize(("priority", "is_ahead"), [(1, True), (0, True), (-1, False)])
async def test_a_waiting_task_that_is_more_urgent_or_as_urgent_goes_before_a_successor(user, priority, is_ahead):
    execution, stream = await begin(user, CHAIN), await opened(user, 1)
    [first], _ = await stream.take(1)
    other = (await user("Session.Start", workflow=execution.workflow, priority=priority)).execution
    await stream.send(1, [result(first, n=1)])
    [second], _ = await stream.take(1, 1)
    assert second.execution_id == (other if is_ahead else execution).id


async def test_a_limit_holds_for_successors(user, db):
    await register(user, concurrency=1)
    name = await user.put(CHAIN)
    executions, stream = (
        [(await user("Session.Start", workflow=name)).execution for _ in range(3)],
        await opened(user, 5),
    )
    for _ in range(9):
        [task], _ = await stream.take(1)
        ids = [it.id for it in executions]
        assert (
            await db.fetchval("select count(*) from waits where execution_id = any($1) and state = 'leased'", ids) == 1
        )
        await stream.send(1, [result(task, n=1)])
    assert [await artifacts(user, it) for it in executions] == [dict.fromkeys("abc", 1)] * 3


async def test_a_result_that_is_lost_repeated_or_malformed_harms_none_beside_it(user, db):
    execution, stream = await begin(user, fan(4)), await opened(user, 4)
    (lost, repeated, malformed, good), _ = await stream.take(4)
    await db.execute("update waits set lease = 'another' where id = $1", lost.key.partition(".")[2])
    await complete(user, repeated, 1)
    bad = [CompleteTaskRequest(lease=malformed.lease, outputs_json="[1]"), CompleteTaskRequest(lease="no lease")]
    await stream.send(0, [result(lost, n=0), result(repeated, n=1), *bad, result(good, n=3), result(good, n=3)])
    _, receipts = await stream.take(receipts=6)
    assert sorted((it.lease, it.reason, it.replayed) for it in receipts) == sorted(
        [
            (lost.lease, "LEASE_LOST", False),
            (repeated.lease, "", True),
            (malformed.lease, "INVALID_INPUT", False),
            ("no lease", "INVALID_REQUEST", False),
            (good.lease, "", False),
            (good.lease, "", True),
        ]
    )
    assert await count_tasks(db, execution) == 2


async def test_one_lost_lease_fences_off_only_its_own_result(user, db):
    execution, stream = await begin(user, fan(3)), await opened(user, 3)
    tasks, _ = await stream.take(3)
    await db.execute("update waits set lease = 'another' where id = $1", tasks[1].key.partition(".")[2])
    await stream.send(0, [result(it, n=0) for it in tasks])
    _, receipts = await stream.take(receipts=3)
    assert ([it.reason for it in receipts], await count_tasks(db, execution)) == (["", "LEASE_LOST", ""], 1)


async def test_a_task_on_a_stream_that_was_cut_goes_to_another_worker_when_its_lease_ends(user, db):
    execution, stream = await begin(user, CHAIN), await opened(user, 1)
    [first], _ = await stream.take(1)
    await stream.send(1, [result(first, n=1)])
    [second], _ = await stream.take(1)
    stream.call.cancel()
    await end_lease(db, second)
    again = await poll(user)
    assert (again.key, again.delivery, again.execution_id) == (second.key, 2, execution.id)


async def test_a_task_from_another_replica_reaches_an_idle_stream_and_large_ones_fit_a_default_client(user, replica):
    stream = await opened(user, 8)
    await begin(user.on(replica), fan(8, text="x" * 700_000))
    tasks, _ = await stream.take(8)
    assert len({it.key for it in tasks}) == 8


async def test_a_narrowed_key_cannot_report_on_another_keys_lease_or_be_handed_another_stage(user):
    await register(user, name="Other")
    await begin(user, pipeline(stage("a", "Work"), stage("b", "Work"), stage("c", "Other"), terminal()))
    theirs = await poll(user)
    key = user.with_key((await user("Key.CreateKey", role="ROLE_WORKER", queues=["Work"])).secret)
    await (stream := Stream(key, ["Work"])).send(1, [result(theirs)])
    assert [it.reason for it in (await stream.take(receipts=1))[1]] == ["LEASE_LOST"]
    await complete(user, theirs)
    [own], _ = await stream.take(1)
    await stream.send(1, [result(own)])
    late, [receipt] = await stream.finish()
    assert (late, receipt.reason) == ([], "")


async def test_an_empty_message_is_answered_and_bad_room_ends_the_stream(user):
    stream = await opened(user, 0)
    assert not (await stream.call.read()).ListFields()
    await stream.send(-1)
    with pytest.raises(grpc.aio.AioRpcError) as caught:
        await stream.finish()
    assert Refused.of(caught.value).reason == "INVALID_REQUEST"


def after_each_bid(monkeypatch, action):
    submit = Offers.submit

    async def submit_and_act(self, bid):
        taken = await submit(self, bid)
        await action()
        return taken

    monkeypatch.setattr(Offers, "submit", submit_and_act)


async def test_a_revoked_key_takes_no_more_of_a_backlog(user, db, monkeypatch):
    execution = await begin(user, fan(5))
    made = await user("Key.CreateKey", role="ROLE_WORKER")
    monkeypatch.setattr(work, "_TAKEN_AT_ONCE", 1)
    after_each_bid(monkeypatch, lambda: user("Key.RevokeKey", key_id=made.key.id))
    stream = await opened(user.with_key(made.secret), 5)
    with pytest.raises(grpc.aio.AioRpcError) as caught:
        await stream.take(5)
    assert Refused.of(caught.value).reason == "INVALID_KEY"
    assert await count_tasks(db, execution, "state = 'leased'") == 1


async def test_tasks_of_other_stages_do_not_make_an_idle_stream_bid_again(user, monkeypatch):
    execution, bids = await begin(user, CHAIN), []

    async def start_another():
        bids.append(None)
        await user("Session.Start", workflow=execution.workflow)

    after_each_bid(monkeypatch, start_another)
    await (stream := Stream(user, ["Other"])).send(1)
    await asyncio.sleep(0.5)
    await stream.finish()
    assert len(bids) == 1


async def test_a_worker_that_does_not_read_is_neither_heard_nor_given_more(user, db, monkeypatch):
    execution, may_send, news = await begin(user, fan(6)), asyncio.Event(), work.Work.news

    async def held_news(self):
        await may_send.wait()
        async for it in news(self):
            yield it

    monkeypatch.setattr(work.Work, "news", held_news)
    monkeypatch.setattr(work, "_TAKEN_AT_ONCE", 2)
    monkeypatch.setattr(work, "_UNSENT_RECEIPTS", 2, raising=False)
    own, stream = await poll(user), await opened(user, 5)
    await stream.send(0, [CompleteTaskRequest(lease="no lease")] * 3)
    await stream.send(0, [result(own, n=0)])
    await asyncio.sleep(0.5)
    counts = await count_tasks(db, execution), await count_tasks(db, execution, "state = 'ready'")
    may_send.set()
    await stream.take(5, 4)
    assert counts == (6, 3)


async def test_a_message_with_too_many_results_is_refused(user):
    await (stream := Stream(user, ["Work"])).send(0, [CompleteTaskRequest()] * 10_001)
    with pytest.raises(grpc.aio.AioRpcError) as caught:
        await stream.finish()
    assert Refused.of(caught.value).reason == "INVALID_REQUEST"


async def test_room_alone_is_answered_on_a_stream_that_has_been_quiet(user, monkeypatch):
    monkeypatch.setattr(work, "_QUIET_SECONDS", 0, raising=False)
    stream = await opened(user, 1)
    assert not (await asyncio.wait_for(stream.call.read(), 2)).ListFields()
    await stream.finish()


async def test_a_result_whose_commit_is_in_doubt_is_not_called_a_repeat(server):
    async with (
        database_relay(server.database_url) as relay,
        start_server(relay.url) as own,
        await new_user(own) as user,
    ):
        await begin(user, CHAIN)
        [first], _ = await (stream := await opened(user, 1)).take(1)
        await stream.send(1, [result(first, n=1)])
        [second], _ = await stream.take(1, 1)
        lost = relay.lose_commit()
        await stream.send(1, [result(second, n=2)])
        _, [receipt] = await stream.take(receipts=1)
        assert lost.done() and (receipt.reason, receipt.replayed) == ("DATABASE_UNAVAILABLE", False)
        assert (await user("Task.CompleteTask", lease=second.lease, outputs_json='{"n": 2}')).replayed
