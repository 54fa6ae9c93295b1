"""Commands that run a server, or work on its database. Each imports its server code when it runs."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from waypost.cli.commands import local, remote, reporting
from waypost.cli.output import CommandError, ExitCode, Reply

if TYPE_CHECKING:
    from waypost.client import Client
    from waypost.settings import Settings

DataDir = Annotated[Path | None, typer.Option(help="The folder of the embedded database.")]
DatabaseUrl = Annotated[str | None, typer.Option(help="Use this Postgres instead of the embedded one.")]
Host = Annotated[str | None, typer.Option(help="The address to listen on. By default loopback.")]
HttpPort = Annotated[int | None, typer.Option(min=0, max=65535, help="The gateway's port. By default 8080.")]

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


@contextmanager
def configured(**overrides: object) -> Iterator["Settings"]:
    from waypost.errors import Refusal
    from waypost.settings import StartupError, load_settings

    try:
        yield load_settings(**overrides)
    except StartupError as error:
        raise CommandError("CANNOT_START", str(error)) from None
    except Refusal as refusal:
        raise CommandError(refusal.reason.name, refusal.message) from None


def duration(text: str) -> timedelta:
    if not (match := re.fullmatch(r"([0-9]{1,5})([smhdw])", text)):
        raise CommandError("USAGE", f"{text!r} is not a duration such as 90s, 15m, 12h, 30d or 2w", ExitCode.USAGE)
    return timedelta(**{_UNITS[match[2]]: int(match[1])})


def serve(
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
    host: Host = None,
    grpc_port: Annotated[int | None, typer.Option(min=0, max=65535, help="By default 50051.")] = None,
    http_port: HttpPort = None,
    workers: Annotated[int | None, typer.Option(min=1, help="How many processes serve calls.")] = None,
    projects_base: Annotated[str | None, typer.Option(help="The folder that mounted projects lie in.")] = None,
    public_url: Annotated[str | None, typer.Option(help="The gateway's URL, as agents reach it.")] = None,
) -> None:
    """Run the service and its gateway.

    With no database URL it runs a private Postgres in the data folder. Every setting is also a variable, such as
    WAYPOST_DATABASE_URL.
    """
    from waypost.hosting.serve import serve

    with (
        reporting(),
        configured(
            data_dir=data_dir,
            database_url=database_url,
            host=host,
            grpc_port=grpc_port,
            http_port=http_port,
            workers=workers,
            projects_base=projects_base,
            public_url=public_url,
        ) as settings,
    ):
        serve(settings)


def gateway(
    service_address: Annotated[str | None, typer.Option(help="The service's HOST:PORT.")] = None,
    host: Host = None,
    http_port: HttpPort = None,
) -> None:
    """Run only the HTTP gateway, which serves file archives."""
    from waypost.hosting.serve import serve_gateway

    with reporting(), configured(service_address=service_address, host=host, http_port=http_port) as settings:
        serve_gateway(settings)


@local
def prune(
    older_than: Annotated[str, typer.Option(help="Such as 12h or 30d.")],
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
) -> Reply:
    """Delete executions that ended long ago, for all users."""
    from waypost.hosting import admin

    age = duration(older_than)
    with configured(data_dir=data_dir, database_url=database_url) as settings:
        count = admin.prune(settings, age)
    return Reply({"deleted": count}, f"Executions deleted: {count}")


def demo(as_json: Annotated[bool, typer.Option("--json", help="Print each stage as JSON.")] = False) -> None:
    """Show a whole run, on a server of its own.

    It uses a temporary folder and free ports, and leaves nothing behind.
    """
    from waypost.cli.demo import tell
    from waypost.cli.scratch import run_on_scratch_server

    run_on_scratch_server(lambda scratch: tell(scratch, as_json), as_json)


@remote
async def mcp(
    client: "Client",
    execution: Annotated[str, typer.Option(help="Follow this execution, as a bound key must.")] = "",
    branch: Annotated[str, typer.Option(help="Show only this branch of it.")] = "",
) -> None:
    """Serve an MCP host over standard input and output.

    \b
    In the host's configuration:
      {"command": "waypost", "args": ["mcp"], "env": {"WAYPOST_KEY": "..."}}
    """
    if not find_spec("mcp"):
        raise CommandError("MCP_NOT_INSTALLED", "this needs the `mcp` extra: install waypost[mcp]")
    from waypost.cli.mcp import build_server

    await build_server(client, execution, branch).run_stdio_async()
