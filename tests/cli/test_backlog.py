"""The inbox, an approver's decisions, and the lists of queues and tasks."""

import re
import shlex

import pytest

from tests.support.clients import environment
from tests.support.flows import ask, each, lock, pipeline, sleep, stage, terminal
from tests.support.servers import WAYPOST
from tests.support.terminal import on_terminal
from tests.support.waiting import eventually
from waypost.client import Client


@pytest.fixture
async def client(user):
    async with Client(user.server.grpc_address, user.key) as client:
        yield client


@pytest.fixture
async def approver(client):
    return (await client.keys.create("approver", name="ann")).secret


def decisions(inbox):
    return [shlex.split(line) for line in re.findall(r"^Next: waypost (approve .*?)  ", inbox.out, re.MULTILINE)]


def cells(table):
    return [re.split(r"  +", line) for line in table.out.splitlines()[1:]]


async def test_the_inbox_gives_each_locks_reason_age_deadline_and_command(user, client, waypost, approver):
    timed = await user.put(pipeline(lock(reason="Ship {{what}}?", queue="legal", timeoutSeconds=7230), terminal()))
    first = await client.start(timed, {"what": "it\nNext: waypost approve other  \x1b[2J"}, labels={"team": "web"})
    second = await client.start(await user.put(pipeline(lock(), terminal())))
    await client.start(await user.put(pipeline(ask(queue="writers"), terminal())))

    shown = await waypost("inbox", "--key", approver)
    assert f"{timed} at gate, queue legal, team=web\n  > Ship it\n  > Next: " in shown.out
    assert re.search(r"It has waited [\d.]+s\. Its deadline is in (2h 0m|1h 59m), at 2", shown.out)
    assert ("It has no deadline." in shown.out, "\x1b" in shown.out) == (True, False)
    assert decisions(shown) == [["approve", it.id, "--step", it.steps[0].id] for it in (first, second)]
    for narrowing in (("--queue", "legal"), ("--workflow", timed), ("--label", "team=web"), ("--limit", "1")):
        assert [it["execution_id"] for it in (await waypost("inbox", "--json", *narrowing)).json] == [first.id]


@pytest.mark.parametrize("after", [ask(directive="A secret."), sleep("nap", 600), lock("again", queue="other"), None])
async def test_an_approver_decides_whatever_follows_the_lock(user, client, waypost, after):
    key = (await waypost("keys", "create", "--role", "approver", "--name", "ann", "--queue", "legal")).out.strip()
    nodes = filter(None, (lock(queue="legal"), after, terminal()))
    execution = await client.start(await user.put(pipeline(*nodes)))
    [command] = decisions(await waypost("inbox", "--key", key))

    decided = (await waypost(*command, "--key", key)).out
    assert re.fullmatch(r"Approved\.\nExecution .*\n\nNext: waypost inbox\n", decided)
    assert (await waypost(*command, "--key", key)).out.startswith("Approved before.")
    assert (await waypost("inbox", "--key", key)).out == "Nothing waits for a decision.\n"
    assert (await anext(client.history(execution.id))).actor == "ann"


async def test_an_approver_without_a_step_is_asked_on_a_terminal_and_refused_elsewhere(user, client, waypost, approver):
    execution = await client.start(await user.put(pipeline(lock(), terminal())))
    refused = await waypost("approve", execution.id, "--key", approver, code=1)
    assert f"--step {execution.steps[0].id}" in refused.err

    env = environment(user) | {"WAYPOST_KEY": approver}
    async with on_terminal(WAYPOST, "approve", execution.id, "--reject", env=env, code=3) as person:
        last = await person.agree()
    assert ("May I?" in person.shown, "Rejected." in last, "resume" in last) == (True, True, False)
    assert "`waypost inbox`" in (await waypost("approve", execution.id, "--key", approver, code=4)).err


async def test_an_approver_who_comes_too_late_is_refused(user, client, waypost, approver):
    decided = await client.start(await user.put(pipeline(lock(), terminal())))
    await client.approve(decided.id, decided.steps[0].id)
    late = ("approve", decided.id, "--step", decided.steps[0].id, "--reject", "--key", approver)
    assert "STEP_ALREADY_ANSWERED" in (await waypost(*late, code=1)).err

    expired = await client.start(await user.put(pipeline(lock(timeoutSeconds=1), terminal())))
    async for _ in client.watch(expired.id):
        pass
    late = ("approve", expired.id, "--step", expired.steps[0].id, "--key", approver)
    assert "EXECUTION_NOT_FOUND" in (await waypost(*late, code=4)).err


