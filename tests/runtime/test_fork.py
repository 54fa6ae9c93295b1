"""What only Fork does. `test_rewind.py` has what it shares with Rewind."""

import json
import secrets

import pytest

from tests.support.flows import (
    pipeline,
    terminal,
)
from tests.support.redoing import (
    WORK,
    artifacts,
    asked,
    complete,
    fan,
    point,
    poll,
    register_work,
    rewind,
    row,
    rows_of,
    say,
    start,
)


@pytest.fixture
def twin(user, replica):
    return user.on(replica)


@pytest.mark.parametrize("answers", [[], [0], [0, 1, 2, "last"]], ids=len)
async def test_a_fork_leaves_its_source_untouched(user, db, answers):
    source = await say(user, await start(user, fan(), {"given": 1}, labels={"a": "1", "b": "1"}), "first", *answers)
    target, before = await point(user, source, "item"), await rows_of(db, source)
    copy = (await user("Session.Fork", **target, labels={"b": "2"})).execution
    assert copy.id != source.id and copy.labels == {"a": "1", "b": "2"}
    assert not {it.id for it in copy.steps} & {it.id for it in source.steps}
    first = await user("Session.GetHistory", execution_id=copy.id)
    assert (first.source_execution_id, first.source_step_id) == (source.id, target["step_id"])
    assert json.loads(first.input_json) == {"given": 1}
    while copy.steps:
        copy = await say(user, copy, "new")
    assert await rows_of(db, source) == before
    assert artifacts(await say(user, source, *[0, 1, 2, "last"][len(answers) :]))["got"] == [0, 1, 2]
    assert [it.id for it in (await user("Session.ListExecutions", labels={"b": "2"})).executions] == [copy.id]


async def test_a_fork_of_a_fork_outlives_both_of_its_sources(user, twin):
    first, *got = [secrets.token_hex(5000) for _ in range(4)]
    source = await say(user, await start(user, fan()), first, *got, "last")
    child = await say(user, await rewind(user, source, "item", "fan[0]", "Session.Fork"), "child", "last")
    await user("Session.DeleteExecution", execution_id=source.id)
    grandchild = await rewind(twin, child, "item", method="Session.Fork")
    await user("Session.DeleteExecution", execution_id=child.id)
    await say(user, grandchild, "once", "last")
    ended = await say(user, await rewind(twin, grandchild, "item"), "twice", "last")
    assert artifacts(ended) == {"first": first, "got": ["twice", *got[1:]], "last": "last"}


async def test_a_fork_has_tasks_of_its_own_and_the_sources_lease_lives_on(user):
    await register_work(user)
    source = await say(user, await start(user, pipeline(asked("a"), WORK, terminal("worked"))), 1)
    leased = await poll(user)
    copy = await rewind(user, source, "work", method="Session.Fork")
    task = await poll(user)
    assert (task.execution_id, task.arguments_json) == (copy.id, leased.arguments_json)
    await complete(user, task, "fork")
    await complete(user, leased, "source")
    assert [artifacts(await user.current(it))["worked"] for it in (source, copy)] == ["source", "fork"]


async def test_a_fork_can_be_repeated_after_its_source_was_deleted(user):
    source = await say(user, await start(user, row("a")), 1)
    request = await point(user, source, "a") | {"request_id": "once", "workflow_version": 1}
    copy = (await user("Session.Fork", **request)).execution
    await user("Session.DeleteExecution", execution_id=source.id)
    assert (await user("Session.Fork", **request)).execution.id == copy.id
