"""Commands that check, store, show and draw workflows."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import typer

from waypost.cli.commands import local, remote
from waypost.cli.inputs import INT32_MAX, read_text
from waypost.cli.output import CommandError, ExitCode, Reply, compact, indented, one_line, table

if TYPE_CHECKING:
    from waypost.client import Client

workflows = typer.Typer(help="List, show and delete stored workflows.")

Paths = Annotated[list[Path], typer.Argument(help="Files, or folders of .json files.")]
Policy = Annotated[Path | None, typer.Option(help="A JSON file that narrows what the workflow may do.")]
Name = Annotated[str, typer.Argument(help="The workflow's name.")]


@dataclass
class _Outcome:
    """What became of one file."""

    file: str
    valid: bool = False
    issues: list[dict[str, str]] = field(default_factory=list)
    name: str | None = None
    version: int | None = None

    def add(self, issues: Iterable[Any]) -> None:
        names = ("severity", "node_id", "field", "message")
        self.issues += ({name: getattr(issue, name) for name in names} for issue in issues)

    def refuse(self, message: str) -> None:
        self.issues.append({"severity": "error", "node_id": "", "field": "", "message": message})

    def lines(self) -> Iterator[str]:
        for issue in self.issues:
            node = issue["node_id"] and f"node {issue['node_id']}"
            yield ": ".join(filter(None, (self.file, issue["severity"], node, issue["field"], issue["message"])))
        stored = f"stored as {self.name}, version {self.version}"
        yield f"{self.file}: {'invalid' if not self.valid else stored if self.version else 'valid'}"


@workflows.command()
@local
def validate(paths: Paths, policy: Policy = None) -> Reply:
    """Check workflow files, with no server.

    It reports every issue with its node and field. A stage that is not built in is only a warning here, since the
    server knows which are registered.
    """
    from waypost.definition.compiler import compile_workflow

    policy_text = read_text(policy) if policy else ""
    outcomes = []
    for path in _files(paths):
        outcomes.append(outcome := _Outcome(typer.format_filename(path)))
        if (text := _read(path, outcome)) is not None:
            report = compile_workflow(text, policy_text)
            outcome.valid = report.valid
            outcome.add(report.issues)
    return _reply(outcomes)


@workflows.command()
@remote
async def put(
    client: "Client",
    paths: Paths,
    name: Annotated[str, typer.Option(help="Store one file under this name.")] = "",
    policy: Policy = None,
) -> Reply:
    """Store workflow files.

    Each is named by its `slug`, or else by its file. An unchanged file keeps its version, and running executions keep
    theirs.
    """
    from waypost.client import InvalidRequest

    policy_text = read_text(policy) if policy else ""
    outcomes = {path: _Outcome(typer.format_filename(path)) for path in _files(paths)}
    for wanted, (path, text) in _named(outcomes, name).items():
        outcome = outcomes[path]
        outcome.name = wanted
        try:
            stored = await client.workflows.put(wanted, text, policy_text)
        except InvalidRequest as error:
            if error.reason == "INVALID_WORKFLOW":
                outcome.add((await client.workflows.validate(text, policy_text)).issues)
            # The policy that an earlier version left can refuse what validation accepts.
            if not any(issue["severity"] == "error" for issue in outcome.issues):
                outcome.refuse(error.message)
        else:
            outcome.valid, outcome.version = True, stored.workflow.version
            outcome.add(stored.issues)
    return _reply(list(outcomes.values()))


@workflows.command("list")
@remote
async def list_workflows(client: "Client") -> Reply:
    """List stored workflows."""
    found = [workflow async for workflow in client.workflows.list()]
    rows = ((each.name, each.version, each.create_time, each.description) for each in found)
    return Reply(found, table(("NAME", "VERSION", "STORED", "DESCRIPTION"), rows, "No workflows. Try `waypost put`."))


@workflows.command()
@remote
async def show(
    client: "Client",
    name: Name,
    version: Annotated[int, typer.Option(min=0, max=INT32_MAX, help="0 is the current one.")] = 0,
) -> Reply:
    """Print a stored definition."""
    workflow = await client.workflows.get(name, version)
    return Reply(workflow, indented(workflow.definition))


@workflows.command()
@remote
async def delete(client: "Client", name: Name) -> Reply:
    """Remove a workflow's name. Its executions go on."""
    await client.workflows.delete(name)
    return Reply({"deleted": name}, f"Deleted {name}.")


