"""Who may make which call, what another user sees, how a key dies, and what stays out of the log."""

import asyncio
import json
import re
from uuid import uuid4

import grpc
import pytest
from google.protobuf import json_format
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.support.flows import ask, declare, deliver, each, flow, lock, pipeline, sleep, stage, subgraph, terminal
from tests.support.queues import named_key
from tests.support.scenes import METHODS, Scene
from tests.support.servers import ServerProcess
from tests.support.users import Refused, User, new_user, outcome
from waypost.runtime.keys import TRUST_SECONDS

OWNER = {"owner"}
WHOLE_AGENT = OWNER | {"agent"}
AGENT = WHOLE_AGENT | {"agent with workflows"}
CLAIMER = AGENT | {"agent with queues", "agent with both"}
BOUND = CLAIMER | {"bound"}
WORKER = OWNER | {"worker", "worker with queues", "worker with workflows"}
APPROVER = OWNER | {"approver", "approver with queues", "approver with workflows"}
SIGNALLER = OWNER | {"signal", "signal with workflows"}
KEYLESS = {"no key", "unknown key", "revoked key", "expired key"}
ANYONE = BOUND | WORKER | APPROVER | SIGNALLER | KEYLESS
NARROWED = sorted(name for name in ANYONE if " with " in name)

ALLOWED = {
    "Workflow.PutWorkflow": OWNER,
    "Workflow.ValidateWorkflow": OWNER,
    "Workflow.GetWorkflow": OWNER,
    "Workflow.DescribeWorkflow": AGENT,
    "Workflow.ListWorkflows": AGENT,
    "Workflow.ListWorkflowVersions": OWNER,
    "Workflow.DeleteWorkflow": OWNER,
    "Session.Start": AGENT,
    "Session.CurrentStep": BOUND | APPROVER,
    "Session.Step": BOUND,
    "Session.Approve": APPROVER,
    "Session.Resume": AGENT,
    "Session.Cancel": AGENT,
    "Session.SetTitle": AGENT,
    "Session.Signal": SIGNALLER,
    "Session.GetExecution": AGENT,
    "Session.ListExecutions": AGENT,
    "Session.GetResult": AGENT,
    "Session.Watch": AGENT,
    "Session.WatchAll": OWNER,
    "Session.Debug": OWNER,
    "Session.GetHistory": BOUND,
    "Session.GetVariables": OWNER,
    "Session.Rewind": OWNER,
    "Session.Fork": OWNER,
    "Session.MigrateExecution": OWNER,
    "Session.DeleteExecution": OWNER,
    "Session.ClaimStep": CLAIMER,
    "Session.RenewClaim": CLAIMER,
    "Session.ReleaseClaim": CLAIMER,
    "Session.ListOpenSteps": CLAIMER | APPROVER,
    "Session.ListQueues": OWNER,
    "Schedule.PutSchedule": OWNER,
    "Schedule.ListSchedules": OWNER,
    "Schedule.PauseSchedule": OWNER,
    "Schedule.ResumeSchedule": OWNER,
    "Schedule.DeleteSchedule": OWNER,
    "Task.DeferTask": WORKER,
    "Task.ListTasks": OWNER,
    "Materialize.GetFiles": BOUND,
    "Materialize.StreamArchive": ANYONE,
    "Materialize.Redeliver": BOUND,
    "File.Upload": BOUND,
    "File.FindMissing": OWNER,
    "File.Download": AGENT,
    "Key.CreateKey": OWNER,
    "Key.ListKeys": OWNER,
    "Key.RevokeKey": OWNER,
    "Note.GetNote": WHOLE_AGENT,
    "Note.ListNotes": WHOLE_AGENT,
    "Note.SaveNote": OWNER,
    "Note.DeleteNote": OWNER,
    "Task.RegisterStage": OWNER,
    "Task.ListStages": OWNER,
    "Task.DeleteStage": OWNER,
    "Task.PollTask": WORKER,
    "Task.Work": WORKER,
    "Task.Heartbeat": WORKER,
    "Task.CompleteTask": WORKER,
    "Task.FailTask": WORKER,
    "Project.CreateProject": OWNER,
    "Project.GetProject": WHOLE_AGENT,
    "Project.ListProjects": WHOLE_AGENT,
    "Project.DeleteProject": OWNER,
    "Project.DecideImage": OWNER,
    "Project.StartContainer": OWNER,
    "Project.ReportContainer": OWNER,
    "Project.ConvertProject": OWNER,
    "Project.ConfirmWorkspace": OWNER,
    "Project.GetPermissions": WHOLE_AGENT,
    "Project.SetPermissions": OWNER,
}
UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
TIME = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+Z")