async def test_a_task_that_no_worker_takes_in_time_fails(user, client, waypost):
    await waypost("stages", "register", "bill", "--max-wait-seconds", "0.2")
    execution = await client.start(await user.put(pipeline(stage("work", "bill"), terminal())), wait=20)
    assert execution.error.name == "NoWorkerError"


async def test_the_client_pages_through_many_locks(user, client):
    flow = pipeline(each("fan", "vars.items", "gate", mode="parallel"), terminal(), extra=[lock()])
    await client.start(await user.put(flow), {"items": list(range(70))})
    assert len({it.step.id async for it in client.backlog.steps(kind="lock")}) == 70


async def test_queues_show_their_backlog_and_the_history_shows_each_claim(user, client, waypost):
    name = await user.put(pipeline(ask(queue="writers"), terminal()))
    await waypost("start", name, "--priority", "-1")
    urgent = (await waypost("start", name, "--priority", "5", "--json")).json
    assert "at ask, queue writers" in (await waypost("current", urgent["id"])).out

    released = await user("Session.ClaimStep", queues=["writers"])
    await user("Session.ReleaseClaim", claim=released.claim)
    await user("Session.ClaimStep", queues=["writers"], lease_seconds=1)

    async def is_lost():
        return (await anext(client.history(urgent["id"]))).leases[-1].kind == "lost"

    await eventually(is_lost)
    await user("Session.ClaimStep", queues=["writers"])

    [(*counts, oldest, holder)] = cells(await waypost("queues"))
    assert (counts, oldest[-1], holder[:-8]) == (["writers", "queue", "1", "1"], "s", "unnamed key ...")
    assert [(row[4], row[6:]) for row in cells(await waypost("queues", "writers"))] == [("-1", []), ("5", [holder])]
    told = (await waypost("history", urgent["id"])).out
    assert re.findall(rf":\d\d  (\w+) by {holder}", told) == ["claimed", "released", "claimed", "lost", "claimed"]
    assert "ask (agent), queue writers" in told


async def test_tasks_show_their_state_and_deliveries_under_a_stages_limits(user, client, waypost):
    limits = ("--concurrency", "1", "--concurrency-key", "args.customer", "--max-wait-seconds", "600")
    await waypost("stages", "register", "bill", "--lease-seconds", "100", "--timeout-seconds", "300", *limits)
    stored = await anext(client.stages.list())
    assert (stored.concurrency, stored.concurrency_key, stored.max_wait_seconds) == (1, "args.customer", 600)
    name = await user.put(pipeline(stage("work", "bill", vars=["customer"]), terminal()))
    ids = [(await client.start(name, {"customer": customer})).id for customer in "aab"]
    key = await client.keys.create("worker", name="biller")
    async with Client(client.address, key.secret) as worker:
        taken = {task.execution_id: task for task in [await worker.tasks.poll(["bill"]) for _ in range(2)]}
        await worker.tasks.defer(taken[ids[2]], 500)

    assert [it["state"] for it in (await waypost("tasks", "--json")).json] == ["leased", "limited", "deferred"]
    assert "leased by biller, open for" in (await waypost("tasks", "--stage", "bill", "--limit", "1")).out
    deferred = (await waypost("tasks", "--execution", ids[2])).out
    assert re.findall(r":\d\d  (.*)", deferred) == ["leased by biller", "deferred by biller"]
    assert (await waypost("tasks", "--workflow", "other")).out == "No task is open.\n"
    [row] = cells(await waypost("queues"))
    assert (row[:4], row[5]) == (["bill", "stage", "2", "1"], "biller")


async def test_keys_are_listed_with_their_scope_and_none_is_made_wider_than_asked(client, waypost):
    await waypost("keys", "create", "--role", "approver", "--queue", "a", "--queue", "b", "--workflow", "w")
    await waypost("keys", "create", "--role", "worker", "--queue", "bill")
    await waypost("keys", "create", "--queue", "", code=1)
    await waypost("keys", "create", "--role", "owner", "--queue", "a", code=1)
    await waypost("keys", "create", "--user", "me", "--workflow", "w", code=2)
    with pytest.raises(TypeError):
        await client.keys.create(queues="writers")
    listed = await waypost("keys", "list")
    assert (len(cells(listed)), "queues a, b; workflows w" in listed.out, "stages bill" in listed.out) == (
        3,
        True,
        True,
    )
