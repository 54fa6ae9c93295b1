"""The expression node: assignments that are stored together or not at all."""

import json

import pytest

from tests.support.flows import declare, flow
from tests.support.machine import Machine, validate

REGISTRY = {"a": declare("number", default=1, maximum=10), "b": declare("number")}


def computing(*expressions, **fields):
    return flow({"id": "calc", "type": "expression", "expressions": expressions, **fields}, registry=REGISTRY)


def test_each_statement_sees_those_before_it_and_whole_results_are_integers():
    result = Machine(computing("a = a + 6", "b = a / 2", "a = b * 2")).result
    assert json.dumps(result, sort_keys=True) == '{"a": 7, "b": 3.5, "calc": {"a": 7, "b": 3.5}}'


@pytest.mark.parametrize("bad", ["b = 1 / 0", "a = b", "a = 11", "a = 'text'", "undeclared = 1"])
def test_a_failure_stores_no_assignment_and_keeps_its_details_local(bad):
    result = Machine(computing("a = 2", bad, connections={"error": "end"})).result
    details = result.pop("calc")
    assert result == {"a": 1}
    assert (details["expressionFailed"], details["failedIndex"], details["failedExpression"]) == (True, 1, bad)


def test_without_an_error_edge_the_execution_fails_at_the_node():
    machine = Machine(computing("a = 1 / 0"))
    assert (machine.status, machine.failure.name, machine.failure.node) == ("failed", "ExpressionError", "calc")


@pytest.mark.parametrize(("expressions", "field"), [([], "expressions"), (["a = 1", "a = +"], "expressions[1]")])
def test_statements_are_parsed_at_validation(expressions, field):
    assert [(it.severity, it.field) for it in validate(computing(*expressions)).issues] == [("error", field)]
