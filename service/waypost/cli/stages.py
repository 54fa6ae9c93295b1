"""Commands for the stages that workers serve."""

from collections.abc import Sequence
from typing import Any

import click

from waypost.cli.connection import remote
from waypost.cli.inputs import INT32_MAX, Seconds, pairs
from waypost.cli.output import Reply, table
from waypost.client import Client, Stage, StageArgument

stages = click.Group(help="Register the stages that your workers serve.")

_name = click.argument("name", help="The name that a `stage` node gives.")


@stages.command()
@_name
@click.option("--description", default="", help="What it does.")
@click.option("--argument", multiple=True, help="NAME=TYPE of a required argument.")
@click.option("--optional", multiple=True, help="NAME=TYPE of an optional argument.")
@click.option("--output", multiple=True, help="NAME=TYPE of an output field.")
@click.option("--reserve", multiple=True, help="METER=AMOUNT, a number or CEL over `args`.")
@click.option("--timeout-seconds", type=Seconds(min=0), help="How long one delivery may run. By default 30.")
@click.option(
    "--lease-seconds",
    type=Seconds(min=0),
    help="How long a silent worker keeps a task. By default 10, or a third of a shorter timeout.",
)
@click.option("--max-deliveries", type=click.IntRange(1, 100), help="How often a task is handed out. By default 3.")
@click.option("--concurrency", type=click.IntRange(1, INT32_MAX), help="How many of its tasks may run at once.")
@click.option("--concurrency-key", default="", help="CEL over `args`. Each of its values has --concurrency to itself.")
@click.option("--max-wait-seconds", type=Seconds(min=0), help="How long a task may wait for a worker.")
@remote
async def register(
    client: Client,
    argument: Sequence[str],
    optional: Sequence[str],
    output: Sequence[str],
    reserve: Sequence[str],
    **options: Any,
) -> Reply:
    """Register a stage, or replace it.

    A type is any, string, number, int, bool, list or object. Options that take NAME=... may be repeated. Put a workflow
    again to make it see the change.
    """
    arguments = {key: StageArgument(kind) for key, kind in pairs("--optional", optional).items()}
    arguments |= {key: StageArgument(kind, required=True) for key, kind in pairs("--argument", argument).items()}
    given = {field: value for field, value in options.items() if value}
    stage = Stage(arguments=arguments, outputs=pairs("--output", output), reserve=pairs("--reserve", reserve), **given)
    return Reply(await client.stages.register(stage), f"Registered {stage.name}.")


@stages.command("list")
@remote
async def list_stages(client: Client) -> Reply:
    """List registered stages."""
    found = [stage async for stage in client.stages.list()]
    rows = map(_row, found)
    return Reply(found, table(("NAME", "ARGUMENTS", "OUTPUTS", "DESCRIPTION"), rows, "No stages are registered."))


@stages.command()
@_name
@remote
async def delete(client: Client, name: str) -> Reply:
    """Remove a stage. Workflows that are stored keep it."""
    await client.stages.delete(name)
    return Reply({"deleted": name}, f"Deleted {name}.")


def _row(stage: Stage) -> tuple[str, ...]:
    arguments = (
        f"{name}={each.type or 'any'}{'' if each.required else ' (optional)'}" for name, each in stage.arguments.items()
    )
    outputs = (f"{name}={kind or 'any'}" for name, kind in stage.outputs.items())
    return stage.name, ", ".join(sorted(arguments)), ", ".join(sorted(outputs)), stage.description
