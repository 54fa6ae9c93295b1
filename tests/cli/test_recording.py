"""`waypost history --as-test`: a real run becomes a case that passes, and that an edit can break."""

from contextlib import aclosing

import pytest
import yaml

from tests.support.cases import play
from tests.support.flows import (
    ask,
    call,
    each,
    flow,
    fork,
    lock,
    pipeline,
    read_notes,
    sleep,
    stage,
    teleport,
    terminal,
)
from tests.support.folders import give, write
from waypost.cli.output import CommandError
from waypost.cli.recording import as_case
from waypost.client import Client, Stage


@pytest.fixture
async def client(user):
    async with Client(user.server.grpc_address, user.key) as client:
        await client.stages.register(Stage(name="render"))
        yield client


async def started(client, workflow, input=None, **options):
    await client.workflows.put("flow", workflow)
    return await client.start("flow", input, **options)


async def answer(client, execution, value=None, index=0, **options):
    return await client.step(execution.id, execution.steps[index].id, value, **options)


async def recorded(client, execution):
    return await as_case(client, await client.history_page(execution.id), await client.get(execution.id))


async def replayed(client, execution, workflow, folder):
    """The steps of the case, which must pass."""
    case = await recorded(client, execution)
    play(folder, workflow, case.text)
    return case.value.get("steps", [])


async def test_a_run_with_every_kind_of_wait_is_replayed_and_an_edit_fails_it(client, waypost, tmp_path):
    child = pipeline(ask("draft", answer={"n": "integer"}, outputs={"n": "n"}), terminal("n"))
    workflow = pipeline(
        each("fan", "vars.items", "write", mode="parallel", collect=["n"]),
        stage("work", "render", retry=[{"error_equals": ["Busy"], "interval_seconds": 0}], outputs={"x": "x"}),
        ask("pack", attachments={"site": {}}),
        give("give", {"path": "site", "attachment": "site"}, {"path": "spec", "attachment": "spec"}),
        {"id": "hold", "type": "wait", "input": "go", "outputs": {"by": "by"}},
        lock(),
        terminal("n", "x", "site", "spec", "by", "gate"),
        extra=[call("write", "child", artifact_outputs={"n": "n"})],
        subpipelines={"child": child},
    )
    write(tmp_path, {"spec.md": "Say hi.", "site/a": "1", "site/b": "22"})
    texts = [
        "1e3",
        "0o7",
        "no",
        "null",
        "a: b #c",
        "<<",
        "\x1b\x85\u2028\u202e\ufeff\t",
        "два\nряда 😀 ",
        "",
        1e17,
        3.0,
    ]
    execution = await started(client, workflow, {"items": [1, 2]}, files={"spec": tmp_path / "spec.md"})
    for name in ("go", "go"):  # One is taken later, and the other never.
        await client.signal(execution.id, name, {"by": "ci"})
    await answer(client, await answer(client, execution, {"n": 2}, 1), {"n": 1})
    await client.tasks.fail(await client.tasks.poll(["render"]), "Busy", "Later")
    await client.tasks.complete(await client.tasks.poll(["render"]), {"x": {"<<": texts}})
    execution = await client.current_step(execution.id)
    await client.attach(execution.id, execution.steps[0].id, "site", tmp_path / "site")
    execution = await answer(client, execution)
    await client.files(execution.id)
    execution = await answer(client, execution)
    await client.approve(execution.id, execution.steps[0].id, comment="Fine")

    case = (await waypost("history", execution.id, "--as-test")).out
    parsed = yaml.safe_load(case)
    assert parsed["steps"][0] == {"at": "child/draft", "branch": "fan[1]", "answer": {"n": 2}}
    kept = {"n": [1, 2], "x": {"<<": texts}, "site": {"files": 2, "bytes": 3}, "by": "ci"}
    assert parsed["expect"]["artifacts"] == kept | {"spec": {"files": 1, "bytes": 7, "name": "spec.md"}}
    play(tmp_path, workflow, case)
    play(tmp_path, workflow, case.replace('"1e3"', '"1e4"', 1), outcome="failed")
    workflow["nodes"][4]["next"] = "done"
    play(tmp_path, workflow, case, outcome="failed")
    await waypost("history", execution.id, "--as-test", "--branch", "fan[0]", code=2)


async def test_one_signal_for_several_waits_is_sent_once(client, tmp_path):
    workflow = pipeline(
        fork("both", "a", "b"), terminal(), extra=[{"id": id, "type": "wait", "input": "go"} for id in "ab"]
    )
    execution = await started(client, workflow)
    await client.signal(execution.id, "go")
    assert await replayed(client, execution, workflow, tmp_path) == [{"at": "a", "branch": "both[a]", "signal": "go"}]


async def test_what_a_rewind_undid_is_left_out(client, tmp_path):
    workflow = pipeline(ask(answer={"n": "integer"}, outputs={"n": "n"}), ask("more"), terminal("n"))
    first = await started(client, workflow)
    await client.cancel((await answer(client, first, {"n": 1})).id)
    await answer(client, await answer(client, await client.rewind(first.id, first.steps[0].id), {"n": 2}))
    assert [it["answer"] for it in await replayed(client, first, workflow, tmp_path)] == [{"n": 2}, {}]


async def test_a_rewind_that_parts_two_waits_for_one_signal_is_refused(client):
    waits = [{"id": id, "type": "wait", "input": "go"} for id in "ab"]
    execution = await started(client, pipeline(fork("both", "a", "b"), terminal(), extra=waits))
    await client.signal(execution.id, "go")
    await client.rewind(execution.id, (await client.history_page(execution.id)).entries[0].step_id)
    with pytest.raises(CommandError, match="it would go to both"):
        await recorded(client, execution)


