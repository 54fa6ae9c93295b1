"""Rewind and Fork. A test that takes `redo` holds for both."""

import asyncio
import secrets
from functools import partial

import pytest

from tests.support.flows import (
    ask,
    assign,
    call,
    chain,
    declare,
    deliver,
    each,
    fail,
    fork,
    guard,
    lock,
    pipeline,
    sleep,
    subgraph,
    teleport,
    terminal,
)
from tests.support.projects import new_project
from tests.support.redoing import (
    WORK,
    artifacts,
    asked,
    complete,
    ending,
    entries,
    fan,
    point,
    poll,
    register_work,
    rewind,
    row,
    rows_of,
    say,
    shown,
    start,
    variables,
)
from tests.support.users import Refused, first_step, outcome, status
from tests.support.waiting import eventually
from tests.support.web import http_status

METHODS = ["Session.Rewind", "Session.Fork"]
CYCLES = {"allow_cycles": True}


@pytest.fixture(params=METHODS)
def method(request):
    return request.param


@pytest.fixture
def redo(user, method):
    return partial(rewind, user, method=method)


@pytest.fixture
def twin(user, replica):
    return user.on(replica)


def item_unless(value, node):
    """A map's body, which goes on to the node if its answer is this value."""
    check = {"id": "check", "type": "condition", "condition": f"vars.got == '{value}'", "then": node["id"]}
    return [asked("item", "item {{n}}", "got", next="check"), check | {"else": "fine"}, node, assign("fine", "x", "1")]


# Where it goes back to.


@pytest.mark.parametrize("answers", [[1], [1, 2], [1, 2, 3]], ids=["open", "closed", "completed"])
async def test_the_step_opens_under_a_new_id_and_what_followed_is_undone(user, twin, redo, answers):
    execution = await say(user, await start(user, row("a", "b", "c")), *answers)
    again = await redo(execution, "b")
    assert (status(again), shown(again), again.artifacts_json) == ("waiting", ["b"], "")
    assert again.steps[0].id != (await point(user, execution, "b"))["step_id"]
    assert await variables(twin, again) == {"a": 1}
    assert artifacts(await say(twin, again, 20, 30)) == {"a": 1, "b": 20, "c": 30}


@pytest.mark.parametrize("stopped", ["failed", "cancelled", "budget_exceeded"])
async def test_an_execution_that_has_stopped_carries_on(user, twin, redo, stopped):
    loop = each("loop", "vars.b", "noop")
    definition = pipeline(
        asked("a"), asked("b"), loop, asked("c"), terminal("a", "b"), extra=[assign("noop", "x", "1")]
    )
    execution = await start(user, definition, policy={"limits": {"counters": {"iterations": 5}}})
    execution = await say(user, execution, 1, {"failed": 7, "cancelled": [], "budget_exceeded": [0] * 6}[stopped])
    if stopped == "cancelled":
        execution = (await user("Session.Cancel", execution_id=execution.id)).execution
    assert status(execution) == stopped
    await user.put(definition, execution.workflow, {"limits": {"counters": {"iterations": 9}}})
    again = await redo(execution, "b", workflow_version=2 if stopped == "budget_exceeded" else 0)
    assert (status(again), again.HasField("error"), again.result_json) == ("waiting", False, "")
    assert artifacts(await say(twin, again, [], 3)) == {"a": 1, "b": []}


async def test_meters_are_not_refunded(user):
    definition = pipeline(asked("a"), each("loop", "[1, 2]", "noop"), terminal(), extra=[assign("noop", "x", "1")])
    execution = await start(user, definition, policy={"limits": {"counters": {"iterations": 3}}})
    assert status(await say(user, execution, 1)) == "completed"
    assert status(await say(user, await rewind(user, execution, "a"), 1)) == "budget_exceeded"


async def test_notes_are_not_undone(user, redo):
    note = {"id": "save", "type": "write-note", "key": "memo", "source": "{{a}}"}
    await redo(await say(user, await start(user, pipeline(asked("a"), note, terminal())), "kept"), "a")
    assert (await user("Note.GetNote", key="memo")).note.value == "kept"


