"""Turns frames into records: for the state that a commit stores, and for the history.

A frame's variables are stored as a log of pages that never change. So a record is small, and it stays good for as
long as its pages are kept. The history is made of such records: one of each frame whose step or task closes, and one
of each visit around it. A visit's frame does not change while its children run, so it is recorded once, at its end.
"""

from msgspec import Raw, Struct

from waypost.engine.frames import LEAVE, ROOT, Frame
from waypost.engine.records import FrameRecord, LogRecord, Point, Visit, page_keys
from waypost.engine.state import State
from waypost.engine.variables import Page, Variables
from waypost.engine.waits import Answer
from waypost.languages.values import KIB, encode

_INLINE_BYTES = 1200
"""Recent writes stay in their frame's record up to this size, which keeps a row below Postgres's TOAST threshold."""
_SLACK_BYTES = 64 * KIB
_EMPTY_PAGE = encode(Page({}))


class Recorder(Struct):
    """It belongs to one transition, and gathers the pages and the visits that the commit must write."""

    _state: State
    pages: dict[int, bytes | None] = {}
    pinned_logs: set[int] = set()
    visits: dict[int, Visit] = {}
    _before_merge: dict[int, LogRecord] = {}

    def record(self, frame: Frame, pin: bool = False, variables: LogRecord | None = None) -> FrameRecord:
        """With `pin`, the record is for the history, and its pages are kept for good. `variables` stand in for the
        frame's present ones."""
        value = frame.exit_target if frame.phase is LEAVE else frame.resume_value
        record = FrameRecord(
            frame.node.id,
            frame.phase,
            frame.ticket,
            variables or self._log(frame.vars, pin),
            frame.parent,
            0,
            frame.wait,
            value.value if type(value) is Answer else value,
            frame.attempts,
            frame.frozen_at,
            frame.progress,
            self._log(frame.results, pin) if frame.results else None,
            frame.merging or None,
            frame.passed,
            frame.visit,
            frame.failure,
            frame.ended_session,
            0,
            frame.attached if frame.resume_value else None,
            frame.delivered,
            frame.departure,
        )
        if frame.parent:
            record.key = self._state.child_key(frame)
            if frame.begins_session and (call := frame.place.origin.call) != frame.id:
                record.call = call
        if pin:
            record.id, record.node_type = frame.id if frame.parent else 0, frame.node.type
        return record

    def point(self, frame: Frame) -> Point:
        state = self._state
        point = Point(self.record(frame, True), state.workflow.version_id)
        if frame.parent:
            point.visit = self.name_visits_around(frame)
            sessions = (state.frames[ROOT], state.frames[frame.place.session])
            point.passed = {it.place.origin.depth: it.passed for it in sessions if it.passed}
        return point

    def name_visits_around(self, frame: Frame) -> int:
        """Give a number to each visit around the frame that has none, and return that of its parent."""
        if not frame.parent:
            return 0
        frames = self._state.frames
        parent = ancestor = frames[frame.parent]
        while not ancestor.visit:
            self._name_visit(ancestor)
            ancestor = frames.get(ancestor.parent, ancestor)
        return parent.visit

    def before_merge(self, frame: Frame) -> None:
        """A node is about to write what its children gave. The record of its visit must not have that in it."""
        if frame.visit not in self._before_merge:
            self._before_merge[frame.visit] = self._log(frame.vars, pin=True)

    def end_visit(self, top: Frame) -> None:
        """Record a visit that is about to be discarded, and the visits below it."""
        state, pending = self._state, [top]
        while pending:
            frame = pending.pop()
            record = self.record(frame, pin=True, variables=self._before_merge.pop(frame.visit, None))
            visit = Visit(record, state.frames[frame.parent].visit if frame.parent else 0)
            for child in state.children_of(frame):
                if child.visit or child.id in state.children:
                    visit.inner.append(child.visit or self._name_visit(child))
                    pending.append(child)
                else:
                    visit.leaves.append(self.record(child, pin=True))
            self.visits[frame.visit] = visit

    def _name_visit(self, frame: Frame) -> int:
        head = self._state.head
        head.visits = frame.visit = head.visits + 1
        self._state.changed[frame.id] = frame
        return frame.visit

    def _log(self, variables: Variables, pin: bool) -> LogRecord:
        text = encode(page := variables.recent_page())
        if len(text) > _INLINE_BYTES:
            self._add_page(variables, page, text)
            text = _EMPTY_PAGE
        if not variables.pages:
            return LogRecord(Raw(text), variables.size)
        if pin:
            variables.is_pinned = True
            self.pinned_logs.add(variables.log_id)
        sizes = (variables.size, len(variables.pages), variables.paged_bytes, variables.compacted_bytes)
        return LogRecord(Raw(text), *sizes, variables.log_id, variables.is_pinned)

    def _add_page(self, variables: Variables, page: Page, text: bytes) -> None:
        # Compacting only when the log has tripled keeps the cost of a write proportional to its size.
        if variables.pages and variables.paged_bytes + len(text) > 3 * variables.compacted_bytes + _SLACK_BYTES:
            page = variables.changes()
            text, variables.pages, variables.paged_bytes = encode(page), (), 0
        if not variables.pages:
            head = self._state.head
            head.logs += 1
            # The positive ids are those of format 1, where a log was named after its frame.
            variables.log_id, variables.is_pinned, variables.compacted_bytes = -head.logs, False, len(text)
        variables.pages += (page,)
        variables.paged_bytes += len(text)
        variables.recent, variables.dropped, variables.grown_from = {}, (), None
        self.pages[page_keys(variables.log_id, len(variables.pages))[-1]] = text