def verdict(reply):
    return (reply.code, reply.reason) if isinstance(reply, Refused) else "allowed"


def text_of(reply):
    return repr(reply) if isinstance(reply, Refused) or reply is grpc.aio.EOF else json_format.MessageToJson(reply)


async def bound_key(owner, execution_id, **fields):
    return owner.with_key((await owner("Key.CreateKey", execution_id=execution_id, **fields)).secret)


async def dead_keys(owner, db):
    revoked, expired = [await owner("Key.CreateKey", role="ROLE_OWNER", ttl_seconds=600) for _ in range(2)]
    await owner("Key.RevokeKey", key_id=revoked.key.id)
    await db.execute("UPDATE keys SET expires_at = now() - interval '1 second' WHERE id = $1", expired.key.id)
    keys = {"no key": None, "unknown key": "wp_" + "A" * 43, "revoked key": revoked.secret}
    return {name: owner.with_key(key) for name, key in (keys | {"expired key": expired.secret}).items()}


def test_the_table_has_every_call():
    assert ALLOWED.keys() == METHODS.keys()


@pytest.mark.parametrize("method", METHODS)
async def test_a_call_admits_exactly_its_roles(user, db, method):
    scene = Scene(user)
    roles = ("signal", "approver", "worker", "agent", "owner")
    callers = await dead_keys(user, db) | {role: await user.with_role(role) for role in roles}
    found, expected, fields = {}, {}, None
    for name in [*callers, "bound"]:
        fields = fields or await scene.request(method)
        if (name, method) == ("approver", "Session.CurrentStep"):  # It knows only of executions with an open lock.
            fields = {"execution_id": (await scene.execution("locked")).id}
        caller = callers.get(name) or await bound_key(user, fields.get("execution_id") or (await scene.execution()).id)
        found[name] = verdict(await outcome(caller.call(method, fields)))
        refusal = ("UNAUTHENTICATED", "INVALID_KEY") if name in KEYLESS else ("PERMISSION_DENIED", "ROLE_FORBIDS")
        expected[name] = "allowed" if name in ALLOWED[method] else refusal
        if found[name] == "allowed":  # A refused request is used again, which shows that it had changed nothing.
            fields = None
    assert found == expected


async def narrowed_key(owner, kind, queue="own", workflow="own"):
    role, _, scope = kind.split()
    names = {"queues": [queue], "workflows": [workflow]}
    return await named_key(owner, kind, role, **names if scope == "both" else {scope: names[scope]})


def blurred(reply):
    return TIME.sub("time", UUID.sub("id", text_of(reply)))


