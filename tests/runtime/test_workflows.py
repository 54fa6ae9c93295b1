"""Storing workflows as immutable versions."""

import asyncio
import json

import pytest

from tests.support.flows import ask, declare, deliver, flow
from tests.support.users import status
from waypost.v1.workflow_pb2 import SEVERITY_ERROR, SEVERITY_WARNING

POLICY = '{"limits": {"counters": {"steps": 100}}}'


def saying(directive):
    return json.dumps(flow(ask("first"), ask("second", directive)))


async def put(user, text, name="flow", **fields):
    """The version's number."""
    return (await user("Workflow.PutWorkflow", name=name, definition_json=text, **fields)).workflow.version


async def get(user, version=0):
    return (await user("Workflow.GetWorkflow", name="flow", version=version)).workflow


async def names(user, **fields):
    return [it.name for it in (await user("Workflow.ListWorkflows", **fields)).workflows]


async def test_each_change_is_a_new_version_and_the_old_ones_stay_as_they_were_put(user):
    texts = [saying("Один\0"), f" {saying('Two')}\n", saying("Один\0")]
    assert [await put(user, text) for text in texts] == [1, 2, 3]
    assert [(await get(user, number)).definition_json for number in (1, 2, 3)] == texts
    assert (await get(user)).version == 3
    assert (await user.refusal("Workflow.GetWorkflow", name="flow", version=4)).reason == "WORKFLOW_NOT_FOUND"


async def test_an_unchanged_definition_returns_the_current_version(user):
    text = saying("One")
    assert [await put(user, it) for it in (text, text, json.dumps(json.loads(text), indent=2))] == [1, 1, 1]


@pytest.mark.parametrize(("one", "other"), [({"n": 3}, {"n": 3.0}), ({"a": 1, "b": 2}, {"b": 2, "a": 1})])
async def test_a_change_that_only_exact_json_shows_is_a_new_version(user, one, other):
    texts = [json.dumps(flow(registry={"x": declare("object", default=value)})) for value in (one, other)]
    assert [await put(user, text) for text in texts] == [1, 2]


async def test_an_omitted_policy_keeps_the_previous_one_and_an_empty_object_clears_it(user):
    assert await put(user, saying("One"), policy_json=POLICY) == 1
    assert await put(user, saying("One")) == 1
    assert await put(user, saying("Two")) == 2
    assert (await get(user)).policy_json == POLICY
    assert await put(user, saying("Two"), policy_json="{}") == 3
    assert [(await get(user, number)).policy_json for number in (2, 3)] == [POLICY, "{}"]


async def test_a_kept_policy_is_enforced_on_the_next_definition(user):
    await put(user, saying("One"), policy_json='{"node_types": ["start", "agent-directive", "end"]}')
    text = json.dumps(flow(deliver({"a": None})))
    assert (await user.refusal("Workflow.PutWorkflow", name="flow", definition_json=text)).reason == "INVALID_WORKFLOW"


async def test_puts_at_once_get_one_number_each(user, replica):
    authors = [user, user.on(replica)] * 2
    numbers = await asyncio.gather(*(put(author, saying(f"By {n}")) for n, author in enumerate(authors)))
    assert sorted(numbers) == [1, 2, 3, 4]
    assert [(await get(user, it)).definition_json for it in numbers] == [saying(f"By {n}") for n in range(4)]


async def test_a_late_repeat_with_a_request_id_does_not_undo_a_newer_version(user):
    assert await put(user, saying("One"), request_id="r") == 1
    assert await put(user, saying("Two")) == 2
    assert await put(user, saying("One"), request_id="r") == 1
    assert (await get(user)).version == 2
    refused = await user.refusal("Workflow.PutWorkflow", name="flow", definition_json=saying("Three"), request_id="r")
    assert refused.reason == "REQUEST_ID_REUSED"


async def test_an_execution_follows_the_version_that_it_started_on(user, replica):
    await put(user, saying("Old"))
    old = await user.start("flow")
    await put(user.on(replica), saying("New"))
    replies = [(await user.on(replica).answer(it, {})).execution for it in (old, await user.start("flow"))]
    assert [(it.workflow_version, it.steps[0].directive) for it in replies] == [(1, "Old"), (2, "New")]


async def test_a_delete_hides_the_name_and_its_executions_go_on(user, replica):
    await put(user, saying("One"))
    execution = await user.start("flow")
    for _ in range(2):
        await user("Workflow.DeleteWorkflow", name="flow")
    assert await names(user) == []
    assert (await user.refusal("Workflow.GetWorkflow", name="flow")).reason == "WORKFLOW_NOT_FOUND"
    assert (await user.refusal("Session.Start", workflow="flow")).reason == "WORKFLOW_NOT_FOUND"
    assert (await get(user, 1)).definition_json == saying("One")
    execution = (await user.on(replica).answer(execution, {})).execution
    assert status((await user.answer(execution, {})).execution) == "completed"


