"""What a lock does with a decision. Who may decide is in tests/runtime/test_approvals.py."""

import pytest

from tests.support.flows import ask, flow, lock, teleport
from tests.support.machine import Machine
from waypost.errors import Reason, Refusal


def decide(machine, approved, comment=""):
    step_id = machine.frames[0].wait.id
    machine.answer({"approved": approved, "comment": comment, "step_id": step_id})
    return step_id


def test_an_approval_takes_unlocked_and_is_recorded():
    definition = flow(lock(reason="Pay {{sum}}?"), result=["gate"])
    definition["nodes"][1]["connections"] = {"unlocked": definition["nodes"][1].pop("next")}
    machine = Machine(definition, {"sum": 5}, reload=True)
    assert machine.directives == ["Pay 5?"]
    step_id = decide(machine, True, "fine")
    assert machine.result == {"gate": {"lockResolution": "unlocked", "lockId": step_id, "comment": "fine"}}


def test_a_refusal_takes_the_rejected_edge():
    mend = ask("mend", "{{gate.lockResolution}}: {{gate.comment}}", next="gate")
    machine = Machine(flow(lock(connections={"rejected": "mend", "error": "end"}), extra=[mend]))
    decide(machine, False, "too much")
    assert machine.directives == ["rejected: too much"]


def test_a_refusal_with_no_edge_fails_and_resume_asks_again():
    machine = Machine(flow(lock(), ask("after")), reload=True)
    first = decide(machine, False, "too much")
    assert machine.failure.name == "LockRejectedError"
    assert "too much" in machine.failure.message
    assert machine.resume().nodes == ["gate"]
    assert machine.frames[0].wait.id != first


def test_only_an_owner_teleports_past_a_lock():
    machine = Machine(flow(lock(), extra=[teleport()]))
    with pytest.raises(Refusal) as refused:
        machine.teleport("redo", owner=False)
    assert (refused.value.reason, machine.nodes) == (Reason.ROLE_FORBIDS, ["gate"])
    machine.teleport("redo")
    assert machine.nodes == ["redo"]