async def test_an_undone_step_can_be_gone_back_to(user, redo):
    execution = await say(user, await start(user, row("a", "b", "c")), 1, 2)
    await say(user, await rewind(user, execution, "a"), 10)
    assert artifacts(await say(user, await redo(execution, "c"), 3)) == {"a": 1, "b": 2, "c": 3}


@pytest.mark.parametrize("later", [0, 1, 2, 3])
async def test_it_works_deep_in_calls_a_try_and_a_called_workflow(user, twin, redo, later):
    callee = await user.put(pipeline(asked("deep"), asked("deeper"), terminal("deep")))
    inner = pipeline(subgraph("go", callee, outputs={"deep": "deep"}), asked("up"), terminal("deep", "up"))
    body = call("call", "inner", artifact_outputs={"deep": "deep", "up": "up"})
    nodes = asked("a"), guard("try", "call", "done"), terminal("a", "deep", "up")
    execution = await say(user, await start(user, pipeline(*nodes, extra=[body], subpipelines={"inner": inner})), 1)
    session = execution.steps[0].session_id
    again = await redo(await say(user, execution, *["old"] * later), "deep")
    assert again.steps[0].session_id == session.replace(execution.id, again.id)
    assert artifacts(await say(twin, again, 2, 3, 4)) == {"a": 1, "deep": 2, "up": 4}


async def test_a_called_workflow_keeps_the_version_that_the_execution_first_called(user, redo):
    callee = await user.put(row("deep"))
    execution = await say(user, await start(user, pipeline(subgraph("go", callee), terminal())), 1)
    await user.put(row("other"), callee)
    assert shown(await redo(execution, "deep")) == ["deep"]


async def test_a_timer_that_was_undone_does_not_ring_and_a_deadline_begins_anew(user, redo, db):
    definition = pipeline(asked("a", timeoutSeconds=600), sleep("nap", 300), terminal())
    execution = await start(user, definition)
    again = await redo(await say(user, execution, 1), "a")
    deadline = again.steps[0].deadline
    assert deadline.ToNanoseconds() > execution.steps[0].deadline.ToNanoseconds()
    due = await db.fetchval("select due_at from executions where id = $1", again.id)
    assert status(again) == "waiting" and due.timestamp() >= deadline.seconds


# What dies.


async def test_old_step_ids_take_no_answer(user, twin):
    first = await start(user, row("a", "b"))
    second = await say(twin, first, 1)
    again = await rewind(user, first, "a")
    refused = await twin.refusal("Session.Step", **first_step(second), input_json='{"value": 2}')
    assert refused.reason == "STEP_NOT_OPEN"
    refused = await twin.refusal("Session.Step", **first_step(first), input_json='{"value": 2}')
    assert refused.reason == "STEP_ALREADY_ANSWERED"
    late = await twin.answer(first, {"value": 1})
    assert late.replayed and late.execution.steps == again.steps


@pytest.mark.parametrize("is_answered", [False, True])
async def test_a_delivery_gets_a_new_url_and_the_old_one_is_dead(user, twin, is_answered):
    registry = {"body": declare("string", default="{{a}}")}
    definition = pipeline(asked("a"), deliver({"a.txt": "body"}), asked("b"), terminal(), variableRegistry=registry)
    execution = await say(user, await start(user, definition), "text")
    old = execution.steps[0].delivery.url
    assert await http_status(old) == 200
    if is_answered:
        await user.answer(execution, {})
    again = await rewind(twin, execution, "deliver")
    assert [await http_status(url) for url in (old, again.steps[0].delivery.url)] == [401, 200]
    assert (await user("Materialize.GetFiles", execution_id=again.id)).files[0].content == "text"


