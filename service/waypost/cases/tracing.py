"""Records where an execution goes. It listens to the debugger, which the engine tells of every node."""

from typing import NamedTuple

from waypost.cases.execution import LocalExecution
from waypost.cases.subject import Subject
from waypost.engine import debugger, storage
from waypost.engine.environment import Environment
from waypost.engine.frames import ROOT, Frame
from waypost.engine.graph import Node
from waypost.engine.policy import MAX_SECONDS
from waypost.engine.transition import Transition
from waypost.languages.faults import shorten
from waypost.languages.values import Json

MAX_NODES = 100_000
_BEGINNING = 1_767_225_600.0  # 2026-01-01, so that every run of a case is the same.


class Visit(NamedTuple):
    node: str
    branch: str
    variables: dict[str, Json]
    """As they were on arrival, less those that are very large."""


class Halted(Exception):
    """The run cannot go on in a test. No node may catch this."""


class TracedExecution(LocalExecution):
    def __init__(self, subject: Subject) -> None:
        super().__init__(subject.workflow, subject.callees, "test", _BEGINNING)
        self.names = subject.names
        self.visits: list[Visit] = []
        self.moves: set[tuple[str, str]] = set()
        """Each node that it left, with the id of the node that it went to."""
        self.notifications: list[str] = []
        self._attempts = 0
        self._last: Frame | None = None

    @property
    def main_frame(self) -> Frame | None:
        """It has the root session's variables: now, or at the end."""
        return self.state.main_frame() if ROOT in self.state.frames and not self.state.head.closing else self._last

    def begin(self) -> Transition:
        if self.now > _BEGINNING + 10 * MAX_SECONDS:  # Much later, a deadline would be no date.
            raise Halted("the run has passed a test's limit of 1,000 years; is it in a loop that never ends?")
        transition = _TracedTransition.of(self.state, Environment(lambda: self.now, 1))
        transition.execution = self
        return transition

    def advance(self, transition: Transition) -> bool:
        debugger.attach(self.state)  # A cancel detaches it.
        return super().advance(transition)

    def commit(self, transition: Transition) -> storage.Changes:
        self.notifications += [message for _, _, message in transition.notifications]
        return super().commit(transition)

    def entered(self, frame: Frame, variables: dict[str, Json]) -> None:
        node, origin = frame.node, frame.place.origin
        self.visits.append(Visit(self.names[node], origin.branch, variables))
        if not (origin.branch or origin.depth or self.state.head.closing):
            self._last = frame
        if frame.parent and not frame.begins_session:
            parent = self.state.frames[frame.parent].node
            if node.id in ([parent.inner[frame.place.handler]] if parent.shares_variables else parent.inner):
                self.moved(parent, node.id)
        if node.called_workflow and node.called_workflow not in self.callees:
            problem = f"'{node.id}' calls {shorten(node.called_workflow)!r}, and no such workflow lies beside this one"
            raise Halted(f"{problem}; give its path under `workflows`")
        self.attempted()

    def moved(self, source: Node, target: str) -> None:
        self.moves.add((self.names[source], target))

    def attempted(self) -> None:
        self._attempts += 1
        if self._attempts > MAX_NODES:
            raise Halted(f"the run has passed a test's limit of {MAX_NODES:,} nodes; is it in a loop that never ends?")


class _TracedTransition(Transition):
    execution: TracedExecution | None = None

    def emit(self, type: str, frame: Frame, payload: Json = None) -> None:
        assert self.execution
        if type == "node_enter":
            self.execution.entered(frame, payload["vars"])
        elif type == "node_retry":
            self.execution.attempted()
        if type not in debugger.NOTICES:
            super().emit(type, frame, payload or {})

    def move(self, frame: Frame, target: str | None, is_exit: bool = True) -> None:
        # A new child is moved to its first node before it joins the tree.
        if self.execution and target and is_exit and frame.id in self.state.frames:
            self.execution.moved(frame.node, target)
        super().move(frame, target, is_exit)
