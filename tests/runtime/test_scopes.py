"""What narrowed keys and approvers can do inside their scope, and where it ends. tests/rpc/test_access.py tries every
call from outside."""

from uuid import uuid4

import pytest

from tests.support.flows import deliver, each, fork, lock, pipeline, stage, teleport, terminal
from tests.support.queues import (
    answering,
    claim,
    finds_no_step,
    finds_no_task,
    lapse,
    listed,
    named_key,
    queued,
    step_of,
)
from tests.support.redoing import asked, complete, entries, poll, register_work, say, shown, start
from tests.support.users import first_step, status


@pytest.mark.parametrize(
    "fields",
    [
        {"role": "ROLE_OWNER", "queues": ["q"]},
        {"role": "ROLE_OWNER", "workflows": ["w"]},
        {"execution_id": str(uuid4()), "queues": ["q"]},
        {"role": "ROLE_AGENT", "queues": [""]},
        {"role": "ROLE_AGENT", "workflows": [str(n) for n in range(101)]},
    ],
)
async def test_a_scope_that_would_narrow_nothing_is_refused(user, fields):
    assert (await user.refusal("Key.CreateKey", **fields)).reason == "INVALID_REQUEST"


@pytest.mark.parametrize("scope", [{"queues": ["q"]}, {"workflows": ["own"]}, {"queues": ["q"], "workflows": ["own"]}])
async def test_an_agent_claims_only_within_its_scope(user, scope):
    definition, agent = queued("a", queue="{{to}}"), await named_key(user, "ann", **scope)
    for name in ("own", "other"):
        await user.put(definition, name)
        for queue in ("q", "r"):
            await user.start(name, {"to": queue})
    inside = {(name, queue) for name in scope.get("workflows", ["own", "other"]) for queue in scope.get("queues", "qr")}
    queues = scope.get("queues", ["q", "r"])
    claims = [await claim(agent, *queues) for _ in inside]
    assert {(it.execution.workflow, it.step.queue) for it in claims} == inside
    assert await finds_no_step(agent, *queues)
    assert {(it.workflow, it.step.queue) for it in await listed(agent)} == inside


async def test_a_queue_outside_the_key_is_refused_and_nothing_is_claimed(user):
    await start(user, queued("a"))
    ann = await named_key(user, "ann", queues=["q"])
    for queues in (["r"], ["q", "r"]):
        assert (await ann.refusal("Session.ClaimStep", queues=queues)).reason == "ROLE_FORBIDS"
    assert await claim(ann)


async def test_a_key_with_queues_sees_a_step_only_while_it_holds_it(user, db):
    branches = [asked("a", queue="q"), asked("b", queue="q"), deliver({"x": None}, "c", queue="q")]
    execution = await start(user, pipeline(fork("fork", "a", "b", "c"), extra=branches), labels={"secret": "x"})
    ann, of = await named_key(user, "ann", queues=["q"]), {"execution_id": execution.id}
    assert not await listed(ann)
    claimed = await ann("Session.ClaimStep")
    await say(user, execution, "private", index=1)
    current, [row] = await ann.current(execution), await listed(ann)
    assert (shown(current), current.total_steps, row.step) == (["a"], 1, claimed.step)
    assert not any((claimed.execution.labels, current.labels, row.labels))
    assert len(await listed(ann, labels={"secret": "y"})) == 1
    assert [it.node_id for it in await entries(ann, execution)] == ["a"]
    for method in ("Materialize.GetFiles", "Materialize.Redeliver"):
        assert (await ann.refusal(method, step_id=execution.steps[2].id, **of)).reason == "CLAIM_LOST"
    await ann.refusal("Materialize.GetFiles", **of)
    for method in ("Session.CurrentStep", "Session.GetHistory"):
        assert (await ann.refusal(method, branch=execution.steps[1].branch, **of)).reason == "ROLE_FORBIDS"
    await lapse(db, execution.id)
    assert (await ann.refusal("Session.GetHistory", **of)).reason == "CLAIM_LOST"


async def test_a_key_with_queues_learns_nothing_from_the_reply_to_its_answer(user):
    tell = {"id": "tell", "type": "user-notification", "message": "private"}
    branches = [asked("a", queue="q", next="tell"), tell, asked("b", queue="q")]
    execution = await start(
        user, pipeline(fork("fork", "a", "b"), terminal("secret"), extra=branches), {"secret": "private"}
    )
    ann = await named_key(user, "ann", queues=["q"])
    claimed = await claim(ann)
    guesses = [
        (await ann("Session.Step", **answering(claimed) | {"input_json": "{}", "branch": branch})).execution
        for branch in (execution.steps[1].branch, "fork[absent]")
    ]
    assert guesses[0] == guesses[1]
    replies = [await ann("Session.Step", **answering(it)) for it in (claimed, await claim(ann))]
    assert status(replies[1].execution) == "completed"
    assert "private" not in str(replies)


