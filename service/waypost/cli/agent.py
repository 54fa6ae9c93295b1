"""`waypost agent`: makes a command-line program a member of a pool."""

import ctypes
import logging
import os
import shlex
import shutil
import sys
from collections.abc import Sequence
from typing import Any

import click
from click.core import ParameterSource

from waypost.cli.agent_files import collect, prepare
from waypost.cli.agent_process import run_command
from waypost.cli.connection import Connection, with_connection
from waypost.cli.inputs import Seconds
from waypost.cli.output import WrongUsage, say
from waypost.client import Agent, Assignment, Client
from waypost.client.models import Json

_PR_SET_DUMPABLE = 4


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True, help="The program and its arguments, after `--`.")
@click.option("--queue", "queues", multiple=True, required=True, help="A queue to take steps from. May be repeated.")
@click.option("--concurrency", type=click.IntRange(1, 1000), default=1, show_default=True, help="Claims at once.")
@click.option("--tries", type=click.IntRange(1, 100), default=3, show_default=True, help="Runs for one step.")
@click.option(
    "--lease-seconds",
    type=Seconds(1, 86_400),
    default=60,
    show_default=True,
    help="How long a claim outlasts this agent's death.",
)
@click.option(
    "--grace-seconds",
    type=Seconds(0, 86_400),
    default=0,
    show_default=True,
    help="How long a command may go on after SIGINT or SIGTERM.",
)
@with_connection
def agent(connection: Connection, command: Sequence[str], queues: Sequence[str], **options: Any) -> None:
    """Take steps from a queue, and run a command for each.

    The command runs in a fresh folder that holds the workflow's files, with the prompt on standard input. It writes its
    JSON answer to .waypost/answer.json or prints it, and leaves each attachment at .waypost/attachments/NAME.

    Give the key in WAYPOST_KEY, which the command does not get. --key is refused, since `ps` would show it.
    """
    arguments, environment = _resolved(command), _without_key(command, (connection.key or "").strip())

    async def answer(work: Assignment) -> Json:
        prompt, variables = prepare(work)
        return collect(work, await run_command(arguments, work.folder, environment | variables, prompt))

    async def serve(client: Client) -> None:
        member = Agent(client, **options)
        for name in dict.fromkeys(queues):
            member.queue(name)(answer)
        await member.run_until_signal()

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s", handlers=[_Escaping()])
    connection.run(serve)


class _Escaping(logging.Handler):
    """A violation may quote an answer, whose control codes must not reach the terminal."""

    def emit(self, record: logging.LogRecord) -> None:
        say(self.format(record), sys.stderr)


def _resolved(command: Sequence[str]) -> list[str]:
    """The program is found now, so that no delivered file can take its place, and a typo costs no claim."""
    if not (program := shutil.which(command[0])):
        raise WrongUsage(f"{command[0]!r} is not a program that can be run; check PATH, or give its path")
    if script := next((it for it in command[1:] if os.path.isfile(it) and not os.path.isabs(it)), None):
        problem = f"the command runs in a fresh folder, where it would not find {script!r}"
        advice = "If you mean a file that the workflow delivers, start the agent in another folder."
        raise WrongUsage(f"{problem}; write {shlex.quote(os.path.abspath(script))}\n{advice}")
    return [os.path.join(os.getcwd(), program), *command[1:]]


def _without_key(command: Sequence[str], key: str) -> dict[str, str]:
    """The command's environment. It also closes the other ways in which the command could come by the key."""
    if click.get_current_context().get_parameter_source("key") is ParameterSource.COMMANDLINE:
        raise WrongUsage("the command could read --key with `ps`; set WAYPOST_KEY instead")
    if key and any(key in argument for argument in command):
        raise WrongUsage("the command's arguments hold the pool's key; it needs none, so leave that out")
    close_own_memory()
    return {
        name: value
        for name, value in os.environ.items()
        if not name.upper().startswith("WAYPOST_") and not (key and key in value)
    }


def close_own_memory() -> None:
    """Otherwise any process of the same user may read this one's environment and memory through /proc."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, *[ctypes.c_ulong(0)] * 4)
