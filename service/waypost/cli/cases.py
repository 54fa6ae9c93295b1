"""`waypost test`: runs the cases of workflows, with no server."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from waypost.cli.commands import local
from waypost.cli.definitions import PolicyFile, policy_option
from waypost.cli.inputs import PATH
from waypost.cli.output import CommandError, ExitCode, Reply, counted, one_line

if TYPE_CHECKING:  # `waypost --help` has no need to wait for the engine.
    from waypost.cases.results import SuiteResult

_MOST_LISTED = 40


@click.command()
@click.argument("paths", nargs=-1, type=PATH, help="Workflows, folders of them, or cases. By default this folder.")
@policy_option
@click.option("--junit", type=PATH, help="Also write the results to this file, as JUnit XML.")
@click.option("--require-coverage", is_flag=True, help="Fail if there is a node or an edge that no case took.")
@local
def test(paths: Sequence[Path], policy: Path | None, junit: Path | None, require_coverage: bool) -> Reply:
    """Run workflows' test cases, with no server.

    A case is a YAML or JSON file in a workflow's `tests` folder. It gives the answers, and says what to expect.
    """
    from waypost.cases.results import junit_xml
    from waypost.cli.suites import LocalWorkflows, cases_folder, find_suites

    found = find_suites(paths or [Path()])
    workflows = LocalWorkflows(list(found), PolicyFile(policy))
    suites = [workflows.test(path, cases) for path, cases in found.items()]
    if not (outcomes := [case.outcome for suite in suites for case in suite.cases]):
        advice = "write one there, or make one of a real run with `waypost history ID --as-test`"
        raise CommandError("NO_CASES", f"{cases_folder(next(iter(found)))} holds no .yaml or .json file; {advice}")
    if junit:
        try:
            junit.parent.mkdir(parents=True, exist_ok=True)
            junit.write_bytes(junit_xml(suites))
        except OSError as error:
            raise CommandError("UNWRITABLE_FILE", f"cannot write {junit}: {error.strerror}") from None
    lines = [line for suite in suites for line in _failures(suite)]
    lines += [line for suite in suites for line in _summary(suite)]
    has_gaps = any(it.coverage and (it.coverage.missed_nodes or it.coverage.missed_edges) for it in suites)
    if require_coverage and has_gaps:
        lines.append("--require-coverage asks for a case that takes each of these.")
    is_good = set(outcomes) == {"passed"} and not (require_coverage and has_gaps)
    return Reply(suites, "\n".join(map(one_line, lines)), ExitCode.OK if is_good else ExitCode.REFUSED)


def _failures(suite: SuiteResult) -> Iterator[str]:
    for case in suite.cases:
        if case.outcome != "passed":
            yield from (f"{case.outcome.upper()} {case.file}", *(f"  {line}" for line in case.lines()), "")


def _summary(suite: SuiteResult) -> Iterator[str]:
    if not (covered := suite.coverage):
        yield f"{suite.workflow}: invalid, so no case ran"
        return
    if not suite.cases:
        yield f"{suite.workflow}: no cases"
        return
    passed, failed, errors = (sum(case.outcome == it for case in suite.cases) for it in ("passed", "failed", "error"))
    counts = [f"{passed} passed", failed and f"{failed} failed", errors and counted(errors, "error")]
    nodes, edges = covered.nodes - len(covered.missed_nodes), covered.edges - len(covered.missed_edges)
    took = f"{nodes} of {counted(covered.nodes, 'node')} and {edges} of {counted(covered.edges, 'edge')} taken"
    yield f"{suite.workflow}: {', '.join(str(it) for it in counts if it)}; {took}"
    missed = [f"{it.source} -> {it.target} ({', '.join(it.labels)})" for it in covered.missed_edges]
    for noun, names in (("Nodes", covered.missed_nodes), ("Edges", missed)):
        if names and (passed or failed):
            more = f", and {len(names) - _MOST_LISTED} more that --json lists" if len(names) > _MOST_LISTED else ""
            yield f"  {noun} that no case took: {', '.join(names[:_MOST_LISTED])}{more}"