async def test_a_key_with_queues_cannot_teleport_out_of_its_branch(user):
    extra = [asked("a", queue="q"), teleport(to="done")]
    await start(user, pipeline(each("fan", "[0, 1]", "a", mode="parallel"), terminal(), extra=extra))
    claimed = await claim(ann := await named_key(user, "ann", queues=["q"]))
    refused = await ann.refusal("Session.Step", teleport_to="redo", claim=claimed.claim, **step_of(claimed))
    assert refused.reason == "ROLE_FORBIDS"


@pytest.mark.parametrize("scope", [{"queues": ["r"]}, {"queues": ["q"], "workflows": ["own"]}])
async def test_a_narrowed_key_can_do_nothing_with_the_claim_of_another(user, scope):
    await start(user, queued("a"))
    claimed, ann = await claim(user), await named_key(user, "ann", **scope)
    for answer in ("{}", '{"value": 1}'):
        assert (await ann.refusal("Session.Step", **answering(claimed) | {"input_json": answer})).reason == "CLAIM_LOST"
    await ann("Session.ReleaseClaim", claim=claimed.claim)
    assert not (await user("Session.Step", **answering(claimed))).replayed
    assert (await ann.refusal("Session.Step", **answering(claimed))).reason == "CLAIM_LOST"


async def test_a_key_with_workflows_drives_and_lists_only_those(user):
    for name in ("own", "owner"):
        await user.put(queued("a"), name)
    other, agent = await user.start("owner"), await named_key(user, "ann", workflows=["own"])
    execution = await say(agent, await agent.start("own"), 1)
    assert await agent.events(execution)
    assert [it.id for it in (await agent("Session.ListExecutions")).executions] == [execution.id]
    assert not (await agent("Session.ListExecutions", workflow=other.workflow)).executions
    assert [it.name for it in (await agent("Workflow.ListWorkflows")).workflows] == ["own"]
    assert "owner" not in (await agent.refusal("Session.Start", workflow="ownerr")).message.replace("ownerr", "")


@pytest.mark.parametrize("scope", [{"queues": ["Work"]}, {"workflows": ["own"]}])
async def test_a_narrowed_worker_works_only_its_own_tasks(user, scope):
    await register_work(user)
    await user("Task.RegisterStage", stage={"name": "Other"})
    await user("Session.Start", workflow=await user.put(pipeline(stage("work", "Other"))))
    await user("Session.Start", workflow=await user.put(pipeline(stage("work", "Work")), "own"))
    worker = await named_key(user, "wes", "worker", **scope)
    if "queues" in scope:
        assert (await worker.refusal("Task.PollTask", stages=["Work", "Other"])).reason == "ROLE_FORBIDS"
    else:
        assert await finds_no_task(worker, "Other")
    await worker("Task.DeferTask", lease=(await poll(worker)).lease)
    task = await poll(worker)
    assert not (await worker("Task.Heartbeat", lease=task.lease)).cancelled
    assert [(await complete(worker, task, 1)).replayed for _ in range(2)] == [False, True]


@pytest.mark.parametrize(
    ("scope", "seen"),
    [({}, ["legal", "money"]), ({"workflows": ["own"]}, ["legal", "money"]), ({"queues": ["l"]}, ["legal"])],
)
async def test_an_approver_lists_reads_and_decides_its_locks_and_no_other_step(user, replica, scope, seen):
    branches = [
        lock("legal", "legal", queue="l", next="after"),
        lock("money", "money"),
        asked("a", queue="l"),
        asked("after"),
    ]
    execution = await user.start(await user.put(pipeline(fork("fork", "legal", "money", "a"), extra=branches), "own"))
    pat = (await named_key(user, "pat", "approver", **scope)).on(replica)
    assert [it.step.directive for it in await listed(pat)] == shown(await pat.current(execution)) == seen
    assert not await listed(pat, kind="STEP_KIND_AGENT")
    absent = await pat.refusal("Session.Approve", execution_id=str(uuid4()), step_id="1-a")
    for step in execution.steps[len(seen) :]:
        assert await pat.refusal("Session.Approve", execution_id=execution.id, step_id=step.id) == absent
    guesses = [await pat.current(execution, branch=it) for it in (execution.steps[2].branch, "fork[absent]")]
    assert guesses[0] == guesses[1]
    for replayed in (False, True):
        reply = await pat("Session.Approve", approved=True, **first_step(execution))
        assert (reply.replayed, shown(reply.execution)) == (replayed, [])
    assert (await pat.refusal("Session.Approve", **first_step(execution))).reason == "STEP_ALREADY_ANSWERED"
    assert (await entries(user, execution))[0].actor == "pat"