async def test_a_rewind_that_keeps_a_siblings_failure_is_recorded_once_the_branch_is_redone(client, tmp_path):
    workflow = pipeline(fork("both", "a", "b"), terminal(), extra=[ask("a"), stage("b", "render")])
    workflow["nodes"][0]["connections"] = {"error": "done"}
    execution = await started(client, workflow)
    await client.tasks.fail(await client.tasks.poll(["render"]), "Busy", "Later")
    steps = {it.node_id: it.step_id for it in (await client.history_page(execution.id)).entries}
    await client.rewind(execution.id, steps["a"])
    with pytest.raises(CommandError, match="another branch had failed"):
        await recorded(client, execution)
    await answer(client, await client.current_step(execution.id))
    assert [it["at"] for it in await replayed(client, execution, workflow, tmp_path)] == ["a", "b"]


async def test_a_redone_item_of_a_sequential_map_comes_before_the_later_items(client, tmp_path):
    body = ask("write", answer={"n": "integer"}, outputs={"n": "n"})
    workflow = pipeline(each("fan", "[1, 2]", "write", collect=["n"]), terminal("n"), extra=[body])
    first = await started(client, workflow)
    await answer(client, await answer(client, first, {"n": 1}), {"n": 2})
    await answer(client, await client.rewind(first.id, first.steps[0].id), {"n": 3})
    assert [it["answer"] for it in await replayed(client, first, workflow, tmp_path)] == [{"n": 3}, {"n": 2}]


async def test_a_timeout_a_teleport_and_notes_are_replayed(client, tmp_path):
    late = ask("late", timeoutSeconds=0.01, connections={"timeout": "read"})
    workflow = flow(
        late, read_notes(filter={"tag": "rule"}), ask(), extra=[teleport(directive="{{note:style}}")], result=["redo"]
    )
    for key, tags in (("style", []), ("tone", ["rule"]), ("private", [])):
        await client.notes.save(key, "Be kind.", tags=tags)
    execution = await started(client, workflow)
    async with aclosing(client.watch(execution.id)) as events:
        while (await anext(events)).node_id != "ask":
            pass
    await answer(client, await answer(client, await client.current_step(execution.id), teleport_to="redo"))
    assert await replayed(client, execution, workflow, tmp_path) == [
        {"at": "late", "timeout": True},
        {"at": "ask", "teleport": "redo"},
        {"at": "redo", "answer": {}},
    ]
    assert list((await recorded(client, execution)).value["notes"]) == ["style", "tone"]


@pytest.mark.parametrize("force", [False, True])
async def test_a_failure_a_resume_and_a_cancel_are_replayed(client, tmp_path, force):
    guarded = {"id": "guard", "type": "try", "body": "work", "finally": "tidy"}
    workflow = pipeline(guarded, extra=[stage("work", "render"), ask("tidy")])
    execution = await started(client, workflow)
    await client.tasks.fail(await client.tasks.poll(["render"]), "Full")
    assert (await recorded(client, execution)).value["expect"] == {"status": "failed", "error": "Full"}
    await client.resume(execution.id)
    execution = await client.cancel(execution.id, force=force)
    if not force:
        await answer(client, execution)
    cancel = {"at": "work", "cancel": True}
    last = [cancel | {"force": True}] if force else [cancel, {"at": "tidy", "answer": {}}]
    assert (await replayed(client, execution, workflow, tmp_path))[1:] == [{"resume": True}, *last]


async def test_a_cancel_comes_after_the_sleep_that_had_passed(client, tmp_path):
    guarded = {"id": "guard", "type": "try", "body": "ask", "finally": "tidy"}
    workflow = pipeline(sleep("nap", 0.01), guarded, extra=[ask(), ask("tidy")])
    execution = await started(client, workflow, wait=True)
    await answer(client, await client.cancel(execution.id))
    assert (await replayed(client, execution, workflow, tmp_path))[0] == {"at": "ask", "cancel": True}


async def test_a_run_that_was_mended_on_a_new_version_passes_on_that_version(client, tmp_path):
    execution = await started(client, pipeline(ask("first"), ask(directive="{{first.none}}"), terminal()))
    assert (await answer(client, execution)).status == "failed"
    await client.workflows.put("flow", mended := pipeline(ask("first"), ask(), terminal()))
    await answer(client, await client.resume(execution.id, workflow_version=2))
    assert len(await replayed(client, execution, mended, tmp_path)) == 2


async def test_a_history_that_is_not_whole_is_refused(client, user):
    execution = await started(client, pipeline(stage("work", "render"), ask(), terminal()))
    await client.tasks.complete(await client.tasks.poll(["render"]), {"secret": 1})
    forked = await client.fork(execution.id, (await client.current_step(execution.id)).steps[0].id)
    with pytest.raises(CommandError, match="NOT_RECORDABLE"):
        await recorded(client, forked)
    async with Client(user.server.grpc_address, (await client.keys.create("agent")).secret) as agent:
        with pytest.raises(CommandError, match="ROLE_FORBIDS"):
            await recorded(agent, execution)


async def test_a_redone_branch_that_fails_stays_behind_its_siblings_steps(client, tmp_path):
    both = fork("both", "a", "b") | {"connections": {"error": "done"}}
    workflow = pipeline(both, terminal(), extra=[stage("a", "render"), ask("b")])
    execution = await started(client, workflow)
    await client.tasks.complete(await client.tasks.poll(["render"]), {})
    await answer(client, await client.current_step(execution.id))
    await client.rewind(execution.id, (await client.history_page(execution.id)).entries[0].step_id)
    await client.tasks.fail(await client.tasks.poll(["render"]), "Busy", "Later")
    assert [it["at"] for it in await replayed(client, execution, workflow, tmp_path)] == ["b", "a"]
