"""Turns a function that returns a Reply into a command, with the options and the error handling that all share."""

import inspect
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from waypost.cli.output import CommandError, ExitCode, Reply, say

_CONNECT_SECONDS = 2.0


def _option(name: str, annotation: object, default: object) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=annotation, default=default)


_JSON = _option("as_json", Annotated[bool, typer.Option("--json", help="Print JSON, for errors too.")], False)
_ADDRESS = typer.Option(envvar="WAYPOST_ADDRESS", help="HOST:PORT, or tls://HOST:PORT. By default 127.0.0.1:50051.")
_KEY = typer.Option(envvar="WAYPOST_KEY", help="An API key. Prefer the variable, which `ps` does not show.")
_CA_FILE = typer.Option(envvar="WAYPOST_CA_FILE", exists=True, dir_okay=False, help="Use TLS, and trust this CA.")
_CONNECTION = (
    _option("address", Annotated[str | None, _ADDRESS], None),
    _option("key", Annotated[str | None, _KEY], None),
    _option("ca_file", Annotated[Path | None, _CA_FILE], None),
    _option("timeout", Annotated[float, typer.Option(min=0.1, help="Seconds for each call, with retries.")], 30.0),
)


def local(function: Callable[..., Reply]) -> Callable[..., None]:
    """A command that needs no server."""

    def command(as_json: bool, **arguments: Any) -> None:
        with reporting(as_json):
            _finish(function(**arguments), as_json)

    return _declare(command, function, [*inspect.signature(function).parameters.values(), _JSON])


def remote(function: Callable[..., Awaitable[Reply | None] | AsyncIterator[Reply]]) -> Callable[..., None]:
    """A command whose first parameter is a Client. It returns one reply, or yields several as they come."""

    async def connected(connection: dict[str, Any], arguments: dict[str, Any], as_json: bool) -> ExitCode:
        from waypost.client import Client

        code = ExitCode.OK
        async with Client(**connection, connect_timeout=_CONNECT_SECONDS) as client:
            async for reply in _replies(function(client, **arguments)):
                reply.show(as_json)
                code = reply.code
        return code

    def command(as_json: bool, **arguments: Any) -> None:
        import asyncio

        connection = {option.name: arguments.pop(option.name) for option in _CONNECTION}
        with reporting(as_json), _translating(has_key=bool(connection["key"])):
            code = asyncio.run(connected(connection, arguments, as_json))
        raise typer.Exit(code)

    _, *own = inspect.signature(function).parameters.values()
    return _declare(command, function, [*own, _JSON, *_CONNECTION])


@contextmanager
def reporting(as_json: bool = False) -> Iterator[None]:
    try:
        try:
            yield
        except UnicodeEncodeError:
            raise CommandError("NOT_TEXT", "a name or an argument is not UTF-8 text", ExitCode.USAGE) from None
    except CommandError as error:
        if as_json:
            Reply({"error": {"reason": error.reason, "message": error.message}}, "").show(as_json)
        else:
            say(f"waypost: {error}", sys.stderr)
        raise typer.Exit(error.code) from None


@contextmanager
def _translating(has_key: bool) -> Iterator[None]:
    from waypost.client import NotAllowed, NotFound, Unavailable, WaypostError

    codes = {NotFound: ExitCode.NOT_FOUND, NotAllowed: ExitCode.NOT_ALLOWED, Unavailable: ExitCode.UNAVAILABLE}
    try:
        yield
    except WaypostError as error:
        message = error.message
        if isinstance(error, NotAllowed) and not has_key:
            message = "no key was given; set WAYPOST_KEY to the output of `waypost keys create --user NAME`"
        elif error.reason == "UNAVAILABLE":
            message += "\nIs `waypost serve` running there? Set WAYPOST_ADDRESS for another server."
        raise CommandError(error.reason, message, codes.get(type(error), ExitCode.REFUSED)) from None


async def _replies(outcome: Awaitable[Reply | None] | AsyncIterator[Reply]) -> AsyncIterator[Reply]:
    if isinstance(outcome, AsyncIterator):
        async for reply in outcome:
            yield reply
    elif only := await outcome:
        yield only


def _finish(reply: Reply, as_json: bool) -> None:
    reply.show(as_json)
    raise typer.Exit(reply.code)


def _declare(
    command: Callable[..., None], function: Callable[..., object], parameters: Iterable[inspect.Parameter]
) -> Callable[..., None]:
    """Gives the command what Typer reads: the function's name and help, and these parameters."""
    signature = inspect.Signature(list(parameters))
    command.__name__, command.__doc__ = function.__name__, function.__doc__
    command.__annotations__ = {name: parameter.annotation for name, parameter in signature.parameters.items()}
    vars(command)["__signature__"] = signature
    return command
