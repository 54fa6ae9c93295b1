"""Workflow files: finding them, reporting on each, and the commands that need no server."""

from __future__ import annotations

import io
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import click
import msgspec

from waypost.cli.commands import local
from waypost.cli.inputs import PATH, read_json
from waypost.cli.output import CommandError, ExitCode, Reply, indented, one_line
from waypost.cli.wording import in_commands
from waypost.documents import Definition, DocumentError, Position, find_workflows, load_path, load_stream

if TYPE_CHECKING:  # The client imports gRPC, which `validate` has no need to wait for.
    from waypost.client import models
    from waypost.definition.report import Report
    from waypost.engine.graph import Workflow
    from waypost.materialize.stored import Sources

_Value = TypeVar("_Value")

paths_argument = click.argument(
    "paths", nargs=-1, required=True, type=PATH, help="YAML or JSON files, workflow folders, or folders of these."
)
strict_option = click.option("--strict", is_flag=True, help="Fail on warnings too.")
policy_option = click.option("--policy", type=PATH, help="A JSON file that narrows what the workflow may do.")


class Issue(msgspec.Struct):
    severity: str
    node_id: str
    field: str
    message: str
    file: str
    line: int
    column: int

    @property
    def position(self) -> Position:
        return Position(self.file, self.line, self.column)

    def __str__(self) -> str:
        return ": ".join(filter(None, (self.node_id and f"node {self.node_id}", self.field, self.message)))


class Checked(NamedTuple):
    definition: Definition
    sources: Sources | None
    report: Report


class PolicyFile:
    """What --policy names, if anything."""

    def __init__(self, path: Path | None) -> None:
        self._file = click.format_filename(path or "")
        self.text = read_json(path) if path else ""

    def relocate(self, issue: Issue) -> Issue:
        """An issue of the policy points into the policy's file. Its message begins with the key's path, if any."""
        is_stray_key = issue.message.startswith("unknown key 'policy'")
        if not self.text or issue.node_id or issue.field != "policy" or is_stray_key:
            return issue
        field, _, message = issue.message.partition(": ")
        try:
            policy = load_stream(self._file, io.BytesIO(self.text.encode()))
            position = policy.locate("", "", issue.message) if " " in field else policy.locate("", field, message)
        except DocumentError as error:
            position = error.position
        return msgspec.structs.replace(issue, **position._asdict())


class Outcome(msgspec.Struct):
    """What became of one workflow."""

    file: str
    valid: bool = False
    issues: list[Issue] = []
    name: str | None = None
    version: int | None = None

    def add(self, issues: Iterable[models.Issue], policy: PolicyFile) -> None:
        """Takes the issues that the client gives."""
        for it in issues:
            issue = Issue(it.severity, it.node_id, it.field, in_commands(it), it.file, it.line, it.column)
            self.issues.append(policy.relocate(issue))

    def take(self, checked: Checked, policy: PolicyFile) -> None:
        """Takes what compiling it here has found."""
        definition, _, compiled = checked
        self.valid = compiled.valid
        for it in compiled.issues:
            position = definition.locate(it.node_id, it.field, it.message)
            self.issues.append(policy.relocate(Issue(it.severity, it.node_id, it.field, it.message, *position)))
        self.issues += (Issue("warning", "", "", text, *position) for position, text in definition.warnings.items())

    def refuse(self, position: Position, message: str) -> None:
        self.issues.append(Issue("error", "", "", message, *position))

    def lines(self) -> Iterator[str]:
        yield from (f"{issue.position}: {issue.severity}: {issue}" for issue in self.issues)
        stored = f"stored as {self.name}, version {self.version}"
        yield f"{self.file}: {'invalid' if not self.valid else stored if self.version else 'valid'}"