async def test_a_task_runs_again_under_a_new_key_and_the_old_lease_is_dead(user, twin):
    await register_work(user)
    execution = await say(user, await start(user, pipeline(asked("a"), WORK, terminal("worked"))), 1)
    leased = await poll(user)
    await rewind(twin, execution, "work")
    assert (await user("Task.Heartbeat", lease=leased.lease)).cancelled
    assert (await user.refusal("Task.CompleteTask", lease=leased.lease)).reason == "LEASE_LOST"
    await complete(user, second := await poll(user), "second")
    await user("Session.Rewind", execution_id=execution.id, step_id=second.key.rpartition(".")[2])
    third = await poll(twin)
    assert len({leased.key, second.key, third.key}) == 3
    assert (third.arguments_json, third.delivery) == (leased.arguments_json, 1)
    assert (await complete(user, second, "second")).replayed
    await complete(user, third, "third")
    assert artifacts(await user.current(execution)) == {"worked": "third"}


async def test_a_later_lock_is_decided_again_and_no_agent_teleports_round_it(user, redo):
    definition = pipeline(ask("build"), lock(), ask("deploy"), ask("verify"), terminal(), extra=[teleport(to="deploy")])
    execution = await start(user, definition)
    gate = first_step((await user.answer(execution, {})).execution)
    passed = (await user("Session.Approve", **gate, approved=True)).execution
    assert [it.node_id for it in passed.steps[0].teleports] == ["redo"]
    agent = await user.with_role("agent")
    assert (await agent.current(await redo(execution, "deploy"))).steps[0].teleports == passed.steps[0].teleports
    for node in ("build", "gate"):
        again = await redo(execution, node)
        assert (await agent.refusal("Session.Step", **first_step(again), teleport_to="redo")).reason == "ROLE_FORBIDS"
    await user("Session.Approve", **gate, approved=True)
    assert (await user.current(again)).steps[0].node_id == "gate"


@pytest.mark.parametrize("is_finished", [False, True])
async def test_a_rewind_in_a_branch_takes_back_the_approval_of_a_lock_after_it(user, redo, is_finished):
    branches = [*chain(ask("build"), lock()), ask("beside"), teleport(to="deploy")]
    execution = await start(user, pipeline(fork("both", "build", "beside"), ask("deploy"), terminal(), extra=branches))
    execution = (await user.answer(execution, {})).execution
    execution = (await user("Session.Approve", **first_step(execution), approved=True)).execution
    if is_finished:
        await user.answer(execution, {})
    again, agent = await redo(execution, "build"), await user.with_role("agent")
    for step in again.steps:
        refused = await agent.refusal("Session.Step", execution_id=again.id, step_id=step.id, teleport_to="redo")
        assert refused.reason == "ROLE_FORBIDS"


# Work in other branches.


@pytest.mark.parametrize("mode", ["parallel", "sequential"])
async def test_redoing_one_item_of_a_finished_map_asks_for_that_item_and_what_follows_the_map(user, twin, redo, mode):
    execution = await say(user, await start(user, fan(20, mode)), "first", *range(20), "last")
    again = await redo(execution, "item", "fan[7]")
    assert shown(again) == ["item 7"]
    again = await say(twin, again, "new")
    assert shown(again) == ["last"]
    got = [*range(7), "new", *range(8, 20)]
    assert artifacts(await say(user, again, "end")) == {"first": "first", "got": got, "last": "end"}


async def test_the_open_steps_and_the_leases_of_other_branches_live_on(user, twin):
    await register_work(user)
    block = fork("all", "left", "right", "work")
    extra = [asked("left"), asked("right"), WORK]
    definition = pipeline(asked("a"), block, terminal("left", "right", "worked"), extra=extra)
    execution = await say(user, await start(user, definition), 0)
    task, right = await poll(user), execution.steps[1]
    again = await rewind(twin, await say(user, execution, "old"), "left")
    assert again.steps[1] == right
    await complete(user, task, 3)
    assert artifacts(await say(user, again, 1, 2)) == {"left": 1, "right": 2, "worked": 3}