@pytest.mark.parametrize("method", [method for method, roles in ALLOWED.items() if roles != ANYONE])
async def test_a_narrowed_key_has_its_roles_calls_and_what_is_outside_its_scope_answers_as_absent(
    user, other_user, replica, monkeypatch, method
):
    """Each key is compared with its twin in a user who has nothing. It even knows the claims and leases of others."""
    monkeypatch.setattr("waypost.rpc.calls.LONG_POLL_SECONDS", 0)
    scene = Scene(user)
    fields = await scene.request(method)
    if method == "Session.ListOpenSteps":
        await scene.execution("locked")
    for kind in NARROWED:
        key, twin = [await narrowed_key(owner, kind) for owner in (user, other_user)]
        absent = await outcome(twin.call(method, fields))
        lacks_claim = method == "Session.Step" and kind in CLAIMER - AGENT
        names_other_queue = method in ("Session.ClaimStep", "Task.PollTask", "Task.Work") and "workflows" not in kind
        is_forbidden = verdict(absent) == ("PERMISSION_DENIED", "ROLE_FORBIDS")
        if not (kind in WORKER and method in ("File.Upload", "File.Download")):  # Those need a lease.
            assert is_forbidden == (kind not in ALLOWED[method] or lacks_claim or names_other_queue), kind
        for caller in (key, key.on(replica)) if kind in ALLOWED[method] else [key]:
            assert blurred(await outcome(caller.call(method, fields))) == blurred(absent), kind
    reply = await outcome(user.call(method, fields))
    assert verdict(reply) == "allowed"
    assert not getattr(reply, "replayed", False)
    assert not getattr(reply, "cancelled", False)
    if method in ("Session.ClaimStep", "Task.PollTask"):
        assert reply.ListFields()


NAME_NO_OBJECT = {
    "Workflow.PutWorkflow",
    "Workflow.ValidateWorkflow",
    "Session.WatchAll",
    "Materialize.StreamArchive",
    "Task.PollTask",
    "Task.Work",
    "Session.ClaimStep",
    "File.FindMissing",
}


@pytest.mark.parametrize("method", [method for method in METHODS if method not in NAME_NO_OBJECT])
async def test_another_users_object_answers_as_an_absent_one(user, other_user, replica, method):
    fields = await Scene(user).request(method)
    if not fields:
        theirs, own = [set(UUID.findall(text_of(await caller(method)))) for caller in (other_user, user)]
        assert own
        assert not own & theirs
        return
    # One replica has the object in its cache, and the other has not.
    for stranger in (other_user, (await new_user(replica))):
        absent = json.loads(UUID.sub(lambda _: str(uuid4()), json.dumps(fields)))
        taken, missing = [blurred(await outcome(stranger.call(method, it))) for it in (fields, absent)]
        assert taken == missing
        await stranger.close()
    reply = await outcome(user.call(method, fields))
    assert verdict(reply) == "allowed"
    assert not getattr(reply, "replayed", False)


async def test_users_share_no_workflow_stage_task_request_id_or_event(user, other_user):
    name = str(uuid4())
    theirs, own = [await Scene(owner).open_task(name) for owner in (other_user, user)]

    assert (await user("Task.PollTask", stages=[name])).task.execution_id == own.id
    assert (await user("Workflow.GetWorkflow", name=name)).workflow.version == 1
    await user("Task.DeleteStage", name=name)
    assert [it.name for it in (await other_user("Task.ListStages")).stages] == [name]
    started = [await owner("Session.Start", workflow=name, request_id="same") for owner in (other_user, user)]
    assert started[0].execution.id != started[1].execution.id
    events, seen = user.stream("Session.WatchAll", types=["session_started"]), []
    while len(seen) < 2:
        seen += filter(None, [(await events.read()).event.execution_id])
    events.cancel()
    assert theirs.id not in seen
    assert set(seen) == {own.id, started[1].execution.id}


async def test_a_definition_reaches_no_workflow_note_or_project_of_another_user(user, other_user):
    await other_user.put(flow(id="private"), "private")
    await other_user("Note.SaveNote", key="private", value="classified")
    name = await user.put(flow(ask(directive="{{note:private}}"), subgraph("sub", "private")))

    execution = await user.start(name)
    assert "classified" not in execution.steps[0].directive
    assert (await user.settle((await user.answer(execution, {})).execution)).error.name == "SubgraphError"
    project = (await other_user("Project.CreateProject", name="theirs")).project
    assert (await user.refusal("Session.Start", workflow=name, project_id=project.id)).reason == "PROJECT_NOT_FOUND"


