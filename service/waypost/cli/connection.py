"""Commands that call a server: their options, their client, and its errors as exit codes."""

import asyncio
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any, TypeAlias

import click

from waypost.cli.commands import json_option, reporting
from waypost.cli.inputs import Seconds
from waypost.cli.output import CommandError, ExitCode, Reply
from waypost.cli.progress import progress_line
from waypost.cli.references import execution_id, project_id
from waypost.cli.wording import in_commands
from waypost.client import Client, NotAllowed, NotFound, Unavailable, WaypostError

# A command returns one reply or none, or yields several.
Replies: TypeAlias = Awaitable[Reply | None] | AsyncIterator[Reply]
Decorator: TypeAlias = Callable[[Callable[..., None]], Callable[..., None]]

_CONNECT_SECONDS = 2.0
_CODES = {NotFound: ExitCode.NOT_FOUND, NotAllowed: ExitCode.NOT_ALLOWED, Unavailable: ExitCode.UNAVAILABLE}
_key_option: Decorator = click.option(
    "--key", envvar="WAYPOST_KEY", show_envvar=True, help="An API key. Prefer the variable, which `ps` does not show."
)


@dataclass(frozen=True)
class Connection:
    address: str | None
    key: str | None
    ca_file: str | None
    timeout: float
    as_json: bool

    def run(self, work: Callable[..., Replies], **arguments: Any) -> None:
        """Calls `work` with a client and the arguments, shows the replies, and exits with the code of the last.

        An argument named `execution` or `project` arrives as an id, even if it was given as WORKFLOW:KEY or a name.
        """
        try:
            sys.exit(asyncio.run(self._show(work, arguments)))
        except WaypostError as error:
            message = in_commands(error)
            if isinstance(error, NotAllowed) and not self.key:
                message = "no key was given; set WAYPOST_KEY to the output of `waypost keys create --user NAME`"
            elif error.reason == "UNAVAILABLE":
                message += f"\n{_outage_advice(message)}"
            raise CommandError(error.reason, message, exit_code(error)) from None
        finally:
            progress_line.erase()

    async def _show(self, work: Callable[..., Replies], arguments: dict[str, Any]) -> ExitCode:
        async with Client(
            self.address,
            self.key,
            ca_file=self.ca_file,
            timeout=self.timeout,
            connect_timeout=_CONNECT_SECONDS,
            progress=progress_line,
        ) as client:
            for name, find in (("execution", execution_id), ("project", project_id)):
                if arguments.get(name):
                    arguments[name] = await find(client, arguments[name])
            replies, reply = work(client, **arguments), None
            if isinstance(replies, AsyncIterator):
                async for reply in replies:
                    reply.show(self.as_json)
            elif reply := await replies:
                progress_line.erase()
                reply.show(self.as_json)
        return reply.code if reply else ExitCode.OK


def exit_code(error: WaypostError) -> ExitCode:
    return _CODES.get(type(error), ExitCode.REFUSED)


def _outage_advice(cause: str) -> str:
    """gRPC tells the cause only in words, and only for the last of a host's addresses."""
    if "WRONG_VERSION_NUMBER" in cause:
        return "The server does not use TLS: drop tls:// and --ca-file."
    if "CERTIFICATE_VERIFY_FAILED" in cause or "verification check failed" in cause:
        return "The certificate is not trusted: give its authority with --ca-file, and use the host name that it has."
    tls = "If the server uses TLS, write tls://HOST:PORT, and give a private authority with --ca-file."
    if "Socket closed" in cause or "reset by peer" in cause:
        return tls
    return f"Is `waypost serve` running there? Set WAYPOST_ADDRESS for another server.\n{tls}"


def with_connection(function: Callable[..., None], key_option: Decorator = _key_option) -> Callable[..., None]:
    """A command whose first parameter is a Connection, which it need not use."""

    @json_option
    @click.option(
        "--address",
        envvar="WAYPOST_ADDRESS",
        show_envvar=True,
        help="HOST:PORT, or tls://HOST:PORT. By default 127.0.0.1:50051.",
    )
    @key_option
    @click.option(
        "--ca-file",
        envvar="WAYPOST_CA_FILE",
        show_envvar=True,
        type=click.Path(exists=True, dir_okay=False),
        help="Use TLS, and trust this CA.",
    )
    @click.option(
        "--timeout", type=Seconds(min=0.1), default=30, show_default=True, help="Seconds for each call, with retries."
    )
    @wraps(function)
    def command(
        address: str | None, key: str | None, ca_file: str | None, timeout: float, as_json: bool, **arguments: object
    ) -> None:
        with reporting(as_json):
            function(Connection(address, key, ca_file, timeout, as_json), **arguments)

    return command


def remote(function: Callable[..., Replies], key_option: Decorator = _key_option) -> Callable[..., None]:
    """A command whose first parameter is a Client."""

    @wraps(function)
    def command(connection: Connection, **arguments: object) -> None:
        connection.run(function, **arguments)

    return with_connection(command, key_option)
