"""Commands that start, answer, watch and repair executions."""

from collections.abc import AsyncIterator
from pathlib import Path
from shlex import quote
from typing import Annotated

import typer

from waypost import client as api
from waypost.cli.commands import remote
from waypost.cli.debugger import converse
from waypost.cli.inputs import INT32_MAX, INT64_MAX, json_argument, pairs
from waypost.cli.narration import narrate, narrate_rejection
from waypost.cli.output import CommandError, ExitCode, Reply, compact, one_line, table
from waypost.cli.projects import find_project
from waypost.client import AnswerRejected, Client, Event, Execution, JsonText, Step
from waypost.client.models import Status

executions = typer.Typer(help="List and show executions.")

Id = Annotated[str, typer.Argument(help="The execution's id.")]
StepId = Annotated[str, typer.Option("--step", help="The step's id. By default the only one that is open.")]
Branch = Annotated[str, typer.Option(help="Follow only this branch, such as 'fan[2]'.")]
Wait = Annotated[float, typer.Option(min=0, help="Seconds to wait for automatic work before showing the state.")]
Labels = Annotated[list[str] | None, typer.Option("--label", help="NAME=VALUE. May be repeated.")]
Teleport = Annotated[str, typer.Option(help="Go to this teleport node instead.")]

_WAIT = 10.0
_STOPPED = ("failed", "cancelled", "budget_exceeded")
_MAX_INDENT = 20
_MAX_PAYLOAD_CHARACTERS = 200


@executions.command()
@remote
async def start(
    client: Client,
    workflow: Annotated[str, typer.Argument(help="The workflow's name.")],
    input: Annotated[str, typer.Argument(help="Starting variables: JSON, @FILE, or - for standard input.")] = "",
    project: Annotated[str, typer.Option(help="Run it in this project, by name or id.")] = "",
    labels: Labels = None,
    debug: Annotated[bool, typer.Option("--debug", help="Start paused, for `waypost debug`.")] = False,
    request_id: Annotated[str, typer.Option(help="Repeating the command with this id starts nothing new.")] = "",
    wait: Wait = _WAIT,
) -> Reply:
    """Start a workflow, and show its first step."""
    execution = await client.start(
        workflow,
        JsonText(json_argument(input)),
        project_id=project and await find_project(client, project),
        labels=pairs("--label", labels),
        debug=debug,
        request_id=request_id,
        wait=wait,
    )
    return _reply(execution)


@executions.command()
@remote
async def current(client: Client, execution: Id, branch: Branch = "", wait: Wait = _WAIT) -> Reply:
    """Show the open steps. It never advances the execution."""
    return _reply(await client.current_step(execution, branch=branch, wait=wait), branch)


@executions.command()
@remote
async def step(
    client: Client,
    execution: Id,
    answer: Annotated[str, typer.Argument(help="JSON, @FILE, or - for standard input. None means {}.")] = "",
    step_id: StepId = "",
    branch: Branch = "",
    teleport_to: Teleport = "",
    wait: Wait = _WAIT,
) -> Reply:
    """Answer a step, and show the next.

    With --step the command is safe to repeat. Without it, a repeat would answer the next step.
    """
    text = JsonText(json_argument(answer))
    step_id = step_id or (await _choose(client, execution, branch, ("agent", "materialize"))).id
    try:
        return _reply(
            await client.step(execution, step_id, text, teleport_to=teleport_to, branch=branch, wait=wait), branch
        )
    except AnswerRejected as rejection:
        error = {"reason": rejection.reason, "message": rejection.message, "violations": rejection.violations}
        return Reply({"error": error}, narrate_rejection(rejection), ExitCode.REFUSED)


@executions.command()
@remote
async def fetch(
    client: Client,
    execution: Id,
    step_id: StepId = "",
    branch: Branch = "",
    into: Annotated[Path | None, typer.Option(help="Unpack here instead of in the step's destination.")] = None,
) -> Reply:
    """Download a materialize step's files, with no curl or tar.

    It writes nothing unless all arrived, and never writes through a symbolic link. The step stays open.
    """
    chosen = await _choose(client, execution, branch, ("materialize",), step_id)
    fetched = await api.fetch(chosen, into)
    lines = [
        f"Fetched into {fetched.folder}:",
        *(f"  {path}" for path in fetched.paths),
        *(f"The workflow no longer has {path}." for path in fetched.withdrawn),
        f"Next: waypost step {execution} --step {quote(chosen.id)}{_branch_option(branch)}",
    ]
    return Reply(fetched, "\n".join(map(one_line, lines)))


@executions.command()
@remote
async def approve(
    client: Client,
    execution: Id,
    step_id: StepId = "",
    reject: Annotated[bool, typer.Option("--reject", help="Refuse instead.")] = False,
    comment: Annotated[str, typer.Option(help="Recorded with the decision.")] = "",
    wait: Wait = _WAIT,
) -> Reply:
    """Decide a lock. It needs an owner's key."""
    step_id = step_id or (await _choose(client, execution, "", ("lock",))).id
    return _reply(await client.approve(execution, step_id, approved=not reject, comment=comment, wait=wait))


@executions.command()
@remote
async def resume(
    client: Client,
    execution: Id,
    version: Annotated[int, typer.Option(min=0, max=INT32_MAX, help="Carry on with this newer version.")] = 0,
    teleport_to: Teleport = "",
    wait: Wait = _WAIT,
) -> Reply:
    """Run again what failed, keeping all answers.

    The execution keeps its version: after `waypost put` of a corrected workflow, give --version.
    """
    return _reply(await client.resume(execution, teleport_to=teleport_to, workflow_version=version, wait=wait))


