"""Finds the cases that a path stands for, and compiles their workflow with those that it calls."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import count
from pathlib import Path

from waypost.cases.reading import Case, Mistakes
from waypost.cases.results import CaseResult, SuiteResult, problems_of, run_cases
from waypost.cases.subject import LocalWorkflow, Subject
from waypost.cli.definitions import Outcome, PolicyFile, compile_file, find_files
from waypost.cli.sources import local_stages
from waypost.definition.compiler import load_workflow
from waypost.documents import Definition, DocumentError, Folder, folder_name, is_yaml, load_path, main_file
from waypost.documents.document import members
from waypost.documents.files import MAIN_FILES, is_workflow, label
from waypost.languages.faults import shorten, suggest
from waypost.nodes.subgraph import pinned

TESTS = "tests"
_CASE_KEY = re.compile(rb"""\bexpect["']?\s*:|\bsteps["']?\s*:\s*[-\[]\s*\{?\s*["']?at["']?\s*:""")


def find_suites(paths: Sequence[Path]) -> dict[Path, list[Path]]:
    """Each workflow with its cases."""
    suites: dict[Path, dict[Path, None]] = {}
    for path in paths:
        if owner := _workflow_of(path):
            within = Path(os.path.abspath(path))
            cases = [it for it in _cases_of(owner) if Path(os.path.abspath(it)).is_relative_to(within)]
            suites.setdefault(owner, {}).update(dict.fromkeys(cases if os.path.isdir(path) else [path]))
            continue
        for found in find_files([path]):
            workflow = found.parent if found.name in MAIN_FILES else found
            for it in (workflow, *_tested_beside(workflow)):
                suites.setdefault(it, {}).update(dict.fromkeys(_cases_of(it)))
    return {workflow: list(cases) for workflow, cases in suites.items()}


def cases_folder(workflow: Path) -> Path:
    return workflow / TESTS if os.path.isdir(workflow) else workflow.parent / TESTS / workflow.stem


def _cases_of(workflow: Path) -> list[Path]:
    """A folder below `tests` may also hold files to attach, and workflows that stand in for others."""
    folder = cases_folder(workflow)
    files = (it for it in sorted(folder.rglob("[!.]*")) if is_yaml(it.name) or it.suffix.lower() == ".json")
    return [
        it for it in files if it.parent == folder or (_looks_like_a_case(it) and _workflow_of(it) == _normal(workflow))
    ]


def _looks_like_a_case(path: Path) -> bool:
    try:
        return bool(_CASE_KEY.search(Folder(path.parent).read(path.name)))
    except OSError:
        return False


def _workflow_of(path: Path) -> Path | None:
    """If the path is a case or a folder of cases, the workflow that they belong to."""
    folder, below = path if os.path.isdir(path) else path.parent, ""
    while (name := folder_name(folder)) and not main_file(folder):
        folder = _parent(folder)
        if name == TESTS:
            own_file = next((it for it in _tested_beside(folder) if it.stem == below), None)
            if owner := own_file or (folder if main_file(folder) else None):
                return owner
        below = name
    return None


def _tested_beside(folder: Path) -> list[Path]:
    """The workflows in files of their own that a folder holds, if they have cases."""
    inside = _workflows_in(folder) if os.path.isdir(folder) else []
    return [it for it in inside if not os.path.isdir(it) and os.path.isdir(cases_folder(it))]


def _workflows_in(folder: Path) -> list[Path]:
    return [it for it in sorted(folder.glob("[!.]*")) if it.name not in MAIN_FILES and is_workflow(it)]


def _parent(path: Path) -> Path:
    return _normal(path / os.pardir)


def _normal(path: Path) -> Path:
    return Path(os.path.normpath(path))


class LocalWorkflows:
    """It stands in for the server's store. A call finds one of the `given` workflows, or else a neighbour."""

    def __init__(self, given: Sequence[Path], policy: PolicyFile) -> None:
        self._given, self._policy, self._version_ids = given, policy, count(1)
        self._definition, self._load, self._callee = cache(load_path), cache(self._compile), cache(self._find)
        self._subject = cache(self._with_callees)

    def test(self, path: Path, cases: Sequence[Path]) -> SuiteResult:
        try:
            self._load(path)
        except Mistakes as mistakes:
            return SuiteResult(label(path), [CaseResult(label(path), "error", problems_of(mistakes))])
        return run_cases(label(path), cases, lambda case: self._subject_for(path, case))

    def _subject_for(self, path: Path, case: Case | None) -> Subject:
        if case is None:
            return Subject(self._load(path), {})
        replaced = {name: _normal(case.path.parent / it) for name, it in case.fields.workflows.items()}
        for name, stand_in in replaced.items():
            if not os.path.exists(stand_in):
                case.refuse(("workflows", name), f"there is nothing at {label(stand_in)!r}")
        case.raise_mistakes()
        subject = self._subject(path, tuple(replaced.items()))
        for name in replaced.keys() - subject.callees.keys():
            case.refuse(("workflows", name), f"no node calls {shorten(name)!r}{suggest(name, subject.callees)}")
        case.raise_mistakes()
        return subject

    def _with_callees(self, path: Path, replacements: tuple[tuple[str, Path], ...]) -> Subject:
        callees: dict[str, LocalWorkflow] = {}
        pending, replaced = [path], dict(replacements)
        for caller in pending:
            for name in sorted(self._load(caller).workflow.called - callees.keys()):
                if found := replaced.get(name) or self._callee(caller, name):
                    callees[name] = self._load(found)
                    pending.append(found)
        return Subject(self._load(path), callees)

    def _find(self, caller: Path, name: str) -> Path | None:
        """As on a server, a name comes before a document's id. A pin is ignored, since a folder has one version."""
        nearby = [*(_workflows_in(caller) if os.path.isdir(caller) else ()), *_workflows_in(above := _parent(caller))]
        candidates = [*self._given, *nearby, *([above] if main_file(above) else ())]
        by_id = None
        # Those whose path has the name are read first, which mostly spares reading the rest.
        for path, definition in self._readable(sorted(candidates, key=lambda it: it.stem != name), name):
            if definition.name == name:
                return path
            by_id = by_id or (path if members(definition.value).get("id") == name else None)
        return by_id or (self._find(caller, pin[0]) if (pin := pinned(name)) else None)

    def _readable(self, paths: Sequence[Path], name: str) -> Iterator[tuple[Path, Definition]]:
        for path in paths:
            if path.stem == name:
                self._load(path)  # If it is the callee and is broken, that is what the author needs to hear.
            with suppress(DocumentError):
                yield path, self._definition(path)

    def _compile(self, path: Path) -> LocalWorkflow:
        if not (compiled := compile_file(path, self._policy, outcome := Outcome(label(path)))):
            raise Mistakes(*(DocumentError(it.position, str(it)) for it in outcome.issues if it.severity == "error"))
        valid, (definition, sources, _) = compiled
        workflow = load_workflow(definition.text, self._policy.text, local_stages(valid.stages), sources)
        return LocalWorkflow(workflow.stored_as(definition.name, 1, next(self._version_ids)), definition.files)
