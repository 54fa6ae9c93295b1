"""The group `executions`, and its own commands, which list executions, and show or title one."""

import click

from waypost.cli.advice import advise
from waypost.cli.attachments import attach, download
from waypost.cli.connection import remote
from waypost.cli.deliveries import fetch
from waypost.cli.executions import approve, current, debug, start, step, watch
from waypost.cli.filters import Filters, with_filters
from waypost.cli.history import fork, history, rewind, variables
from waypost.cli.managing import cancel, delete, migrate, resume
from waypost.cli.narration import narrate, overview, waits
from waypost.cli.options import execution_argument, first, limit_option
from waypost.cli.output import Reply, compact, one_line, table
from waypost.cli.signals import signal
from waypost.client import Client

_ALSO_AT_THE_TOP = (
    *(start, current, step, fetch, attach, download, approve, signal, watch, debug),
    *(history, variables, rewind, fork),
    *(resume, cancel, migrate, delete),
)

executions = click.Group(commands=_ALSO_AT_THE_TOP, help="List and show executions.")


@executions.command("list")
@limit_option
@remote
@with_filters
async def list_executions(client: Client, filters: Filters, limit: int) -> Reply:
    """List executions, newest first, with what each waits for."""
    found, more = await first(client.executions(**filters), limit)
    return Reply(found, overview(found, "No executions.") + more)


@executions.command()
@execution_argument
@remote
async def show(client: Client, execution: str) -> Reply:
    """Show an execution, where it stands and what it has spent."""
    found = await client.get(execution)
    rows = ((each.frame_id, each.graph, each.node_id, each.branch) for each in found.positions)
    parts = (
        narrate(found, await advise(client, found)),
        one_line(f"Waits for: {waits(found)}") if found.waiting else "",
        table(("FRAME", "GRAPH", "NODE", "BRANCH"), rows, ""),
        found.meters and f"Meters: {compact(found.meters)}",
    )
    return Reply(found, "\n\n".join(filter(None, parts)))


@executions.command()
@execution_argument
@click.argument("text", help="At most 500 characters.")
@remote
async def title(client: Client, execution: str, text: str) -> Reply:
    """Give an execution a title, which lists show before its note."""
    titled = await client.set_title(execution, text)
    return Reply(titled, one_line(f"Execution {titled.id} is now titled: {titled.title}"))
