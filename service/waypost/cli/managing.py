"""Commands that resume, cancel, migrate or delete one execution, or all that filters match."""

from functools import partial
from hashlib import sha256

import click

from waypost.cli.advice import STOPPED, report
from waypost.cli.batches import Selection, on_selection
from waypost.cli.inputs import COUNT, INT32_MAX
from waypost.cli.options import teleport_option, wait_option
from waypost.cli.output import Reply
from waypost.client import Client
from waypost.client.models import Status

_LIVE: tuple[Status, ...] = ("running", "waiting", "paused", "failed")


@click.command()
@click.option("--version", type=COUNT, default=0, help="Carry on with this newer version.")
@teleport_option
@click.option("--request-id", default="", help="Repeating the command with this id resumes no later failure.")
@wait_option
@on_selection
async def resume(
    client: Client, selection: Selection, version: int, teleport_to: str, request_id: str, wait: float
) -> Reply:
    """Run again what failed, keeping all answers.

    The execution keeps its version: after `waypost put` of a corrected workflow, give --version. Filters match only
    failed executions.
    """
    selection.check_version(version)
    send = partial(client.resume, teleport_to=teleport_to, workflow_version=version)
    if selection.only:
        return await report(client, await send(selection.only, request_id=request_id, wait=wait))
    return await selection.apply(
        client, "resume", lambda id: send(id, request_id=_own(request_id, id)), ["failed"], setbacks=STOPPED
    )


@click.command()
@click.option("--reason", default="", help="Recorded in its events.")
@click.option("--force", is_flag=True, help="End it at once, and skip its clean-ups. It needs an owner's key.")
@wait_option
@on_selection
async def cancel(client: Client, selection: Selection, reason: str, force: bool, wait: float) -> Reply:
    """End an execution.

    Inside a `try` with a `finally`, it first runs that clean-up. Filters match only executions that have not ended.
    """
    if selection.only:
        cancelled = await client.cancel(selection.only, reason, force=force, wait=wait)
        skip = f"\n\nTo skip the clean-up: waypost cancel {cancelled.id} --force" if cancelled.closing_as else ""
        return Reply(cancelled, (await report(client, cancelled)).text + skip)
    return await selection.apply(client, "cancel", lambda id: client.cancel(id, reason, force=force), _LIVE)


@click.command()
@click.option("--version", type=click.IntRange(1, INT32_MAX), required=True, help="The version to move to.")
@on_selection
async def migrate(client: Client, selection: Selection, version: int) -> Reply:
    """Move an execution to another version of its workflow.

    The version may be newer or older, and must fit where the execution stands. Filters match only executions that have
    not ended.
    """
    selection.check_version(version)
    if selection.only:
        moved = await client.migrate(selection.only, version)
        return Reply(moved, f"It now follows version {moved.workflow_version}.\n{(await report(client, moved)).text}")
    return await selection.apply(client, "migrate", lambda id: client.migrate(id, version), _LIVE)


@click.command()
@on_selection
async def delete(client: Client, selection: Selection) -> Reply:
    """Remove an execution and its history, for good.

    It must have ended or failed. Its forks stay whole.
    """
    return await selection.apply(client, "delete", client.delete)


def _own(request_id: str, execution_id: str) -> str:
    """A request id serves one call, so each execution gets one that follows from the command's."""
    return request_id and sha256(f"{execution_id} {request_id}".encode()).hexdigest()
