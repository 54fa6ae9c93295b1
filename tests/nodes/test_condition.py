"""The condition node, in each of its spellings."""

import pytest

from tests.support.flows import ask, flow
from tests.support.machine import Machine, validate


def above(bound, path="n"):
    return {"operator": "gt", "left": {"contextPath": path}, "right": bound}


def routing(directive="Go.", **fields):
    start, check = {"id": "start", "type": "start", "next": "check"}, {"id": "check", "type": "condition", **fields}
    return {"nodes": [start, check, ask("yes", directive, next="no"), *flow(ask("no", directive))["nodes"][1:]]}


SPELLINGS = {
    "structured": {"condition": above(1), "connections": {"true": "yes", "false": "no"}},
    "cases": {"cases": [{"when": above(1), "output": "big"}], "connections": {"big": "yes", "default": "no"}},
    "cel": {"condition": "vars.n > 1", "then": "yes", "else": "no"},
}


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize(("n", "reached"), [(2, "yes"), (1, "no")])
def test_every_spelling_routes_alike(spelling, n, reached):
    machine = Machine(routing(**SPELLINGS[spelling]), {"n": n})
    assert machine.nodes == [reached]
    assert machine.seen("condition_evaluated") == [("check", {"result": n == 2, "next": reached})]


@pytest.mark.parametrize(("n", "said"), [(5, "huge 0 10"), (1, "big 1 2"), (0, "default -1 0")])
def test_expressions_run_first_and_the_first_case_that_holds_is_recorded(n, said):
    cases = [{"when": above(5), "output": "huge"}, {"when": above(1), "output": "big"}]
    fields = {"expressions": ["n = n * 2"], "connections": {"huge": "yes", "big": "yes", "default": "no"}}
    machine = Machine(routing("{{check.output}} {{check.matchedCase}} {{n}}", cases=cases, **fields), {"n": n})
    assert machine.directives == [said]


def test_ordering_a_missing_value_is_false_with_a_warning():
    machine = Machine(routing(**SPELLINGS["structured"]))
    assert (machine.nodes, len(machine.state.head.warnings)) == (["no"], 1)


def test_a_failed_expression_tries_no_case_and_takes_the_error_edge():
    fields = {"expressions": ["n = n / 0"], "connections": {"big": "yes", "default": "yes", "error": "no"}}
    assert Machine(routing(**SPELLINGS["cases"] | fields), {"n": 2}).nodes == ["no"]


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"cases": []}, "cases"),
        ({"cases": [{"when": above(1), "output": "absent"}]}, "cases[0]"),
        ({"cases": [{"when": above(1), "output": "error"}]}, "cases[0]"),
        ({"cases": [{"when": {"operator": "near"}, "output": "big"}]}, "cases[0]"),
        ({"connections": {"big": "yes"}}, "connections.default"),
    ],
)
def test_a_bad_declaration_is_an_error_at_its_field(change, field):
    issues = validate(routing(**SPELLINGS["cases"] | change)).issues
    assert [(it.node_id, it.field) for it in issues if it.severity == "error"] == [("check", field)]
