"""Commands for the stages that workers serve."""

from typing import Annotated

import typer

from waypost.cli.commands import remote
from waypost.cli.inputs import INT32_MAX, pairs
from waypost.cli.output import Reply, table
from waypost.client import Client, Stage, StageArgument

stages = typer.Typer(help="Register the stages that your workers serve.")

Name = Annotated[str, typer.Argument(help="The name that a `stage` node gives.")]


@stages.command()
@remote
async def register(
    client: Client,
    name: Name,
    description: Annotated[str, typer.Option(help="What it does.")] = "",
    argument: Annotated[list[str] | None, typer.Option(help="NAME=TYPE of a required argument.")] = None,
    optional: Annotated[list[str] | None, typer.Option(help="NAME=TYPE of an optional argument.")] = None,
    output: Annotated[list[str] | None, typer.Option(help="NAME=TYPE of an output field.")] = None,
    reserve: Annotated[list[str] | None, typer.Option(help="METER=AMOUNT, a number or CEL over `args`.")] = None,
    timeout_seconds: Annotated[float, typer.Option(min=0, help="How long one delivery may run.")] = 30,
    lease_seconds: Annotated[float, typer.Option(min=0, help="How long a silent worker keeps a task.")] = 10,
    max_deliveries: Annotated[int, typer.Option(min=1, max=INT32_MAX, help="How often a task is handed out.")] = 3,
) -> Reply:
    """Register a stage, or replace it.

    A type is any, string, number, int, bool, list or object. Options that take NAME=... may be repeated. Put a workflow
    again to make it see the change.
    """
    arguments = {key: StageArgument(kind) for key, kind in pairs("--optional", optional).items()}
    arguments |= {key: StageArgument(kind, required=True) for key, kind in pairs("--argument", argument).items()}
    wanted = Stage(
        name=name,
        description=description,
        arguments=arguments,
        outputs=pairs("--output", output),
        reserve=pairs("--reserve", reserve),
        timeout_seconds=timeout_seconds,
        lease_seconds=lease_seconds,
        max_deliveries=max_deliveries,
    )
    return Reply(await client.stages.register(wanted), f"Registered {name}.")


@stages.command("list")
@remote
async def list_stages(client: Client) -> Reply:
    """List registered stages."""
    found = [stage async for stage in client.stages.list()]
    rows = (
        (each.name, ", ".join(sorted(each.arguments)), ", ".join(sorted(each.outputs)), each.description)
        for each in found
    )
    return Reply(found, table(("NAME", "ARGUMENTS", "OUTPUTS", "DESCRIPTION"), rows, "No stages are registered."))


@stages.command()
@remote
async def delete(client: Client, name: Name) -> Reply:
    """Remove a stage. Workflows that are stored keep it."""
    await client.stages.delete(name)
    return Reply({"deleted": name}, f"Deleted {name}.")
