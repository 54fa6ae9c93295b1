"""Commands that start an execution, answer its steps and follow it."""

from collections.abc import AsyncIterator, Sequence
from functools import partial
from typing import Any

import click

from waypost.cli.advice import report, report_decision, step_target
from waypost.cli.choosing import answering, choose, confirm
from waypost.cli.connection import remote
from waypost.cli.debugger import converse
from waypost.cli.inputs import INT32_MAX, json_argument, pairs
from waypost.cli.narration import narrate_rejection
from waypost.cli.options import (
    execution_argument,
    follow_branch_option,
    input_argument,
    labels_option,
    project_option,
    teleport_option,
    wait_option,
)
from waypost.cli.output import CommandError, ExitCode, Reply, compact, one_line, shortened
from waypost.cli.references import either_key_option
from waypost.cli.wording import in_commands
from waypost.client import AnswerRejected, Client, Event, JsonText, NotFound

_step_id = click.option("--step", "step_id", default="", help="The step's id. Without it, a terminal asks first.")

_MAX_INDENT = 20
_MAX_PAYLOAD_CHARACTERS = 200


@click.command()
@click.argument("workflow", help="The workflow's name.")
@input_argument
@project_option
@click.option("--file", "files", multiple=True, help="NAME=PATH: a file or a folder, as a variable. May be repeated.")
@labels_option
@click.option(
    "--priority",
    type=click.IntRange(-INT32_MAX - 1, INT32_MAX),
    default=0,
    help="Its tasks and queued steps are served before those with a lower one. By default 0.",
)
@click.option("--debug", is_flag=True, help="Start paused, for `waypost debug`.")
@click.option("--request-id", default="", help="Repeating the command with this id starts nothing new.")
@click.option("--quiet", "-q", is_flag=True, help="Print only the execution's id.")
@wait_option
@partial(remote, key_option=either_key_option)
async def start(
    client: Client,
    workflow: str,
    input: str,
    business_key: str,
    project: str,
    files: Sequence[str],
    labels: Sequence[str],
    quiet: bool,
    **options: Any,
) -> Reply:
    """Start a workflow, and show its first step.

    If the workflow already has an execution with the --key, it shows that one, and starts nothing.
    """
    options |= {"files": pairs("--file", files), "labels": pairs("--label", labels), "project_id": project}
    execution = await client.start(workflow, JsonText(json_argument(input)), key=business_key, **options)
    reply = await report(client, execution)
    return Reply(execution.id, execution.id, reply.code) if quiet else reply


@click.command()
@execution_argument
@follow_branch_option
@click.option("--quiet", "-q", is_flag=True, help="Print only the ids of the open steps, one a line.")
@wait_option
@remote
async def current(client: Client, execution: str, branch: str, quiet: bool, wait: float) -> Reply:
    """Show the open steps. It never advances the execution."""
    reply = await report(client, await client.current_step(execution, branch=branch, wait=wait), branch)
    if not quiet:
        return reply
    ids = [step.id async for step in client.open_steps(execution, branch=branch)]
    return Reply(ids, "\n".join(ids), reply.code)


@click.command()
@execution_argument
@click.argument("answer", default="", help="JSON, @FILE, or - for standard input. None means {}.")
@_step_id
@follow_branch_option
@teleport_option
@wait_option
@remote
async def step(
    client: Client, execution: str, answer: str, step_id: str, branch: str, teleport_to: str, wait: float
) -> Reply:
    """Answer a step, and show the next.

    With --step the command is safe to repeat. Without it, it needs a terminal, where it shows the open step and asks.
    """
    text = JsonText(json_argument(answer))
    kinds = ("agent", "materialize", "lock") if teleport_to else ("agent", "materialize")
    question = f"Leave this step for {teleport_to}?" if teleport_to else "Answer this step?"
    step_id = step_id or confirm(await choose(client, execution, branch, kinds), question)
    try:
        async with answering(client, execution, step_id, branch):
            answered = await client.step(execution, step_id, text, teleport_to=teleport_to, branch=branch, wait=wait)
    except AnswerRejected as rejection:
        error = {"reason": rejection.reason, "message": rejection.message, "violations": rejection.violations}
        told = narrate_rejection(rejection, partial(in_commands, target=step_target(execution, step_id)))
        return Reply({"error": error}, told, ExitCode.REFUSED)
    return await report(client, answered, branch)


@click.command()
@execution_argument
@_step_id
@click.option("--reject", is_flag=True, help="Refuse instead.")
@click.option("--comment", default="", help="Recorded with the decision.")
@wait_option
@remote
async def approve(client: Client, execution: str, step_id: str, reject: bool, comment: str, wait: float) -> Reply:
    """Decide a lock. It needs an owner's or an approver's key.

    With --step the command is safe to repeat. Without it, it needs a terminal, where it shows the open lock and asks.
    """
    question = "Reject this lock?" if reject else "Approve this lock?"
    try:
        step_id = step_id or confirm(await choose(client, execution, "", ("lock",)), question)
        async with answering(client, execution, step_id):
            decided = await client.approve(execution, step_id, approved=not reject, comment=comment, wait=wait)
    except NotFound as refusal:
        # An approver's key gets this for a lock that has closed too, and may not list executions.
        message = "there is no such execution, or it has no such lock open for this key; `waypost inbox` lists yours"
        raise CommandError(refusal.reason, message, ExitCode.NOT_FOUND) from None
    return await report_decision(client, decided, not reject)


@click.command()
@execution_argument
@click.option("--after", type=click.IntRange(0, (1 << 63) - 1), default=0, help="Skip the events up to this sequence.")
@remote
async def watch(client: Client, execution: str, after: int) -> AsyncIterator[Reply]:
    """Print events live, indented by depth.

    It reconnects by itself, misses nothing, and returns when the execution has ended or failed. With --json it prints
    an event a line, and then the execution.
    """
    async for event in client.watch(execution, after=after):
        yield Reply(event, _event_line(event))
    yield await report(client, await client.get(execution))


@click.command()
@execution_argument
@remote
def debug(client: Client, execution: str) -> AsyncIterator[Reply]:
    """Pause an execution, step through it and edit its variables.

    It reads commands from standard input; `help` lists them. `waypost start --debug` starts an execution paused.
    """
    return converse(client, execution)


def _event_line(event: Event) -> str:
    depth = "  " * min(event.depth, _MAX_INDENT) + (f"(depth {event.depth}) " if event.depth > _MAX_INDENT else "")
    payload = shortened(compact(event.payload), _MAX_PAYLOAD_CHARACTERS) if event.payload else ""
    parts = (event.type, event.node_id, event.branch and f"in {event.branch}", payload)
    clock = event.time.astimezone().strftime("%H:%M:%S") if event.time else ""
    return one_line(f"{event.sequence:>5} {clock}  {depth}{' '.join(filter(None, parts))}")
