"""What a commit writes of a state, and how a state is read back.

The execution's own row holds the head and the root frame. Each other frame has a row, and so has each page of
variables. A commit writes only those that changed, and a stale copy catches up from the same rows.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import msgspec
from msgspec import Struct

from waypost.engine import budget
from waypost.engine.environment import KeptSignal
from waypost.engine.frames import LEAVE, ROOT, Frame, Stored
from waypost.engine.graph import Node, Place
from waypost.engine.items import FrameIndex, index_of
from waypost.engine.records import FrameRecord, LogRecord, Visit, decode_frame, decode_page, page_keys
from waypost.engine.state import Head, State
from waypost.engine.transition import Transition
from waypost.engine.variables import Page, Variables
from waypost.engine.waits import TRAITS, Answer, Awaited, Decision, Task, TaskResult, Terms, Wait, WaitKind
from waypost.languages.values import Json, encode

_TASKS_LOOKED_AT = 100
_NOTHING_STORED = Stored()
_RESUME_TYPES = {WaitKind.LOCK: Decision, WaitKind.TASK: TaskResult}


class Waiting(Struct, array_like=True):
    """The oldest of an execution's waits for one thing, and how many there are."""

    awaited: Awaited
    node: str
    since: float
    count: int


class Summary(Struct, array_like=True):
    waiting: list[Waiting] = []
    stages: list[str] = []
    """The stages of its oldest open tasks."""
    size: int = 0


class Top(Struct, omit_defaults=True):
    """What the execution's own row holds."""

    head: Head
    root: FrameRecord | None
    summary: Summary | None = None
    """Only where there are other frames, so that a list of executions need not read those."""


class ListedWait(Struct, gc=False):
    """A new row of the table of waits."""

    kind: WaitKind
    queue: str
    node: str
    branch: str
    attempt: int
    arguments: msgspec.Raw | None
    terms: Terms | None
    """None if it is not served under a lease."""
    written_queue: str = ""


class HistoryRow(Struct, gc=False):
    key: int
    """The sequence that opened a step or a task, 0 for the beginning, and minus its sequence for a rewind."""
    branch: bytes
    body: bytes


class VisitRow(NamedTuple):
    outer: int
    inner: list[int]
    frame: bytes
    leaves: bytes


class Changes(Struct):
    """In `frames` and `pages`, None removes the row."""

    events: bytearray
    sequence: int
    pages: dict[int, bytes | None]
    history: list[HistoryRow] = []
    listed_history: dict[str, HistoryRow] = {}
    """By the id of a listed wait. The store adds a task's arguments and the log of leases, which only its row has."""
    unlisted_tasks: dict[str, bytes] = {}
    """The node and the arguments of each task that opened and closed in this commit, and so has no row of waits."""
    visits: dict[int, VisitRow] = {}
    top: bytes = b""
    frames: dict[int, bytes | None] = {}
    indexes: dict[int, FrameIndex] = {}
    opened_waits: dict[str, ListedWait] = {}
    closed_waits: list[str] = []
    frozen_waits: dict[str, bool] = {}
    new_files: Collection[str] = ()
    kept_signal: KeptSignal | None = None
    taken_signals: Collection[KeptSignal] = ()
    is_plain: bool = False
    """It has nothing but the execution's row, events and one row of history, as most steps do."""

    @property
    def size(self) -> int:
        size = len(self.top) + len(self.events)
        for row in self.history:
            size += len(row.body)
        if not self.is_plain:
            size += sum(len(body or b"") + 64 for body in (*self.frames.values(), *self.pages.values()))
            size += sum(len(row.body) for row in self.listed_history.values())
            size += sum(map(len, self.unlisted_tasks.values()))
            size += sum(len(visit.frame) + len(visit.leaves) for visit in self.visits.values())
            size += sum(len(wait.arguments or b"") + 100 for wait in self.opened_waits.values())
        return size


decode_top = msgspec.json.Decoder(Top).decode


def summarize(state: State) -> Summary:
    summary, absent = Summary(size=state.size), state.rest.counts if state.rest else {}
    for awaited in Awaited:
        if alike := state.waiting.get(awaited):
            frame = state.frames[alike[0][1]]
            assert frame.wait
            waiting = Waiting(awaited, frame.node.id, frame.wait.opened_at, len(alike) + absent.get(awaited, 0))
            summary.waiting.append(waiting)
    if tasks := state.waiting.get(Awaited.WORKER):
        waits = (state.frames[id].wait for _, id in tasks[:_TASKS_LOOKED_AT])
        summary.stages = sorted({wait.stage for wait in waits if wait})
    return summary


