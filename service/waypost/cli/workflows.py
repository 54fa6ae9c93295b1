"""Commands that store, show and draw workflows."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from waypost.cli.connection import remote
from waypost.cli.definitions import (
    Outcome,
    PolicyFile,
    by_graph_id,
    compile_file,
    find_files,
    paths_argument,
    policy_option,
    read_definition,
    report,
    strict_option,
    validate,
)
from waypost.cli.differences import difference
from waypost.cli.inputs import COUNT, PATH
from waypost.cli.narration import narrate_files, narrate_workflow
from waypost.cli.output import CommandError, Reply, WrongUsage, compact, indented, one_line, table
from waypost.cli.wording import in_commands
from waypost.client import Client, InvalidRequest, InvalidWorkflow
from waypost.documents import Definition, Position, is_yaml, main_file

workflows = click.Group(commands=[validate], help="List, show, compare, export and delete stored workflows.")

_name = click.argument("name", help="The workflow's name.")
_version = click.option("--version", type=COUNT, default=0, help="0 is the current one.")


@workflows.command()
@paths_argument
@click.option("--name", default="", help="Store one file under this name.")
@policy_option
@strict_option
@remote
async def put(client: Client, paths: Sequence[Path], name: str, policy: Path | None, strict: bool) -> Reply:
    """Store workflows.

    A folder that has workflow.yaml is named after the folder, and a file by its `slug`, or else by its own name. An
    unchanged workflow keeps its version, and running executions keep theirs. A workflow is stored before those that
    call it, and a warning names each stored caller that it breaks.
    """
    limits = PolicyFile(policy)
    outcomes = find_files(paths)
    named = _named(outcomes, name)
    for wanted, callers in _callees_first({name: definition for name, (_, definition) in named.items()}):
        path, definition = named[wanted]
        outcome = outcomes[path]
        outcome.name = wanted
        try:
            stored = await client.workflows.put_loaded(
                wanted, definition, limits.text, strict=strict, skipped_callers=callers
            )
        except InvalidWorkflow as error:
            outcome.add(error.issues, limits)
        except InvalidRequest as error:
            outcome.refuse(Position(outcome.file), in_commands(error))
        else:
            outcome.valid, outcome.version = True, stored.workflow.version
            outcome.add(stored.issues, limits)
    return report(list(outcomes.values()))


@workflows.command("list")
@remote
async def list_workflows(client: Client) -> Reply:
    """List stored workflows."""
    found = [workflow async for workflow in client.workflows.list()]
    rows = ((each.name, each.version, each.create_time, each.description) for each in found)
    return Reply(found, table(("NAME", "VERSION", "STORED", "DESCRIPTION"), rows, "No workflows. Try `waypost put`."))


@workflows.command()
@_name
@_version
@remote
async def show(client: Client, name: str, version: int) -> Reply:
    """Print a stored definition."""
    workflow = await client.workflows.get(name, version)
    return Reply(workflow, indented(workflow.definition))


@workflows.command()
@_name
@_version
@remote
async def describe(client: Client, name: str, version: int) -> Reply:
    """Show what a workflow does, and the inputs that `start` takes."""
    workflow = await client.workflows.describe(name, version)
    return Reply(workflow, narrate_workflow(workflow))


@workflows.command()
@_name
@remote
async def versions(client: Client, name: str) -> Reply:
    """List a workflow's versions, and how many live executions follow each."""
    found = [workflow async for workflow in client.workflows.versions(name)]
    rows = ((each.version, each.create_time, each.live_executions, each.description) for each in found)
    return Reply(found, table(("VERSION", "STORED", "LIVE", "DESCRIPTION"), rows, "No versions."))


@workflows.command()
@_name
@click.argument("old", type=COUNT, default=0, help="A version. By default the one before the current one.")
@click.argument("new", type=COUNT, default=0, help="A version. By default the current one.")
@remote
async def diff(client: Client, name: str, old: int, new: int) -> Reply:
    """Show what changed between two versions, in the definition, the policy and the files."""
    after = await client.workflows.get(name, new)
    before = await client.workflows.get(name, old or max(after.version - 1, 1))
    changes = difference(before, after)
    same = "It is the first version." if after.version == 1 and not old else "The versions are the same."
    files = {} if before == after else await client.workflows.changed_files(name, before.version, after.version)
    lines = [changes, *(one_line(f"File {change}: {path}") for path, change in files.items())]
    value = {"old": before.version, "new": after.version, "diff": changes, "files": files}
    return Reply(value, "\n".join(filter(None, lines)) or same)


