"""Several agents at work in one execution, each following its own branch."""

import asyncio
import json

from tests.support.flows import ask, assign, call, chain, deliver, each, fail, fork, guard, pipeline, sleep, terminal
from tests.support.users import TIMEOUT, status
from tests.support.web import http_status


def fan_out(width, *body, **fields):
    fan = each("fan", str(list(range(width))), body[0]["id"], mode="parallel", **fields)
    return pipeline(fan, terminal("out"), extra=chain(*body))


async def test_agents_answer_their_branches_at_once_through_two_replicas(user, replica):
    rounds = [ask(f"ask{n}", "Item {{item}}.", {"n": "integer"}, outputs={"n": f"n{n}"}) for n in range(3)]
    child = pipeline(*rounds, assign("join", "all", "[vars.n0, vars.n1, vars.n2]"), terminal("all"))
    go = call("go", "kid", inputs={"item": "item"}, artifact_outputs={"out": "all"})
    execution = await user.start(await user.put(fan_out(12, go, collect=["out"]) | {"subpipelines": {"kid": child}}))
    callers = [user, user.on(replica)]

    async def agent(item):
        branch = f"fan[{item}]"
        for round in range(3):
            [step] = (await callers[item % 2].current(execution, branch=branch, wait=True)).steps
            assert (step.branch, step.directive, step.node_id) == (branch, f"Item {item}.", f"ask{round}")
            answer = {"step_id": step.id, "input_json": json.dumps({"n": item * 10 + round}), "branch": branch}
            reply = await callers[(item + round) % 2]("Session.Step", execution_id=execution.id, **answer)
            assert (list(reply.violations), reply.replayed) == ([], False)
            assert {it.branch for it in reply.execution.steps} <= {branch}

    await asyncio.gather(*map(agent, range(12)))
    ended = await user.current(execution, wait=True)
    assert json.loads(ended.artifacts_json) == {"out": [[item * 10 + n for n in range(3)] for item in range(12)]}


async def test_open_steps_are_paged_in_item_order_even_while_they_are_answered(user, replica):
    page = await user.start(await user.put(fan_out(40, ask())))
    assert (len(page.steps), page.total_steps) == (16, 40)
    branches = [step.branch for step in page.steps]
    while page.next_page_token:
        await user.answer(page, {}, index=15)
        page = await user.on(replica).current(page, page_token=page.next_page_token)
        branches += [step.branch for step in page.steps]
    assert branches == [f"fan[{n}]" for n in range(40)]


async def test_a_branch_takes_in_those_nested_in_it_and_no_namesake(user):
    extra = [each("fan", "[0, 1]", "ask", mode="parallel"), ask()]
    branches = {"id": "a", "entry": "fan"}, {"id": "ab", "entry": "ask"}
    execution = await user.start(await user.put(pipeline(fork("fork", *branches), extra=extra)))
    narrowed = await user.current(execution, branch="fork[a]")
    assert [step.branch for step in narrowed.steps] == ["fork[a]/fan[0]", "fork[a]/fan[1]"]
    assert (narrowed.total_steps, narrowed.branch_idle) == (2, False)
    assert (await user.current(execution, branch="fork[b]")).branch_idle


async def test_a_wait_holds_until_another_replica_opens_the_branch(user, replica):
    execution = await user.start(await user.put(pipeline(each("fan", "[0, 1]", "ask"), extra=[ask()])))
    waiting = asyncio.create_task(user.current(execution, branch="fan[1]", wait=True))
    await user.current(execution)
    assert not waiting.done()
    await user.on(replica).answer(execution, {})
    assert [step.branch for step in (await waiting).steps] == ["fan[1]"]


async def test_a_wait_outlasts_a_timer(user):
    started = await user("Session.Start", workflow=await user.put(pipeline(sleep("nap", 0.2), ask(), terminal())))
    assert [step.node_id for step in (await user.current(started.execution, wait=True)).steps] == ["ask"]


async def test_a_wait_ends_when_its_branch_does(user):
    extra = [fork("fork", "nap", "ask"), sleep("nap", 3600), *chain(ask(), fail()), ask("fix")]
    name = await user.put(pipeline(guard("try", "fork", "fix"), extra=extra))
    execution = (await user("Session.Start", workflow=name)).execution
    waiting = asyncio.create_task(user.current(execution, branch="fork[nap]", wait=True))
    await user.current(execution)
    await user.answer(await user.current(execution, wait=True), {})
    ended = await asyncio.wait_for(waiting, TIMEOUT / 2)
    assert (list(ended.steps), ended.branch_idle) == ([], True)


def doomed_fork():
    """Its first branch fails once it is answered."""
    return [fork("fork", "first", "deliver", "other"), *chain(ask("first"), fail()), deliver({"a": None}), ask("other")]


async def test_a_cancelled_branchs_steps_and_urls_die_with_it(user, replica):
    definition = pipeline(guard("try", "fork", "fix"), extra=[*doomed_fork(), ask("fix")])
    execution = await user.start(await user.put(definition))
    _, files, other = execution.steps
    assert await http_status(files.delivery.url) == 200
    after = await user.settle((await user.on(replica).answer(execution, {})).execution)
    assert [step.node_id for step in after.steps] == ["fix"]
    assert await http_status(files.delivery.url) == 401
    for step in (files, other):
        assert (
            await user.refusal("Session.Step", execution_id=execution.id, step_id=step.id)
        ).reason == "STEP_NOT_OPEN"


async def test_a_failure_suspends_the_siblings_steps_and_a_repair_brings_them_back(user, replica):
    name = await user.put({"entry": "fork", "nodes": doomed_fork()})
    execution = await user.start(name)
    _, files, other = execution.steps
    failed = await user.settle((await user.answer(execution, {})).execution)
    assert (status(failed), failed.error.name, failed.error.node_id) == ("failed", "BranchError", "boom")
    assert (list(failed.steps), await http_status(files.delivery.url)) == ([], 401)
    assert (await user.refusal("Session.Step", execution_id=failed.id, step_id=other.id)).reason == "EXECUTION_FAILED"

    mended = [sleep("boom", 0) if node["id"] == "boom" else node for node in doomed_fork()]
    await user.put({"entry": "fork", "nodes": mended}, name)
    repair = {"execution_id": failed.id, "workflow_version": 2}
    assert (await (await user.with_role("agent")).refusal("Session.Resume", **repair)).code == "PERMISSION_DENIED"
    await user.on(replica)("Session.Resume", **repair)
    resumed = await user.current(failed, wait=True)
    assert ([step.id for step in resumed.steps], resumed.workflow_version) == ([files.id, other.id], 2)
    assert await http_status(resumed.steps[0].delivery.url) == 200
