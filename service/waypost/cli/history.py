"""Commands that read an execution's past, and redo it from a step."""

from collections.abc import Sequence
from typing import Any

import click

from waypost.cli.advice import report
from waypost.cli.connection import remote
from waypost.cli.inputs import COUNT, pairs
from waypost.cli.options import execution_argument, labels_option, wait_option
from waypost.cli.output import CommandError, ExitCode, Reply, WrongUsage, compact, one_line
from waypost.cli.transcript import entry_heading, transcript
from waypost.client import Client, NotFound

_SHORT_CHARACTERS = 400
_MAX_OFFERED = 20

_step = click.argument("step", help="A step's id from `waypost history`, or the name of a node that has one step.")
_branch = click.option("--branch", default="", help="Look for the node only in this branch, such as 'fan[2]'.")
_version = click.option("--version", "workflow_version", type=COUNT, default=0, help="Carry on with this version.")
_request_id = click.option("--request-id", default="", help="Repeating the command with this id does nothing new.")


@click.command()
@execution_argument
@click.option("--branch", default="", help="Show only this branch, such as 'fan[2]'.")
@click.option("--full", is_flag=True, help="Do not shorten long texts.")
@click.option("--as-test", is_flag=True, help="Print it as a case for `waypost test`. This needs an owner's key.")
@remote
async def history(client: Client, execution: str, branch: str, full: bool, as_test: bool) -> Reply:
    """Show what was asked, who answered, and how long it took.

    A line that begins with > was asked, and one that begins with < was given.
    """
    if as_test and branch:
        raise WrongUsage("a case is a whole run, so --as-test takes no --branch")
    whole, *later = [page async for page in client.history_pages(execution, branch=branch)]
    for page in later:
        whole.entries += page.entries
        whole.rewinds += page.rewinds
    whole.next_page_token = ""
    if as_test:
        from waypost.cli.recording import as_case  # Only this option needs the engine's modules.

        return await as_case(client, whole, await client.get(execution))
    text, short = transcript(whole, None), transcript(whole, _SHORT_CHARACTERS)
    if not full and short != text:
        text = f"{short}\n\nLong texts are shortened; --full shows them whole."
    if not whole.entries:
        text = f"{text}\n\nNo step or task has opened{branch and ' in that branch'}.".lstrip()
    return Reply(whole, text)


@click.command()
@execution_argument
@click.argument("names", nargs=-1, help="Only these variables.")
@click.option("--step", default="", help="Those that this step saw: its id, or the name of a node that has one step.")
@_branch
@click.option("--frame", type=COUNT, default=0, help="Those of this live frame, from `waypost executions show`.")
@remote
async def variables(client: Client, execution: str, names: Sequence[str], step: str, branch: str, frame: int) -> Reply:
    """Show variables: now, at a step, or at the end.

    It pauses nothing, and needs an owner's key.
    """
    if (step and frame) or (branch and not step):
        raise WrongUsage("give --step, perhaps with --branch, or else --frame")
    step_id = step and await _find_step(client, execution, step, branch)
    found = await client.variables(execution, step_id=step_id, frame_id=frame, names=names)
    lines = [
        *(f"{name} = {compact(value)}" for name, value in found.variables.items()),
        *(f"{name} is left out; name it alone to see a value of up to 3.5 MiB" for name in found.omitted),
        *(f"{name} has no value" for name in names if name not in (*found.variables, *found.omitted)),
    ]
    return Reply(found, "\n".join(map(one_line, lines)) or "No variables.")


@click.command()
@execution_argument
@_step
@_branch
@_version
@_request_id
@wait_option
@remote
async def rewind(client: Client, execution: str, step: str, branch: str, **options: Any) -> Reply:
    """Open a step again, and undo what followed it.

    Work in other branches is kept, and what is undone stays in the history.
    """
    step_id = await _find_step(client, execution, step, branch)
    return await report(client, await client.rewind(execution, step_id, **options))


@click.command()
@execution_argument
@_step
@_branch
@_version
@labels_option
@_request_id
@wait_option
@remote
async def fork(client: Client, execution: str, step: str, branch: str, labels: Sequence[str], **options: Any) -> Reply:
    """Start a new execution at a step of another, which stays as it is."""
    given = pairs("--label", labels)
    step_id = await _find_step(client, execution, step, branch)
    return await report(client, await client.fork(execution, step_id, labels=given, **options))


async def _find_step(client: Client, execution_id: str, wanted: str, branch: str) -> str:
    """The id of the step that has this id, or else of the only one at the node of this name."""
    if wanted and await _is_step(client, execution_id, wanted):
        return wanted
    named = [entry async for entry in client.history(execution_id, branch=branch) if entry.node_id == wanted]
    found = [entry for entry in named if not entry.undone] or named
    if len(found) == 1:
        return found[0].step_id
    if not found:
        problem = f"no step or task{branch and f' of the branch {branch}'} has the id or the node {wanted!r}"
        raise CommandError("STEP_NOT_FOUND", f"{problem}; see `waypost history {execution_id}`", ExitCode.NOT_FOUND)
    narrow = ", or --branch" if len({entry.branch for entry in found}) > 1 else ""
    latest = f" The latest {_MAX_OFFERED}:" if len(found) > _MAX_OFFERED else ""
    problem = f"the node {wanted!r} has {len(found)} steps; give a step's id{narrow}.{latest}"
    raise CommandError("STEP_ID_REQUIRED", "\n".join((problem, *map(entry_heading, found[-_MAX_OFFERED:]))))


async def _is_step(client: Client, execution_id: str, step_id: str) -> bool:
    """Reading one variable at the step costs the same however long the history is, and searching it does not."""
    try:
        await client.variables(execution_id, step_id=step_id, names=[""])
    except NotFound as error:
        if error.reason != "STEP_NOT_FOUND":
            raise
        return False
    return True
