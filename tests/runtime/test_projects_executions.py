"""Executions that run in a project."""

import asyncio
import subprocess

import pytest

from tests.support.flows import ask, call, declare, deliver, each, flow, fork, pipeline, terminal
from tests.support.projects import at, fresh_folder, new_project, state
from tests.support.users import status

ROOT = "{{projectRoot}}"
WORKSPACE = {"id": "make", "type": "workspace", "image": "{{image}}"}
IMAGE = {"image": declare("string")}


@pytest.fixture
def folder(server):
    return fresh_folder(server)


@pytest.fixture
async def project(user, folder):
    return await new_project(user, "mounted", folder)


async def test_every_frame_knows_the_root(user, project, folder):
    child = pipeline(ask("inner", ROOT), terminal())
    branches = [ask("plain", ROOT), call("nested", "child"), each("loop", "[1]", "item")]
    extra = [*branches, ask("item", ROOT)]
    graph = pipeline(fork("all", "plain", "nested", "loop"), terminal(), extra=extra, subpipelines={"child": child})
    execution = await user.start(await user.put(graph), project_id=project.id)
    told = {step.node_id: step.directive for step in execution.steps}
    assert told == dict.fromkeys(["plain", "inner", "item"], str(folder))
    assert not folder.exists()


@pytest.mark.parametrize(
    ("keywords", "given", "expected"),
    [({}, None, None), ({"default": "own"}, None, "own"), ({}, {"workspace_path": "given"}, "given")],
)
async def test_workspace_path_starts_as_the_root_unless_it_has_a_value(
    user, project, folder, keywords, given, expected
):
    graph = flow(ask(directive="{{workspace_path}}"), registry={"workspace_path": declare("string", **keywords)})
    execution = await user.start(await user.put(graph), given, project_id=project.id)
    assert execution.steps[0].directive == (expected or str(folder))


async def test_the_workspace_node_makes_the_folder_and_materialize_fills_it(user, project, folder):
    registry = IMAGE | {"text": declare("string", default="{{image}}")}
    graph = flow(ask(), WORKSPACE, deliver({"image.txt": "text"}, base="docs"), registry=registry)
    execution = await user.start(await user.put(graph), {"image": "alpine:3"}, project_id=project.id)
    assert not folder.exists()
    execution = await user.settle((await user.answer(execution, {})).execution)
    after = await project.get()
    assert folder.is_dir() and (state(after), after.container.image) == ("provisioning", "alpine:3")
    await asyncio.to_thread(subprocess.run, ["sh", "-c", execution.steps[0].command], check=True)
    assert (folder / "docs/image.txt").read_text() == "alpine:3"


async def test_a_second_workspace_node_changes_nothing(user, project):
    name, seen = await user.put(flow(WORKSPACE, registry=IMAGE)), []
    for _ in range(2):
        assert status(await user.start(name, {"image": "alpine"}, project_id=project.id)) == "completed"
        seen.append(await project.get())
    assert seen[0] == seen[1]


@pytest.mark.parametrize("image", ["alpine", "not an image"])
async def test_a_workspace_that_fails_takes_the_error_edge(user, project, folder, image):
    folder.write_text("in the way")
    node = WORKSPACE | {"connections": {"success": "fine", "error": "blocked"}}
    graph = pipeline(node, extra=[ask("fine", next="done"), ask("blocked", next="done"), terminal()])
    execution = await user.start(await user.put(graph), {"image": image}, project_id=project.id)
    assert [step.node_id for step in execution.steps] == ["blocked"]
    assert state(await project.get()) == "unspecified"


async def test_without_an_error_edge_the_failure_is_named_and_can_be_resumed(user, project, folder):
    folder.write_text("in the way")
    name = await user.put(flow(WORKSPACE, registry=IMAGE))
    execution = await user.start(name, {"image": "alpine"}, project_id=project.id)
    assert (status(execution), execution.error.name) == ("failed", "WorkspaceError")
    assert (await project.get()).last_failure.message in execution.error.message
    assert (await project.refusal("DeleteProject")).reason == "PROJECT_BUSY"
    folder.unlink()
    resumed = await user("Session.Resume", execution_id=execution.id)
    assert status(await user.settle(resumed.execution)) == "completed" and folder.is_dir()


async def test_a_project_that_is_held_too_long_is_a_call_to_repeat_and_no_error_of_the_node(
    user, project, folder, db, monkeypatch
):
    monkeypatch.setattr(user.server.service.runtime.db, "_begin", "set local lock_timeout = '50ms'")
    name = await user.put(flow(ask(), WORKSPACE, registry=IMAGE))
    execution = await user.start(name, {"image": "alpine"}, project_id=project.id)
    async with db.transaction():
        await db.execute("select from projects where id = $1 for update", project.id)
        refused = await user.refusal("Session.Step", execution_id=execution.id, step_id=execution.steps[0].id)
    assert refused.reason == "CONTENDED"
    assert status((await user.answer(execution, {})).execution) == "completed" and folder.is_dir()


@pytest.mark.parametrize("base", ["../other", "~/shop", "/srv/elsewhere", ROOT + "2"])
async def test_materialize_stays_inside_the_root(user, project, base):
    execution = await user.start(await user.put(flow(deliver({"a": None}, base=base))), project_id=project.id)
    assert status(execution) == "failed" and "outside the project's root" in execution.error.message


@pytest.mark.parametrize("ending", ["answer", "cancel"])
async def test_a_project_is_busy_until_its_execution_ends(user, folder, ending):
    project = await new_project(user, "runner", "/home/ann/a")
    execution = await user.start(await user.put(flow(ask())), project_id=project.id)
    moves = {"ConfirmWorkspace": {"workspace_path": "/home/ann/b"}, "ConvertProject": at("mounted", folder)}
    for method, fields in (moves | {"DeleteProject": {}}).items():
        assert (await project.refusal(method, **fields)).reason == "PROJECT_BUSY"
    assert not folder.exists()
    assert (await project("ConfirmWorkspace", workspace_path="/home/ann/a")).changed
    assert not (await project("ConvertProject", **at("runner", "/home/ann/a"))).previous_root
    await (user.answer(execution, {}) if ending == "answer" else user("Session.Cancel", execution_id=execution.id))
    for method, fields in moves.items():
        await project(method, **fields)
    await project("DeleteProject")


async def test_an_execution_cannot_start_in_a_strangers_project(other_user, project):
    name = await other_user.put(flow(ask()))
    refused = await other_user.refusal("Session.Start", workflow=name, project_id=project.id)
    assert refused.reason == "PROJECT_NOT_FOUND"
