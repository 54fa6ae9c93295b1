"""`on_error`, `on_timeout` and `on_rejected`."""

import json

import pytest

from tests.support.flows import ask, fail, lock, pipeline, terminal
from tests.support.machine import Machine, validate
from waypost.definition.formats import from_format_1

ASIDE = terminal(id="aside", result={"aside": True})


def leading_aside(node):
    return pipeline(node, terminal(), extra=[ASIDE])


@pytest.mark.parametrize("node", [fail(on_error="aside"), ask(directive="{{absent}}", on_error="aside")])
def test_an_error_takes_on_error(node):
    assert Machine(leading_aside(node)).result == {"aside": True}


@pytest.mark.parametrize("step", [ask, lock])
def test_a_deadline_takes_on_timeout(step):
    machine = Machine(leading_aside(step(timeoutSeconds="1m", on_timeout="aside")))
    assert (machine.wait(59).result, machine.wait(2).result) == (None, {"aside": True})


@pytest.mark.parametrize(("approved", "result"), [(False, {"aside": True}), (True, None)])
def test_a_refusal_takes_on_rejected(approved, result):
    machine = Machine(leading_aside(lock(on_rejected="aside")))
    machine.answer({"approved": approved, "comment": ""})
    assert (machine.status, machine.result) == ("completed", result)


@pytest.mark.parametrize(
    ("node", "field"),
    [
        (ask(on_timeout="aside"), "on_timeout"),
        (ask(on_error="asid"), "on_error"),
        (ask(on_rejected="aside"), "on_rejected"),
        (lock(on_rejected="aside", connections={"rejected": "done"}), "on_rejected"),
    ],
)
def test_an_edge_that_cannot_be_taken_as_written_is_an_error(node, field):
    assert [it.field for it in validate(leading_aside(node)).issues if it.severity == "error"] == [field]


def test_a_terminal_has_no_error_edge_and_a_step_needs_next():
    for node, field in ((terminal(on_error="done"), "on_error"), (ask(), "next")):
        assert [it.field for it in validate(pipeline(node)).issues if it.severity == "error"] == [field]


def test_a_step_of_format_1_still_ignores_these_keys():
    stored = json.dumps(leading_aside(ask(timeoutSeconds=1, on_timeout="aside", on_error="nowhere")))
    assert Machine(json.loads(from_format_1(stored))).wait(2).failure.name == "TimeoutError"
