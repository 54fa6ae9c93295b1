"""Choosing an edge with CEL: `switch`, and a `condition` that is a string."""

import pytest

from tests.support.flows import pipeline, terminal
from tests.support.machine import Machine

ENDS = [terminal("copy", id=name, result={"at": name}) for name in ("one", "two", "other")]


def switching(n, **fields):
    cases = [{"when": "vars.n == 0", "next": "one"}, {"when": "4 / vars.n == 2", "next": "two"}]
    return Machine(pipeline({"id": "pick", "type": "switch", "cases": cases, **fields}, extra=ENDS), {"n": n})


@pytest.mark.parametrize(
    ("n", "matched", "target"), [(0, "vars.n == 0", "one"), (2, "4 / vars.n == 2", "two"), (4, None, "other")]
)
def test_the_first_case_that_holds_is_taken_and_later_ones_are_not_evaluated(n, matched, target):
    machine = switching(n, default="other")
    assert machine.result == {"at": target}
    assert machine.seen("switch_evaluated") == [("pick", {"matched": matched, "next": target})]


@pytest.mark.parametrize("fields", [{}, {"default": None}, {"default": ""}])
def test_no_match_and_no_default_ends_the_path(fields):
    machine = switching(4, **fields)
    assert (machine.status, machine.result, machine.artifacts) == ("completed", None, {})


def test_expose_applies_after_the_choice():
    machine = switching(0, expose={"n": "copy", "absent": "n"})
    assert (machine.result, machine.artifacts) == ({"at": "one"}, {"copy": 0})


@pytest.mark.parametrize(
    ("value", "holds"),
    [*((it, False) for it in (False, None, 0, "", [], {})), *((it, True) for it in ("false", [0], -1))],
)
def test_any_value_serves_as_a_yes_or_no(value, holds):
    test = {"id": "test", "type": "condition", "condition": "vars.x", "then": "one"}
    assert Machine(pipeline(test, extra=ENDS), {"x": value}).result == ({"at": "one"} if holds else None)
