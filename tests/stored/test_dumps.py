"""Every committed dump restores on this release, and its executions go on where they stood."""

import asyncio
import json
from pathlib import Path

import pytest

from tests.stored.scenes import EARLY, KEY, LATE, NOTE, SCENES, STAGES
from tests.support.connections import connected
from tests.support.servers import start_server
from tests.support.users import User, status
from waypost.store.schema import migrations
from waypost.v1.execution_pb2 import StepKind

DUMPS = sorted(Path(__file__).parent.glob("format-*.sql"))


@pytest.fixture(params=DUMPS, ids=lambda dump: dump.stem)
async def owner(request, postgres):
    url = await postgres.create_database()
    async with connected(url) as db:
        await db.execute(request.param.read_text())
    async with start_server(url) as server, User(server, KEY) as user:
        yield user


async def executions(owner):
    return {it.labels["scene"]: it for it in (await owner("Session.ListExecutions")).executions}


async def work(owner):
    for _ in STAGES:
        task = (await owner("Task.PollTask", stages=STAGES)).task
        assert json.loads(task.arguments_json) == {"early": EARLY}
        await owner("Task.CompleteTask", lease=task.lease, outputs_json=json.dumps({"value": LATE}))


async def finish(owner, id):
    for _ in range(5):
        execution = (await owner("Session.CurrentStep", execution_id=id, wait=True)).execution
        if status(execution) == "completed":
            break
        if status(execution) == "failed":
            await owner("Session.Resume", execution_id=id)
        elif status(execution) == "paused":
            await owner("Session.Debug", execution_id=id, action="DEBUG_ACTION_DETACH")
        elif (step := execution.steps[0]).kind == StepKind.STEP_KIND_LOCK:
            await owner("Session.Approve", execution_id=id, step_id=step.id, approved=True)
        elif step.kind == StepKind.STEP_KIND_MATERIALIZE:
            [file] = (await owner("Materialize.GetFiles", execution_id=id)).files
            assert (file.path, file.content) == ("a.txt", EARLY)
            await owner.answer(execution, {})
        else:
            await owner.answer(execution, {"value": LATE})
    return execution


def test_every_stored_format_has_a_dump():
    assert {dump.name for dump in DUMPS} == {f"format-{number}.sql" for number in migrations()}


async def test_every_execution_finishes_and_watch_all_tells_the_old_events_and_then_the_new(owner):
    restored = await executions(owner)
    # The timer rings as soon as the server is up.
    assert {name: status(it) for name, it in restored.items() if name != "timer"} == {
        name: scene.stands for name, scene in SCENES.items() if name != "timer"
    }
    *ended, _ = await asyncio.gather(*(finish(owner, it.id) for it in restored.values()), work(owner))
    assert {it.workflow: (status(it), json.loads(it.artifacts_json)) for it in ended} == {
        name: ("completed", scene.artifacts) for name, scene in SCENES.items()
    }

    expected, seen = {it.id: list(range(1, it.sequence + 1)) for it in ended}, {it.id: [] for it in ended}
    stream = owner.stream("Session.WatchAll")
    while sum(map(len, seen.values())) < sum(map(len, expected.values())):
        if (message := await stream.read()).HasField("event"):
            seen[message.event.execution_id].append(message.event.sequence)
    stream.cancel()
    assert seen == expected


async def test_calls_from_before_the_dump_are_still_safe_to_repeat(owner):
    id = (await executions(owner))["ended"].id
    assert (await owner.start("ended", request_id="ended", labels={"scene": "ended"})).id == id
    [answered] = [it.event for it in await owner("Session.Watch", execution_id=id) if it.event.type == "step_answered"]
    step = {"execution_id": id, "step_id": json.loads(answered.payload_json)["step_id"]}
    assert (await owner("Session.Step", **step, input_json=json.dumps({"value": EARLY}))).replayed
    refused = await owner.refusal("Session.Step", **step, input_json=json.dumps({"value": LATE}))
    assert refused.reason == "STEP_ALREADY_ANSWERED"


async def test_notes_projects_and_keys_are_as_they_were(owner):
    note = (await owner("Note.GetNote", key="memo")).note
    assert (note.value, note.tags, note.version) == (NOTE, ["old"], 1)
    projects = (await owner("Project.ListProjects")).projects
    assert {it.name: it.workspace_path for it in projects} == {"app": "/app", "boxed": ""}
    current = await owner("Session.CurrentStep", execution_id=(await executions(owner))["project"].id)
    assert current.execution.steps[0].directive == "Work in /app."
    keys = (await owner("Key.ListKeys")).keys
    assert {it.name: it.HasField("revoke_time") for it in keys} == {"first": False, "revoked": True}