@pytest.mark.parametrize(
    "method", sorted(method for method, roles in ALLOWED.items() if roles - APPROVER == BOUND - OWNER)
)
async def test_to_a_bound_key_another_execution_is_absent(user, method):
    scene = Scene(user)
    fields, bound = await scene.request(method), await bound_key(user, (await scene.execution()).id)

    assert await bound.refusal(method, **fields) == await bound.refusal(
        method, **fields | {"execution_id": str(uuid4())}
    )


async def test_a_key_for_a_branch_neither_sees_nor_answers_its_siblings(user):
    body = ask(directive="Item {{item}}")
    execution = await user.start(await user.put(pipeline(each("fan", "[7, 8]", "ask", mode="parallel"), extra=[body])))
    bound, of = await bound_key(user, execution.id, branch="fan[1]"), {"execution_id": execution.id}

    assert [step.directive for step in (await bound("Session.CurrentStep", **of)).execution.steps] == ["Item 8"]
    assert (await bound.refusal("Session.CurrentStep", branch="fan[0]", **of)).reason == "ROLE_FORBIDS"
    assert (await bound.refusal("Session.Step", step_id=execution.steps[0].id, **of)).reason == "STEP_NOT_OPEN"
    assert not (await bound.answer(execution, {}, index=1)).execution.steps


async def test_a_key_for_a_branch_cannot_test_guesses_at_a_siblings_answer(user):
    body = ask(answer={"vote": "string"})
    execution = await user.start(await user.put(pipeline(each("fan", "[7, 8]", "ask", mode="parallel"), extra=[body])))
    bound = await bound_key(user, execution.id, branch="fan[1]")
    await user.answer(execution, {"vote": "yes"})

    sibling = {"execution_id": execution.id, "step_id": execution.steps[0].id}
    right, wrong = [
        verdict(await outcome(bound.call("Session.Step", sibling | {"input_json": json.dumps({"vote": vote})})))
        for vote in ("yes", "no")
    ]
    assert right == wrong != "allowed"


async def test_an_agent_key_cannot_debug_repair_or_pass_a_lock(user):
    scene, agent = Scene(user), await user.with_role("agent")
    escape = {"id": "escape", "type": "teleport", "directive": "Go on.", "hint": "Stuck", "next": "end"}
    locked = await agent.start(await user.put(flow(lock(), extra=[escape])))
    step = {"execution_id": locked.id, "step_id": locked.steps[0].id}

    refusals = [
        await agent.refusal("Session.Start", debug=True, **await scene.request("Session.Start")),
        await agent.refusal("Session.Resume", workflow_version=1, **await scene.request("Session.Resume")),
        await agent.refusal("Session.Step", teleport_to="escape", **step),
        await agent.refusal("Session.Step", input_json='{"approved": true}', **step),
    ]
    assert [it.reason for it in refusals] == ["ROLE_FORBIDS"] * 3 + ["LOCK_NEEDS_APPROVAL"]


@pytest.mark.parametrize("header", ["{key}", "Basic {key}", "Bearer", "Bearer {key}x", "Bearer {upper}", "Bearer wp_"])
async def test_only_the_exact_key_as_a_bearer_is_let_in(user, header):
    user.metadata = [("authorization", header.format(key=user.key, upper=user.key.upper()))]
    assert (await user.refusal("Workflow.ListWorkflows")).code == "UNAUTHENTICATED"


async def test_health_needs_no_key(server):
    async with User(server, None) as nobody:
        reply = await health_pb2_grpc.HealthStub(nobody.channel).Check(health_pb2.HealthCheckRequest())
    assert reply.status == reply.SERVING


