"""Each stated limit, at it and one past it, and definitions that try to hurt: on a real server with capped resources.

The client has gRPC's default limit of 4 MiB, so every reply here is shown to fit it.
"""

import asyncio
import json
import re
import resource
import socket
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from tests.support.flows import (
    ask,
    assign,
    call,
    declare,
    deliver,
    each,
    fail,
    flow,
    fork,
    pipeline,
    sleep,
    stage,
    terminal,
)
from tests.support.scenes import Scene, outcome
from tests.support.servers import ServerProcess
from tests.support.users import TIMEOUT, Refused, new_user, status
from tests.support.waiting import eventually
from waypost.languages.values import KIB, MIB
from waypost.v1.workflow_pb2 import PutWorkflowRequest
from waypost.v1.workflow_pb2_grpc import WorkflowServiceStub

pytestmark = pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="capping another process needs Linux")

MAX_CALLS = 40
CYCLES = {"allow_cycles": True}
OPEN = {"type": "object", "properties": {"value": {}}}


def cap(server):
    resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (1536 * MIB,) * 2)
    resource.prlimit(server.process.pid, resource.RLIMIT_CPU, (120,) * 2)
    resource.prlimit(server.process.pid, resource.RLIMIT_CORE, (0, 0))


@pytest.fixture(scope="module")
async def capped(postgres):
    async with ServerProcess(await postgres.create_database(), max_calls=MAX_CALLS) as server:
        cap(server)
        yield server


@pytest.fixture(scope="module")
async def user(capped):
    async with await new_user(capped) as user:
        yield user


@pytest.fixture(autouse=True)
async def server_stays_whole(capped, user):
    before = len(capped.log)
    yield
    lived = not isinstance(await outcome(user.call("Note.ListNotes", {})), Refused)
    if not lived:  # So that one test's damage is not the next one's failure.
        await capped.kill()
        cap(await capped.start())
        await user.channel.channel_ready()
    for running in (await user("Session.ListExecutions", status="EXECUTION_STATUS_RUNNING")).executions:
        await outcome(user.call("Session.Cancel", {"execution_id": running.id}))
    assert lived
    assert not (logged := [line for line in capped.log[before:].splitlines() if '"error"' in line]), logged[0]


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


async def run(user, definition, variables=None, policy=None):
    return await user.start(await user.put(definition, policy=policy), variables)


async def errors(user, definition):
    text = definition if isinstance(definition, str) else json.dumps(definition)
    report = await user("Workflow.ValidateWorkflow", definition_json=text)
    return "" if report.valid else " ".join(f"{it.field}: {it.message}" for it in report.issues)


async def put_sized(user, name, size):
    """Through the generated stub: a User reads each field once more, which is slow for one so large."""
    text = json.dumps(flow(metadata={"pad": "@"}))
    request = PutWorkflowRequest(name=name, definition_json=text.replace("@", "x" * (size - len(text) + 1)))
    return await outcome(
        WorkflowServiceStub(user.channel).PutWorkflow(request, metadata=user.metadata, timeout=TIMEOUT)
    )


