"""Claims, and the Agent: folders, deliveries, tries, renewal and release."""

import asyncio
import tempfile
import time
from contextlib import asynccontextmanager

import pytest

from tests.support.flows import each, terminal
from tests.support.pools import ask, deliver, pool_key, start, stopped
from tests.support.waiting import eventually
from waypost.client import Agent, AnswerRejected, Client, Conflict, NotAllowed, fetch
from waypost.client.delivery import confined


@pytest.fixture
async def member(user):
    async with Client(user.server.grpc_address, await pool_key(user)) as member:
        yield member


@asynccontextmanager
async def serving(member, handler, **options):
    agent = Agent(member, **options)
    agent.queue("q")(handler)
    running = asyncio.create_task(agent.run())
    try:
        yield agent
    finally:
        agent.stop()
        await running


class Endless:
    """A function that never answers."""

    def __init__(self):
        self.began, self.ended = asyncio.Event(), asyncio.Event()

    async def run(self, work):
        self.folder = work.folder
        self.began.set()
        try:
            await asyncio.Event().wait()
        finally:
            self.ended.set()


async def test_a_claim_is_renewed_passes_on_and_is_released(client, member):
    execution = await start(client, ask("one"), ask("two"))
    first = await member.claims.take()
    assert (first.execution.id, first.step.queue, first.token in repr(first)) == (execution.id, "q", False)
    with pytest.raises(AnswerRejected):
        await member.claims.step(first, {"n": "x"})
    second = await member.claims.step(first, {"n": 1})
    assert (second.token, await member.claims.renew(first)) == (first.token, second.step.id)
    await member.claims.release(second)
    with pytest.raises(Conflict, match="CLAIM_LOST"):
        await member.claims.step(second, {"n": 2})
    assert await client.claims.step(await client.claims.take("q"), {"n": 2}) is None


async def test_a_folder_lasts_as_long_as_its_claim_and_a_new_one_gets_the_earlier_files(client, member):
    seen = []

    async def count(work):
        seen.append((work.folder, sorted(it.name for it in work.folder.rglob("*.txt"))))
        (work.folder / "left.txt").touch()
        return {"n": len(seen)}

    execution = await start(client, deliver(), ask("one"), ask("two"), ask("person", queue=""), ask("three"))
    async with serving(member, count):
        await eventually(lambda: len(seen) == 2 and not seen[0][0].exists())
        await client.step(execution.id, (await client.current_step(execution.id)).steps[0].id, {"n": 0})
        assert (await stopped(client, execution)).artifacts["three"] == {"n": 3}
    assert [names for _, names in seen] == [["a.txt"], ["a.txt", "left.txt"], ["a.txt"]]
    assert seen[0][0] == seen[1][0] != seen[2][0]


async def test_a_claimed_delivery_comes_after_the_earlier_ones(client, member, tmp_path):
    async def read(work):
        return {"n": int([(work.folder / it).read_text() for it in ("work/a.txt", "work/b")] == ["new", "other"])}

    nodes = deliver("old", queue=""), deliver("other", path="b", queue=""), deliver("new"), ask()
    execution = await start(client, *nodes)
    for _ in range(2):
        await fetch(execution.steps[0], tmp_path)
        execution = await client.step(execution.id, execution.steps[0].id)
    async with serving(member, read):
        assert (await stopped(client, execution)).artifacts == {"ask": {"n": 1}}


@pytest.mark.parametrize(
    ("destination", "place"),
    [("a/b", "a/b"), ("/a", "a"), ("//a", "a"), ("~", "."), ("~/a", "a"), ("~a", "~a"), ("a/../../b", "b"), (".", ".")],
)
def test_every_destination_is_below_the_folder(destination, place):
    assert str(confined(destination)) == place


async def test_no_delivery_leaves_the_folder(client, member, tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "tmp"))
    monkeypatch.setenv("HOME", str(tmp_path))
    bases = [str(tmp_path / "absolute"), "~/home", "../../above"]

    async def count(work):
        assert list(work.destinations) == bases
        return {"n": sum((work.folder / place / "a.txt").is_file() for place in work.destinations.values())}

    execution = await start(client, *(deliver(f"d{number}", base) for number, base in enumerate(bases)), ask())
    async with serving(member, count):
        assert (await stopped(client, execution)).artifacts == {"ask": {"n": 3}}
    assert list(tmp_path.rglob("*")) == [tmp_path / "tmp"]