@workflows.command()
@remote
async def graph(
    client: "Client",
    workflow: Annotated[str, typer.Argument(help="A file, which needs no server, or a stored name.")] = "",
    execution: Annotated[str, typer.Option(help="Draw this execution's workflow, and mark where it stands.")] = "",
    policy: Policy = None,
) -> Reply:
    """Print a workflow as a Mermaid flowchart.

    Subpipelines are boxes, and a dotted arrow is a call.
    """
    from waypost.cli.mermaid import flowchart
    from waypost.definition.compiler import compile_workflow

    if bool(workflow) == bool(execution):
        raise CommandError("USAGE", "give either a workflow or --execution", ExitCode.USAGE)
    version, marked = 0, set()
    if execution:
        run = await client.get(execution)
        workflow, version = run.workflow, run.workflow_version
        marked = {(position.graph, position.node_id) for position in run.positions}
    if not execution and _is_file(workflow):
        report = compile_workflow(read_text(Path(workflow)), read_text(policy) if policy else "")
    else:
        stored = await client.workflows.get(workflow, version)
        report = compile_workflow(compact(stored.definition), compact(stored.policy) if stored.policy else "")
    if report.workflow is None:
        outcome = _Outcome(typer.format_filename(workflow))
        outcome.add(report.issues)
        raise CommandError("INVALID_WORKFLOW", "\n".join(outcome.lines()))
    chart = flowchart(report.workflow, marked)
    return Reply({"mermaid": chart}, chart)


@local
def schema() -> Reply:
    """Print the JSON Schema of the workflow format, for editors."""
    from waypost.definition.schema import workflow_schema

    document = workflow_schema()
    return Reply(document, indented(document))


def _is_file(argument: str) -> bool:
    return argument == "-" or argument.lower().endswith(".json") or Path(argument).is_file()


def _files(paths: Iterable[Path]) -> list[Path]:
    found = []
    for path in paths:
        if not path.is_dir():
            found.append(path)
        elif inside := sorted(path.glob("[!.]*.[jJ][sS][oO][nN]")):
            found += inside
        else:
            raise CommandError("UNREADABLE_FILE", f"the folder {path} holds no .json file")
    return list(dict.fromkeys(found))


def _read(path: Path, outcome: _Outcome) -> str | None:
    try:
        return read_text(path)
    except CommandError as error:
        outcome.refuse(error.message)
        return None


class _Slug(msgspec.Struct):
    slug: str = ""


def _named(outcomes: dict[Path, _Outcome], given: str) -> dict[str, tuple[Path, str]]:
    """The readable files by the name that each will have."""
    if given and len(outcomes) > 1:
        raise CommandError("USAGE", "--name takes one file", ExitCode.USAGE)
    named: dict[str, tuple[Path, str]] = {}
    for path, outcome in outcomes.items():
        if (text := _read(path, outcome)) is None:
            continue
        name = given
        with suppress(msgspec.DecodeError, RecursionError):  # The server says what is wrong with it.
            name = name or msgspec.json.decode(text, type=_Slug).slug
        if not name and str(path) == "-":
            raise CommandError("USAGE", "a workflow from standard input needs a slug or --name", ExitCode.USAGE)
        if (name := name or path.stem) in named:
            raise CommandError("NAME_CLASH", f"{named[name][0]} and {path} would both be {name}; nothing was stored")
        named[name] = path, text
    return named


def _reply(outcomes: list[_Outcome]) -> Reply:
    text = "\n".join(one_line(line) for outcome in outcomes for line in outcome.lines())
    return Reply(outcomes, text, ExitCode.OK if all(outcome.valid for outcome in outcomes) else ExitCode.REFUSED)