@pytest.mark.parametrize("mode", ["parallel", "sequential"])
async def test_a_live_map_keeps_the_items_that_are_done(user, twin, redo, mode):
    execution = await say(user, await start(user, fan(4, mode)), "first", "old", "kept")
    again, seen = await redo(execution, "item", "fan[0]"), []
    while shown(again) != ["last"]:
        seen.append(int(shown(again)[0].split()[1]))
        again = await say(twin, again, "new")
    assert sorted(seen) == [0, 2, 3]
    assert (await variables(user, again))["got"] == ["new", "kept", "new", "new"]


async def test_an_item_of_a_nested_map_is_redone_alone_time_after_time(user, twin, redo):
    inner = each("item", "[0, 1]", "leaf", mode="parallel", item_var="m", collect={"leaf": "got"})
    execution = await start(user, fan(2, body=[inner, asked("leaf", "leaf {{n}} {{m}}")]))
    execution = await say(user, execution, "first", 1, 2, 3, 4, "last")
    await say(twin, await rewind(user, execution, "leaf", "fan[0]/item[1]"), 20, "last")
    again = await redo(execution, "leaf", "fan[1]/item[0]")
    assert shown(again) == ["leaf 1 0"]
    assert artifacts(await say(twin, again, 30, "last"))["got"] == [[1, 20], [30, 4]]


@pytest.mark.parametrize("mode", ["parallel", "sequential"])
@pytest.mark.parametrize("stopper", [fail(), terminal(id="stop")], ids=["failure", "terminal"])
async def test_redoing_the_item_that_stopped_a_map_lets_the_rest_go_on(user, twin, redo, mode, stopper):
    execution = await say(user, await start(user, fan(3, mode, item_unless("bad", stopper))), "first", "kept", "bad")
    assert status(execution) == ("failed" if stopper == fail() else "completed")
    again = await redo(execution, "item", "fan[1]")
    assert artifacts(await say(twin, again, "good", "third", "last"))["got"] == ["kept", "good", "third"]


@pytest.mark.parametrize("mode", ["parallel", "sequential"])
@pytest.mark.parametrize("stopper", [fail(), terminal(id="stop")], ids=["failure", "terminal"])
async def test_a_sibling_that_stopped_the_map_does_so_again_only_after_the_redone_item(user, twin, redo, mode, stopper):
    execution = await say(user, await start(user, fan(3, mode, item_unless("bad", stopper))), "first", "old", "bad")
    again = await redo(execution, "item", "fan[0]")
    assert (status(again), shown(again)) == ("waiting", ["item 0"])
    again = await say(twin, again, "new")
    assert (status(again), again.error.name, shown(again)) == (status(execution), execution.error.name, [])


async def test_two_failed_items_are_mended_one_after_the_other(user, twin):
    definition = fan(3, body=item_unless("bad", fail()), cancel_on_error=False)
    execution = await say(user, await start(user, definition), "first", "bad", "kept", "bad")
    assert status(await say(twin, await rewind(user, execution, "item", "fan[0]"), "one")) == "failed"
    again = await rewind(user, execution, "item", "fan[2]")
    assert artifacts(await say(twin, again, "two", "last"))["got"] == ["one", "kept", "two"]


# Large variables.


async def test_large_and_appended_variables_are_as_they_were_at_each_point(user, twin, method):
    append = assign("append", "log", "vars.log + [vars.big]", next="big")
    execution = await start(user, {"entry": "big", "nodes": [asked("big", next="append"), append]}, {"log": []}, CYCLES)
    values = [secrets.token_hex(20_000 if number % 3 else 5) for number in range(24)]
    await say(user, execution, *values)
    points = [it.step_id for it in await entries(user, execution)]
    for number in (20, 1, 24, 9):
        assert (await variables(twin, execution, step_id=points[number]))["log"] == values[:number]
        again = (await user(method, execution_id=execution.id, step_id=points[number])).execution
        again = await say(twin, again, "x" * 5000, "y")
        assert await variables(user, again) == {"log": [*values[:number], "x" * 5000, "y"], "big": "y"}


