"""Pipelines behave as StageFlow 0.13.1 was recorded to: outcomes in cases.jsonl, events and notices in events.jsonl."""

import json
from pathlib import Path

import pytest

from tests.support.machine import Machine, validate
from waypost.errors import Refusal


def read(file, key):
    lines = Path(__file__).with_name(file).read_text(encoding="utf-8").splitlines()
    return {record[key]: record for record in map(json.loads, lines)}


CASES, RECORDINGS = read("cases.jsonl", "name"), read("events.jsonl", "case")


def exact(value):
    """Tells 1 from 1.0 and from true."""
    return json.dumps(value, sort_keys=True)


def outcome(case, reload):
    """Status, error name, result, artifacts, and all that was said."""
    report = validate(case["definition"], case.get("policy"))
    if not report.valid:
        return "invalid", None, None, {}, " ".join(map(str, report.issues))
    try:
        machine = Machine(case["definition"], case["input"], case.get("policy"), reload=reload).settle()
    except Refusal as refusal:  # A mistyped input fails a run there. Here it starts none.
        return "failed", "TypeCheckError", None, {}, refusal.message
    name, said = (it.name, f"{it.node} {it.message}") if (it := machine.failure) else (None, "")
    return machine.status, name, machine.result, machine.artifacts, said


@pytest.mark.parametrize("reload", [False, True], ids=["in memory", "reloaded"])
@pytest.mark.parametrize("name", CASES)
def test_a_case_has_the_recorded_outcome(name, reload):
    want = CASES[name]["expect"]
    status, error, result, artifacts, said = outcome(CASES[name], reload)
    assert (status, error) == (want["status"], want.get("error")), said
    assert exact([result, artifacts]) == exact([want["result"], want["artifacts"]])
    assert [word for word in want["mentions"] if word not in said] == []


@pytest.mark.parametrize("name", RECORDINGS)
async def test_events_and_debugger_notices_come_as_recorded(user, name):
    case, recorded = CASES[name], RECORDINGS[name]
    workflow = await user.put(case["definition"], policy=case.get("policy"))
    execution = await user.start(workflow, case["input"], debug=True)
    await user("Session.Debug", execution_id=execution.id, action="DEBUG_ACTION_CONTINUE")
    events, notices = [], []
    for event in (message.event for message in await user("Session.Watch", execution_id=execution.id)):
        payload = json.loads(event.payload_json)
        if event.type in ("node_enter", "node_exit"):
            notices.append({"type": event.type} | {key: payload[key] for key in ("node", "node_type", "vars")})
        elif event.type not in ("paused", "session_resumed", "session_failed", "checkpoint"):
            session = event.session_id.replace(execution.id, recorded["session_id"])
            events.append(
                {"type": event.type, "session_id": session, "stage_id": event.node_id or None, "payload": payload}
            )
    assert events == recorded["events"]
    assert notices == recorded["debugger"]