@pytest.mark.parametrize("linked_part", ["work", ""], ids=["destination", "folder"])
async def test_a_link_stops_a_delivery_and_the_next_claim_makes_it_afresh(
    client, member, tmp_path, monkeypatch, linked_part
):
    (outside := tmp_path / "outside").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))

    async def link(work):
        if work.step.node_id == "one":
            if not linked_part:
                work.folder.rmdir()
            (work.folder / linked_part).symlink_to(outside)
        return {"n": int((work.folder / "work/a.txt").is_file())}

    execution = await start(client, ask("one"), deliver(), ask("two"))
    async with serving(member, link, tries=1, lease_seconds=2):
        assert (await stopped(client, execution)).artifacts["two"] == {"n": 1}
    assert list(outside.iterdir()) == []


async def test_each_kind_of_failure_is_handed_back(client, member):
    problems = []

    async def mend(work):
        problems.append("\n".join(work.problems))
        if work.attempt == 1:
            raise KeyError("oops")
        if work.attempt > 3:
            work.attach("report", "report.md")
        if work.attempt > 4:
            (work.folder / "report.md").write_text("found")
        return {"n": {2: object(), 5: "x"}.get(work.attempt, 1)}

    execution = await start(client, ask(attachments={"report": {"description": "Findings"}}))
    async with serving(member, mend, tries=6):
        assert (await stopped(client, execution)).status == "completed"
    expected = ["", "KeyError: 'oops'", "TypeError", "report", "UNREADABLE_FILE", "$.n"]
    assert [part in problem for part, problem in zip(expected, problems, strict=True)] == [True] * 6, problems


async def test_a_step_that_no_agent_can_do_fails_its_node(client, member):
    attempts = []

    async def wrong(work):
        attempts.append(work.attempt)
        return {"n": "x"}

    execution = await start(client, ask(maxLostClaims=2))
    async with serving(member, wrong, tries=2, lease_seconds=1.5):
        assert (await stopped(client, execution)).error.name == "AgentLostError"
    assert attempts == [1, 2, 1, 2]
    await client.resume(execution.id)
    assert (await member.claims.take()).step.node_id == "ask"


async def test_a_retry_rule_opens_a_step_again_after_its_last_claim(client, member):
    retry = [{"error_equals": ["AgentLostError"], "max_attempts": 2, "interval_seconds": 0}]
    execution = await start(client, ask(maxLostClaims=1, retry=retry))
    lost = await member.claims.take(lease_seconds=1)
    again = await member.claims.take()
    assert (again.execution.id, again.step.id != lost.step.id) == (execution.id, True)


async def test_an_agent_that_gave_up_takes_nothing_until_its_claim_has_lapsed(client, member):
    taken = []

    async def broken(work):
        taken.append(work.execution.id)
        raise RuntimeError

    executions = [await start(client, ask()) for _ in range(2)]
    async with serving(member, broken, tries=1):
        await eventually(lambda: taken)
        await asyncio.sleep(0.5)
    assert taken == [executions[0].id]
    assert (await member.claims.take()).execution.id == executions[1].id


async def test_long_steps_keep_their_claims_and_run_side_by_side_up_to_the_limit(client, member):
    running, counts = set(), []

    async def slow(work):
        running.add(work.folder)
        await asyncio.sleep(2.5)
        counts.append(len(running))
        running.remove(work.folder)
        return {"n": 1}

    executions = [await start(client, ask(maxLostClaims=1)) for _ in range(3)]
    async with serving(member, slow, concurrency=2, lease_seconds=2):
        assert [(await stopped(client, it)).status for it in executions] == ["completed"] * 3
    assert (len(counts), max(counts)) == (3, 2)


async def test_a_withdrawn_step_cancels_the_function(client, member):
    execution, endless = await start(client, ask()), Endless()
    async with serving(member, endless.run):
        await eventually(endless.began.is_set)
        await client.cancel(execution.id)
        await eventually(lambda: endless.ended.is_set() and not endless.folder.exists(), 10)


async def test_a_claim_that_cannot_be_renewed_cancels_the_function(client, linked, link):
    await start(client, ask())
    endless = Endless()
    async with serving(linked, endless.run, lease_seconds=1):
        await eventually(endless.began.is_set)
        link.down = True
        link.cut()
        await eventually(endless.ended.is_set, 5)


