"""Calls to other stored workflows."""

import pytest

from tests.support.flows import ask, calculate, declare, each, flow, notify, subgraph, teleport
from tests.support.machine import ID, Machine, validate


def test_a_child_sees_only_what_is_mapped_and_its_own_defaults():
    registry = {"city": declare("string"), "secret": declare("string"), "mode": declare("string", default="own")}
    child = flow(ask("inner", "{{city}} {{secret}} {{mode}}"), id="child", registry=registry)
    parent = flow(subgraph("call", "child", {"trip.stops[1]": "city"}))
    machine = Machine(parent, {"trip": {"stops": ["Rome", "Oslo"]}, "secret": "s", "mode": "parent"}, calls=[child])
    assert machine.directives == ["Oslo [[UNDEFINED_VARIABLE]] own"]


def test_outputs_are_read_whatever_final_output_says_and_create_their_objects():
    child = flow(calculate("sum", "a = 1", "b = 2"), id="child", result=["a"])
    parent = flow(subgraph("call", "child", outputs={"b": "out.deep.b", "sum.a": "out.a"}), result=["out", "a", "b"])
    assert Machine(parent, calls=[child], reload=True).result == {"out": {"deep": {"b": 2}, "a": 1}}


def test_an_output_may_be_read_from_the_childs_end_node():
    child = flow(calculate("sum", "total = 3"), id="child", result=["total"])
    parent = flow(subgraph("call", "child", outputs={"end.total": "got"}), result=["got"])
    assert Machine(parent, calls=[child]).result == {"got": 3}


def test_initial_data_overrides_an_input():
    child = flow(ask("inner", "{{n}}"), id="child")
    child["nodes"][0]["initialData"] = {"variables": {"n": {"description": "n", "value": "initial"}}}
    machine = Machine(flow(subgraph("call", "child", {"n": "n"})), {"n": "given"}, calls=[child], reload=True)
    assert machine.directives == ["initial"]


def test_each_call_has_an_execution_id_of_its_own_that_survives_a_reload():
    child = flow(ask("one", "{{workflowId}} {{executionId}}"), ask("two", "{{workflowId}} {{executionId}}"), id="child")
    parent = flow(each("fan", "[1, 2]", "call", mode="parallel"), extra=[subgraph("call", "child")])
    machine = Machine(parent, calls=[child], reload=True)
    before = machine.directives
    assert len({*before, f"child {ID}"}) == 3
    assert all(text.startswith("child ") for text in before)
    machine.answer()
    assert (machine.nodes, machine.directives) == (["two", "one"], before)


@pytest.mark.parametrize(
    ("node", "error"),
    [(subgraph("call", "absent"), "SubgraphError"), (subgraph("call", "child", {"n[0]": "n"}), "MappingError")],
)
def test_an_unknown_workflow_or_a_bad_input_path_fails_the_node(node, error):
    machine = Machine(flow(node), {"n": 1}, calls=[flow(id="child")])
    assert (machine.failure.name, machine.failure.node) == (error, "call")


def test_a_childs_failure_takes_the_callers_error_edge():
    parent = flow(subgraph("call", "child", connections={"error": "mend"}), extra=[ask("mend", next="end")])
    assert Machine(parent, calls=[flow(calculate("bad", "n = 1 / 0"), id="child")]).nodes == ["mend"]


def test_a_child_runs_under_the_callers_policy():
    policy = {"node_types": ["start", "end", "subgraph"]}
    machine = Machine(flow(subgraph("call", "child")), policy=policy, calls=[flow(notify(), id="child")])
    assert machine.failure.name == "PolicyViolationError"


@pytest.mark.parametrize(
    ("node", "field"), [(subgraph("call", "self"), "graphId"), (subgraph("call", "child", {"a": ""}), "inputMapping")]
)
def test_calling_itself_or_an_empty_mapping_is_invalid(node, field):
    report = validate(flow(node, id="self"))
    assert not report.valid
    assert report.issues[0].field.startswith(field)


async def test_a_child_is_pinned_on_entry_and_shown_with_the_callers_reminder_and_hints(user, replica):
    def child(text):
        return flow(ask("one", text), ask("two", text), systemReminder="child")

    await user.put(child("old"), "child")
    calls = flow(subgraph("first", "child"), subgraph("second", "child"), extra=[teleport()], systemReminder="parent")
    execution = await user.start(await user.put(calls))
    await user.put(child("new"), "child")
    execution = (await user.on(replica).answer(execution, {})).execution
    [step] = execution.steps
    assert (step.directive, step.reminder, [it.node_id for it in step.teleports]) == ("old", "parent", ["redo"])
    assert (await user.answer(execution, {})).execution.steps[0].directive == "new"


async def test_a_child_is_found_by_name_then_by_an_unambiguous_id_among_the_users_own(user, other_user):
    await other_user.put(flow(ask(directive="foreign"), id="doc"), "doc")
    parent = await user.put(flow(subgraph("call", "doc")))
    assert (await user.start(parent)).error.name == "SubgraphError"
    await user.put(flow(ask(directive="by id"), id="doc"), "one")
    assert (await user.start(parent)).steps[0].directive == "by id"
    await user.put(flow(ask(), id="doc"), "two")
    assert "several" in (await user.start(parent)).error.message
    await user.put(flow(ask(directive="by name")), "doc")
    assert (await user.start(parent)).steps[0].directive == "by name"


def test_a_required_input_that_the_mapping_does_not_give_is_an_error_of_the_call():
    callee = flow(id="callee", requiredInputs=["city"])
    caller = flow(subgraph("go", "callee", {"town": "city"}))
    assert "needs the input 'city'" in Machine(caller, calls=[callee]).failure.message
    assert Machine(caller, {"town": "Oslo"}, calls=[callee]).status == "completed"
