"""Commands for API keys."""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from waypost.cli.commands import remote
from waypost.cli.hosting import DatabaseUrl, DataDir, configured, duration
from waypost.cli.inputs import INT32_MAX
from waypost.cli.output import CommandError, ExitCode, Reply, table
from waypost.client import Client
from waypost.client.models import Role

keys = typer.Typer(help="Create, list and revoke API keys.")


@keys.command()
@remote
async def create(
    client: Client,
    user: Annotated[str, typer.Option(help="Make the key in the database, and the user if it is new.")] = "",
    role: Annotated[Role | None, typer.Option(help="By default owner with --user, and otherwise agent.")] = None,
    name: Annotated[str, typer.Option(help="To know the key by.")] = "",
    execution: Annotated[str, typer.Option(help="Bind the key to this execution.")] = "",
    branch: Annotated[str, typer.Option(help="Bind it further, to this branch.")] = "",
    ttl: Annotated[str, typer.Option(help="Such as 15m or 30d. By default 1h if bound, and otherwise no end.")] = "",
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
) -> Reply:
    """Create a key, and print it alone. It cannot be shown again.

    A user's first key needs --user, and the data folder or database of the server. Without --user the server makes the
    key, for the user whose owner key you give.
    """
    if user:
        if execution or branch or ttl:
            raise CommandError("USAGE", "--execution, --branch and --ttl do not go with --user", ExitCode.USAGE)
        secret = await asyncio.to_thread(_create_in_database, user, role or "owner", name, data_dir, database_url)
        return Reply({"secret": secret}, secret)
    if data_dir or database_url:
        raise CommandError("USAGE", "--data-dir and --database-url need --user", ExitCode.USAGE)
    seconds = int(duration(ttl).total_seconds()) if ttl else 0
    if ttl and not 0 < seconds <= INT32_MAX:
        raise CommandError("USAGE", "--ttl is at least a second, and at most 68 years", ExitCode.USAGE)
    made = await client.keys.create(
        role or "agent", name=name, execution_id=execution, branch=branch, ttl_seconds=seconds
    )
    return Reply(made, made.secret)


@keys.command("list")
@remote
async def list_keys(client: Client) -> Reply:
    """List your keys, without their secrets."""
    found = [key async for key in client.keys.list()]
    heads = ("ID", "NAME", "ROLE", "BOUND TO", "LAST USED", "EXPIRES", "REVOKED")
    rows = (
        (k.id, k.name, k.role, f"{k.execution_id} {k.branch}".strip(), k.last_use_time, k.expire_time, k.revoke_time)
        for k in found
    )
    return Reply(found, table(heads, rows, "No keys."))


@keys.command()
@remote
async def revoke(client: Client, id: Annotated[str, typer.Argument(help="From `waypost keys list`.")]) -> Reply:
    """Revoke a key on all replicas."""
    return Reply(await client.keys.revoke(id), f"Revoked {id}.")


def _create_in_database(user: str, role: str, name: str, data_dir: Path | None, database_url: str | None) -> str:
    from waypost.hosting.admin import create_key

    with configured(data_dir=data_dir, database_url=database_url) as settings:
        return create_key(settings, user, role, name)