@pytest.mark.parametrize(("directive", "number"), [("One", 1), ("Two", 2)])
async def test_a_put_after_a_delete_shows_the_name_again_and_reuses_no_number(user, directive, number):
    await put(user, saying("One"))
    await user("Workflow.DeleteWorkflow", name="flow")
    assert await put(user, saying(directive)) == number
    assert await names(user) == ["flow"]


async def test_validation_reports_every_issue_with_its_node_and_field_and_stores_nothing(user):
    text = json.dumps(flow(ask(connections={"error": "nowhere"}), deliver({"../a": None, "b": "absent"})))
    report = await user("Workflow.ValidateWorkflow", definition_json=text)
    errors = {(it.node_id, it.field) for it in report.issues if it.severity == SEVERITY_ERROR}
    assert errors == {("ask", "connections.error"), ("deliver", "files[0].path"), ("deliver", "files[1].from")}
    assert not report.valid
    assert (await user("Workflow.ValidateWorkflow", definition_json=saying("One"))).valid
    refused = await user.refusal("Workflow.PutWorkflow", name="flow", definition_json=text)
    assert (refused.code, refused.reason) == ("INVALID_ARGUMENT", "INVALID_WORKFLOW")
    assert "nowhere" in refused.message
    assert await names(user) == []


async def test_a_put_returns_its_warnings(user):
    reply = await user("Workflow.PutWorkflow", name="flow", definition_json=saying("{{unknown}}"))
    assert [(it.severity, it.node_id, it.field) for it in reply.issues] == [(SEVERITY_WARNING, "second", "directive")]


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        *(({"name": name}, "INVALID_REQUEST") for name in ("", " ", "a\0", "a\n", "n" * 201)),
        *(({"definition_json": text}, "INVALID_WORKFLOW") for text in ("", "{", "[]", "null", "{}", '{"nodes": [1]}')),
        *(({"policy_json": text}, "INVALID_WORKFLOW") for text in ("{", "[]", '{"alow_cycles": true}')),
    ],
)
async def test_a_bad_put_leaves_the_current_version(user, fields, reason):
    await put(user, saying("One"))
    refused = await user.refusal("Workflow.PutWorkflow", **{"name": "flow", "definition_json": saying("Two")} | fields)
    assert (refused.code, refused.reason) == ("INVALID_ARGUMENT", reason)
    assert ((await get(user)).version, await names(user)) == (1, ["flow"])


@pytest.mark.parametrize("text", ["a\0b", "".join(map(chr, range(0x4E00, 0x6000)))], ids=["NUL", "long"])
async def test_what_validation_accepts_can_be_stored_and_run(user, text):
    for definition in (flow(id=text), flow(metadata={"name": text, "description": text}), flow(ask(text))):
        fields = {"definition_json": json.dumps(definition)}
        if (await user("Workflow.ValidateWorkflow", **fields)).valid:
            assert status(await user.start(await user.put(definition))) in ("waiting", "completed")
        else:
            assert (await user.refusal("Workflow.PutWorkflow", name="flow", **fields)).reason == "INVALID_WORKFLOW"


async def test_a_list_has_current_versions_by_name_in_pages_and_no_text(user):
    for name in ("я" * 200, "b", "a/b c", "B"):
        await user.put(flow(metadata={"description": f"About {name}"}), name)
    await user.put(flow(ask(), metadata={"description": "Newer"}), "b")
    first = await user("Workflow.ListWorkflows", page_size=3)
    rows = [(it.name, it.version, it.description, it.definition_json) for it in first.workflows]
    assert rows == [("B", 1, "About B", ""), ("a/b c", 1, "About a/b c", ""), ("b", 2, "Newer", "")]
    last = await user("Workflow.ListWorkflows", page_size=1, page_token=first.next_page_token)
    assert ([it.name for it in last.workflows], last.next_page_token) == (["я" * 200], "")


async def test_a_list_of_long_descriptions_fits_a_default_client(user):
    for name in "ab":
        await user.put(flow(metadata={"description": "x" * (3 << 20)}), name)
    assert (await names(user))[0] == "a"


async def test_another_users_workflow_answers_as_an_absent_one(user, other_user):
    calls = [
        ("Workflow.GetWorkflow", {"name": "flow"}),
        ("Workflow.GetWorkflow", {"name": "flow", "version": 1}),
        ("Workflow.DeleteWorkflow", {"name": "flow"}),
        ("Session.Start", {"workflow": "flow"}),
    ]
    absent = [await other_user.refusal(call, **fields) for call, fields in calls]
    await put(user, saying("Mine"))
    assert [await other_user.refusal(call, **fields) for call, fields in calls] == absent
    assert {(it.code, it.reason) for it in absent} == {("NOT_FOUND", "WORKFLOW_NOT_FOUND")}
    assert await names(other_user) == []
    assert await put(other_user, saying("Theirs")) == 1
    assert (await get(user)).definition_json == saying("Mine")