async def test_large_values_around_and_inside_a_map_come_back(user, twin, redo):
    first, *got = [secrets.token_hex(10_000) for _ in range(4)]
    for answers in (got[:2], [*got, "last"]):
        execution = await say(user, await start(user, fan()), first, *answers)
        again = await say(twin, await redo(execution, "item", "fan[1]"), "new", *got[len(answers) :])
        assert await variables(user, again, names=["first", "got"]) == {"first": first, "got": [got[0], "new", got[2]]}


# Other versions, and refusals.


async def test_it_goes_onto_a_corrected_version_and_back(user, twin, redo):
    execution = await say(user, await start(user, fan()), "first", 0, 1, 2, "last")
    await user.put(fan(body=[asked("item", "mended {{n}}", "got")]), execution.workflow)
    assert shown(await redo(execution, "item", "fan[1]")) == ["item 1"]
    again = await redo(execution, "item", "fan[1]", workflow_version=2)
    assert (again.workflow_version, shown(await twin.current(again))) == (2, ["mended 1"])
    assert shown(await rewind(user, again, "item", "fan[1]", workflow_version=1)) == ["item 1"]


async def test_a_version_need_not_have_the_nodes_that_are_undone(user, redo):
    execution = await say(user, await start(user, row("a", "b")), 1)
    await user.put(row("a", "c"), execution.workflow)
    assert artifacts(await say(user, await redo(execution, "a", workflow_version=2), 2, 3)) == {"a": 2, "c": 3}


UNFIT = {
    "gone": fan() | {"nodes": row("first", "last")["nodes"]},
    "another type": fan(body=[assign("item", "got", "1")]),
    "outside the map": row("first", "item", "last"),
    "a missing value": fan(body=[asked("item", "{{last}}", "got")]),
}


@pytest.mark.parametrize("answers", [[], [0], [0, 1, 2], [0, 1, 2, "last"]], ids=len)
@pytest.mark.parametrize("unfit", UNFIT)
async def test_a_version_that_does_not_fit_is_refused_and_changes_nothing(user, db, method, unfit, answers):
    execution = await say(user, await start(user, fan()), "first", *answers)
    await user.put(UNFIT[unfit], execution.workflow)
    target, before = await point(user, execution, "item"), await rows_of(db, execution)
    assert (await user.refusal(method, **target, workflow_version=2)).reason == "VERSION_DOES_NOT_FIT"
    assert await rows_of(db, execution) == before
    assert len((await user("Session.ListExecutions")).executions) == 1
    # The next answers meet this replica's cached copy.
    ended = await say(user, execution, *[0, 1, 2, "last"][len(answers) :])
    assert (ended.workflow_version, artifacts(ended)["got"]) == (1, [0, 1, 2])


async def test_a_version_in_which_the_only_open_step_cannot_be_shown_is_refused(user, method):
    execution = await start(user, row("a", "b"))
    await user.put(pipeline(asked("a", "{{b}}"), asked("b"), terminal()), execution.workflow)
    assert (await user.refusal(method, **first_step(execution), workflow_version=2)).reason == "VERSION_DOES_NOT_FIT"
    assert artifacts(await say(user, execution, 1, 2)) == {"a": 1, "b": 2}


async def test_a_step_whose_node_the_present_version_lacks_is_refused_and_changes_nothing(user, method):
    execution = await say(user, await start(user, row("a", "b")), 1)
    await user.put(pipeline(asked("b"), terminal("b")), execution.workflow)
    await user("Session.MigrateExecution", execution_id=execution.id, workflow_version=2)
    assert (await user.refusal(method, **await point(user, execution, "a"))).reason == "VERSION_DOES_NOT_FIT"
    assert artifacts(await say(user, execution, 2)) == {"b": 2}


