"""A frame's variables are values, and storing them costs only what changed."""

import pytest

from tests.support.flows import ask, assign, each, pipeline, stage, terminal
from tests.support.machine import Machine
from waypost.engine.variables import Variables
from waypost.languages.faults import Fault
from waypost.languages.values import KIB, MIB

CYCLES = {"allow_cycles": True}


@pytest.mark.parametrize("reload", [False, True])
@pytest.mark.parametrize(
    ("node", "expected"),
    [
        (assign("keep", "kept", "vars"), {"x": 1}),
        (assign("keep", "kept", "[{'in': vars}]"), [{"in": {"x": 1}}]),
        (assign("keep", "kept", "[1].map(n, dyn(vars))"), [{"x": 1}]),
        (stage("keep", "LogStage", outputs={"kept.$": "true ? vars : {}"}), {"x": 1}),
        ({"id": "keep", "type": "entry", "variables": {"kept.$": "vars"}}, {"x": 1}),
        (each("keep", "[vars]", "body", collect={"item": "kept"}), [{"x": 1}]),
    ],
)
def test_the_whole_frame_stored_in_a_variable_is_a_snapshot(node, expected, reload):
    definition = pipeline(node, assign("change", "x", "2"), terminal("kept"), extra=[stage("body", "LogStage")])
    assert Machine(definition, {"x": 1}, reload=reload).artifacts == {"kept": expected}


def test_the_whole_frame_in_an_event_is_a_snapshot():
    machine = Machine(pipeline(stage("say", "LogStage", {"frame.$": "vars"}), assign("change", "x", "2")), {"x": 1})
    assert machine.seen("log")[0][1]["frame"] == {"x": 1}


def asking_forever(variables):
    return Machine(pipeline(ask(answer={"text": "string"}, next="ask")), variables, reload=True)


def test_a_large_variable_is_written_once():
    machine = asking_forever({"large": "x" * MIB})
    for _ in range(3):
        machine.answer({"text": "small"})
    assert machine.commits[0].size > MIB
    assert max(commit.size for commit in machine.commits[1:]) < 2 * KIB
    assert len(machine.frames[0].vars.values["large"]) == MIB


def test_overwritten_values_are_compacted_away_at_a_cost_in_proportion_to_the_writes():
    machine = asking_forever({"kept": "k" * 50 * KIB})
    for number in range(100):
        machine.answer({"text": f"{number:010}" * KIB})
        assert sum(map(len, machine.parts.values())) < 300 * KIB
    assert sum(len(body or b"") for commit in machine.commits for body in commit.parts.values()) < 2 * 100 * 10 * KIB
    assert machine.frames[0].vars.values == {"kept": "k" * 50 * KIB, "ask": {"text": f"{99:010}" * KIB}}


def test_a_consumed_variable_stays_gone_through_pages_and_compaction():
    again = {"id": "again", "type": "condition", "condition": "vars.n < 40", "then": "count", "else": "look"}
    count = stage("count", "LogStage", outputs={"n.$": "vars.n + 1", "copy.$": "vars.text"}, consume=["gone"])
    look = [assign("look", "names", "vars.map(name, name)", next="done"), terminal("names")]
    variables = {"gone": "g" * 4 * KIB, "text": "t" * 4 * KIB, "n": 0}
    machine = Machine(pipeline(count, again, extra=look), variables, CYCLES, reload=True)
    assert machine.artifacts == {"names": ["text", "n", "copy"]}


def test_an_answer_in_a_wide_map_writes_no_more_than_in_a_narrow_one():
    def cost(width):
        fan = each("fan", "vars.xs", "ask", mode="parallel", collect=["ask"])
        machine = Machine(pipeline(fan, extra=[ask()]), {"xs": list(range(width))})
        machine.answer(index=width // 2)
        return machine.commits[-1].size

    assert cost(2000) < cost(500) + 100


def test_an_update_past_the_limit_changes_nothing():
    variables = Variables({})
    variables.update({"a": 1, "b": 2})
    with pytest.raises(Fault, match="limit"):
        variables.update({"a": "x" * 100}, ["b"], limit=50)
    assert (variables.values, variables.changes().dropped) == ({"a": 1, "b": 2}, [])


def test_a_value_that_nests_without_end_is_refused():
    assert (
        Machine(pipeline(assign("wrap", "x", "[vars.x]", next="wrap")), {"x": 0}, CYCLES).failure.name == "LimitError"
    )