@click.command()
@paths_argument
@policy_option
@strict_option
@click.option("--stage", "stages", multiple=True, help="A stage that your workers serve. Any other is then an error.")
@local
def validate(paths: Sequence[Path], policy: Path | None, strict: bool, stages: Sequence[str]) -> Reply:
    """Check workflows, with no server.

    It reports every issue with its file, line and column, and checks the calls among the workflows. Without --stage, a
    stage that is not built in is only a warning here, since the server knows which are registered.
    """
    limits = PolicyFile(policy)
    outcomes = find_files(paths)
    checked = {path: it for path, outcome in outcomes.items() if (it := _check(path, limits, outcome, stages))}
    if len(outcomes) > 1:
        _check_calls(list(checked.values()), all_read=len(checked) == len(outcomes))
    for path, it in checked.items():
        outcomes[path].take(it, limits)
        outcomes[path].valid &= not (strict and outcomes[path].issues)
    return report(list(outcomes.values()))


@click.command()
@local
def schema() -> Reply:
    """Print the JSON Schema of the workflow format, for editors."""
    from waypost.definition.schema import workflow_schema

    document = workflow_schema()
    return Reply(document, indented(document))


def find_files(paths: Iterable[Path]) -> dict[Path, Outcome]:
    found = []
    for path in paths:
        if not (inside := find_workflows(path)):
            raise CommandError("UNREADABLE_FILE", f"the folder {path} holds no workflow.yaml, and no other workflow")
        found += inside
    return {path: Outcome(click.format_filename(path)) for path in found}


def read_definition(path: Path, outcome: Outcome) -> Definition | None:
    """None if it cannot be read, and then the outcome has the cause."""
    try:
        if str(path) == "-":
            return load_stream("-", sys.stdin.buffer if sys.stdin else io.BytesIO())
        return load_path(path)
    except DocumentError as error:
        outcome.refuse(error.position, error.message)
        return None


def compile_file(path: Path, policy: PolicyFile, outcome: Outcome) -> tuple[Workflow, Checked] | None:
    """None if it is invalid. Its issues are left in the outcome."""
    if (checked := _check(path, policy, outcome)) is None:
        return None
    outcome.take(checked, policy)
    return (checked.report.workflow, checked) if checked.report.workflow else None


def _check(path: Path, policy: PolicyFile, outcome: Outcome, stages: Sequence[str] = ()) -> Checked | None:
    from waypost.cli.sources import local_sources, local_stages
    from waypost.definition.compiler import compile_workflow

    if (definition := read_definition(path, outcome)) is None:
        return None
    try:
        sources = local_sources(definition.value, definition.files, outcome.file) if definition.files else None
    except DocumentError as error:
        outcome.refuse(error.position, error.message)
        return None
    compiled = compile_workflow(definition.text, policy.text, local_stages(stages) or None, sources=sources)
    return Checked(definition, sources, compiled)


def _check_calls(checked: Sequence[Checked], all_read: bool) -> None:
    """Check the workflows against each other. Only a server has the version that a call pins."""
    from waypost.definition.calls import Mismatch, calls_in
    from waypost.nodes.subgraph import pinned

    callees = by_graph_id([(definition.name, definition, compiled) for definition, _, compiled in checked])
    for definition, _, compiled in checked:
        for graph_id, calls in calls_in(definition.value).items():
            if graph_id in callees and (interface := callees[graph_id].interface):
                compiled.warn_of_calls(interface.mismatches(calls))
            elif graph_id not in callees and all_read and not pinned(graph_id):
                problem = f"none of these workflows is {graph_id!r}, so it must be stored"
                compiled.warn_of_calls((call, Mismatch("graphId", problem, graph_id, callees)) for call in calls)


def by_graph_id(workflows: Sequence[tuple[str, Definition, _Value]]) -> dict[str, _Value]:
    """Each value under the name and the document id of its workflow. A name comes before an id."""
    ids = ((it.value.get("id") if isinstance(it.value, dict) else None, value) for _, it, value in workflows)
    return {id: value for id, value in ids if isinstance(id, str)} | {name: value for name, _, value in workflows}


def report(outcomes: list[Outcome]) -> Reply:
    text = "\n".join(one_line(line) for outcome in outcomes for line in outcome.lines())
    return Reply(outcomes, text, ExitCode.OK if all(outcome.valid for outcome in outcomes) else ExitCode.REFUSED)