def padded(size):
    """An object whose text has this many bytes, and about half as many characters."""
    return '{"value":"' + "é" * ((size - 12) // 2) + "x" * (size % 2) + '"}'


def text_of(size, id="make", variable="big"):
    """A node that makes a text of this size."""
    return stage(id, "TemplateStage", {"template": f"{{x:x>{size}}}", "x": ""}, outputs={"value": variable})


# The stated limits.


async def test_a_definition_has_at_most_16_mib(user):
    assert (await put_sized(user, "large", 16 * MIB)).workflow.version == 1
    assert "16 MiB" in (await put_sized(user, "past", 16 * MIB + 1)).message
    assert (await put_sized(user, "past", 32 * MIB)).code == "RESOURCE_EXHAUSTED"
    assert (await user.refusal("Workflow.GetWorkflow", name="past")).code == "NOT_FOUND"


async def test_a_definition_has_at_most_10000_nodes_with_its_children(user):
    def row(count):
        child = pipeline(*(stage(f"n{n}", "LogStage") for n in range(count - 1)))
        return pipeline(call("sub", "child"), subpipelines={"child": child})

    assert status(await run(user, row(10_000))) == "completed"
    assert "10,000 nodes" in await errors(user, row(10_001))


@pytest.mark.parametrize(
    ("method", "field"),
    [
        ("Session.Start", "input_json"),
        ("Session.Step", "input_json"),
        ("Session.Debug", "set_json"),
        ("Task.CompleteTask", "outputs_json"),
    ],
)
async def test_json_in_a_request_has_at_most_1_mib_and_100_levels(user, method, field):
    def nested(levels):
        return '{"value":' + "[" * (levels - 1) + "]" * (levels - 1) + "}"

    for at, past, limit in [(padded(MIB), padded(MIB + 1), "1 MiB"), (nested(100), nested(101), "100 levels")]:
        fields = await Scene(user).request(method)
        refused = await user.refusal(method, **fields | {field: past})
        assert refused.code == "INVALID_ARGUMENT"
        assert limit in refused.message
        reply = await user(method, **fields | {field: at})
        assert not any(getattr(reply, name, None) for name in ("violations", "rejected", "replayed"))
        if "execution" in reply.DESCRIPTOR.fields_by_name:
            assert status(reply.execution) != "failed"


async def test_a_rendered_directive_has_at_most_1_mib(user):
    name = await user.put(flow(ask(directive="{{half}}{{half}}{{more}}")))
    half = "é" * (MIB // 4)

    assert (await user.start(name, {"half": half, "more": ""})).steps[0].directive == half * 2
    assert "1 MiB" in (await user.start(name, {"half": half, "more": "x"})).error.message


async def test_a_cel_expression_has_at_most_16_kib(user):
    def sized(size):
        return pipeline(assign("set", "n", "size('" + "x" * (size - 8) + "')"), terminal("n"))

    assert json.loads((await run(user, sized(16 * KIB))).artifacts_json) == {"n": 16 * KIB - 8}
    assert "16 KiB" in await errors(user, sized(16 * KIB + 1))


async def test_a_frames_variables_have_at_most_10_mib(user):
    room = 10 * MIB - len('"big":"",')

    largest = await run(user, pipeline(text_of(room), terminal("big")))
    past = await run(user, pipeline(text_of(room + 1), terminal("big")))

    assert (status(largest), largest.result_omitted, largest.artifacts_json) == ("completed", True, "")
    chunks = await user("Session.GetResult", execution_id=largest.id)
    assert json.loads(b"".join(it.chunk for it in chunks))["artifacts"] == {"big": "x" * room}
    assert "10 MiB" in past.error.message


async def test_an_answer_that_would_overfill_its_frame_is_rejected_and_the_step_stays(user):
    execution = await run(user, pipeline(text_of(10 * MIB - KIB), ask(inputSchema=OPEN), terminal()))

    assert "10 MiB" in (await user.answer(execution, {"value": "x" * KIB})).violations[0].message
    assert not (await user.answer(execution, {"value": "x"})).violations


async def test_a_state_past_128_mib_ends_as_a_spent_budget(user):
    def holding(count):
        body = pipeline(text_of(8 * MIB - 2 * KIB), ask())["nodes"]
        return pipeline(each("fan", str([0] * count), "make", mode="parallel"), extra=body)

    within = await run(user, holding(16))
    assert within.total_steps == 16
    await user("Session.Cancel", execution_id=within.id)
    past = await run(user, holding(17))
    assert status(past) == "budget_exceeded"
    assert json.loads(past.result_json).items() >= {"meter": "state_bytes", "limit": 128 * MIB}.items()


def delivery(count, size, last=0):
    """`count` files of `size` bytes, and one more of `last` bytes."""
    registry = {name: declare("string", default="x" * bytes) for name, bytes in [("body", size), ("last", last)]}
    return flow(deliver({f"f{n}": "body" for n in range(count)} | ({"z": "last"} if last else {})), registry=registry)


@pytest.mark.parametrize(
    ("at", "past", "limit"),
    [((100, 1), (101, 1), "100"), ((1, MIB), (1, MIB + 1), "1 MiB"), ((10, MIB), (10, MIB, 1), "10 MiB")],
)
async def test_an_archive_has_at_most_100_files_of_1_mib_and_10_mib_in_all(user, at, past, limit):
    async def token(shape):
        return (await run(user, delivery(*shape))).steps[0].delivery.url.rpartition("/")[2]

    archive = b"".join(it.chunk for it in await user("Materialize.StreamArchive", token=await token(at)))
    assert archive.count(b"x") == at[0] * at[1]
    said = await errors(user, delivery(*past))
    assert limit in (said or (await user.refusal("Materialize.StreamArchive", token=await token(past))).message)


async def test_delivery_into_context_has_at_most_256_kib(user):
    at, past = [await run(user, delivery(2, 128 * KIB, last)) for last in (0, 1)]

    assert [len(it.content) for it in (await user("Materialize.GetFiles", execution_id=at.id)).files] == [128 * KIB] * 2
    assert "256 KiB" in (await user.refusal("Materialize.GetFiles", execution_id=past.id)).message
    assert (await user.answer(past, {})).violations


async def test_the_ceiling_ends_a_runaway_recursion(user):
    again = pipeline(call("in", "again"))

    ended = await run(user, again | {"subpipelines": {"again": again}})

    assert json.loads(ended.result_json) == {
        "status": "budget_exceeded",
        "meter": "depth",
        "limit": 20000,
        "spent": 20001,
    }


# Replies.


async def test_the_largest_steps_come_a_page_at_a_time(user):
    schema = {"type": "object", "description": "x" * (511 * KIB)}
    step = ask(directive="{{big}}", completionCondition="{{big}}", inputSchema=schema)
    tell = {"id": "tell", "type": "user-notification", "message": "{{loud}}", "next": "ask"}
    definition = pipeline(
        text_of(MIB),
        text_of(250 * KIB, "louder", "loud"),
        each("fan", "[0, 1, 2]", "tell", mode="parallel"),
        extra=[tell, step],
        systemReminder="x" * (128 * KIB),
    )
    labels = {f"{n:02}" + "😀" * 61: "😀" * 255 for n in range(32)}
    page, branches = await user.start(await user.put(definition), labels=labels), []

    while True:
        branches += [step.branch for step in page.steps]
        if not page.next_page_token:
            break
        page = await user.current(page, page_token=page.next_page_token)
    assert branches == ["fan[0]", "fan[1]", "fan[2]"]
    assert (await user("Session.Debug", execution_id=page.id)).execution.total_steps == 3
    assert (await user("Session.Step", execution_id=page.id, step_id=page.steps[0].id, input_json="1")).violations


async def test_steps_with_the_longest_paths_fit_a_reply(user):
    files = {f"{n:03}" + "/".join(["é" * 120] * 16): None for n in range(100)}

    execution = await run(
        user, pipeline(each("fan", str([0] * 16), "deliver", mode="parallel"), extra=[deliver(files)])
    )

    assert execution.total_steps == 16
    assert execution.steps[0].delivery.paths == list(files)


async def test_a_result_past_1_mib_is_flagged(user):
    room = MIB - len('{"big":""}')
    at, past = [await run(user, pipeline(text_of(size), terminal("big"))) for size in (room, room + 1)]

    assert (len(at.artifacts_json), at.result_omitted) == (MIB, False)
    assert (past.artifacts_json, past.result_omitted) == ("", True)


async def test_huge_errors_events_and_violations_fit_a_reply(user):
    failed = await run(user, pipeline(text_of(5 * MIB), stage("boom", "FailStage", vars={"message": "big"})))
    assert failed.error.message.startswith("xxx")
    assert len(await user("Session.Watch", execution_id=failed.id)) == failed.sequence

    schema = {"type": "object", "additionalProperties": {"enum": ["y" * 100_000]}}
    execution = await run(user, flow(ask(inputSchema=schema)))
    assert 0 < len((await user.answer(execution, {f"{n}{'k' * 1000}": 1 for n in range(1000)})).violations) <= 21


async def test_a_task_with_large_arguments_reaches_a_default_client_or_fails_its_node(user):
    await user("Task.RegisterStage", stage={"name": "Heavy"})
    name = await user.put(pipeline(text_of(5 * MIB), stage("work", "Heavy", vars=["big"])))

    assert "MiB" in (await user.start(name)).error.message


async def test_the_longest_report_fits_a_reply(user):
    nodes = [{"id": f"{n}", "type": "stage", "stage": "LogStage", "😀" * 600: 1} for n in range(1100)]

    report = await user("Workflow.ValidateWorkflow", definition_json=json.dumps({"entry": "0", "nodes": nodes}))

    assert len(report.issues) == 1000


async def test_breakpoints_that_would_not_fit_a_reply_are_refused(user):
    calling = {"id": "sub", "type": "subgraph", "graphId": "other", "inputMapping": {}, "outputMapping": {}}
    execution = await user.start(await user.put(flow(calling)), debug=True)
    breakpoints = {"node_ids": [f"{n}" + "x" * 5000 for n in range(1000)]}

    refused = await user.refusal("Session.Debug", execution_id=execution.id, breakpoints=breakpoints)

    assert refused.code == "INVALID_ARGUMENT"
    assert not (await user("Session.Debug", execution_id=execution.id)).breakpoints.node_ids


# Overload.


async def test_calls_past_the_most_that_may_be_open_are_refused_until_some_end(user):
    execution = await Scene(user).execution()
    streams = [user.stream("Session.Watch", execution_id=execution.id) for _ in range(MAX_CALLS)]
    for stream in streams:
        await stream.read()

    refusals = await asyncio.gather(*(user.refusal("Workflow.ListWorkflows") for _ in range(200)))

    assert {(it.code, it.reason) for it in refusals} == {("RESOURCE_EXHAUSTED", "OVERLOADED")}
    for stream in streams:
        stream.cancel()

    async def all_are_served():
        replies = await asyncio.gather(*(outcome(user.call("Note.ListNotes", {})) for _ in range(MAX_CALLS)))
        return not any(isinstance(it, Refused) for it in replies)

    await eventually(all_are_served)


async def test_a_flood_of_large_requests_is_served_or_shed_within_the_memory_cap(user):
    replies = await asyncio.gather(*(put_sized(user, "flood", 16 * MIB) for _ in range(8)))

    assert {it.code if isinstance(it, Refused) else it.workflow.version for it in replies} - {"RESOURCE_EXHAUSTED"} == {
        1
    }


async def test_large_requests_without_a_key_are_refused_unread(capped, user):
    process, nobody, size = Path(f"/proc/{capped.process.pid}"), user.with_key(None), 19 * MIB

    def peak():
        return int(re.search(r"VmHWM:\s*(\d+)", (process / "status").read_text())[1]) * KIB

    (process / "clear_refs").write_text("5")  # Resets the peak.
    before, request = peak(), PutWorkflowRequest(definition_json=" " * size)

    stub = WorkflowServiceStub(nobody.channel)
    refusals = await asyncio.gather(*(outcome(stub.PutWorkflow(request, timeout=TIMEOUT)) for _ in range(24)))

    assert {it.code for it in refusals} <= {"UNAUTHENTICATED", "RESOURCE_EXHAUSTED"}
    assert peak() - before < 8 * size


# Hostile definitions.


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
    payloads = [it.event.payload_json for it in await user("Session.Watch", execution_id=ended.id)]
    assert max(map(len, payloads)) < 64 * KIB
    assert not any("omitted_bytes" in payload for payload in payloads)  # Which would mean that it was stored whole.


async def test_an_endless_loop_gives_way_to_others_and_can_be_cancelled(user):
    name = await user.put(loop(assign("spin", "n", "1")), policy=CYCLES)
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
