"""Files that agents, workers and Start hand on, and who can reach them."""

import json

import pytest

from tests.support.file_sets import (
    asking,
    attach,
    download,
    go_on,
    hand,
    hand_in,
    in_context,
    parts,
    run_command,
    step,
    upload,
)
from tests.support.flows import ask, call, each, pipeline, stage, terminal
from tests.support.redoing import artifacts, asked, entries, poll, register_work, rewind, say, start, variables
from tests.support.users import status

PASSING = pipeline(asking(), hand("pass", "patch"), terminal("patch"))
FAN = each("fan", "[0, 1]", "write", mode="parallel", collect=["patch"])
WORKING = stage("work", "Work", vars=["patch"], attachments={"built": {}})
ONE_FILE = {"parts": parts({"a": b"a"}), "last": True}


async def test_a_step_shows_what_it_asks_for_and_an_optional_one_may_be_left_out(user):
    wanted = {"patch": {"description": "The change"}, "log": {"optional": True}}
    execution = await start(user, pipeline(ask(attachments=wanted), hand("pass", "log"), terminal()))
    shown = [(it.name, it.description, it.optional) for it in execution.steps[0].attachments]
    assert shown == [("patch", "The change", False), ("log", "", True)]
    assert "patch" in (await user.refusal("File.Upload", name="pacth", **step(execution), **ONE_FILE)).message
    execution = await hand_in(user, execution, b"p")
    assert (await variables(user, execution))["log"] is None
    assert await in_context(user, execution) == {}


@pytest.mark.parametrize(
    ("body", "path", "expected"),
    [
        (b"p", "in", {"ws/in": b"p"}),
        (b"p", ".", {"ws/a.diff": b"p"}),
        ({"a": b"1", "b/c": b"\xff"}, "in", {"ws/in/a": b"1", "ws/in/b/c": b"\xff"}),
        ({"a": b"1"}, ".", {"ws/a": b"1"}),
    ],
)
async def test_a_file_or_a_folder_reaches_the_next_agent_on_another_replica(
    user, replica, tmp_path, body, path, expected
):
    execution = await start(user, pipeline(asking(), hand("pass", "patch", path), terminal()))
    await attach(user, execution, body)
    execution = await go_on(user.on(replica), execution)
    assert await run_command(execution.steps[0].command, tmp_path) == expected


async def test_the_owner_downloads_from_the_result_and_from_the_history(user):
    execution = await hand_in(user, await start(user, pipeline(asking(), terminal("patch"))), b"first")
    execution = await hand_in(user, await rewind(user, execution, "write"), b"second")
    references = [json.loads(it.attachments_json)["patch"] for it in await entries(user, execution)]
    assert references[1] == artifacts(execution)["patch"]
    found = [await download(user, execution_id=execution.id, attachment=it["attachment"]) for it in references]
    assert found == [{"a.diff": b"first"}, {"a.diff": b"second"}]


@pytest.mark.parametrize("method", ["Session.Rewind", "Session.Fork"])
async def test_a_step_that_opens_again_needs_its_attachment_again(user, method):
    execution = await start(user, PASSING)
    await attach(user, execution, b"old")
    again = (await user(method, **step(execution))).execution
    assert (await user.answer(again, {})).violations
    assert await in_context(user, await hand_in(user, again, b"new")) == {"in": "new"}


async def test_references_pass_through_collect_inputs_and_artifacts_and_into_a_fork(user):
    child = pipeline(hand("inner", "given"), terminal("given"))
    into = call("call", "child", inputs={"given": "patch"}, artifact_outputs={"back": "given"})
    definition = pipeline(FAN, into, hand("outer", "back"), terminal(), extra=[asking()], subpipelines={"child": child})
    source = await hand_in(user, await hand_in(user, await start(user, definition), b"zero"), {"d/f": b"one"})
    assert await in_context(user, source) == {"in/0/a.diff": "zero", "in/1/d/f": "one"}
    fork = await rewind(user, source, "write", "fan[0]", "Session.Fork")
    await user("Session.Cancel", execution_id=source.id)
    await user("Session.DeleteExecution", execution_id=source.id)
    execution = await hand_in(user, fork, b"redone")
    for node in ("inner", "outer"):
        assert execution.steps[0].node_id == node
        assert await in_context(user, execution) == {"in/0/a.diff": "redone", "in/1/d/f": "one"}
        execution = await go_on(user, execution)


async def test_start_brings_files_and_may_be_repeated_with_a_new_upload(user, other_user):
    definition = pipeline(hand("pass", "code"), terminal(), inputs={"code": {"type": "object"}})
    name, agent = await user.put(definition), await user.with_role("agent")
    first, second, changed = [await upload(agent, {"a": body}) for body in (b"a", b"a", b"b")]
    execution = await agent.start(name, files={"code": first}, request_id="r")
    assert (await agent.start(name, files={"code": second}, request_id="r")).id == execution.id
    assert await in_context(agent, execution) == {"in/a": "a"}
    assert await agent.refusal("Session.Start", workflow=name, files={"code": changed}, request_id="r")
    assert await agent.refusal("Session.Start", workflow=name, files={"code": first, "more": first})
    assert await in_context(user, (await user("Session.Fork", **step(execution))).execution) == {"in/a": "a"}
    await other_user.put(definition, name)
    assert (await other_user.refusal("Session.Start", workflow=name, files={"code": first})).code == "NOT_FOUND"


