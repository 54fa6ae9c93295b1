"""The changes to one execution that make up one commit, and the ways to make them that all the engine shares."""

from collections.abc import Collection
from typing import Self

from msgspec import Raw, Struct

from waypost.engine.environment import Environment, KeptSignal
from waypost.engine.events import EventLog, Origin
from waypost.engine.frames import ENTER, LEAVE, Frame
from waypost.engine.graph import Checks, RenderedStep, Workflow
from waypost.engine.progress import Failure
from waypost.engine.recording import Recorder
from waypost.engine.records import Beginning, Entry, Rewinding
from waypost.engine.state import State, Status
from waypost.engine.waits import Fence, Outcome, Task, Wait
from waypost.languages.faults import Fault, shorten
from waypost.languages.values import MAX_VALUE_BYTES, Json, encode

MAX_WARNINGS = 20
ROOM_TO_SPARE = 4 * MAX_VALUE_BYTES
"""The limit for a write that must succeed even in a full frame, such as that of the error that the frame is full."""
_NOTHING: dict[str, Json] = {}


class Transition(Struct):
    """Make one with `of`."""

    state: State
    environment: Environment
    first_workflow: Workflow
    events: EventLog
    recorder: Recorder
    budget_start: float
    """When the execution would have begun, had it never waited for an agent or a person."""
    _visits_before: int
    _meters_before: dict[str, int | float]
    _stop_before: Status | Failure | None
    digests: dict[str, bytes] = {}
    """For a step or a task, a digest of the call that answers it."""
    closed: list[tuple[Wait, str, Entry]] = []
    """The steps and tasks that it closed, each with its branch."""
    beginning: Beginning | None = None
    rewinding: Rewinding | None = None
    tasks: dict[str, Task] = {}
    queued_steps: list[str] = []
    fences: list[Fence] = []
    new_files: list[str] = []
    """The file sets that the execution comes to hold."""
    kept_signal: KeptSignal | None = None
    taken_signals: list[KeptSignal] = []
    notifications: list[tuple[str, str, str]] = []
    """Branch, node id and message."""
    rendered: dict[str, RenderedStep] = {}
    """The text of the first steps that it opened, which the reply need not render again."""

    @classmethod
    def of(cls, state: State, environment: Environment) -> Self:
        head = state.head
        return cls(
            state,
            environment,
            state.workflow,
            EventLog(state.sequence),
            Recorder(state),
            (head.working_since or environment.clock()) - head.worked,
            head.node_visits,
            head.meters.copy(),
            head.outcome or head.failure,
        )

    @property
    def node_visits(self) -> int:
        """How many nodes it has entered."""
        return self.state.head.node_visits - self._visits_before

    @property
    def has_changes(self) -> bool:
        state = self.state
        return bool(state.changed or state.removed or self.events.sequence != state.sequence)

    @property
    def stops(self) -> bool:
        """Whether it ends the execution or makes it fail. A change to one that has stopped already does neither."""
        stop = self.state.head.outcome or self.state.head.failure
        return stop is not None and stop is not self._stop_before

    def spent(self) -> dict[str, float]:
        """What it has added to each meter, the peaks of gauges included."""
        before, now = self._meters_before, self.state.head.meters
        return {} if now == before else {name: it - before.get(name, 0) for name, it in now.items()}

    def emit(self, type: str, frame: Frame, payload: Json = _NOTHING) -> None:
        self.events.pending.append((type, frame.place.origin, frame.node.id, payload))

    def emit_for_session(self, type: str, frame: Frame, payload: dict[str, Json] = _NOTHING) -> None:
        self.events.pending.append((type, frame.place.origin, "", payload))

    def emit_for_root(self, type: str, payload: dict[str, Json] = _NOTHING) -> None:
        self.events.pending.append((type, Origin(), "", payload))

    def warn(self, frame: Frame, message: str) -> None:
        warnings, warning = self.state.head.warnings, shorten(f"{frame.node.id}: {message}", 240)
        if warning not in warnings:
            warnings[:] = [*warnings[1 - MAX_WARNINGS :], warning]
            self.emit("warning", frame, {"message": shorten(message, 1000)})

    def write(
        self, frame: Frame, writes: dict[str, Json], drops: Collection[str], limit: int, checks: Checks, who: str
    ) -> None:
        """Change a frame's variables: all of them, or none. `who` begins the message if a declaration is broken."""
        if checks:
            check(checks, writes, who)
        if frame.visit:
            self.recorder.before_merge(frame)
        frame.vars.update(writes, drops, limit, frame.place.graph)

    def move(self, frame: Frame, target: str | None, is_exit: bool = True) -> None:
        """End the visit of a frame that is ready, and send it to a node. `is_exit` says that its node leads there."""
        place = frame.place
        frame.attempts = frame.resume_value = None
        if frame.node.records_exit and target and is_exit:
            session = self.state.changed[place.session] = self.state.frames.get(place.session, frame)
            session.passed = (session.passed or {}) | {frame.node.id: target}
        if target is None or target in place.stops or (place.region is not None and target not in place.region):
            frame.phase, frame.exit_target = LEAVE, target
        else:
            frame.phase, frame.node = ENTER, place.graph.nodes[target]

    def record_closing(
        self, frame: Frame, outcome: Outcome, answer: Json = None, attached: dict[str, Json] | None = None
    ) -> None:
        """Enter a frame's step or task in the history. Call it before the frame changes."""
        assert frame.wait
        id, outside = frame.wait.id, self.environment
        actor = "" if outcome is Outcome.TIMED_OUT else outside.actor
        entry = Entry(id, outcome, outside.clock(), actor, self.digests.get(id, b""), self.recorder.point(frame))
        entry.attached = attached
        if answer is not None:
            entry.answer = Raw(encode(answer))
        self.closed.append((frame.wait, frame.place.origin.branch, entry))

    def claimed_step(self) -> str:
        """The step that the caller's claim holds after this transition: the one that it was for if that is still open,
        or else the next one of the same branch and queue."""
        if not self.fences or not (fence := self.fences[0]).token:
            return ""
        for id in (fence.wait.id, *self.queued_steps):
            frame = self.state.waits.get(id)
            wait = frame.wait if frame and frame.place.origin.branch == fence.branch and not frame.frozen_at else None
            if wait and wait.is_claimable and wait.queue == fence.wait.queue:
                return id
        return ""

    def limit_keys(self) -> Collection[tuple[str, bytes]]:
        """The stage and the key of each limited task that it has opened or closed."""
        keys = set()
        for task in self.tasks.values():
            if task.terms.limit_key:
                keys.add((task.stage, task.terms.limit_key))
        for wait, _, _ in self.closed:
            if wait.limit_key:
                keys.add((wait.stage, wait.limit_key))
        return keys

    def slot_is_free(self) -> bool:
        limit = self.state.policy.limits.gauges.concurrency
        return limit is None or self.state.slots + 1 <= max(limit, 1)


def check(checks: Checks, writes: dict[str, Json], who: str) -> None:
    for name, value in writes.items():
        if name in checks and (problem := checks[name](value)):
            raise Fault("TypeCheckError", f"{who}: {problem}" if who else problem)


def mark_merging(frame: Frame, names: Collection[str]) -> None:
    if frame.place.origin.branch and not frame.begins_session:
        frame.merging = frame.merging.union(names)
