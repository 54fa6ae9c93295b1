"""Acts on one execution or on all that filters match: counts them, asks, and carries on past a refusal."""

import sys
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from functools import wraps
from typing import TypeAlias, get_args

import click

from waypost.cli.choosing import has_terminal, require_yes
from waypost.cli.connection import Replies, exit_code, remote
from waypost.cli.filters import Filters, with_filters
from waypost.cli.narration import closing, overview
from waypost.cli.options import EXECUTION_HELP
from waypost.cli.output import CommandError, ExitCode, Reply, WrongUsage, one_line, say
from waypost.cli.wording import in_commands
from waypost.client import Client, Execution, NotAllowed, Unavailable, WaypostError
from waypost.client.models import Status

Action: TypeAlias = Callable[[str], Awaitable[Execution | None]]
"""Takes an execution's id."""

_MAX_SHOWN = 20


@dataclass(frozen=True)
class Selection:
    execution_id: str | None
    filters: Filters
    dry_run: bool
    yes: bool

    @property
    def only(self) -> str | None:
        """The one execution to act on, if the command names one and is no dry run."""
        return None if self.dry_run else self.execution_id

    def check_version(self, version: int) -> None:
        if version and self.filters and "workflow" not in self.filters:
            raise WrongUsage("each workflow numbers its own versions, so with filters --version needs --workflow")

    async def apply(
        self,
        client: Client,
        verb: str,
        action: Action,
        statuses: Collection[Status] = get_args(Status),
        setbacks: Collection[Status] = (),
    ) -> Reply:
        """Filters match only the `statuses`. The exit code tells if the action leaves one of the `setbacks`."""
        if self.execution_id:
            found = [await client.get(self.execution_id)]
        else:
            # With only one status, the server can pass over the others.
            filters: Filters = ({"status": min(statuses)} if len(statuses) == 1 else {}) | self.filters
            found = [each async for each in client.executions(**filters) if each.status in statuses]
        if self.dry_run:
            text = "\n".join(filter(None, (overview(found, ""), f"{_count(found)} Nothing changed.")))
            return Reply({"matched": len(found), "executions": found}, text)
        if found and not self.yes:
            _confirm(verb, found)
        return await _apply(action, found, setbacks)


def on_selection(function: Callable[..., Replies]) -> Callable[..., None]:
    """A command whose first parameters are a Client and a Selection."""

    @click.argument("execution", required=False, help=f"{EXECUTION_HELP} Or give filters.")
    @click.option("--dry-run", is_flag=True, help="Only show what matches.")
    @click.option("--yes", is_flag=True, help="Do not ask first.")
    @remote
    @with_filters
    @wraps(function)
    def command(
        client: Client, execution: str | None, filters: Filters, dry_run: bool, yes: bool, **arguments: object
    ) -> Replies:
        # An empty value is most often an unset variable of a script, so it must not widen the choice.
        if "" in (execution, *filters.values()):
            raise WrongUsage("an id or a filter is empty; nothing changed")
        if bool(execution) == bool(filters):
            raise WrongUsage("give either an execution's id, or at least one filter, such as --workflow")
        return function(client, Selection(execution, filters, dry_run, yes), **arguments)

    return command


def _confirm(verb: str, found: list[Execution]) -> None:
    if not has_terminal():
        advice = f"Without a terminal to ask on, add --yes to {verb}, or --dry-run to look. Nothing changed."
        raise CommandError("NOT_CONFIRMED", f"{_count(found)} {advice}")
    rest = f"\n... and {len(found) - _MAX_SHOWN} more" if len(found) > _MAX_SHOWN else ""
    say(f"{overview(found[:_MAX_SHOWN], '')}{rest}\n", sys.stderr)
    require_yes(f"{_count(found)} {verb.capitalize()} {'it' if len(found) == 1 else 'them all'}?")


async def _apply(action: Action, found: list[Execution], setbacks: Collection[Status]) -> Reply:
    done, refused, lines, code = [], [], [_count(found)], ExitCode.OK
    for execution in found:
        try:
            after = await action(execution.id)
        except WaypostError as error:
            refused.append({"id": execution.id, "reason": error.reason, "message": in_commands(error)})
            lines.append(f"{execution.id}  {error.reason}: {in_commands(error)}")
            code = ExitCode.REFUSED
            if isinstance(error, Unavailable | NotAllowed):  # All the others would meet the same.
                code = exit_code(error)
                break
        else:
            status = after.status if after else "deleted"
            if status in setbacks and not refused:
                code = ExitCode.EXECUTION_STOPPED
            done.append({"id": execution.id, "status": status})
            lines.append(f"{execution.id}  {status}{closing(after) if after else ''}")
    untried = [execution.id for execution in found[len(done) + len(refused) :]]
    if found:
        lines.append(f"Done: {len(done)}. Refused: {len(refused)}." + f" Not tried: {len(untried)}." * bool(untried))
    value = {"matched": len(found), "done": done, "refused": refused, "not_tried": untried}
    return Reply(value, "\n".join(map(one_line, lines)), code)


def _count(found: list[Execution]) -> str:
    return "1 execution matches." if len(found) == 1 else f"{len(found)} executions match."