async def test_a_worker_reads_and_returns_files_only_through_its_lease(user):
    await register_work(user)
    definition = pipeline(asking("keep", "secret"), asking(), WORKING, hand("pass", "built"), terminal())
    execution = await start(user, definition)
    await attach(user, execution, b"secret", name="secret")
    await attach(user, execution := await go_on(user, execution), b"patch")
    await user.answer(execution, {})
    worker, values = await user.with_role("worker"), await variables(user, execution)
    lease, patch, secret = (await poll(worker)).lease, values["patch"]["attachment"], values["secret"]["attachment"]
    assert await download(worker, lease=lease, attachment=patch) == {"a.diff": b"patch"}
    assert (await worker.refusal("File.Download", lease=lease, attachment=secret)).code == "NOT_FOUND"
    for method, fields in [
        ("File.Download", {"execution_id": execution.id, "attachment": patch}),
        ("File.Download", {"workflow": execution.workflow}),
        ("File.Upload", ONE_FILE),
    ]:
        assert (await worker.refusal(method, **fields)).reason == "ROLE_FORBIDS"
    assert "built" in (await worker.refusal("Task.CompleteTask", lease=lease, outputs_json="{}")).message
    await upload(worker, {"out": b"built"}, lease=lease, name="built")
    await worker("Task.CompleteTask", lease=lease, outputs_json="{}")
    assert await in_context(user, await user.settle(await user.current(execution))) == {"in/out": "built"}
    assert (await worker.refusal("File.Download", lease=lease, attachment=patch)).reason == "LEASE_LOST"
    assert (await worker.refusal("File.Upload", lease=lease, name="built", **ONE_FILE)).reason == "LEASE_LOST"


async def test_what_a_lost_worker_uploaded_does_not_pass_as_the_next_ones(user, db):
    await register_work(user)
    work = stage("work", "Work", attachments={"built": {}, "log": {"optional": True}})
    execution = (await user("Session.Start", workflow=await user.put(pipeline(work, terminal("log"))))).execution
    lost = (await poll(user)).lease
    for name in ("built", "log"):
        await upload(user, {"a": b"stale"}, lease=lost, name=name)
    await db.execute("update waits set free_at = now() where execution_id = $1", execution.id)
    lease = (await poll(user)).lease
    assert "built" in (await user.refusal("Task.CompleteTask", lease=lease, outputs_json="{}")).message
    await upload(user, {"a": b"fresh"}, lease=lease, name="built")
    await user("Task.CompleteTask", lease=lease, outputs_json="{}")
    assert artifacts(await user.settle(await user.current(execution))) == {"log": None}


@pytest.mark.parametrize("is_same_user", [True, False])
async def test_a_copy_of_another_executions_reference_opens_nothing(user, other_user, is_same_user):
    holder = await hand_in(user, await start(user, PASSING), b"private")
    copied = (await variables(user, holder))["patch"]
    caller, wanted = user if is_same_user else other_user, {"attachment": copied["attachment"]}
    await register_work(caller)
    answered = await start(caller, pipeline(asked("patch"), hand("pass", "patch"), terminal()))
    answered = await say(caller, answered, copied)
    started = await start(caller, pipeline(hand("pass", "patch"), terminal()), {"patch": copied})
    working = await start(caller, pipeline(asked("wait"), WORKING, terminal()), {"patch": copied})
    forked = await say(caller, (await caller("Session.Fork", **step(working))).execution, 1)
    assert [status(it) for it in (answered, started)] == ["failed", "failed"]
    routes = [{"execution_id": it.id} for it in (answered, started, working, forked)]
    for route in (*routes, {"lease": (await poll(caller)).lease}):
        assert (await caller.refusal("File.Download", **route, **wanted)).code == "NOT_FOUND"
    assert (await other_user.refusal("File.Download", execution_id=holder.id, **wanted)).code == "NOT_FOUND"


async def test_an_answer_cannot_stand_in_for_an_upload(user):
    execution = await start(user, pipeline(asking(inputSchema={"properties": {"patch": {}}}), terminal()))
    reply = await user.answer(execution, {"patch": {"attachment": "0" * 32, "files": 1, "bytes": 1}})
    assert [it.next_action for it in reply.violations] == ["ATTACH_FILES"]


async def test_a_bound_key_reaches_only_its_own_step(user, other_user):
    execution, elsewhere = await start(user, pipeline(FAN, terminal(), extra=[asking()])), await start(user, PASSING)
    agent = user.with_key((await user("Key.CreateKey", execution_id=execution.id, branch="fan[0]")).secret)
    for caller, target in ((agent, step(execution, 1)), (agent, step(elsewhere)), (other_user, step(execution))):
        assert await caller.refusal("File.Upload", name="patch", **target, **ONE_FILE)
        assert await caller.refusal("Materialize.Redeliver", **target)
    assert (await agent.refusal("File.Upload", **ONE_FILE)).reason == "ROLE_FORBIDS"
    assert (await agent.refusal("File.Download", execution_id=execution.id)).reason == "ROLE_FORBIDS"
    await attach(agent, execution, b"own")
    assert (await user.answer(execution, {}, 1)).violations
    assert not (await agent.answer(execution, {})).violations


async def test_an_empty_folder_is_no_required_attachment(user):
    execution = await start(user, PASSING)
    await attach(user, execution, {})
    [violation] = (await user.answer(execution, {})).violations
    assert "is an empty folder" in violation.message
    assert (await hand_in(user, execution, {"empty-file": b""})).steps[0].node_id == "pass"
