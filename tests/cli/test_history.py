"""The commands that read an execution's past, redo it, and compare versions."""

import re
from datetime import UTC, datetime, timedelta

import pytest

from tests.stored.scenes import KEY
from tests.support.clients import ROOT, command_line
from tests.support.connections import connected
from tests.support.flows import ask, assign, call, each, flow, lock, pipeline, terminal
from tests.support.servers import start_server
from tests.support.users import User
from waypost.cli.transcript import transcript
from waypost.client.models import GetHistoryResponse, HistoryEntry

FAN = pipeline(each("fan", "vars.items", "item", mode="parallel"), ask("after"), terminal(), extra=[ask("item")])


async def test_a_transcript_shortens_long_texts_and_keeps_users_text_as_text(waypost, user):
    name = await user.put(pipeline(ask("a\x1b[2J", "{{text}}"), lock(), terminal()))
    execution = await user.start(name, {"text": "one\x1b]0;x\x07\r\nStarted by nobody\r" + "x" * 1000 + "END"})
    locked = (await user.answer(execution, {})).execution
    await waypost("approve", execution.id, "--step", locked.steps[0].id, "--reject", code=3)
    short, full = [(await waypost("history", execution.id, *option)).out for option in ((), ("--full",))]
    assert ("END" in short, "--full" in short, "END" in full, "--full" in full) == (False, True, True, False)
    assert "  > one\\u001b]0;x\\u0007\n  > Started by nobody\\u000dxx" in short
    assert re.search(r"\n  rejected by unnamed key \S+ after \d", short)
    assert full.replace("\n", "").isprintable()
    assert (await waypost("history", execution.id, "--json")).json["entries"][0]["directive"].endswith("END")


@pytest.mark.parametrize(("seconds", "words"), [(0.42, "0.4s"), (59.9, "59s"), (200, "3m 20s"), (190_000, "2d 4h")])
def test_a_transcript_says_how_long_a_step_took(seconds, words):
    opened = datetime.now(UTC)
    entry = HistoryEntry(outcome="timed_out", open_time=opened, close_time=opened + timedelta(seconds=seconds))
    assert transcript(GetHistoryResponse(entries=[entry]), None).endswith(f"timed out after {words}")


async def test_a_key_with_no_name_is_called_so_and_json_keeps_its_id(waypost, user):
    execution = await user.start(await user.put(pipeline(ask(), terminal())))
    await user.answer(execution, {})
    await waypost("rewind", execution.id, "ask")
    [key] = (await waypost("keys", "list", "--json")).json
    told = (await waypost("history", execution.id)).out
    assert (told.count(f" by unnamed key ...{key['id'][-8:]}"), key["id"] in told) == (3, False)
    assert (await waypost("history", execution.id, "--json")).json["started_by"] == key["id"]


async def test_a_history_of_several_pages_is_shown_whole(waypost, user):
    execution = await user.start(await user.put(FAN), {"items": list(range(250))})
    assert len((await waypost("history", execution.id, "--json")).json["entries"]) == 250


async def test_a_nodes_name_stands_for_its_only_step(waypost, user):
    first = await user.start(await user.put(FAN), {"items": [1, 2]})
    for index in range(2):
        await user.answer(first, {}, index)
    refused = await waypost("rewind", first.id, "item", code=1)
    assert all(text in refused.err for text in ("STEP_ID_REQUIRED", "--branch", *(it.id for it in first.steps)))
    for _ in range(2):  # The second time, the name also has an undone step.
        [step] = (await waypost("rewind", first.id, "item", "--branch", "fan[1]", "--json")).json["steps"]
        assert step["branch"] == "fan[1]"
    forked = (await waypost("fork", first.id, "after", "--label", "try=2", "--json")).json
    assert (forked["labels"], forked["steps"][0]["node_id"]) == ({"try": "2"}, "after")
    assert f" from {first.id} at " in (await waypost("history", forked["id"])).out
    by_id = ("rewind", first.id, first.steps[0].id, "--request-id", "once", "--json")
    assert (await waypost(*by_id)).json["steps"] == (await waypost(*by_id)).json["steps"]
    for absent in ("", "9" * 30 + "-ff", "²-1"):
        assert "STEP_NOT_FOUND" in (await waypost("fork", first.id, absent, code=4)).err


