"""An execution's state: the tree of frames, and the indexes that find a frame without a search."""

from bisect import bisect_left, insort
from collections import OrderedDict
from collections.abc import Iterator
from enum import StrEnum
from operator import attrgetter

import msgspec

from waypost.engine.frames import LEAVE, ROOT, SLOT_HOLDERS, STEPS, Failure, Frame, Origin, Phase, Place, Wait
from waypost.engine.graph import Ending, Workflow
from waypost.engine.policy import Policy
from waypost.languages.values import Json

StepKey = tuple[bytes, int]
"""Sorts open steps: a frame's order, and its id."""


class Status(StrEnum):
    RUNNING = "running"
    WAITING = "waiting"
    PAUSED = "paused"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"
    BUDGET_EXCEEDED = "budget_exceeded"


ENDED = frozenset({Status.COMPLETED, Status.CANCELLED, Status.BUDGET_EXCEEDED})
STOPPED = ENDED | {Status.FAILED}


class Debugger(msgspec.Struct, omit_defaults=True):
    allowance: int | None = None
    """How many more nodes may run before it holds; None runs on to a breakpoint."""
    breakpoints: frozenset[str] = frozenset()


class Head(msgspec.Struct, omit_defaults=True):
    """The part of the state that belongs to no frame."""

    frames: int = ROOT
    tickets: int = 0
    steps: int = 0
    meters: dict[str, int | float] = {}
    worked: float = 0
    """Seconds that count against the budget, up to `working_since`."""
    working_since: float = 0
    outcome: Status | None = None
    ending: Ending | None = None
    failure: Failure | None = None
    warnings: list[str] = []
    note: str = ""
    debugger: Debugger | None = None
    project_root: str = ""
    callees: list[int] = []
    """The versions of the workflows that it has called."""


