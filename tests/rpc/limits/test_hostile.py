"""Definitions that try to use up a server, or to reach outside it."""

import asyncio
import socket
from contextlib import asynccontextmanager

import pytest

from tests.support.flows import ask, assign, call, declare, each, fail, flow, fork, pipeline, sleep, stage, terminal
from tests.support.limits import OPEN, errors, run, text_of
from tests.support.scenes import Scene
from tests.support.users import status
from waypost.languages.values import KIB, MIB


@asynccontextmanager
async def bystander(user):
    """Another execution is started and answered, over and over, for as long as the block runs."""
    scene, done = Scene(user), asyncio.Event()

    async def work():
        while True:
            reply = await user.call("Session.Step", await scene.request("Session.Step"))
            assert status(await user.settle(reply.execution)) == "completed"
            if done.is_set():
                return
            await asyncio.sleep(0.05)

    working = asyncio.create_task(work())
    try:
        yield
    finally:
        done.set()
        await working


def loop(*nodes):
    return pipeline(*nodes[:-1], nodes[-1] | {"next": nodes[0]["id"]})


def formatting(template, value):
    return pipeline(stage("fill", "TemplateStage", {"template": template, "x": value}, outputs={"value": "text"}))


THOUSAND = {"items": list(range(1000))}
MANY = [f"v{n}" for n in range(3000)]
NESTED_EACH = "{{#each rows}}" * 5 + "{{/each}}" * 5
STEPS = {"allow_cycles": True, "limits": {"counters": {"steps": 5000, "retries": 5000}}}
COPIES = dict.fromkeys(MANY, "big")
BIG = text_of(4 * MIB)
GROWN = {f"{name}.$": "vars.big + 'x'" for name in MANY}
COSTLY_CASE = {"when": "vars.items.exists(a, [1, 2, 3, 4, 5, 6, 7, 8].exists(b, b < 0))", "next": "done"}
SEARCHING_CASE = {"when": {"operator": "contains", "left": {"contextPath": "rows"}, "right": -1}, "output": "found"}
HOSTILE = {
    "fragments that multiply": (
        flow(
            ask(directive="{{outer}}" * 2000),
            registry={"outer": declare("string", default="{{inner}}" * 2000), "inner": declare("string")},
        ),
        {"inner": "x" * 2000},
    ),
    "loops in loops in a template": (flow(ask(directive=NESTED_EACH)), {"rows": list(range(1000))}),
    "a format's width": (formatting("{x:>9999999999}", 1), {}),
    "a format's precision": (formatting("{x:.2000000000f}", 1.5), {}),
    "a format that reads attributes": (formatting("{x.__class__}", 1), {}),
    "loops in loops in CEL": (
        pipeline(assign("set", "n", "vars.items.all(a, vars.items.all(b, vars.items.all(c, true)))")),
        THOUSAND,
    ),
    "a text that doubles": (loop(assign("grow", "v", "vars.v + vars.v")), {"v": "x"}),
    "a list that doubles": (loop(assign("grow", "v", "[vars.v, vars.v]")), {"v": "x" * 100}),
    "a list that nests": (loop(assign("grow", "v", "[vars.v]")), {"v": 1}),
    "a large value in a list many times": (pipeline(BIG, assign("set", "v", "vars.items.map(n, vars.big)")), THOUSAND),
    "a large value in many variables": (
        pipeline(BIG, call("sub", "child", inputs=COPIES), subpipelines={"child": pipeline(terminal())}),
        {},
    ),
    "a large value in many arguments of a task": (pipeline(BIG, stage("work", "Idle", vars=COPIES)), {}),
    "a large value in many arguments of a log": (pipeline(BIG, stage("log", "LogStage", vars=COPIES)), {}),
    "a large value in many arguments of a test": (
        pipeline(BIG, stage("test", "AssertStage", {"condition": "false"}, COPIES)),
        {},
    ),
    "a large value collected many times": (
        pipeline(BIG, each("fan", "vars.items", "set", collect=["v"]), extra=[assign("set", "v", "vars.big")]),
        THOUSAND,
    ),
    "a large value at each level of a recursion": (
        pipeline(
            BIG,
            call("sub", "again", inputs={"big": "big"}),
            subpipelines={"again": pipeline(call("sub", "again", inputs={"big": "big"}))},
        ),
        {},
    ),
    "large values from many outputs": (pipeline(BIG, stage("set", "SetValueStage", {"value": 1}, outputs=GROWN)), {}),
    "large values from many arguments": (pipeline(BIG, stage("log", "LogStage", GROWN)), {}),
    "large values from many defaults": (
        pipeline({"id": "begin", "type": "entry", "variables": GROWN}),
        {"big": "x" * 1_000_000},
    ),
    "many variables in many branches": (
        pipeline(fork("fork", *MANY), extra=[ask(name) for name in MANY]),
        {f"x{n}": 0 for n in range(70_000)},
    ),
    "many costly cases in CEL": (
        pipeline({"id": "pick", "type": "switch", "cases": [COSTLY_CASE] * 300}, extra=[terminal()]),
        THOUSAND,
    ),
    "many costly cases, structured": (
        flow({"id": "pick", "type": "condition", "cases": [SEARCHING_CASE] * 300, "connections": {"found": "end"}}),
        {"rows": [0] * 100_000},
    ),
    "maps in maps": (
        pipeline(
            each("outer", "vars.items", "inner", mode="parallel"),
            extra=[each("inner", "vars.items", "ask", mode="parallel", item_var="other"), ask()],
        ),
        THOUSAND,
    ),
    "retries with no pause": (
        pipeline(fail(retry=[{"error_equals": ["*"], "max_attempts": 2**62, "interval_seconds": 0}])),
        {},
    ),
    "sleeps of no time": (loop(sleep("nap", 0)), {}),
}


