"""Each stated limit, at it and one past it.

The client has gRPC's default limit of 4 MiB, so every reply here is shown to fit it.
"""

import json

import pytest

from tests.support.flows import (
    ask,
    assign,
    call,
    declare,
    deliver,
    each,
    flow,
    notify,
    pipeline,
    stage,
    subgraph,
    terminal,
)
from tests.support.limits import OPEN, errors, put_sized, run, text_of
from tests.support.scenes import Scene
from tests.support.users import status, token
from waypost.languages.values import KIB, MIB


def padded(size):
    """An object whose text has this many bytes, and about half as many characters."""
    return '{"value":"' + "é" * ((size - 12) // 2) + "x" * (size % 2) + '"}'


# Requests, state and archives.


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
    async def granted(shape):
        return token(await run(user, delivery(*shape)))

    archive = b"".join(it.chunk for it in await user("Materialize.StreamArchive", token=await granted(at)))
    assert archive.count(b"x") == at[0] * at[1]
    said = await errors(user, delivery(*past))
    assert limit in (said or (await user.refusal("Materialize.StreamArchive", token=await granted(past))).message)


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
    tell = notify(message="{{loud}}", next="ask")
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
    execution = await user.start(await user.put(flow(subgraph("sub", "other"))), debug=True)
    breakpoints = {"node_ids": [f"{n}" + "x" * 5000 for n in range(1000)]}

    refused = await user.refusal("Session.Debug", execution_id=execution.id, breakpoints=breakpoints)

    assert refused.code == "INVALID_ARGUMENT"
    assert not (await user("Session.Debug", execution_id=execution.id)).breakpoints.node_ids
