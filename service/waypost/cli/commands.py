"""What all commands share: --json, and how a reply or an error becomes output and an exit code."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps

import click

from waypost.cli.output import CommandError, ExitCode, Reply, say

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for errors too.")


def local(function: Callable[..., Reply]) -> Callable[..., None]:
    """A command that needs no server."""

    @json_option
    @wraps(function)
    def command(as_json: bool, **arguments: object) -> None:
        with reporting(as_json):
            reply = function(**arguments)
            reply.show(as_json)
        sys.exit(reply.code)

    return command


@contextmanager
def reporting(as_json: bool = False) -> Iterator[None]:
    try:
        try:
            yield
        except UnicodeEncodeError:
            raise CommandError("NOT_TEXT", "a name or an argument is not UTF-8 text", ExitCode.USAGE) from None
    except CommandError as error:
        if as_json:
            error.reply().show(as_json)
        else:
            say(f"waypost: {error}", sys.stderr)
        sys.exit(error.code)
    except KeyboardInterrupt:
        sys.exit(ExitCode.INTERRUPTED)
