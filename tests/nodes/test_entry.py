"""The defaults that an `entry` node gives."""

from tests.support.flows import pipeline, terminal
from tests.support.machine import Machine


def seeded(defaults, variables=None):
    entry = {"id": "in", "type": "entry", "variables": defaults}
    return Machine(pipeline(entry, terminal("a", "b", "c")), variables)


def test_a_name_in_the_frame_is_kept_even_as_null_and_its_expression_is_not_evaluated():
    assert seeded({"a": 1, "b.$": "1 / 0", "c": 3}, {"a": None, "b": 2}).artifacts == {"a": None, "b": 2, "c": 3}


def test_defaults_bind_in_the_order_of_their_dependencies():
    machine = seeded({"c.$": "vars['b'] + 1", "b.$": "vars.a + 1", "a": 1})
    assert machine.artifacts == {"a": 1, "b": 2, "c": 3}
    assert machine.seen("entry_seeded") == [("in", {"variables": ["a", "b.$", "c.$"]})]


def test_a_computed_default_is_type_checked():
    entry = {"id": "in", "type": "entry", "variables": {"a.$": "'one'"}}
    assert Machine(pipeline(entry, variables={"a": "int"})).failure.name == "TypeCheckError"


def test_an_entry_node_is_the_first_node_wherever_it_is_written():
    nodes = [terminal("a"), {"id": "in", "type": "entry", "variables": {"a": 1}, "next": "done"}]
    assert Machine({"nodes": nodes}).artifacts == {"a": 1}