@executions.command()
@remote
async def cancel(
    client: Client, execution: Id, reason: Annotated[str, typer.Option(help="Recorded in its events.")] = ""
) -> Reply:
    """End an execution for good."""
    cancelled = await client.cancel(execution, reason)
    return Reply(cancelled, narrate(cancelled, _Advice()))


@executions.command("list")
@remote
async def list_executions(
    client: Client,
    status: Annotated[Status | None, typer.Option(help="Only those with this status.")] = None,
    workflow: Annotated[str, typer.Option(help="Only those of this workflow.")] = "",
    labels: Labels = None,
    limit: Annotated[int, typer.Option(min=0, help="At most this many; 0 for all.")] = 50,
) -> Reply:
    """List executions, newest first."""
    found: list[Execution] = []
    more = ""
    async for execution in client.executions(status=status, workflow=workflow, labels=pairs("--label", labels)):
        if limit and len(found) == limit:
            more = "\nThere are more; raise --limit."
            break
        found.append(execution)
    rows = ((each.id, each.workflow, each.status, each.update_time, each.note) for each in found)
    return Reply(found, table(("ID", "WORKFLOW", "STATUS", "UPDATED", "NOTE"), rows, "No executions.") + more)


@executions.command()
@remote
async def show(client: Client, execution: Id) -> Reply:
    """Show an execution, where it stands and what it has spent."""
    found = await client.get(execution)
    rows = ((each.frame_id, each.graph, each.node_id, each.branch) for each in found.positions)
    parts = (
        narrate(found, _Advice()),
        table(("FRAME", "GRAPH", "NODE", "BRANCH"), rows, ""),
        found.meters and f"Meters: {compact(found.meters)}",
    )
    return Reply(found, "\n\n".join(filter(None, parts)))


@executions.command()
@remote
async def watch(
    client: Client,
    execution: Id,
    after: Annotated[int, typer.Option(min=0, max=INT64_MAX, help="Skip the events up to this sequence.")] = 0,
) -> AsyncIterator[Reply]:
    """Print events live, indented by depth.

    It reconnects by itself, misses nothing, and returns when the execution has ended or failed. With --json it prints
    an event a line, and then the execution.
    """
    async for event in client.watch(execution, after=after):
        yield Reply(event, _event_line(event))
    yield _reply(await client.get(execution))


@executions.command()
@remote
def debug(client: Client, execution: Id) -> AsyncIterator[Reply]:
    """Pause an execution, step through it and edit its variables.

    It reads commands from standard input; `help` lists them. `waypost start --debug` starts an execution paused.
    """
    return converse(client, execution, _Advice())


class _Advice:
    def __init__(self, branch: str = "") -> None:
        self._branch = _branch_option(branch)

    def for_step(self, execution: Execution, step: Step) -> str:
        target = f"{execution.id} --step {quote(step.id)}"
        return {
            "lock": f"Next: waypost approve {target}   (or add --reject)",
            "materialize": f"Next: waypost fetch {target}{self._branch}\nThen: waypost step {target}{self._branch}",
        }.get(step.kind, f"Next: waypost step {target}{self._branch} '{{...}}'")

    def for_status(self, execution: Execution) -> str:
        if execution.ended:
            return ""
        if execution.status == "failed":
            resume = f"waypost resume {execution.id}"
            return (
                f"Next: {resume}\nThat runs version {execution.workflow_version} again. "
                f"If the workflow is at fault, `waypost put` a corrected one.\nThen: {resume} --version NEW_VERSION"
            )
        command = "debug" if execution.status == "paused" else "watch"
        return f"Next: waypost {command} {execution.id}"


def _branch_option(branch: str) -> str:
    return f" --branch {quote(branch)}" if branch else ""


def _reply(execution: Execution, branch: str = "") -> Reply:
    code = ExitCode.EXECUTION_STOPPED if execution.status in _STOPPED else ExitCode.OK
    return Reply(execution, narrate(execution, _Advice(branch)), code)


async def _choose(client: Client, execution_id: str, branch: str, kinds: tuple[str, ...], step_id: str = "") -> Step:
    """The open step with this id, or else the only one of these kinds."""
    found = []
    async for candidate in client.open_steps(execution_id, branch=branch):
        if candidate.kind in kinds and step_id in ("", candidate.id):
            found.append(candidate)
            if step_id:
                break
            if len(found) > 1:
                raise CommandError("STEP_ID_REQUIRED", "several steps are open; choose one with --step")
    if not found:
        wanted = f"{' or '.join(kinds)} step{step_id and f' {step_id}'}"
        where = f" in the branch {branch}" if branch else ""
        raise CommandError("STEP_NOT_OPEN", f"no {wanted} is open{where}; see `waypost current {execution_id}`")
    return found[0]


def _event_line(event: Event) -> str:
    depth = "  " * min(event.depth, _MAX_INDENT) + (f"(depth {event.depth}) " if event.depth > _MAX_INDENT else "")
    payload = compact(event.payload) if event.payload else ""
    if len(payload) > _MAX_PAYLOAD_CHARACTERS:
        payload = f"{payload[:_MAX_PAYLOAD_CHARACTERS]}..."
    parts = (event.type, event.node_id, event.branch and f"in {event.branch}", payload)
    clock = event.time.astimezone().strftime("%H:%M:%S") if event.time else ""
    return one_line(f"{event.sequence:>5} {clock}  {depth}{' '.join(filter(None, parts))}")
