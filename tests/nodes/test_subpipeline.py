"""A whole graph behind one node, and what crosses its boundary."""

import json

import pytest

from tests.support.flows import ask, assign, call, each, fail, guard, pipeline, stage, terminal
from tests.support.machine import Machine, validate
from tests.support.users import status

WRITE_REPLY = json.loads("""{
  "id": "write_reply",
  "type": "subpipeline",
  "subpipeline_id": "reply",
  "inputs": { "topic": "topic", "text": "ticket_text" },
  "artifact_outputs": { "reply": "answer" },
  "result_output": "reply_status",
  "next": "send"
}""")
REPLY = json.loads("""{
  "entry": "compose",
  "nodes": [
    { "id": "compose", "type": "stage", "stage": "TemplateStage",
      "arguments": { "const": { "template": "About {topic}: we are on it" },
                     "vars": { "topic": "topic" } },
      "outputs": { "value": "answer" }, "next": "done" },
    { "id": "done", "type": "terminal",
      "result": { "status": "written" }, "artifacts": ["answer"] }
  ]
}""")
SHOW_FRAME = pipeline(assign("look", "frame", "vars"), terminal("frame"))


def calling(child, *artifacts, document=None, **fields):
    return pipeline(call("go", "kid", **fields), terminal(*artifacts), subpipelines={"kid": child}, **document or {})


async def test_a_child_writes_a_reply_and_its_events_enter_the_parents_stream(user):
    nodes = [{"id": "start", "type": "entry", "next": "write_reply"}, WRITE_REPLY]
    nodes.append(terminal("reply", "reply_status", "answer", id="send"))
    name = await user.put({"entry": "start", "nodes": nodes, "subpipelines": {"reply": REPLY}})
    execution = await user.start(name, {"topic": "billing", "ticket_text": "Charged twice"})
    assert status(execution) == "completed"
    assert json.loads(execution.artifacts_json) == {
        "reply": "About billing: we are on it",
        "reply_status": {"status": "written"},
        "answer": None,
    }
    events = await user.events(execution)
    inside = [it for it in events if it.session_id == f"{execution.id}:write_reply"]
    assert [it.type for it in inside] == [
        *("session_started", "stage_started", "stage_completed", "session_terminated", "session_completed")
    ]
    assert [it for it in events if json.loads(it.payload_json).get("subpipeline_node") == "write_reply"] == inside


def test_the_childs_frame_holds_exactly_its_inputs():
    fields = {"inputs": {"a": "x", "b": "x", "c": "absent"}, "artifact_outputs": {"seen": "frame"}}
    machine = Machine(calling(SHOW_FRAME, "seen", **fields), {"x": 1, "secret": 2})
    assert machine.artifacts == {"seen": {"a": 1, "b": 1, "c": None}}


def test_a_write_in_the_child_leaves_only_as_an_artifact_that_was_asked_for():
    child = pipeline(assign("one", "x", "2"), assign("two", "y", "3"), terminal("x", "y"))
    machine = Machine(calling(child, "x", "y", "z", inputs={"x": "x"}, artifact_outputs={"z": "y"}), {"x": 1})
    assert machine.artifacts == {"x": 1, "y": None, "z": 3}


def test_an_absent_input_arrives_as_null_and_beats_the_childs_default():
    child = pipeline({"id": "in", "type": "entry", "variables": {"a": 1, "b": 2}}, terminal("a", "b"))
    machine = Machine(calling(child, "a", "b", inputs={"a": "absent"}, artifact_outputs={"a": "a", "b": "b"}))
    assert machine.artifacts == {"a": None, "b": 2}


def test_artifacts_are_written_then_the_result_then_expose():
    child = pipeline(assign("set", "x", "1"), terminal("x", result={"status": "failed"}))
    fields = {"artifact_outputs": {"out": "x"}, "result_output": "out", "expose": {"out": "copy"}}
    assert Machine(calling(child, "copy", **fields)).artifacts == {"copy": {"status": "failed"}}


def test_a_child_that_reaches_no_terminal_has_a_null_result():
    machine = Machine(calling(pipeline(assign("set", "x", "1")), "out", result_output="out"), {"out": "old"})
    assert machine.artifacts == {"out": None}


def test_a_missing_artifact_fails_the_node_lists_those_returned_and_writes_nothing():
    child = pipeline(assign("set", "ghost", "1"), terminal("b", "a"))
    machine = Machine(calling(child, artifact_outputs={"first": "a", "second": "ghost"}))
    assert (machine.failure.name, machine.failure.node) == ("ArtifactNotFoundError", "go")
    assert machine.failure.message == "go: subpipeline 'kid' did not return artifact 'ghost' (available: ['a', 'b'])"
    assert machine.state.frames[1].vars.values == {}


def test_an_error_leaves_the_child_unchanged():
    failure = Machine(calling(pipeline(fail(message="no ink")))).failure
    assert (failure.name, failure.message, failure.node, failure.session) == ("RuntimeError", "no ink", "boom", ":go")


@pytest.mark.parametrize(
    ("own", "value", "error"),
    [
        ({}, "7", None),
        ({}, "'seven'", "TypeCheckError"),
        ({"variables": {}}, "'seven'", None),
        ({"variables": {"ticket_id": "Id"}}, "'seven'", "TypeCheckError"),
        ({"variables": {"ticket_id": "Id"}, "types": {"Id": "string"}}, "'seven'", None),
        ({"variables": {"ticket_id": "Id"}, "types": {"Id": "string"}}, "7", "TypeCheckError"),
    ],
)
def test_a_child_inherits_the_declarations_that_it_does_not_have(own, value, error):
    declared = {"types": {"Id": "int"}, "variables": {"ticket_id": "Id"}}
    machine = Machine(calling(pipeline(assign("set", "ticket_id", value), **own), document=declared))
    assert (machine.failure and machine.failure.name) == error


