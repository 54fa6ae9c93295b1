"""Commands for schedules."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from shlex import quote
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import click

from waypost.cli.connection import remote
from waypost.cli.inputs import json_argument, pairs
from waypost.cli.options import first, input_argument, labels_option, limit_option, project_option
from waypost.cli.output import Reply, compact, one_line, table
from waypost.client import Client, JsonText, Schedule

schedules = click.Group(help="Start workflows at set times.")

_name = click.argument("name", help="The schedule's name.")


@schedules.command()
@_name
@click.argument("workflow", help="The workflow's name. Its current version is started each time.")
@click.argument("cron", help="Minute, hour, day, month and weekday, in quotes: '0 2 * * *'.")
@input_argument
@click.option("--time-zone", default="", help="An IANA name, such as Europe/Paris. By default UTC.")
@project_option
@labels_option
@click.option("--allow-overlap", is_flag=True, help="Start a run even while the last one is live.")
@remote
async def put(client: Client, input: str, project: str, labels: Sequence[str], **options: Any) -> Reply:
    """Make a schedule, or replace all the settings of the one with this name."""
    options |= {"input": JsonText(json_argument(input)), "labels": pairs("--label", labels), "project_id": project}
    return _described(await client.schedules.put(**options))


@schedules.command("list")
@limit_option
@remote
async def list_schedules(client: Client, limit: int) -> Reply:
    """List schedules, with each one's next time and what became of its last."""
    found, more = await first(client.schedules.list(), limit)
    rows = ((it.name, it.workflow, it.cron, it.time_zone or "UTC", _next(it), _last(it)) for it in found)
    return Reply(found, table(("NAME", "WORKFLOW", "CRON", "ZONE", "NEXT", "LAST"), rows, "No schedules.") + more)


@schedules.command()
@_name
@remote
async def show(client: Client, name: str) -> Reply:
    """Show a schedule's next times and its last runs, with the starts that it skipped or could not make."""
    return _described(await client.schedules.get(name))


@schedules.command()
@_name
@remote
async def pause(client: Client, name: str) -> Reply:
    """Stop a schedule from starting anything."""
    paused = await client.schedules.pause(name)
    return Reply(paused, one_line(f"Paused {name}."))


@schedules.command()
@_name
@remote
async def resume(client: Client, name: str) -> Reply:
    """Let a schedule run again. The times that passed while it was paused do not run."""
    resumed = await client.schedules.resume(name)
    return Reply(resumed, one_line(f"Resumed {name}. Next time: {_next(resumed)}."))


@schedules.command()
@_name
@remote
async def delete(client: Client, name: str) -> Reply:
    """Remove a schedule. The executions that it started stay."""
    await client.schedules.delete(name)
    return Reply({"deleted": name}, one_line(f"Deleted {name}."))


def _described(schedule: Schedule) -> Reply:
    rows = ((_time(schedule, it.due_time), it.outcome, it.execution_id, it.message) for it in schedule.runs)
    runs = table(("DUE", "OUTCOME", "EXECUTION", "WHY"), rows, "No time has come yet.")
    settings = "\n".join(map(one_line, _settings(schedule)))
    return Reply(schedule, f"{settings}\n\n{runs}")


def _settings(it: Schedule) -> Iterator[str]:
    yield f"Schedule {it.name} starts {it.workflow} at '{it.cron}' in {it.time_zone or 'UTC'}."
    yield "Runs may overlap." if it.allow_overlap else "A time is skipped while the last run is live."
    if it.input:
        yield f"Input: {compact(it.input)}"
    if it.labels:
        yield f"Labels: {', '.join(f'{name}={value}' for name, value in sorted(it.labels.items()))}"
    if it.project_id:
        yield f"Project: {it.project_id}"
    if it.paused:
        yield f"It is paused, until `waypost schedules resume {quote(it.name)}`."
    else:
        yield "Next times:" if it.next_times else "It has no next time."
        yield from (f"  {_time(it, time)}" for time in it.next_times)


def _next(schedule: Schedule) -> str:
    if schedule.paused:
        return "paused"
    return _time(schedule, schedule.next_times[0]) if schedule.next_times else "none"


def _last(schedule: Schedule) -> str:
    return f"{schedule.runs[0].outcome} {_time(schedule, schedule.runs[0].due_time)}" if schedule.runs else ""


def _time(schedule: Schedule, time: datetime | None) -> str:
    """In the schedule's own zone, so that it can be checked against the expression."""
    try:
        zone = ZoneInfo(schedule.time_zone or "UTC")
    except ZoneInfoNotFoundError:  # This machine may know fewer zones than the server. The offset still tells.
        zone = None
    return time.astimezone(zone).isoformat(" ", "seconds") if time else ""