async def test_a_step_of_another_execution_or_an_unknown_version_is_refused(user, db, method):
    execution, other = [await say(user, await start(user, row("a", "b")), 1) for _ in range(2)]
    before, own = await rows_of(db, execution), await point(user, execution, "a")
    for id in [it.step_id for it in await entries(user, other)] + ["x", "0-0", "-1-0", "9" * 40 + "-0", "1-\0", "²-1"]:
        assert (await user.refusal(method, execution_id=execution.id, step_id=id)).reason == "STEP_NOT_FOUND", id
    assert (await user.refusal(method, execution_id=execution.id)).reason == "STEP_ID_REQUIRED"
    assert (await user.refusal(method, **own, workflow_version=9)).code == "NOT_FOUND"
    assert (await user.refusal(method, **own, workflow_version=-1)).code in ("NOT_FOUND", "INVALID_ARGUMENT")
    assert await rows_of(db, execution) == before


# Projects.


async def test_it_holds_its_project_again_unless_that_has_moved(user, redo, method):
    project = await new_project(user, "runner", "/home/ann/a")
    ended = await say(
        user, await start(user, pipeline(asked("a", "{{projectRoot}}"), terminal()), project_id=project.id), 1
    )
    await project("ConfirmWorkspace", workspace_path="/home/ann/b")
    assert (await user.refusal(method, **await point(user, ended, "a"))).reason == "PROJECT_MOVED"
    await project("ConfirmWorkspace", workspace_path="/home/ann/a")
    again = await redo(ended, "a")
    assert (again.project_id, shown(again)) == (project.id, ["/home/ann/a"])
    assert (await project.refusal("DeleteProject")).reason == "PROJECT_BUSY"
    await say(user, again, 2)
    await project("DeleteProject")
    assert (await user.refusal(method, **await point(user, ended, "a"))).reason == "PROJECT_NOT_FOUND"


async def test_a_project_that_is_deleted_during_the_call_gets_no_live_execution(user, db, method):
    project = await new_project(user, "runner", "/home/ann/a")
    ended = await say(user, await start(user, row("a"), project_id=project.id), 1)
    target = await point(user, ended, "a")
    async with db.transaction():
        await db.execute("delete from projects where id = $1", project.id)
        redoing = asyncio.create_task(user.refusal(method, **target))
        blocked = "select exists (select from pg_locks where not granted)"
        await eventually(lambda: redoing.done() or db.fetchval(blocked))
    assert (await redoing).reason == "PROJECT_NOT_FOUND"


# Repeats and races.


async def test_a_request_id_makes_it_happen_once_on_any_replica(user, twin, method):
    execution = await say(user, await start(user, row("a", "b")), 1)
    request = await point(user, execution, "a") | {"request_id": "once"}
    replies = await asyncio.gather(*(it(method, **request) for it in (user, twin) * 3))
    assert len({(it.execution.id, it.execution.steps[0].id) for it in replies}) == 1
    moved = await say(user, replies[0].execution, 2)
    assert (await twin(method, **request)).execution.steps == moved.steps
    assert (await user.refusal(method, **request | first_step(execution))).reason == "REQUEST_ID_REUSED"


async def test_answers_that_race_a_rewind_are_kept_beside_it_and_undone_after_it(user, twin):
    name = await user.put(fan(3, body=chain(asked("item", "item {{n}}", "got"), asked("check", "check {{n}}"))))
    for _ in range(15):
        execution = await say(user, await user.start(name), "first", "old")
        await twin.current(execution)
        target = await point(user, execution, "item", "fan[0]")
        undone, *_ = await asyncio.gather(
            outcome(say(twin, execution, "late")),
            say(twin, execution, "one", index=1),
            say(user, execution, "two", index=2),
            user("Session.Rewind", **target),
        )
        now = await twin.current(execution)
        assert shown(now) == ["item 0", "check 1", "check 2"]
        [check] = [it for it in await entries(user, execution) if it.step_id == execution.steps[0].id]
        assert (ending(check), check.undone) == ("rewound" if isinstance(undone, Refused) else "answered", True)
        assert artifacts(await say(user, now, "new", 0, 0, 0, "last"))["got"] == ["new", "one", "two"]