def summary_of(top: Top) -> Summary:
    """The same as `summarize`, from the execution's own row."""
    if top.summary or not (root := top.root) or not (wait := root.wait) or root.frozen_at:
        return top.summary or Summary()
    return Summary([Waiting(TRAITS[wait.kind].awaits, root.node, wait.opened_at, 1)], [wait.stage] * bool(wait.stage))


def spans_rows(state: State) -> bool:
    """Whether it has frames or pages besides what its own row holds."""
    root = state.frames.get(ROOT)
    return len(state.frames) > 1 or bool(root and (root.vars.pages or root.results))


def save(transition: Transition) -> Changes:
    """What a settled transition has to write. The state then counts it as stored."""
    state, recorder = transition.state, transition.recorder
    state.sequence = transition.events.sequence
    changes = Changes(transition.events.encode(), state.sequence, recorder.pages)
    _add_history(transition, changes)
    if recorder.visits:
        changes.visits = {id: _visit_row(visit) for id, visit in recorder.visits.items()}
    for frame in state.removed:
        _replace_rows(transition, frame, _NOTHING_STORED, changes)
        if frame.id != ROOT:
            changes.frames[frame.id] = None
    if has_frames := len(state.frames) > 1:
        _add_frames(transition, changes)
    root = _record(transition, state.frames[ROOT], changes) if state.frames else None
    changes.top = encode(Top(state.head, root, summarize(state) if has_frames else None))
    if transition.new_files or transition.taken_signals or transition.kept_signal:
        changes.new_files, changes.taken_signals = transition.new_files, transition.taken_signals
        changes.kept_signal = None if transition.kept_signal in changes.taken_signals else transition.kept_signal
    else:
        rows = changes.frames or changes.pages or changes.visits or changes.listed_history or len(changes.history) > 1
        changes.is_plain = not (rows or changes.opened_waits or changes.closed_waits or changes.frozen_waits)
    state.changed.clear()
    state.removed.clear()
    return changes


def _add_frames(transition: Transition, changes: Changes) -> None:
    state = transition.state
    if not state.head.has_items and all(it.stored is None for it in state.frames.values() if it.id != ROOT):
        state.head.has_items = True
    items: dict[int, Frame | None] = {}
    for frame in state.changed.values():
        if frame.id != ROOT:
            changes.frames[frame.id] = encode(_record(transition, frame, changes))
            if state.head.has_items:
                changes.indexes[frame.id] = index_of(state, frame, items)


def _add_history(transition: Transition, changes: Changes) -> None:
    for wait, branch, entry in transition.closed:
        row = HistoryRow(int(wait.id.partition("-")[0]), branch.encode(), encode(entry))
        if wait.is_listed:
            changes.listed_history[wait.id] = row
            if (task := transition.tasks.get(wait.id)) and entry.point:
                changes.unlisted_tasks[wait.id] = encode((entry.point.frame.node, task.arguments))
        else:
            changes.history.append(row)
    if transition.beginning:
        changes.history.append(HistoryRow(0, b"", encode(transition.beginning)))
    if transition.rewinding:
        changes.history.append(HistoryRow(-transition.rewinding.sequence, b"", encode(transition.rewinding)))


def _visit_row(visit: Visit) -> VisitRow:
    return VisitRow(visit.outer, visit.inner, encode(visit.frame), encode(visit.leaves))


def _record(transition: Transition, frame: Frame, changes: Changes) -> FrameRecord:
    record = transition.recorder.record(frame)
    if (now := _stored(frame)) is not frame.stored:
        _replace_rows(transition, frame, now, changes)
    return record


def _replace_rows(transition: Transition, frame: Frame, now: Stored, changes: Changes) -> None:
    """Bring the pages and the listed wait of a frame from what is stored to what it has now."""
    before, frame.stored = frame.stored or _NOTHING_STORED, now
    if now == before:
        return
    for log_id, count in before.own_logs:
        if log_id not in dict(now.own_logs) and log_id not in transition.recorder.pinned_logs:
            changes.pages |= dict.fromkeys(page_keys(log_id, count))
    is_same_wait = before.listed_wait == now.listed_wait
    if before.listed_wait and not is_same_wait:
        changes.closed_waits.append(before.listed_wait)
    if (id := now.listed_wait) and frame.wait:
        if not is_same_wait:
            changes.opened_waits[id] = _listed(frame, frame.wait, transition.tasks.get(id))
        if now.is_frozen != (before.is_frozen and is_same_wait):
            changes.frozen_waits[id] = now.is_frozen


