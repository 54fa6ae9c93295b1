"""Commands for API keys."""

import sys
from pathlib import Path
from typing import Any, get_args

import click

from waypost.cli.connection import Connection, remote, with_connection
from waypost.cli.hosting import data_dir_option, database_url_option
from waypost.cli.inputs import INT32_MAX, duration
from waypost.cli.output import Reply, WrongUsage, say, table
from waypost.cli.settings import configured
from waypost.client import Client
from waypost.client.models import Key, Role

keys = click.Group(help="Create, list and revoke API keys.")


@keys.command()
@click.option("--user", default="", help="Make the key in the database, and the user if it is new.")
@click.option("--role", type=click.Choice(get_args(Role)), help="By default owner with --user, and otherwise agent.")
@click.option("--name", default="", help="Who has the key, as the history will show it.")
@click.option("--execution", default="", help="Bind the key to this execution.")
@click.option("--branch", default="", help="Bind it further, to this branch.")
@click.option("--queue", "queues", multiple=True, help="Narrow it to this queue, or stage. May be repeated.")
@click.option("--workflow", "workflows", multiple=True, help="Narrow it to this workflow. May be repeated.")
@click.option("--ttl", default="", help="Such as 15m or 30d. By default 1h if bound, and otherwise no end.")
@data_dir_option
@database_url_option
@with_connection
def create(
    connection: Connection,
    user: str,
    role: Role | None,
    name: str,
    ttl: str,
    data_dir: Path | None,
    database_url: str | None,
    **options: Any,
) -> None:
    """Create a key, and print it alone. It cannot be shown again.

    A user's first key needs --user, and the data folder or database of the server. Without --user the server makes the
    key, for the user whose owner key you give.
    """
    if user:
        if ttl or any(options.values()):
            raise WrongUsage("--execution, --branch, --queue, --workflow and --ttl do not go with --user")
        # No client is made: gRPC must not start before `waypost.hosting` is imported.
        from waypost.hosting.admin import create_key, lacks_database

        with configured(data_dir=data_dir, database_url=database_url) as settings:
            new = lacks_database(settings)
            secret = create_key(settings, user, role or "owner", name)
        if new:
            say(f"waypost: made a new database in {settings.data_dir}; the key works only with that one", sys.stderr)
        Reply({"secret": secret}, secret).show(connection.as_json)
        return
    if data_dir or database_url:
        raise WrongUsage("--data-dir and --database-url need --user")
    seconds = int(duration(ttl).total_seconds()) if ttl else 0
    if ttl and not 0 < seconds <= INT32_MAX:
        raise WrongUsage("--ttl is at least a second, and at most 68 years")

    async def on_server(client: Client, execution: str, **scope: Any) -> Reply:
        made = await client.keys.create(
            role or "agent", name=name, execution_id=execution, ttl_seconds=seconds, **scope
        )
        return Reply(made, made.secret)

    connection.run(on_server, **options)


@keys.command("list")
@remote
async def list_keys(client: Client) -> Reply:
    """List your keys, without their secrets."""
    found = [key async for key in client.keys.list()]
    heads = ("ID", "NAME", "ROLE", "SCOPE", "LAST USED", "EXPIRES", "REVOKED")
    rows = ((k.id, k.name, k.role, _scope(k), k.last_use_time, k.expire_time, k.revoke_time) for k in found)
    return Reply(found, table(heads, rows, "No keys."))


@keys.command()
@click.argument("id", help="From `waypost keys list`.")
@remote
async def revoke(client: Client, id: str) -> Reply:
    """Revoke a key on all replicas."""
    return Reply(await client.keys.revoke(id), f"Revoked {id}.")


def _scope(key: Key) -> str:
    parts = {
        "execution": f"{key.execution_id} {key.branch}".strip(),
        "stages" if key.role == "worker" else "queues": ", ".join(key.queues),
        "workflows": ", ".join(key.workflows),
    }
    return "; ".join(f"{name} {value}" for name, value in parts.items() if value)