async def test_stopping_releases_the_claim_which_counts_as_no_loss(client, member):
    execution, endless = await start(client, ask(maxLostClaims=1)), Endless()
    async with serving(member, endless.run):
        await eventually(endless.began.is_set)
    assert endless.ended.is_set() and not endless.folder.exists()
    await member.claims.step(await asyncio.wait_for(member.claims.take(), 5), {"n": 1})
    assert (await stopped(client, execution)).status == "completed"


async def test_within_its_grace_an_agent_finishes_one_step_and_releases_the_next(client, member):
    began = asyncio.Event()

    async def slow(work):
        began.set()
        await asyncio.sleep(0.3)
        return {"n": 1}

    await start(client, ask("one"), ask("two"))
    async with serving(member, slow, grace_seconds=30):
        await eventually(began.is_set)
    assert (await asyncio.wait_for(member.claims.take(), 5)).step.node_id == "two"


async def test_a_revoked_key_cancels_the_function_and_stops_the_agent(client, member):
    await start(client, ask())
    agent, endless = Agent(member, lease_seconds=2), Endless()
    agent.queue("q")(endless.run)
    running = asyncio.create_task(agent.run())
    await eventually(endless.began.is_set)
    [key] = [key async for key in client.keys.list() if key.name == "pool"]
    await client.keys.revoke(key.id)
    with pytest.raises(NotAllowed):
        await asyncio.wait_for(running, 30)
    assert endless.ended.is_set()


async def test_a_lost_reply_to_an_answer_still_passes_the_claim_on(client, linked, link):
    asked = []

    async def count(work):
        asked.append(work.step.node_id)
        link.lose_reply_with = b"Second" if len(asked) == 1 else None
        return {"n": 1}

    execution = await start(client, ask("one"), ask("two", directive="Second", maxLostClaims=1))
    async with serving(linked, count):
        assert (await stopped(client, execution)).status == "completed"
    assert (asked, link.lost) == (["one", "two"], 1)


async def test_one_agent_holds_many_branches_of_an_execution_each_with_its_own_files(client, member):
    text = {"type": "string", "description": "A file", "default": "x"}
    nodes = [
        deliver("shared", path="shared", next="fan"),
        {"id": "fan", "type": "map", "mode": "parallel", "items": "[0, 1, 2, 3, 4, 5, 6, 7]", "body": "own"}
        | {"collect": ["n"], "next": "done"},
        deliver("own", path="item{{item}}", next="ask"),
        ask(attachments={"copy": {"description": "The files"}}, outputs={"n": "n"}),
        {"id": "done", "type": "terminal", "artifacts": ["n"]},
    ]
    texts = {"text_of_shared": text, "text_of_own": text}
    await client.workflows.put("flow", {"queue": "q", "variableRegistry": texts, "entry": "shared", "nodes": nodes})

    async def read(work):
        own, shared = sorted(it.name for it in (work.folder / "work").iterdir())
        assert shared == "shared"
        work.attach("copy", "work")
        return {"n": int(own.removeprefix("item"))}

    execution = await client.start("flow")
    async with serving(member, read, concurrency=8, tries=1):
        assert (await stopped(client, execution)).artifacts == {"n": list(range(8))}


async def test_a_stopped_agent_returns_only_when_its_folder_is_gone(client, member, monkeypatch):
    cleanup, folders = tempfile.TemporaryDirectory.cleanup, []
    monkeypatch.setattr(tempfile.TemporaryDirectory, "cleanup", lambda it: time.sleep(0.3) or cleanup(it))

    async def answer(work):
        folders.append(work.folder)
        return {"n": 1}

    execution = await start(client, ask())
    async with serving(member, answer, grace_seconds=0):
        await stopped(client, execution)
    assert [it.exists() for it in folders] == [False]


async def test_the_log_tells_the_items_of_a_map_apart(client, member, caplog):
    caplog.set_level("INFO", "waypost.agent")
    nodes = [each("fan", "[1, 2]", "ask", mode="parallel", next="done"), ask(queue="q"), terminal()]
    await client.workflows.put("flow", {"entry": "fan", "nodes": nodes})
    execution = await client.start("flow")

    async def count(work):
        return {"n": 1}

    async with serving(member, count):
        await stopped(client, execution)
    assert {f"working on step 'ask' in fan[{n}] of {execution.id}" for n in (0, 1)} <= set(caplog.messages)