def _listed(frame: Frame, wait: Wait, task: Task | None) -> ListedWait:
    where = (frame.node.id, frame.place.origin.branch, 1 + sum((frame.attempts or {}).values()))
    if task:
        return ListedWait(wait.kind, task.stage, *where, task.arguments, task.terms)
    terms = Terms(frame.node.max_lost_claims) if wait.is_claimable else None
    return ListedWait(wait.kind, wait.queue, *where, None, terms, frame.node.written_queue)


def _stored(frame: Frame) -> Stored:
    wait = frame.wait
    listed = wait.id if wait and wait.is_listed else ""
    if not (listed or frame.vars.pages or frame.results):
        return _NOTHING_STORED
    logs = tuple(
        (it.log_id, len(it.pages)) for it in (frame.vars, frame.results) if it and it.pages and not it.is_pinned
    )
    return Stored(logs, listed, bool(frame.frozen_at))


class Revision:
    """The rows in which a stored revision differs from a state. For a new state, that is all of them."""

    def __init__(self, sequence: int, top: Top, frames: Mapping[int, bytes | None]) -> None:
        self.sequence, self.head = sequence, top.head
        self.records = {id: decode_frame(body) if body else None for id, body in frames.items()} | {ROOT: top.root}
        self.pages: dict[int, Page] = {}
        for id, record in self.records.items():
            if record:  # In format 1 a log was named after its frame.
                record.vars.id = record.vars.id or 2 * id
                if record.results:
                    record.results.id = record.results.id or 2 * id + 1

    def missing_pages(self, state: State, unsaved: Collection[int] = ()) -> list[int]:
        """The keys of the pages to put in `pages`. The rest come from the state, unless they are `unsaved`."""
        for id in self.records:
            if frame := state.frames.get(id):
                self.pages.update(it for it in pages_of(frame.vars, frame.results) if it[0] not in unsaved)
        return [key for it in self.records.values() if it for key in it.page_keys() if key not in self.pages]

    def apply_to(self, state: State) -> None:
        state.head, state.sequence = self.head, self.sequence
        for id in self.records.keys() & state.frames.keys():
            state.detach(state.frames[id])
        for id in sorted(self.records):  # A parent's id is below its children's.
            if record := self.records[id]:
                parent = state.frames.get(record.parent)
                place = place_of(state, parent, id, record)
                frame = build_frame(id, parent, place, place.graph.nodes[record.node], record, self.pages)
                frame.stored, frame.weight = _stored(frame), budget.weight(frame)
                state.attach(frame)
        state.sort_queues()


def pages_of(*logs: Variables | None) -> Iterable[tuple[int, Page]]:
    for log in logs:
        if log and log.pages:
            yield from zip(page_keys(log.log_id, len(log.pages)), log.pages, strict=True)


def place_of(state: State, parent: Frame | None, id: int, record: FrameRecord) -> Place:
    if parent is None:
        return state.root_place(state.workflow)
    return state.child_place(parent.node, parent.place, record.key, id, record.call or record.id or id)


def build_frame(
    id: int, parent: Frame | None, place: Place, node: Node, record: FrameRecord, pages: Mapping[int, Page]
) -> Frame:
    base, size = (parent.vars.values, parent.vars.size) if parent and place.session != id else (place.graph.defaults, 0)
    frame = Frame(id, parent.id if parent else 0, place, node, _variables(record.vars, base, size, pages))
    frame.phase, frame.ticket, frame.wait, frame.attempts = record.phase, record.ticket, record.wait, record.attempts
    frame.frozen_at, frame.failure, frame.ended_session = record.frozen_at, record.failure, record.ended_session
    frame.progress, frame.visit, frame.merging, frame.passed = (
        record.progress,
        record.visit,
        record.merging or frozenset(),
        record.passed,
    )
    frame.attached, frame.delivered, frame.departure = record.attached, record.delivered, record.departure
    if record.results:
        frame.results = _variables(record.results, {}, 0, pages)
    if record.phase is LEAVE:
        frame.exit_target = record.value
    elif record.value is not None:
        shape = _RESUME_TYPES.get(node.wait_kind) if node.wait_kind else None
        frame.resume_value = msgspec.convert(record.value, shape) if shape else Answer(record.value)
    return frame


def _variables(log: LogRecord, base: dict[str, Json], base_size: int, pages: Mapping[int, Page]) -> Variables:
    variables = Variables({}, log.size, base_size)
    if log.pages:
        variables.pages = tuple(pages[key] for key in log.page_keys())
        variables.log_id, variables.is_pinned = log.id, log.pinned
        variables.paged_bytes, variables.compacted_bytes = log.paged_bytes, log.compacted_bytes
    variables.rebase(base, decode_page(log.recent))
    return variables