@pytest.mark.parametrize("case", HOSTILE)
async def test_a_hostile_definition_is_stopped_while_others_are_served(user, case):
    definition, variables = HOSTILE[case]
    await user("Task.RegisterStage", stage={"name": "Idle"})
    name = await user.put(definition, policy=STEPS)

    async with bystander(user):
        execution = await user.start(name, variables)

    assert status(execution) in ("failed", "budget_exceeded")


@pytest.mark.parametrize("body", ["sub", "inner"])
async def test_a_long_name_is_not_copied_into_every_event(user, body):
    long = "n" * (2 * MIB)
    nodes = {"sub": call("sub", "child"), "inner": each("inner", "[]", "nap", collect={"a": long}, item_var="other")}
    definition = pipeline(
        each("fan", str([0] * 50), body),
        extra=[nodes[body], sleep("nap", 0)],
        subpipelines={"child": pipeline(terminal(long))},
    )

    ended = await run(user, definition)

    assert status(ended) == "completed"
    payloads = [event.payload_json for event in await user.events(ended)]
    assert max(map(len, payloads)) < 64 * KIB
    assert not any("omitted_bytes" in payload for payload in payloads)  # Which would mean that it was stored whole.


async def test_an_endless_loop_gives_way_to_others_and_can_be_cancelled(user):
    name = await user.put(loop(assign("spin", "n", "1")), policy={"allow_cycles": True})
    spinning = (await user("Session.Start", workflow=name)).execution

    async with bystander(user):
        assert status(await user.current(spinning)) == "running"

    assert status((await user("Session.Cancel", execution_id=spinning.id)).execution) == "cancelled"


@pytest.mark.parametrize("pattern", ["^(a+)+$", "^(a|aa)*$", "^(.*a){20}$"])
async def test_a_regular_expression_cannot_backtrack_without_end(user, pattern):
    text, schema = "a" * 5000 + "!", {"type": "object", "properties": {"value": {"pattern": pattern}}}
    matching = assign("match", "found", f"vars.text.matches('{pattern}')")

    async with bystander(user):
        assert (await user.answer(await run(user, flow(ask(inputSchema=schema))), {"value": text})).violations
        ended = await run(user, pipeline(matching, terminal("found")), {"text": text})

    assert ended.artifacts_json == '{"found":false}'


@pytest.mark.parametrize("keyword", ["$ref", "$dynamicRef", "$schema", "$id"])
async def test_a_schema_reads_no_file_and_opens_no_connection(user, tmp_path, keyword):
    (tmp_path / "schema.json").write_text('{"const": "from the file"}')
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        for url in ((tmp_path / "schema.json").as_uri(), f"http://127.0.0.1:{listener.getsockname()[1]}/schema.json"):
            part = {"$id": url + ".base", "$ref": "schema.json"} if keyword == "$id" else {keyword: url}
            for definition in (
                flow(ask(inputSchema={"type": "object", "properties": {"value": part}})),
                flow(ask(inputSchema=OPEN | part)),
                flow(registry={"value": declare("string", default="x", **part)}),
            ):
                said = await errors(user, definition)
                assert said or keyword == "$schema"
                assert "from the file" not in said
        with pytest.raises(BlockingIOError):
            listener.accept()


def doubling_schema():
    levels = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(60)}
    return {"type": "object", "properties": {"value": {"$ref": "#/$defs/d0"}}, "$defs": levels | {"d60": {}}}


COSTLY = {
    "a schema that doubles": lambda: flow(ask(inputSchema=doubling_schema())),
    "a pattern that multiplies": lambda: flow(ask(inputSchema={"pattern": "((a{1000}){1000}){1000}"})),
    "regions in regions": lambda: pipeline(
        each("m0", "[1]", "m1"), extra=[*(each(f"m{n}", "[1]", f"m{n + 1}") for n in range(1, 4000)), sleep("m4000", 0)]
    ),
    "thousands of near misses": lambda: flow(
        *(ask(f"a{n}", f"{{{{variable_number_{n}_}}}}") for n in range(3000)),
        registry={f"variable_number_{n}": declare("string") for n in range(3000)},
    ),
    "unclosed blocks": lambda: flow(ask(directive="{{#if a}}" * 100_000)),
    "parentheses": lambda: pipeline(assign("set", "n", "(" * 8000 + "1" + ")" * 7999)),
}


@pytest.mark.parametrize("case", COSTLY)
async def test_a_definition_that_is_costly_to_check_is_refused_while_others_are_served(user, case):
    async with bystander(user):
        assert await errors(user, COSTLY[case]())