def test_inputs_are_checked_before_the_child_starts():
    machine = Machine(calling(pipeline(terminal(), variables={"n": "int"}), inputs={"n": "x"}), {"x": "one"})
    assert machine.failure.name == "TypeCheckError"
    assert "vars.n" in machine.failure.message
    assert len(machine.seen("session_started")) == 1


@pytest.mark.parametrize("fields", [{"artifact_outputs": {"n": "x"}}, {"result_output": "n"}])
def test_what_comes_out_is_checked_against_the_parents_declarations(fields):
    child = pipeline(assign("set", "x", "'one'"), terminal("x", result={}))
    assert Machine(calling(child, document={"variables": {"n": "int"}}, **fields)).failure.name == "TypeCheckError"


def test_the_map_of_children_passes_down_unless_a_child_has_its_own():
    def says(word):
        return pipeline(terminal(result={"word": word}))

    relay = pipeline(call("down", "leaf", result_output="said"), terminal("said"))
    children = {"leaf": says("root's"), "plain": relay, "own": relay | {"subpipelines": {"leaf": says("own")}}}
    calls = [call(f"to_{name}", name, artifact_outputs={name: "said"}) for name in ("plain", "own")]
    machine = Machine(pipeline(*calls, terminal("plain", "own"), subpipelines=children))
    assert machine.artifacts == {"plain": {"word": "root's"}, "own": {"word": "own"}}

    children["own"] = relay | {"subpipelines": {}}
    assert not validate(pipeline(*calls, subpipelines=children)).valid


async def test_an_event_names_the_innermost_caller_and_tells_calls_apart(user):
    children = {
        "outer": pipeline(call("b", "inner")),
        "inner": pipeline(stage("say", "LogStage", {"subpipeline_node": "forged"})),
    }
    name = await user.put(pipeline(each("fan", "[1, 2]", "a"), extra=[call("a", "outer")], subpipelines=children))
    execution = await user.start(name)
    logs = [event for event in await user.events(execution) if event.type == "log"]
    assert [(it.session_id, it.depth, it.branch) for it in logs] == [
        (f"{execution.id}:a:b", 2, f"fan[{index}]") for index in (0, 1)
    ]
    assert [json.loads(it.payload_json)["subpipeline_node"] for it in logs] == ["b", "b"]
    assert logs[0].call_id != logs[1].call_id


def test_retry_repeats_the_whole_child_in_a_fresh_frame_and_nested_retries_multiply():
    def attempts(count):
        return [{"error_equals": ["RuntimeError"], "max_attempts": count}]

    first = stage("say", "LogStage", {"fresh.$": "!has(vars.x)"})
    child = pipeline(first, assign("set", "x", "1"), fail(retry=attempts(2)))
    machine = Machine(calling(child, retry=attempts(3))).settle()
    assert [payload["fresh"] for _, payload in machine.seen("log")] == [True] * 3
    assert len(machine.seen("stage_failed")) == 6
    assert machine.failure.name == "RuntimeError"


def test_a_missing_artifact_is_retried_too():
    retry = [{"error_equals": ["ArtifactNotFoundError"], "interval_seconds": 0}]
    machine = Machine(calling(pipeline(ask(), terminal()), artifact_outputs={"x": "x"}, retry=retry))
    machine.answer()
    assert (machine.nodes, len(machine.seen("node_retry"))) == (["ask"], 1)


def test_a_child_spends_the_parents_budget_and_nothing_catches_the_limit():
    child = pipeline(assign("a", "x", "1"), assign("b", "x", "2"), assign("c", "x", "3"))
    definition = pipeline(
        guard("try", "go", "done"), extra=[call("go", "kid"), terminal()], subpipelines={"kid": child}
    )
    machine = Machine(definition, policy={"limits": {"counters": {"steps": 4}}})
    assert machine.result == {"status": "budget_exceeded", "meter": "steps", "limit": 4, "spent": 5}
    assert [origin.path for type, origin, *_ in machine.events if type == "budget_exceeded"] == [":go", ""]


def test_what_a_child_has_spent_stays_spent_when_it_returns():
    definition = calling(pipeline(assign("a", "x", "1"), assign("b", "x", "2")))
    assert Machine(definition, policy={"limits": {"counters": {"steps": 4}}}).status == "completed"
    machine = Machine(definition, policy={"limits": {"counters": {"steps": 3}}})
    assert machine.result == {"status": "budget_exceeded", "meter": "steps", "limit": 3, "spent": 4}
    assert [origin.path for type, origin, *_ in machine.events if type == "budget_exceeded"] == [""]


def test_a_recursion_stops_itself_with_a_condition_on_an_input():
    factorial = pipeline(
        assign("less", "m", "vars.n - 1"),
        call("down", "kid", inputs={"n": "m"}, artifact_outputs={"f": "f"}),
        assign("times", "f", "vars.f * vars.n"),
        terminal("f"),
        extra=[
            {"id": "test", "type": "condition", "condition": "vars.n > 1", "then": "less", "else": "one"},
            assign("one", "f", "1", next="done"),
        ],
    ) | {"entry": "test"}
    machine = Machine(calling(factorial, "f", inputs={"n": "n"}, artifact_outputs={"f": "f"}), {"n": 10}, reload=True)
    assert machine.artifacts == {"f": 3628800}


def test_a_required_input_whose_variable_is_not_set_is_an_error_of_the_call():
    child = pipeline(terminal(), requiredInputs=["name"])
    definition = pipeline(call("go", "kid", inputs={"name": "package"}), subpipelines={"kid": child})
    assert "needs the input 'name'" in Machine(definition).failure.message
    assert Machine(definition, {"package": None}).status == "completed"
