"""A body, its handlers, and the frame that passes between them."""

import pytest

from tests.support.flows import assign, call, chain, fail, guard, pipeline, stage, terminal
from tests.support.machine import Machine


def mark(id, **fields):
    return stage(id, "LogStage", **fields)


def marks(machine):
    return [node for node, _ in machine.seen("log")]


def test_the_handler_starts_from_what_the_last_successful_node_left():
    body = chain(assign("a", "x", "1", consume=["gone"]), fail(message="no ink"), assign("b", "x", "2"))
    block = guard("try", "a", "fix", result_var="error")
    machine = Machine(pipeline(block, terminal("frame"), extra=[*body, assign("fix", "frame", "vars")]), {"gone": 1})
    error = {"type": "RuntimeError", "full_type": "builtins.RuntimeError", "message": "no ink", "node": "boom"}
    assert machine.artifacts == {"frame": {"x": 1, "error": error}}
    assert machine.seen("try_completed") == [("try", {"handler": "fix"})]


@pytest.mark.parametrize("inner", [guard("inner", "set", "never", ["Other"]), call("inner", "kid")])
def test_a_nested_block_that_failed_contributes_nothing_and_is_the_node_named(inner):
    failing = chain(assign("set", "x", "1"), fail())
    extra = [inner, *failing, mark("never"), assign("fix", "where", "vars.error.node")]
    block, children = guard("try", "inner", "fix", result_var="error"), {"kid": pipeline(*failing)}
    machine = Machine(pipeline(block, terminal("x", "where"), extra=extra, subpipelines=children))
    assert machine.artifacts == {"x": None, "where": "inner"}


@pytest.mark.parametrize(
    ("name", "handler"),
    [
        ("ExpressionError", "first"),
        ("stageflow.exceptions.ExpressionError", "first"),
        ("*", "first"),
        ("Exception", "second"),
        ("StageFlowError", "second"),
    ],
)
def test_the_first_handler_that_names_the_error_exactly_is_taken(name, handler):
    block = guard("try", "bad", "first", [name])
    block["except"].append({"error_equals": ["*"], "next": "second"})
    assert marks(Machine(pipeline(block, extra=[assign("bad", "x", "1 / 0"), mark("first"), mark("second")]))) == [
        handler
    ]


def test_an_error_is_caught_only_after_the_nodes_own_retries():
    bad = fail(retry=[{"error_equals": ["*"], "max_attempts": 2}])
    machine = Machine(pipeline(guard("try", "boom", "fix"), extra=[bad, mark("fix")])).settle()
    assert [node for node, _ in machine.seen("stage_failed", "try_caught")] == ["boom", "boom", "try"]


def test_an_error_in_a_handler_goes_to_the_enclosing_try():
    extra = [guard("inner", "boom", "worse"), fail(), fail("worse", "worse"), mark("fix")]
    machine = Machine(pipeline(guard("outer", "inner", "fix"), mark("after"), extra=extra))
    assert [(node, it["error"]) for node, it in machine.seen("try_caught")] == [("inner", "boom"), ("outer", "worse")]
    assert marks(machine) == ["fix", "after"]


def test_an_edge_out_of_the_region_is_followed_without_protection():
    machine = Machine(
        pipeline(guard("try", "a", "fix"), mark("next"), fail(), extra=[mark("a", next="boom"), mark("fix")])
    )
    assert (machine.status, marks(machine), machine.seen("try_completed")) == ("failed", ["a"], [])


def test_expose_applies_before_the_body():
    block = guard("try", "look", "done", expose={"x": "y"})
    machine = Machine(pipeline(block, terminal("z"), extra=[assign("look", "z", "vars.y")]), {"x": 1})
    assert machine.artifacts == {"z": 1}


def test_the_caught_error_is_type_checked():
    block = guard("try", "boom", "done", result_var="error")
    machine = Machine(pipeline(block, extra=[fail(), terminal()], variables={"error": "string"}))
    assert machine.failure.name == "TypeCheckError"


def test_a_try_in_a_cycle_catches_on_every_round():
    again = {"id": "again", "type": "condition", "condition": "vars.n < 3", "then": "try", "else": "done"}
    extra = [fail(), assign("fix", "n", "vars.n + 1"), terminal("n")]
    machine = Machine(pipeline(guard("try", "boom", "fix"), again, extra=extra), {"n": 0}, {"allow_cycles": True})
    assert machine.artifacts == {"n": 3}


def test_retry_on_a_try_has_no_effect():
    block = guard("try", "boom", "done", ["Other"], retry=[{"error_equals": ["*"]}])
    machine = Machine(pipeline(block, extra=[fail(), terminal()]))
    assert (machine.status, machine.seen("node_retry")) == ("failed", [])
