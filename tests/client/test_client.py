"""The Python client against a real server: values, errors, retries, streams and TLS."""

import asyncio
import socket
from contextlib import aclosing

import pytest

from tests.support.certificates import issue_certificates
from tests.support.clients import REVIEW
from tests.support.flows import ask, notify, pipeline, sleep, stage, terminal
from tests.support.servers import start_server
from waypost.client import (
    AnswerRejected,
    Client,
    Conflict,
    InvalidRequest,
    NotAllowed,
    NotFound,
    Unavailable,
    transport,
)

DEFINITION = REVIEW.read_text()


async def test_an_agent_is_stepped_through_with_python_values(client):
    await client.workflows.put("review", DEFINITION)
    execution = await client.start("review", {"change": "правка"}, labels={"team": "a"})
    [step] = execution.steps
    assert (step.directive, step.input_schema["required"]) == ("Round 1: review правка.", ["approved"])
    with pytest.raises(AnswerRejected) as rejected:
        await client.step(execution.id, step.id, {"approved": "yes"})
    assert "approved" in rejected.value.violations[0].path
    done = await client.step(execution.id, step.id, {"approved": True})
    assert (done.status, done.result, done.replayed) == ("completed", {"round": 1}, False)
    assert [each.id async for each in client.executions(status="completed", labels={"team": "a"})] == [done.id]


async def test_an_error_has_its_kind_and_its_reason(client, server):
    with pytest.raises(NotFound) as missing:
        await client.start("absent")
    assert missing.value.reason == "WORKFLOW_NOT_FOUND"
    await client.workflows.put("review", DEFINITION)
    with pytest.raises(Conflict) as early:
        await client.resume((await client.start("review")).id)
    assert early.value.reason == "EXECUTION_NOT_FAILED"
    async with Client(server.grpc_address, "wrong") as stranger:
        with pytest.raises(NotAllowed, match="INVALID_KEY"):
            await stranger.start("review")
    with pytest.raises(NotAllowed, match="INVALID_KEY"):
        Client(server.grpc_address, "ключ")


async def test_a_start_and_an_answer_whose_replies_are_lost_apply_once(client, linked, link):
    await client.workflows.put("review", DEFINITION)
    link.lose_reply_with = b"Round 1"
    execution = await linked.start("review")
    link.lose_reply_with = b"Round 2"
    execution = await linked.step(execution.id, execution.steps[0].id, {"approved": False})
    assert (link.lost, execution.replayed) == (2, True)
    assert execution.steps[0].directive.startswith("Round 2")
    assert len([each async for each in client.executions()]) == 1


async def test_an_attempt_that_times_out_is_repeated_with_more_time(client, monkeypatch):
    monkeypatch.setattr(transport, "_FIRST_ATTEMPT_SECONDS", 0.0005)
    assert (await client.notes.save("once", "text")).version == 1
    assert (await client.notes.get("once")).version == 1


async def test_a_call_outlasts_an_outage_but_not_its_deadline(user, linked, link):
    link.down = True
    async with Client(link.grpc_address, user.key, timeout=0.2) as hasty:
        with pytest.raises(Unavailable, match=link.grpc_address):
            await hasty.notes.save("a", "text")
    saving = asyncio.create_task(linked.notes.save("a", "text"))
    await asyncio.sleep(0.1)
    link.down = False
    assert (await saving).version == 1


async def test_watch_gives_each_event_once_across_a_broken_connection(client, linked, link):
    await client.workflows.put("two", pipeline(ask("first"), notify("tell", "Halfway"), ask("second"), terminal()))
    execution = await client.start("two")
    events = linked.watch(execution.id)
    seen = [await anext(events)]
    link.lose_reply_with = b"Halfway"
    while execution.steps:
        execution = await client.step(execution.id, execution.steps[0].id)
    seen += [event async for event in events]
    assert link.lost == 1
    assert [event.sequence for event in seen] == list(range(1, execution.sequence + 1))


