"""The start node, and the variables that an execution begins with."""

import pytest

from tests.support.flows import declare, flow
from tests.support.machine import Machine, validate
from waypost.errors import Reason, Refusal

REGISTRY = {"a": declare("string", default="default"), "b": declare("null", default=None), "c": declare("string")}


def with_initial(**entries):
    definition = flow(registry=REGISTRY)
    definition["nodes"][0]["initialData"] = {"variables": entries}
    return definition


def test_a_default_is_the_first_value_and_a_variable_without_one_is_missing():
    assert Machine(flow(registry=REGISTRY)).result == {"a": "default", "b": None}


def test_initial_data_wins_over_a_default_and_an_entry_without_a_value_is_null():
    result = Machine(with_initial(a={"value": "initial"}, c={"description": "None yet"})).result
    assert result == {"a": "initial", "b": None, "c": None, "start": {"a": "initial", "c": None}}


@pytest.mark.parametrize("given", ["given", "default", "long" * 1000], ids=["other", "as the default", "paged"])
def test_the_input_wins_over_both(given):
    assert Machine(with_initial(a={"value": "initial"}), {"a": given}, reload=True).result["a"] == given


@pytest.mark.parametrize("variables", [{"a": 1}, {"undeclared": "x"}])
def test_an_input_that_breaks_the_declarations_is_refused(variables):
    with pytest.raises(Refusal) as caught:
        Machine(flow(registry=REGISTRY), variables)
    assert caught.value.reason is Reason.INVALID_INPUT


def test_a_graph_with_no_registry_takes_any_input():
    assert Machine(flow(), {"anything": [1]}).result == {"anything": [1]}


def test_initial_data_that_breaks_its_schema_is_a_warning():
    [issue] = validate(with_initial(a={"value": 1})).issues
    assert (issue.severity, issue.node_id, issue.field) == ("warning", "start", "initialData.variables.a")