@workflows.command()
@_name
@click.argument("folder", type=PATH, help="It is made if need be.")
@_version
@remote
async def export(client: Client, name: str, folder: Path, version: int) -> Reply:
    """Write a stored workflow's files into a folder, as they were put. It overwrites nothing."""
    written = await client.workflows.export(name, folder, version)
    return Reply(written, narrate_files("Exported", written))


@workflows.command()
@_name
@remote
async def delete(client: Client, name: str) -> Reply:
    """Remove a workflow's name. Its executions go on."""
    await client.workflows.delete(name)
    return Reply({"deleted": name}, f"Deleted {name}.")


@workflows.command()
@click.argument("workflow", default="", help="A file or a folder, which needs no server, or a stored name.")
@click.option("--execution", default="", help="Draw this execution's workflow, with its path and where it stands.")
@policy_option
@remote
async def graph(client: Client, workflow: str, execution: str, policy: Path | None) -> Reply:
    """Print a workflow as a Mermaid flowchart.

    Subpipelines are boxes, and a dotted arrow is a call.
    """
    from waypost.cli.mermaid import flowchart
    from waypost.cli.route import nodes_taken
    from waypost.cli.sources import stored_sources
    from waypost.definition.compiler import load_workflow
    from waypost.languages.faults import SourceError

    if bool(workflow) == bool(execution):
        raise WrongUsage("give either a workflow or --execution")
    version, marked = 0, set()
    if run := await client.get(execution) if execution else None:
        workflow, version = run.workflow, run.workflow_version
        marked = {(position.graph, position.node_id) for position in run.positions}
    if not execution and _is_path(workflow):
        outcome = Outcome(click.format_filename(workflow))
        if (compiled := compile_file(Path(workflow), PolicyFile(policy), outcome)) is None:
            raise CommandError("INVALID_WORKFLOW", "\n".join(outcome.lines()))
        drawn, _ = compiled
    else:
        stored = await client.workflows.get(workflow, version)
        sources = await stored_sources(client, stored)
        try:
            limits = compact(stored.policy) if stored.policy else ""
            drawn = load_workflow(compact(stored.definition), limits, sources=sources)
        except SourceError as problem:
            raise CommandError("INVALID_WORKFLOW", f"this release cannot compile {workflow}: {problem}") from None
    chart = flowchart(drawn, marked, await nodes_taken(client, run, drawn) if run else ())
    return Reply({"mermaid": chart}, chart)


def _is_path(argument: str) -> bool:
    """A folder that is no workflow may share its name with a stored one."""
    if argument == "-" or argument.lower().endswith(".json") or is_yaml(argument):
        return True
    return os.path.isfile(argument) or main_file(Path(argument)) is not None


def _named(outcomes: dict[Path, Outcome], given: str) -> dict[str, tuple[Path, Definition]]:
    """The readable workflows by the name that each will have."""
    if given and len(outcomes) > 1:
        raise WrongUsage("--name takes one workflow")
    named: dict[str, tuple[Path, Definition]] = {}
    for path, outcome in outcomes.items():
        if (definition := read_definition(path, outcome)) is None:
            continue
        if not (name := given or definition.name):
            raise WrongUsage(f"{'a workflow from standard input' if str(path) == '-' else path} needs a slug or --name")
        if name in named:
            raise CommandError("NAME_CLASH", f"{named[name][0]} and {path} would both be {name}; nothing was stored")
        named[name] = path, definition
    return named


def _callees_first(definitions: dict[str, Definition]) -> Iterator[tuple[str, list[str]]]:
    """Each name, with those that follow it. Of workflows that call each other, one has to be first."""
    if len(definitions) < 2:  # The compiler is slow to import.
        yield from ((name, []) for name in definitions)
        return
    from waypost.definition.calls import calls_in

    names = by_graph_id([(name, definition, name) for name, definition in definitions.items()])
    waiting = {name: {names.get(id) for id in calls_in(it.value)} - {name} for name, it in definitions.items()}
    while waiting:
        name = next((name for name, callees in waiting.items() if waiting.keys().isdisjoint(callees)), min(waiting))
        del waiting[name]
        yield name, list(waiting)
