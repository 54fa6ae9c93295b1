"""What the engine needs from outside. It asks a question; the runtime finds the answer, and calls again."""

from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

from msgspec import Struct

from waypost.engine.graph import Workflow
from waypost.engine.notebook import Notebook
from waypost.languages.faults import Fault
from waypost.languages.values import Json
from waypost.materialize.stored import Manifest

_Answer = TypeVar("_Answer")


class Question(Struct, Generic[_Answer], frozen=True):
    pass


class Notes(Question[Notebook], frozen=True):
    """The user's notes. What is saved to them commits with the step, and only if nobody else saved meanwhile."""


class Callee(Question[Workflow], frozen=True):
    """The user's workflow with this name, or else with this document id."""

    name: str


class Served(Question[bool], frozen=True):
    """Whether a materialize step's files have gone out on either route."""

    step_id: str


class Uploaded(Question[dict[str, Json]], frozen=True):
    """A reference to each attachment that has been uploaded for an open step or task, by its name."""

    wait_id: str


class Manifests(Question[dict[str, Manifest]], frozen=True):
    """Those of these file sets that the execution holds."""

    set_ids: tuple[str, ...]
    accepted: tuple[str, ...]
    """The sets that it comes to hold with the present commit."""


class Container(Question[str], frozen=True):
    """Decide the image of the execution's project, and start its container. The answer is the project's root."""

    image: str


class KeptSignal(NamedTuple):
    sequence: int
    """Of the event that received it."""
    name: str
    body: bytes
    received_at: float


class OldestSignal(Question[KeptSignal | None], frozen=True):
    """The first kept signal with this name after that sequence. A stale copy of the execution may find none."""

    name: str
    after: int


class MissingInput(Exception):
    def __init__(self, question: Question[Any]) -> None:
        self.question = question


class Environment(Struct):
    """The outside, for the time of one commit."""

    clock: Callable[[], float]
    nonce: int
    """Random: it tells this commit from any other at the same place in the journal."""
    actor: str = ""
    """The name of the key that made the call; empty for work that nobody called for."""
    grant_fault: str = ""
    """Why a grant could not be stored, on the attempt that follows such a failure."""
    answers: dict[Question[Any], Any] = {}

    def ask(self, question: Question[_Answer]) -> _Answer:
        if question not in self.answers:
            raise MissingInput(question)
        answer: _Answer | Fault = self.answers[question]
        if isinstance(answer, Fault):
            raise Fault(answer.name, answer.message)
        return answer
