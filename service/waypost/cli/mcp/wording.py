"""The server's refusals in terms of the MCP tools. What no tool does is left to a person."""

import re

from waypost.cli.advice import step_target
from waypost.cli.mcp.calls import Calls
from waypost.cli.narration import narrate_rejection
from waypost.cli.wording import IN_COMMANDS, Advised, reword
from waypost.client import AnswerRejected, InvalidRequest, Unavailable, WaypostError

_BY_A_PERSON = {action: f"ask a person for help ({words})" for action, words in IN_COMMANDS.items()}
IN_TOOLS = _BY_A_PERSON | {
    "LIST_WORKFLOWS": "`list` shows yours",
    "LIST_EXECUTIONS": 'session({{"action":"executions"}}) shows yours',
    "LIST_OPEN_STEPS": "for the open steps, call {current}",
    "READ_CURRENT_STEP": "call {current}",
    "FIND_OPEN_STEP": "for the open one, call {current}",
    "FIND_MATERIALIZE_STEP": "call {current}, and try again if it shows a materialize step",
    "ANSWER_STEP": "answer it with `step`",
    "AWAIT_APPROVAL": "ask a person to run `waypost approve {target}`, and then call {current}",
    "FETCH_FILES": "run the step's command, or if this host cannot, read every part of {materialize}",
    "ATTACH_FILES": "upload it with `attach`, and answer again",
    "RESUME_EXECUTION": "its steps wait for {resume}",
    "READ_HISTORY": "{history} lists the steps and tasks",
}
_ARGUMENTS = {
    "input_json": "input",
    "execution_id": "executionId",
    "step_id": "stepId",
    "request_id": "requestId",
    "project_id": "projectId",
    "page_token": "pageToken",
}
# Users' text is quoted in a message, and stays as it is.
_FIELD = re.compile(rf"""\B'[^']*'|"[^"]*"|\b({"|".join(_ARGUMENTS)})\b""")
_BAD_KEY = "the host's WAYPOST_KEY is missing, revoked or expired; ask a person for one from `waypost keys create`"


def explain(error: WaypostError, calls: Calls, step_id: str) -> str:
    """`calls` and `step_id` say what the call that was refused was about."""
    if isinstance(error, AnswerRejected):
        told = narrate_rejection(error, lambda violation: in_tools(violation, calls, step_id))
        return f"{told}\n\nNext: call step again, with the same stepId. To see the step, call {calls.current}"
    message = _BAD_KEY if error.reason == "INVALID_KEY" else in_tools(error, calls, step_id)
    if isinstance(error, InvalidRequest) or error.reason == "REQUEST_ID_REUSED":
        message = _FIELD.sub(lambda match: _ARGUMENTS.get(match[1], match[0]), message)
    return "\n\n".join(filter(None, (f"{error.reason}: {message}", _remedy(error, calls, step_id))))


def in_tools(advised: Advised, calls: Calls, step_id: str) -> str:
    names = {
        "current": calls.current,
        "materialize": calls.session("materialize", stepId=step_id),
        "resume": calls.session("resume"),
        "history": calls.session("history"),
        "target": step_target(calls.execution_id, step_id),
    }
    return reword(advised, {action: words.format_map(names) for action, words in IN_TOOLS.items()})


def _remedy(error: WaypostError, calls: Calls, step_id: str) -> str:
    """For the refusals that come with no next action, because the remedy exists only here."""
    if isinstance(error, Unavailable):
        return "Next: wait a little, and repeat the call. If it goes on failing, tell a person."
    # A claim is known only to the process that took it, and a host may restart that.
    reclaim = "if you work on a queue, call `claim`, and answer the step that it gives. If not, " * bool(step_id)
    return {
        "STEP_ID_REQUIRED": f"Next: for their ids, call {calls.session('steps')}",
        "INVALID_INPUT": "Next: to see the workflow's inputs, call `list` with its name as `workflow`.",
        "CLAIM_LOST": "Next: leave this step, and call `claim` for another.",
        "STEP_CLAIMED": "Next: leave this step to its holder. To get a step of a queue for yourself, call `claim`.",
        "ROLE_FORBIDS": f"Next: {reclaim}carry on without this call if you can, or else ask a person for another key.",
    }.get(error.reason, "")
