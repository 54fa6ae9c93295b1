"""How a `terminal` ends its session."""

import json

from tests.support.flows import assign, call, guard, pipeline, terminal
from tests.support.machine import Machine


def test_the_result_is_literal_and_an_absent_artifact_is_null():
    machine = Machine(pipeline(terminal("x", "absent", result={"n.$": "vars.x"})), {"x": 1, "unlisted": 2})
    assert (machine.result, machine.artifacts) == ({"n.$": "vars.x"}, {"x": 1, "absent": None})
    assert machine.seen("session_terminated") == [("done", {"artifacts": ["absent", "x"]})]


def test_expose_applies_before_the_artifacts_are_read():
    assert Machine(pipeline(terminal("y", expose={"x": "y"})), {"x": 1}).artifacts == {"y": 1}


def test_a_terminal_in_a_try_ends_the_session_with_the_bodys_writes():
    extra = [assign("set", "x", "1", next="early"), terminal("x", id="early")]
    assert Machine(pipeline(guard("try", "set", "done"), terminal(), extra=extra)).artifacts == {"x": 1}


def test_a_terminal_in_a_child_ends_only_the_child():
    children = {"kid": pipeline(terminal(result={"by": "child"}))}
    machine = Machine(pipeline(call("go", "kid"), terminal(result={"by": "root"}), subpipelines=children))
    assert machine.result == {"by": "root"}


def test_storage_keeps_key_order_floats_and_large_integers():
    value = {"z": 2.0, "a": 2, "big": 2**63 - 1, "text": "\0я"}
    machine = Machine(pipeline(assign("copy", "y", "vars.x"), terminal("y")), {"x": value}, reload=True)
    assert json.dumps(machine.artifacts["y"]) == json.dumps(value)
