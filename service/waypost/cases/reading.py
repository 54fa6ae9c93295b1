"""Reads a case's file, and finds the mistakes that show without its workflow."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TypeAlias, TypeVar

from msgspec import UNSET

from waypost.cases.format import (
    ACTIONS,
    ACTIONS_AT_A_NODE,
    ANY_NODES,
    CHECKS,
    GOES_WITH,
    CaseFields,
    Expectations,
    Part,
    Step,
)
from waypost.definition import shapes
from waypost.documents import DocumentError, Folder, Position
from waypost.documents.document import Step as Key
from waypost.documents.document import members
from waypost.documents.fields import FieldFinder
from waypost.documents.files import decode, label
from waypost.documents.references import parse_document
from waypost.languages.faults import SourceError, shorten, suggest
from waypost.languages.values import MIB, Json, encode
from waypost.nodes.timeouts import seconds_in
from waypost.stages.registered import check_charges

Where: TypeAlias = tuple[Key, ...]
"""The path to a part of a case."""
_Part = TypeVar("_Part", bound=Part)
_NO_EXPECTATION = "the case expects nothing; give `expect` at least a `status`, a `path` or a `result`"


class Mistakes(Exception):
    """A case is wrong in itself, so it tells nothing about its workflow."""

    def __init__(self, *errors: DocumentError) -> None:
        self.errors = errors


class Case:
    def __init__(self, path: Path) -> None:
        """Raises Mistakes."""
        self.path, file = path, label(path)
        try:
            text = decode(file, Folder(path.parent).read(path.name))
            self._document = parse_document(file, text, as_yaml=path.suffix.lower() != ".json")
        except OSError as error:
            raise Mistakes(DocumentError(Position(file), f"cannot read it: {error.strerror}")) from None
        except DocumentError as error:
            raise Mistakes(error) from None
        self._mistakes: list[DocumentError] = []
        raw = self._document.value
        fields = self._convert(CaseFields, raw, ())
        written = members(raw)
        steps = [
            self._convert(Step, step, ("steps", number))
            for number, step in enumerate(written["steps"] if isinstance(written.get("steps"), list) else ())
        ]
        expect = self._convert(Expectations, written["expect"], ("expect",)) if written.get("expect") else None
        if fields and not fields.expect:
            self.refuse(("expect",), _NO_EXPECTATION)
        for number, step in enumerate(steps):
            for key, problem in _step_problems(step) if step else ():
                self.refuse(("steps", number, key), problem)
        for where, problem in _expectation_problems(expect) if expect else ():
            self.refuse(("expect", *where), problem)
        if fields and (problem := _too_large(fields.input)):
            self.refuse(("input",), problem)
        self.raise_mistakes()
        assert fields and expect
        self.fields, self.steps, self.expect = fields, [step for step in steps if step], expect

    def position(self, where: Sequence[Key]) -> Position:
        """Of that part, or of the nearest one around it that is written."""
        value, path = self._document.value, []
        for key in where:
            if key not in (inner := members(value)):
                break
            path.append(key)
            value = inner[key]
        return self._document.position(path)

    def refuse(self, where: Sequence[Key], message: str) -> None:
        self._mistakes.append(DocumentError(self.position(where), message))

    def raise_mistakes(self) -> None:
        if self._mistakes:
            raise Mistakes(*sorted(self._mistakes, key=lambda it: it.position))

    def _convert(self, shape: type[_Part], raw: Json, where: Where) -> _Part | None:
        keys, before = shape.__struct_fields__, len(self._mistakes)
        if not isinstance(raw, dict):
            self.refuse(where, f"expected an object, with keys such as {', '.join(keys[:3])}")
            return None
        for key in [key for key in raw if key not in keys][:20]:
            hint = suggest(key, keys) or f"; the keys are {', '.join(keys)}"
            self.refuse((*where, key), f"unknown key {shorten(key)!r}{hint}")
        known = shapes.without_unknown_keys(shape, raw)
        part = shapes.read(shape, known, partial(self._complain, where, known))
        return part if len(self._mistakes) == before else None

    def _complain(self, where: Where, raw: dict[str, Json], field: str, message: str) -> None:
        self.refuse((*where, *FieldFinder(raw).find("", field, message)), f"{shorten(field, 200)}: {message}")


def _step_problems(step: Step) -> Iterator[tuple[str, str]]:
    actions = step.given(*ACTIONS)
    if len(actions) > 1:
        yield actions[1], f"a step does one thing, and this has both `{actions[0]}` and `{actions[1]}`"
    if not step.at:
        if needy := step.given(*ACTIONS_AT_A_NODE, *CHECKS, "branch"):
            yield needy[0], f"`{needy[0]}` needs `at`, which names the node"
        elif not actions:
            yield "", "a step needs `at`, `signal`, `wait`, `cancel` or `resume`"
    elif step.resume:
        yield "at", "`resume` takes no `at`, since nothing is open in a run that has failed"
    for key in step.given(*GOES_WITH):
        if not step.given(*GOES_WITH[key]):
            yield key, f"`{key}` goes with {' or '.join(f'`{it}`' for it in GOES_WITH[key])}"
    for key in ("timeout", "cancel", "resume"):
        if getattr(step, key) is False:
            yield key, f"`{key}` is `true`, or is left out"
    if isinstance(step.wait, str) and not seconds_in(step.wait):
        yield "wait", f"{shorten(step.wait)!r} is no duration: give seconds, or a text such as 90s, 15m, 2h or 7d"
    for key in step.given("answer", "payload"):
        if problem := _too_large(getattr(step, key)):
            yield key, problem
    try:
        check_charges(step.charges or {})
    except SourceError as error:
        yield "charges", str(error)


def _expectation_problems(expect: Expectations) -> Iterator[tuple[Where, str]]:
    for key, status in (("error", "failed"), ("open", "waiting")):
        if expect.final_status == status and getattr(expect, key) is UNSET:
            yield ("status",), f"the status `{status}` needs `{key}`, or the case would pass for the wrong reason"
        elif expect.final_status != status and getattr(expect, key) is not UNSET:
            yield (key,), f"`{key}` goes only with the status `{status}`"
    for where, path in paths_of(expect):
        if set(path) == {ANY_NODES}:
            yield where, "every run takes this path; name a node"


def paths_of(expect: Expectations) -> list[tuple[Where, list[str]]]:
    paths: list[tuple[Where, list[str]]] = [(("path",), expect.path)] if expect.path else []
    return paths + [(("branches", branch), path) for branch, path in (expect.branches or {}).items()]


def _too_large(value: Json) -> str:
    return f"it has {size} bytes as JSON, and a call may bring 1 MiB" if (size := len(encode(value))) > MIB else ""
