"""Teleports, and the hints that announce them."""

import pytest

from tests.support.flows import ask, calculate, call, declare, each, flow, lock, teleport
from tests.support.machine import Machine, validate
from waypost.errors import Reason, Refusal


def test_a_teleport_abandons_the_step_and_keeps_the_variables():
    redo = teleport(directive="You said {{first.n}}.", to="last")
    machine = Machine(flow(ask("first", answer={"n": "number"}), ask("second"), ask("last"), extra=[redo]))
    machine.answer({"n": 4})
    machine.teleport("redo")
    assert machine.directives == ["You said 4."]
    machine.answer()
    assert machine.nodes == ["last"]


def test_a_teleports_answer_is_checked_and_writes_globals():
    redo = teleport(inputSchema={"globalInputs": ["n"], "required": ["n"]})
    machine = Machine(flow(ask(), extra=[redo], registry={"n": declare("number")}, result=["n", "redo"]))
    machine.teleport("redo")
    assert [it.path for it in machine.answer({"n": "two"})] == ["$.n"]
    machine.answer({"n": 2})
    assert machine.result == {"n": 2, "redo": {"n": 2}}


@pytest.mark.parametrize("target", ["nowhere", "ask", "end"])
def test_a_target_that_is_no_teleport_changes_nothing(target):
    machine = Machine(flow(ask(), extra=[teleport()]))
    step_id = machine.frames[0].wait.id
    with pytest.raises(Refusal) as refused:
        machine.teleport(target)
    assert refused.value.reason is Reason.UNKNOWN_TELEPORT
    assert machine.frames[0].wait.id == step_id


def test_no_edge_may_lead_to_a_teleport():
    report = validate(flow(ask(connections={"error": "redo"}), extra=[teleport()]))
    assert [(it.severity, it.node_id, it.field) for it in report.issues] == [("error", "ask", "connections")]


def test_a_teleport_rescues_a_failed_execution():
    machine = Machine(flow(calculate("divide", "n = 1 / 0"), extra=[teleport()]))
    assert machine.resume(teleport_to="redo").nodes == ["redo"]
    assert machine.failure is None


def test_a_teleport_from_one_branch_closes_its_siblings():
    fan = each("fan", "[1, 2, 3]", "work", mode="parallel")
    machine = Machine(flow(fan, extra=[ask("work"), teleport()]), reload=True)
    machine.teleport("redo", index=1)
    assert (machine.nodes, len(machine.state.frames)) == (["redo"], 1)


def test_a_childs_own_teleport_stays_within_the_child():
    child = flow(ask("inner"), extra=[teleport()])
    machine = Machine(flow(call("run", "child"), ask("after"), subpipelines={"child": child}), reload=True)
    machine.teleport("redo")
    machine.answer()
    assert machine.nodes == ["after"]


def test_an_agent_cannot_teleport_past_a_lock_in_another_branch():
    fork = {"id": "fork", "type": "parallel", "branches": [{"id": "a", "entry": "ask"}, {"id": "b", "entry": "gate"}]}
    machine = Machine(flow(fork, extra=[ask(), lock(), teleport()]))
    with pytest.raises(Refusal) as refused:
        machine.teleport("redo", owner=False)
    assert refused.value.reason is Reason.ROLE_FORBIDS
    assert machine.nodes == ["ask", "gate"]


async def test_a_step_carries_the_reminder_and_hints_as_written_and_in_order(user):
    extra = [teleport("zebra", hint="If {{stuck}}"), teleport("apple")]
    [step] = (await user.start(await user.put(flow(ask(), extra=extra, systemReminder="Mind {{x}}")))).steps
    assert (step.directive, step.reminder) == ("Do it.", "Mind {{x}}")
    assert [(it.node_id, it.hint) for it in step.teleports] == [("zebra", "If {{stuck}}"), ("apple", "Use apple")]


async def test_a_repeated_teleport_is_applied_once(user):
    execution = await user.start(await user.put(flow(ask(), extra=[teleport()])))
    request = {"execution_id": execution.id, "step_id": execution.steps[0].id, "teleport_to": "redo"}
    first, second = [await user("Session.Step", input_json="discarded", **request) for _ in range(2)]
    assert (first.replayed, second.replayed) == (False, True)
    assert first.execution.steps == second.execution.steps
