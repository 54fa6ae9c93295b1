"""Executions as WORKFLOW:KEY, projects by name, and the option that gives a new execution its business key."""

import os
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

import click

from waypost.cli.output import CommandError, ExitCode, WrongUsage
from waypost.client import Client, Execution, NotAllowed, NotFound

_MAX_NAME = 200
# Looser than a real one, so that an API key that lost a few characters is not stored as a business key.
_API_KEY = re.compile(r"wp_[A-Za-z0-9_-]{32,}")


def has_key(reference: str) -> bool:
    """No id has a colon."""
    return ":" in reference


async def execution_id(client: Client, reference: str) -> str:
    if not has_key(reference):
        return reference
    try:
        return (await by_key(reference, client.find)).id
    except NotAllowed as refusal:
        if refusal.reason != "ROLE_FORBIDS":
            raise
        problem = "only an owner's or an agent's key may find an execution by WORKFLOW:KEY; give its id"
        raise CommandError(refusal.reason, problem, ExitCode.NOT_ALLOWED) from None


async def project_id(client: Client, name_or_id: str) -> str:
    async for project in client.projects.list():
        if name_or_id in (project.name, project.id):
            return project.id
    advice = f"there is no project {name_or_id!r}; see `waypost projects list`"
    raise CommandError("PROJECT_NOT_FOUND", advice, ExitCode.NOT_FOUND)


async def by_key(reference: str, call: Callable[[str, str], Awaitable[Execution]]) -> Execution:
    """Calls with the workflow and the key. Either may hold colons, so each colon is tried, from the left."""
    colons = (match.start() for match in re.finditer(":", reference))
    splits = ((reference[:at], reference[at + 1 :]) for at in colons)
    if not (possible := [pair for pair in splits if all(it.strip() and len(it) <= _MAX_NAME for it in pair)]):
        raise WrongUsage(f"in WORKFLOW:KEY, each part has 1 to {_MAX_NAME} characters")
    for workflow, key in possible:
        with suppress(NotFound):
            return await call(workflow, key)
    workflow, key = possible[0]
    problem = f"the workflow {workflow!r} has no execution with the key {key!r}"
    raise CommandError("EXECUTION_NOT_FOUND", problem, ExitCode.NOT_FOUND)


def _sort_keys(context: click.Context, _: click.Parameter, given: Sequence[str]) -> str:
    """An empty value is most often an unset variable. It counts as an API key, so that nothing starts without a key."""
    api_keys = [it for it in given if not it.strip() or _API_KEY.fullmatch(it.strip())]
    business_keys = [it for it in given if it not in api_keys]
    if len(business_keys) > 1:
        raise click.BadParameter("an execution has one business key.")
    context.params["key"] = api_keys[-1] if api_keys else os.environ.get("WAYPOST_KEY")
    return business_keys[0] if business_keys else ""


either_key_option = click.option(
    "--key",
    "business_key",
    multiple=True,
    callback=_sort_keys,
    help="A business key, such as a ticket's number: the workflow has one execution for each. "
    "An API key, which begins with wp_, is known by its form and replaces WAYPOST_KEY.",
)
