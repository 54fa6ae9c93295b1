"""An execution that lives in memory: a clock that skips, and dicts in place of the database."""

import math
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from waypost.engine import environment, storage
from waypost.engine.environment import Environment, KeptSignal, MissingInput, Question
from waypost.engine.graph import Workflow
from waypost.engine.interpreter import Interpreter
from waypost.engine.notebook import Notebook
from waypost.engine.policy import DEFAULT_CEILING
from waypost.engine.state import State
from waypost.engine.transition import Transition
from waypost.engine.waits import Task
from waypost.languages.faults import Fault
from waypost.languages.values import Json
from waypost.materialize.stored import Manifest

ID = "00000000-0000-0000-0000-000000000007"
_MOMENT = 1e-4
_Outcome = TypeVar("_Outcome")


class LocalExecution:
    """It does for the engine what the runtime does: applies a command, answers the questions, and commits."""

    slice_end = math.inf
    """The time at which a slice of work is committed, and the next begins."""

    def __init__(self, workflow: Workflow, callees: Mapping[str, Workflow], user: str, now: float) -> None:
        self.state = State(ID, user, workflow, DEFAULT_CEILING)
        self.callees, self.now = callees, now
        self.due: float | None = None
        """When it can next move by itself."""
        self.notebook = Notebook(0, [])
        self.tasks: dict[str, Task] = {}
        """The open ones, by their ids."""
        self.signals: set[KeptSignal] = set()
        self.uploads: dict[str, dict[str, Json]] = {}
        """For a step or a task, the references to its attachments."""
        self.file_sets: dict[str, Manifest] = {}

    def do(self, command: Callable[[Transition], _Outcome]) -> _Outcome:
        """Apply a command, and run until nothing is ready."""
        transition = self.begin()
        outcome = self._supplied(transition, command)
        while self._supplied(transition, self.advance):
            self.commit(transition)
            transition = self.begin()
        self.commit(transition)
        return outcome

    def skip(self) -> None:
        """Move the clock to the due time. A budget of seconds is spent only just after it."""
        assert self.due is not None
        self.now = max(self.due, self.now + _MOMENT)
        self.do(lambda _: None)

    def pass_time(self, seconds: float) -> None:
        """Whatever falls due meanwhile happens at its own time, so a timer that it sets may pass as well."""
        end = self.now + seconds
        while self.due is not None and self.due <= end:
            self.skip()
        self.now = max(self.now, end)

    def begin(self) -> Transition:
        return Transition.of(self.state, Environment(lambda: self.now, 1))

    def advance(self, transition: Transition) -> bool:
        return Interpreter(transition).advance(self.slice_end)

    def commit(self, transition: Transition) -> storage.Changes:
        self.due = Interpreter(transition).settle()
        changes = storage.save(transition)
        self.signals.update(filter(None, [changes.kept_signal]))
        self.signals.difference_update(changes.taken_signals)
        self.tasks |= {id: task for id, task in transition.tasks.items() if id in self.state.waits}
        for id in changes.closed_waits:
            self.tasks.pop(id, None)
        return changes

    def find(self, question: Question[Any]) -> object:
        match question:
            case environment.Notes():
                return self.notebook
            case environment.Callee(name):
                return self.callees.get(name) or Fault("SubgraphError", f"there is no workflow '{name}'")
            case environment.Served():
                return True
            case environment.Uploaded(wait_id):
                return self.uploads.get(wait_id, {})
            case environment.Manifests():
                return self.file_sets
            case environment.Container():
                return self.state.head.project_root
            case environment.OldestSignal(name, after):
                return min((it for it in self.signals if it.name == name and it.sequence > after), default=None)
        raise NotImplementedError(question)

    def _supplied(self, transition: Transition, action: Callable[[Transition], _Outcome]) -> _Outcome:
        while True:
            try:
                return action(transition)
            except MissingInput as missing:
                transition.environment.answers[missing.question] = self.find(missing.question)
