"""The arguments and options that several commands share."""

from collections.abc import AsyncIterator
from typing import TypeVar

import click
from click.core import ParameterSource

from waypost.cli.inputs import Seconds
from waypost.client import WhileRunning

Item = TypeVar("Item")

EXECUTION_HELP = "The execution's id, or WORKFLOW:KEY."


def _brief_by_default(context: click.Context, _: click.Parameter, seconds: float) -> float:
    return WhileRunning(seconds) if context.get_parameter_source("wait") is ParameterSource.DEFAULT else seconds


execution_argument = click.argument("execution", help=EXECUTION_HELP)
follow_branch_option = click.option("--branch", default="", help="Follow only this branch, such as 'fan[2]'.")
labels_option = click.option("--label", "labels", multiple=True, help="NAME=VALUE. May be repeated.")
input_argument = click.argument("input", default="", help="Starting variables: JSON, @FILE, or - for standard input.")
project_option = click.option("--project", default="", help="Run it in this project, by name or id.")
teleport_option = click.option("--teleport-to", default="", help="Go to this teleport node instead.")
wait_option = click.option(
    "--wait",
    type=Seconds(min=0),
    default=10,
    show_default=True,
    callback=_brief_by_default,
    help="Seconds to wait for automatic work before showing the state. If you give it, also for a signal.",
)
limit_option = click.option(
    "--limit", type=click.IntRange(min=0), default=50, show_default=True, help="At most this many; 0 for all."
)


async def first(items: AsyncIterator[Item], limit: int) -> tuple[list[Item], str]:
    """The first items, and a line to add if there are more."""
    found: list[Item] = []
    async for item in items:
        if limit and len(found) == limit:
            return found, "\nThere are more; raise --limit."
        found.append(item)
    return found, ""