async def test_revocation_ends_calls_streams_and_long_polls_on_both_replicas(user, server, replica):
    # A waiting call looks at its key this often, and a replica trusts what it has looked up for as long again.
    assert 2 * TRUST_SECONDS < 5
    made = await user("Key.CreateKey", role="ROLE_OWNER")
    asleep = (await user("Session.Start", workflow=await user.put(pipeline(sleep("nap", 3600))))).execution
    holders, waits = [user.with_key(made.secret).on(it) for it in (server, replica)], []
    for holder in holders:
        waits += [
            holder("Session.Watch", execution_id=asleep.id),
            holder("Session.WatchAll"),
            holder("Session.CurrentStep", execution_id=asleep.id, wait=True),
            holder("Task.PollTask", stages=["Idle"]),
        ]
    waits = [asyncio.create_task(wait) for wait in waits]
    for holder in holders * 3:
        await holder("Session.CurrentStep", execution_id=asleep.id)
    assert not any(wait.done() for wait in waits)

    await user("Key.RevokeKey", key_id=made.key.id)

    assert (await holders[0].refusal("Workflow.ListWorkflows")).reason == "INVALID_KEY"
    ends = await asyncio.gather(*waits, return_exceptions=True)
    assert [Refused.of(end).reason for end in ends] == ["INVALID_KEY"] * 8
    assert (await holders[1].refusal("Workflow.ListWorkflows")).reason == "INVALID_KEY"


async def test_the_database_holds_no_key_and_no_token(user, db):
    made = await user("Key.CreateKey", role="ROLE_AGENT", request_id="once")
    token = (await Scene(user).request("Materialize.StreamArchive"))["token"]

    for table in ("keys", "requests", "grants"):
        rows = await db.fetchval(f"SELECT string_agg(it::text, ' ') FROM {table} it")
        for secret in (user.key, made.secret, token):
            assert secret not in rows
            assert secret.encode().hex() not in rows


async def test_a_debug_log_holds_no_key_token_or_answer(postgres):
    private = "a-private-answer"
    holding = json.dumps({"text": private})
    async with ServerProcess(await postgres.create_database(), log_level="debug") as process:
        async with await new_user(process) as user:
            await user("Task.RegisterStage", stage={"name": "Work"})
            nodes = ask(answer={"text": "string"}), deliver({"a.md": "text"}), stage("work", "Work"), terminal()
            name = await user.put(flow(*nodes[:3], registry={"text": declare("string", default="")}))
            agent = await user.with_role("agent")
            execution = await agent.start(name, {"text": private})
            step = {"execution_id": execution.id, "step_id": execution.steps[0].id}
            await agent.refusal("Session.Step", input_json=holding[:-1], **step)
            assert (await agent.answer(execution, {"text": [private]})).violations
            execution = await agent.settle((await agent.answer(execution, {"text": private})).execution)
            url = execution.steps[0].delivery.url
            token = url.rpartition("/")[2]
            for options in ([url], [url + "x"], [url + "/more"], ["-X", "POST", url], ["-X", "NO SUCH", url]):
                curl = await asyncio.create_subprocess_exec("curl", "-s", "--noproxy", "*", "-o", "/dev/null", *options)
                assert await curl.wait() == 0
            # A secret that was pasted into the wrong field is still a secret.
            for misplaced in (token, agent.key):
                await agent.refusal("Session.CurrentStep", execution_id=misplaced)
            await user.with_key(user.key + "x").refusal("Workflow.ListWorkflows")
            await agent.answer(execution, {})
            lease = (await user("Task.PollTask", stages=["Work"])).task.lease
            await user("Task.FailTask", lease=lease, message=private)
            await agent.refusal("Session.Step", input_json="{}", **step)
        assert await process.stop() == 0
        log = process.log

    assert execution.id in log
    assert "call refused" in log
    for secret in (private, user.key[3:30], agent.key[3:30], token[22:36], token[-20:], lease[-32:]):
        assert secret not in log