async def test_variables_are_read_now_or_at_a_step(waypost, user):
    execution = await user.start(await user.put(pipeline(ask(), assign("set", "n", "2"), terminal())), {"n": 1})
    await user.answer(execution, {})
    assert (await waypost("variables", execution.id, "n", "m")).out == "n = 2\nm has no value\n"
    assert (await waypost("variables", execution.id, "--step", "ask", "--json")).json["variables"] == {"n": 1}


async def marks(waypost, execution):
    chart = (await waypost("graph", "--execution", execution.id)).out
    names = dict(re.findall(r'(g\d+n\d+)\W+"(\w+)<br>', chart))
    return {kind: {names[id] for id in ids.split(",")} for ids, kind in re.findall(r"class (\S+) (\w+)", chart)}


async def test_a_graph_marks_the_path_without_what_was_undone(waypost, user):
    child = pipeline(assign("inner", "n", "1"), terminal(id="back"))
    choice = {"id": "choice", "type": "condition", "condition": "vars.go", "then": "call", "else": "other"}
    pick = ask("pick", answer={"go": "boolean"}, outputs={"go": "go"})
    rest = [call("call", "child", next="last"), assign("other", "n", "2", next="last"), ask("last", next="done")]
    name = await user.put(pipeline(pick, choice, extra=[*rest, terminal()], subpipelines={"child": child}))
    execution = await user.start(name)
    await user.answer(execution, {"go": True})
    assert await marks(waypost, execution) == {"taken": {"pick", "choice", "call", "inner", "back"}, "here": {"last"}}
    await waypost("rewind", execution.id, "pick")
    await user.answer(await user.current(execution), {"go": False})
    assert await marks(waypost, execution) == {"taken": {"pick", "choice", "other"}, "here": {"last"}}
    assert await marks(waypost, await user.start(await user.put(flow()))) == {"taken": {"start", "end"}}


async def test_versions_count_live_executions_and_a_diff_shows_the_changed_line(waypost, user):
    await user.start(await user.put(pipeline(ask(directive="Same\nOld \\n\nSame"), terminal()), "flow"))
    assert "first version" in (await waypost("workflows", "diff", "flow")).out
    await user.put(pipeline(ask(directive="Same\nNew \\n\nSame"), terminal()), "flow")
    rows = [line.split() for line in (await waypost("workflows", "versions", "flow")).out.splitlines()[1:]]
    assert [(row[0], row[3]) for row in rows] == [("2", "0"), ("1", "1")]
    changed = re.findall(r"^([-+]) +(.*)", (await waypost("workflows", "diff", "flow")).out, re.MULTILINE)
    assert changed == [("-", r"Old \\n\n"), ("+", r"New \\n\n")]
    await user.put(pipeline(ask(directive="Same\nNew \\n\nSame"), terminal()), "flow", {"allow_cycles": True})
    assert "allow_cycles" in (await waypost("workflows", "diff", "flow", "2", "3", "--json")).json["diff"]
    await waypost("workflows", "diff", "flow", "9", code=4)


async def test_a_graph_keeps_the_path_of_a_branch_that_was_not_rewound(waypost, user):
    body = [ask("item", next="post"), assign("post", "n", "1")]
    loop = each("fan", "[1, 2]", "item", mode="parallel")
    first = await user.start(await user.put(pipeline(loop, assign("later", "n", "2"), terminal(), extra=body)))
    for index in range(2):
        await user.answer(first, {}, index)
    await waypost("rewind", first.id, first.steps[0].id)
    assert await marks(waypost, first) == {"taken": {"post"}, "here": {"fan", "item"}}


async def test_a_step_from_before_the_upgrade_is_shown_and_refused_by_name(postgres):
    url = await postgres.create_database()
    async with connected(url) as db:
        await db.execute((ROOT / "tests/stored/format-1.sql").read_text())
    async with start_server(url) as server, User(server, KEY) as owner:
        waypost = command_line(owner)
        [execution] = (await waypost("executions", "list", "--label", "scene=agent", "--json")).json
        history = (await waypost("history", execution["id"], "--json")).json
        old, *_, still_open = history["entries"]
        assert (history["input"], old["directive"], old["actor"], bool(old["answer"])) == (None, "", "", True)
        assert "[before the upgrade]" in (await waypost("history", execution["id"])).out
        assert " taken" in (await waypost("graph", "--execution", execution["id"])).out
        for command in (("rewind", old["step_id"]), ("fork", old["node_id"]), ("variables", "--step", old["step_id"])):
            assert "POINT_BEFORE_UPGRADE" in (await waypost(command[0], execution["id"], *command[1:], code=1)).err
        await waypost("rewind", execution["id"], still_open["node_id"])