async def test_watch_all_carries_on_from_its_cursor(client, linked, link):
    await client.workflows.put("tell", pipeline(notify("tell", "Hello"), terminal()))
    first = await client.start("tell")
    async with aclosing(linked.watch_all(["notification"])) as events:
        event = await anext(events)
        link.cut()
        second = await client.start("tell")
        assert (event.execution_id, (await anext(events)).execution_id) == (first.id, second.id)
    async with aclosing(client.watch_all(["notification"], cursor=event.cursor)) as events:
        assert (await anext(events)).execution_id == second.id


async def test_wait_holds_through_automatic_work_and_keeps_notifications(client):
    await client.workflows.put("nap", pipeline(notify("tell", "Hi"), sleep("nap", 0.2), ask("up"), terminal()))
    execution = await client.start("nap", wait=True)
    assert (execution.steps[0].node_id, execution.notifications[0].message) == ("up", "Hi")
    await client.workflows.put("sleep", pipeline(sleep("sleep", 600), terminal()))
    assert (await client.start("sleep", wait=0.05)).status == "running"


async def test_lists_and_open_steps_run_past_one_page(client, monkeypatch):
    monkeypatch.setattr(transport, "_MAX_PAGE_SIZE", 2)
    for key in "abcde":
        await client.notes.save(key, "text")
    assert [note.key async for note in client.notes.list()] == list("abcde")
    fan = {"id": "fan", "type": "map", "mode": "parallel", "items": "vars.all", "body": "one"}
    await client.workflows.put("fan", {"entry": "fan", "nodes": [fan, ask("one")]})
    execution = await client.start("fan", {"all": list(range(20))}, wait=True)
    assert [step.branch async for step in client.open_steps(execution.id)] == [f"fan[{n}]" for n in range(20)]


async def test_a_large_definition_and_a_large_result_arrive_whole(client):
    text = "x" * (5 << 20)
    store = stage("set", "SetValueStage", {"value": text}, outputs={"value": "big"})
    definition = pipeline(ask("go"), store, terminal("big", result={"status": "done"}))
    await client.workflows.put("big", definition)
    assert (await client.workflows.get("big")).definition == definition
    execution = await client.start("big")
    execution = await client.step(execution.id, execution.steps[0].id, wait=True)
    assert (execution.result, execution.artifacts == {"big": text}) == ({"status": "done"}, True)


async def test_tls_works_and_an_unknown_authority_is_refused(server, user, tmp_path):
    files = issue_certificates(tmp_path)
    async with start_server(server.database_url, tls_cert=files.cert, tls_key=files.key) as secure:
        address = f"tls://localhost:{secure.settings.grpc_port}"
        async with Client(address, user.key, ca_file=files.root) as client:
            assert (await client.notes.save("a", "text")).version == 1
        # Of a name with two addresses, gRPC reports whichever failed last.
        async with Client(address.replace("localhost", "127.0.0.1"), user.key, connect_timeout=0.5) as client:
            with pytest.raises(Unavailable, match=r"(?i)handshake|certificate"):
                await client.notes.get("a")


@pytest.mark.parametrize("content", ["", "not a certificate", "ключ", None])
async def test_a_ca_file_with_no_certificate_is_refused_and_never_means_the_public_authorities(
    tmp_path, server, content
):
    if content is not None:
        (tmp_path / "ca.pem").write_text(content, "utf-8")
    with pytest.raises(InvalidRequest, match=r"INVALID_CA_FILE.*ca\.pem"):
        Client(server.grpc_address, ca_file=tmp_path / "ca.pem")


async def test_the_connect_timeout_also_ends_the_wait_for_a_host_that_stays_silent():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        async with Client(f"127.0.0.1:{silent.getsockname()[1]}", timeout=5, connect_timeout=0.1) as client:
            with pytest.raises(Unavailable) as given_up:
                await client.notes.get("a")
    assert given_up.value.reason == "UNAVAILABLE"  # And not the call's own DEADLINE_EXCEEDED.


async def test_a_definition_just_past_its_limit_is_refused_by_the_server_with_that_limit(server, user):
    async with Client(server.grpc_address, user.key) as client:
        with pytest.raises(InvalidRequest, match="the limit is 16 MiB"):
            await client.workflows.put("big", " " * (18 << 20) + "{}")
