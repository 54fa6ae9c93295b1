"""Who may decide a lock, and how often."""

import asyncio

import pytest

from tests.support.flows import ask, flow, lock, teleport
from tests.support.users import Refused, first_step, status
from waypost.v1.execution_pb2 import STEP_KIND_LOCK

GATED = flow(lock(connections={"rejected": "no"}), ask("yes"), extra=[ask("no", next="end"), teleport()])


@pytest.fixture
async def gate(user):
    execution = await user.start(await user.put(GATED))
    assert (execution.steps[0].kind, execution.steps[0].directive) == (STEP_KIND_LOCK, "May I?")
    return first_step(execution)


@pytest.mark.parametrize(("approved", "node"), [(True, "yes"), (False, "no")])
async def test_a_decision_is_applied_once_and_cannot_be_changed(user, replica, gate, approved, node):
    first, again = [await it("Session.Approve", approved=approved, **gate) for it in (user, user.on(replica))]
    assert (first.replayed, again.replayed, again.execution.steps[0].node_id) == (False, True, node)
    assert (await user.refusal("Session.Approve", approved=not approved, **gate)).reason == "STEP_ALREADY_ANSWERED"


async def test_of_a_yes_and_a_no_at_once_one_wins(user, replica, gate):
    calls = user("Session.Approve", approved=True, **gate), user.on(replica)("Session.Approve", **gate)
    yes, no = await asyncio.gather(*calls, return_exceptions=True)
    lost, node = (yes, "no") if isinstance(yes, Exception) else (no, "yes")
    assert Refused.of(lost).reason == "STEP_ALREADY_ANSWERED"
    assert (await user("Session.CurrentStep", execution_id=gate["execution_id"])).execution.steps[0].node_id == node


async def test_nobody_but_the_owner_gets_past_a_lock(user, other_user, gate):
    agent = await user.with_role("agent")
    assert (await agent.refusal("Session.Approve", approved=True, **gate)).reason == "ROLE_FORBIDS"
    assert (
        await agent.refusal("Session.Step", input_json='{"approved": true}', **gate)
    ).reason == "LOCK_NEEDS_APPROVAL"
    assert (await agent.refusal("Session.Step", teleport_to="redo", **gate)).reason == "ROLE_FORBIDS"
    assert (await other_user.refusal("Session.Approve", approved=True, **gate)).code == "NOT_FOUND"
    assert first_step((await user("Session.CurrentStep", execution_id=gate["execution_id"])).execution) == gate


async def test_an_agent_cannot_teleport_past_a_refused_lock(user):
    execution = await user.start(await user.put(flow(lock(), extra=[teleport()])))
    failed = (await user("Session.Approve", **first_step(execution))).execution
    assert (status(failed), failed.error.name) == ("failed", "LockRejectedError")
    agent = await user.with_role("agent")
    assert (await agent.refusal("Session.Resume", execution_id=failed.id, teleport_to="redo")).reason == "ROLE_FORBIDS"
    assert (await agent("Session.Resume", execution_id=failed.id)).execution.steps[0].kind == STEP_KIND_LOCK


async def test_an_agent_step_cannot_be_approved(user):
    execution = await user.start(await user.put(flow(ask())))
    assert (await user.refusal("Session.Approve", approved=True, **first_step(execution))).reason == "NOT_A_LOCK"
