"""The end node, and the result that it gives."""

import pytest

from tests.support.flows import ask, flow
from tests.support.machine import Machine, validate

ALL = {"a": 1, "b": None, "ask": {"n": 2}}


@pytest.mark.parametrize(
    ("names", "result"),
    [(None, ALL), ([], ALL), (["ask", "b"], {"ask": {"n": 2}, "b": None}), (["absent", "ask.n"], {})],
)
def test_the_result_is_the_listed_variables_that_exist_or_else_all(names, result):
    definition = flow(ask(answer={"n": "integer"}))
    if names is not None:
        definition["nodes"][-1]["finalOutput"] = names
    machine = Machine(definition, {"a": 1, "b": None})
    machine.answer({"n": 2})
    assert (machine.status, list(machine.result.items())) == ("completed", list(result.items()))


def test_an_end_has_no_edges():
    definition = flow(ask())
    definition["nodes"][-1]["connections"] = {"default": "ask"}
    assert [(it.node_id, it.field) for it in validate(definition).issues] == [("end", "connections")]