class State:
    def __init__(self, id: str, user: str, workflow: Workflow, ceiling: Policy) -> None:
        self.id = id
        self.user = user
        self.workflow = workflow
        self.ceiling = ceiling
        self.policy = workflow.policy.within(ceiling)
        self.callees: dict[int, Workflow] = {}
        self.head = Head()
        self.sequence = 0
        """How many events have been committed."""
        self.size = 0

        self.frames: dict[int, Frame] = {}
        self.children: dict[int, dict[int, None]] = {}
        self.changed: dict[int, Frame] = {}
        self.removed: list[Frame] = []

        self.waits: dict[str, Frame] = {}
        """Steps and tasks by id. Suspended frames are in this index alone."""
        self.ready: OrderedDict[int, Frame] = OrderedDict()
        self.queued: OrderedDict[int, Frame] = OrderedDict()
        self.held: OrderedDict[int, Frame] = OrderedDict()
        self.working: set[int] = set()
        """Frames that wait for a timer or a worker."""
        self.slots: set[int] = set()
        self.timers: list[tuple[float, int]] = []
        self.open: list[StepKey] = []
        self._open_by_branch: list[tuple[str, StepKey]] = []
        self._branches: dict[str, int] = {}
        """How many live frames each branch has that are not ready. The ready ones change too often to count."""

    @property
    def status(self) -> Status:
        head = self.head
        if head.outcome:
            return head.outcome
        if head.failure:
            return Status.FAILED
        if self.held and not self.ready:
            return Status.PAUSED
        return Status.RUNNING if self.ready or self.working else Status.WAITING

    def root_place(self) -> Place:
        workflow = self.workflow
        system: dict[str, Json] = {
            "executionId": self.id,
            "workflowId": workflow.document_id or workflow.name,
            "userId": self.user,
            "runUrl": self.id,  # Moira's is a link to a web page. Here the id is what finds an execution.
        }
        if self.head.project_root:
            system["projectRoot"] = self.head.project_root
        return Place(workflow.root, ROOT, Origin(), system)

    def open_steps(self, branch: str = "") -> list[StepKey]:
        """The open steps of a branch and of those nested in it, in order."""
        if not branch:
            return self.open
        index = self._open_by_branch
        # "0" is the character after "/".
        first, last = bisect_left(index, (f"{branch}/",)), bisect_left(index, (f"{branch}0",))
        return sorted(key for _, key in index[first:last])

    def has_branch(self, branch: str) -> bool:
        return branch in self._branches or any(it.place.origin.branch == branch for it in self.ready.values())

    def children_of(self, frame: Frame) -> list[Frame]:
        return [self.frames[id] for id in self.children.get(frame.id, ())]

    def below(self, frame: Frame) -> Iterator[Frame]:
        """A frame's descendants, parents first."""
        pending = self.children_of(frame)
        while pending:
            yield (child := pending.pop())
            pending += self.children_of(child)

    def shift(self, frame: Frame, phase: Phase, wait: Wait | None = None, *, first: bool = False) -> None:
        """Put a frame in a phase: at the back of that phase's queue, or `first`."""
        self._unfile(frame)
        frame.phase, frame.wait = phase, wait
        self._enqueue(frame, first)

    def suspend(self, frame: Frame, since: float) -> None:
        """Take a frame out of every queue, or with 0 put it back. Call `sort_queues` after putting frames back."""
        self._unfile(frame)
        frame.suspended = since
        self._file(frame)
        self.changed[frame.id] = frame

    def give_way(self, frame: Frame) -> None:
        self.head.tickets = frame.ticket = self.head.tickets + 1
        self.ready.move_to_end(frame.id)

    def add(self, frame: Frame, *, first: bool) -> None:
        self._link(frame)
        self._enqueue(frame, first)

    def remove(self, frame: Frame) -> None:
        """Discard a frame and all below it."""
        if frame.id in self.children:
            self.remove_children(frame)
        self._discard(frame)

    def remove_children(self, frame: Frame) -> None:
        for child in reversed(list(self.below(frame))):
            self._discard(child)

    def attach(self, frame: Frame) -> None:
        """Take in a frame as it was stored. Call `sort_queues` after the last one."""
        self._link(frame)
        self._file(frame)
        self.size += frame.weight

    def detach(self, frame: Frame) -> None:
        """Forget one frame, and leave its children for the frame that replaces it."""
        self._unfile(frame)
        del self.frames[frame.id]
        self.size -= frame.weight
        if frame.parent:
            siblings = self.children[frame.parent]
            del siblings[frame.id]
            if not siblings:
                del self.children[frame.parent]

    def sort_queues(self) -> None:
        for queue in (self.ready, self.queued, self.held):
            for frame in sorted(queue.values(), key=attrgetter("ticket")):
                queue.move_to_end(frame.id)

    def _discard(self, frame: Frame) -> None:
        self.detach(frame)
        self.changed.pop(frame.id, None)
        if frame.stored:
            self.removed.append(frame)

    def _link(self, frame: Frame) -> None:
        self.frames[frame.id] = frame
        if frame.parent:
            self.children.setdefault(frame.parent, {})[frame.id] = None

    def _enqueue(self, frame: Frame, first: bool) -> None:
        head = self.head
        head.tickets += 1
        frame.ticket = -head.tickets if first else head.tickets
        queue = self._file(frame)
        if first and queue:
            queue.move_to_end(frame.id, last=False)
        self.changed[frame.id] = frame

    def _file(self, frame: Frame) -> OrderedDict[int, Frame] | None:
        wait, phase, id = frame.wait, frame.phase, frame.id
        if phase <= LEAVE and not frame.suspended:
            self.ready[id] = frame
            return self.ready
        if (branch := frame.place.origin.branch) and phase is not _DONE:
            self._branches[branch] = self._branches.get(branch, 0) + 1
        if wait and wait.id:
            self.waits[wait.id] = frame
        if frame.suspended:
            return None
        if wait:
            if wait.due:
                insort(self.timers, (wait.due, id))
            if wait.kind in STEPS:
                key = (frame.place.order, id)
                insort(self.open, key)
                if branch:
                    insort(self._open_by_branch, (f"{branch}/", key))
            else:
                self.working.add(id)
                if wait.kind in SLOT_HOLDERS:
                    self.slots.add(id)
            return None
        if (queue := self._queue(phase)) is not None:
            queue[id] = frame
        return queue

    def _unfile(self, frame: Frame) -> None:
        wait, phase, id = frame.wait, frame.phase, frame.id
        if phase <= LEAVE and not frame.suspended:
            del self.ready[id]
            return
        if (branch := frame.place.origin.branch) and phase is not _DONE and (others := self._branches.pop(branch) - 1):
            self._branches[branch] = others
        if wait and wait.id:
            del self.waits[wait.id]
        if frame.suspended:
            return
        if wait:
            if wait.due:
                del self.timers[bisect_left(self.timers, (wait.due, id))]
            if wait.kind in STEPS:
                key = (frame.place.order, id)
                del self.open[bisect_left(self.open, key)]
                if branch:
                    del self._open_by_branch[bisect_left(self._open_by_branch, (f"{branch}/", key))]
            else:
                self.working.remove(id)
                self.slots.discard(id)
            return
        if (queue := self._queue(phase)) is not None:
            del queue[id]

    def _queue(self, phase: Phase) -> OrderedDict[int, Frame] | None:
        return self.queued if phase is _QUEUED else self.held if phase is _HELD else None


_QUEUED, _HELD, _DONE = Phase.QUEUED, Phase.HELD, Phase.DONE
