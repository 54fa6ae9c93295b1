"""Applies a command to an execution: load, advance, commit. A race lost to another replica is run again here."""

import asyncio
import random
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import asynccontextmanager
from time import monotonic
from typing import Any, Generic, TypeVar
from uuid import UUID

import structlog
from msgspec import Struct

from waypost.engine import storage
from waypost.engine.environment import Container, Environment, MissingInput, Notes, Question
from waypost.engine.interpreter import Interpreter
from waypost.engine.items import Focus, check_enough
from waypost.engine.state import NeedsWhole
from waypost.engine.transition import Transition
from waypost.engine.waits import AWAITED_BITS
from waypost.errors import Reason, Refusal
from waypost.languages.values import MIB
from waypost.runtime.cache import CHANGING, CLEAN, UNSAVED, CachedExecution, ExecutionCache
from waypost.runtime.concurrency import BatchWindow, KeyedSemaphore
from waypost.runtime.granting import Granter
from waypost.runtime.processor import Piece, ProcessorShare, length
from waypost.runtime.views import View, ViewOptions, look
from waypost.store.commits import Committer, Identity, Write
from waypost.store.database import Conflict, Database, StatementFailed
from waypost.store.leases import Bid
from waypost.store.notes import NotesChanged
from waypost.store.requests import Request, outcome_of
from waypost.telemetry import metrics

log = structlog.get_logger()

_Outcome = TypeVar("_Outcome")

BURST_SECONDS = 0.004
"""The longest that automatic nodes keep the event loop, unless one node takes longer."""
SLICE_SECONDS = 0.05
"""The longest that automatic work runs without a commit."""
_LONG_SLICE_SECONDS = 2.0
"""A slice that has read notes runs on, so that a write that follows from the read commits with it. So does one of a
few nodes, so that a stall of the machine does not send a caller away without the next step."""
_FEW_NODES = 16
_SLICE_BYTES = 8 * MIB
TAKEOVER_SECONDS = 2.0
"""How long other replicas leave due work to the one that has it."""
_CONTENTION_SECONDS = 10.0
_NOTES = Notes()
_NO_STEPS = ViewOptions(steps=False)


class Job(Struct, Generic[_Outcome]):
    id: UUID
    user_id: int
    command: Callable[[Transition], _Outcome]
    """It may be run more than once. If it makes no event, nothing is committed."""
    options: ViewOptions = _NO_STEPS
    request: Request | None = None
    actor: str = ""
    create: Callable[[bool], Awaitable[CachedExecution]] | None = None
    """Makes a new execution. It is told whether it may guess."""
    locate_project: Callable[[Identity], Awaitable[int]] | None = None
    """Gives the revision at which the execution's project must still be when the commit is made."""
    reads: bool = False
    """It is not expected to write, so the copy is checked first."""
    drives: bool = False
    """Advance even if the command does nothing."""
    known_nonce: int = 0
    """A revision that the database has just given, which spares a copy at that revision its check."""
    check_fence: Callable[[], Awaitable[None]] | None = None
    """Raises the Refusal that says why the command's fences do not hold, if they do not."""
    is_hopeful: bool = False
    """The first try takes the request for a new one, and `create` may guess the version. The commit checks both."""
    bid: Bid | None = None
    """A worker's room for the tasks that the commit opens. Such a job comes in a batch, and waits for no company."""
    step_id: str | None = None
    """Set if the command touches only this step, if any, so that it can run on a part of a wide execution."""

    def focus(self) -> Focus | None:
        options = self.options
        if self.step_id is None or options.after:
            return None
        if options.step_ids is None:
            return Focus([self.step_id], options.branch)
        return Focus([self.step_id, *options.step_ids], options.branch, shows_first=False)


def nothing(transition: Transition) -> None:
    """The command of a job that only looks, or only drives."""


class Repeated(Exception):
    """The job's request was carried out before, on this execution."""

    def __init__(self, id: UUID) -> None:
        self.id = id


class _Attempt(Struct):
    """What one try at a job leaves for the next."""

    copy: CachedExecution | None
    is_hopeful: bool
    began: float
    needs_whole: bool = False
    is_checked: bool = False
    """The copy was compared with the database during this job."""
    project_revision: int = 0
    grant_fault: str = ""
    is_fenced: bool = False
    has_notes_lock: bool = False
    losses: int = 0
    give_up: float = 0


class Executor:
    def __init__(
        self,
        db: Database,
        cache: ExecutionCache,
        granter: Granter,
        share: ProcessorShare,
        find: Callable[[CachedExecution, Question[Any]], Awaitable[Any]],
        committed: Callable[[Write], None],
    ) -> None:
        """`find` answers the engine's questions. `committed` hears of each write."""
        self._db, self._cache, self._granter, self._share = db, cache, granter, share
        self._find, self._committed = find, committed
        self._committer, self._window = Committer(db, self._announce), BatchWindow()
        self._locks, self._notes_locks = KeyedSemaphore[UUID](), KeyedSemaphore[int]()

    @asynccontextmanager
    async def reading(
        self, id: UUID, user_id: int, nonce: int = 0, step_id: str = "", branches: Collection[str] = ()
    ) -> AsyncIterator[CachedExecution]:
        """The execution as it is now, held still on this replica. `nonce` is a revision that was just read. With
        `step_id` or `branches`, the caller needs only those and the frames around them, so the state may be partial."""
        began, focus = monotonic(), Focus([step_id], "", False, branches) if step_id or branches else None
        await self._locks.enter(id)
        try:
            copy = self._cache.take(id, user_id)
            if copy is None or copy.state.rest or (copy.nonce != nonce and copy.current_at <= began):
                copy = await self._cache.current(id, user_id, copy, focus)
            self._cache.keep(copy, self._locks.has_queue(id))
            yield copy
        finally:
            self._locks.leave(id)

    async def close(self) -> None:
        await self._committer.close()

    async def run(self, job: Job[_Outcome]) -> tuple[_Outcome, View]:
        if job.bid or job.known_nonce:  # It has come in a batch already.
            return await self._persist(job)
        try:
            if company := self._window.join(job.id):
                await company
            return await self._persist(job)
        finally:
            self._window.leave()

    async def wait_for_company(self) -> None:
        """For a claim. It goes on in a group with answers, since a pool's agents alternate between the two."""
        try:
            if company := self._window.join(None):
                await company
        finally:
            self._window.leave()

    async def run_once(self, job: Job[None]) -> View:
        """If its request was carried out before, this shows the execution that it made or changed, as it is now."""
        try:
            return (await self.run(job))[1]
        except Repeated as repeated:
            return await self.look(repeated.id, job.user_id, job.options)

    async def look(self, id: UUID, user_id: int, options: ViewOptions) -> View:
        return (await self.run(Job(id, user_id, nothing, options, reads=True, step_id="")))[1]

    async def _persist(self, job: Job[_Outcome]) -> tuple[_Outcome, View]:
        attempt = _Attempt(None, job.is_hopeful, monotonic())
        await self._locks.enter(job.id)
        try:
            attempt.copy = self._cache.take(job.id, job.user_id)
            while True:
                try:
                    if result := await self._try(job, attempt):
                        return result
                except NeedsWhole:
                    attempt.needs_whole = True
                except Conflict as conflict:
                    attempt.is_hopeful = False
                    await self._check_fence(job, attempt.is_fenced)
                    await self._back_off(job, attempt, conflict)
        finally:
            if attempt.copy:
                self._cache.keep(attempt.copy, self._locks.has_queue(job.id))
            if attempt.has_notes_lock:
                self._notes_locks.leave(job.user_id)
            self._locks.leave(job.id)

    async def _check_fence(self, job: Job[Any], is_fenced: bool) -> None:
        """A commit checks its own fence. This is for when it has failed, and for what happens without one."""
        if is_fenced and job.check_fence:
            await job.check_fence()

    async def _check_request(self, job: Job[Any]) -> None:
        if job.request and (earlier := await outcome_of(self._db, job.request)):
            raise Repeated(UUID(bytes=earlier))

    async def _back_off(self, job: Job[Any], attempt: _Attempt, conflict: Conflict) -> None:
        metrics.CONFLICTS.inc()
        attempt.losses += 1
        attempt.give_up = attempt.give_up or self._db.now() + _CONTENTION_SECONDS
        if self._db.now() > attempt.give_up:
            raise Refusal(Reason.CONTENDED, "the execution is too busy; repeat the call unchanged") from None
        if isinstance(conflict, NotesChanged) and not attempt.has_notes_lock:
            # Those that fight over one user's notes go one at a time, instead of all losing again.
            await self._notes_locks.enter(job.user_id)
            attempt.has_notes_lock = True
        elif attempt.losses > 1:
            await asyncio.sleep(random.uniform(0, min(0.001 * attempt.losses, 0.05)))

    async def _try(self, job: Job[_Outcome], attempt: _Attempt) -> tuple[_Outcome, View] | None:
        """None if it must be tried again."""
        copy, share = await self._prepare(job, attempt), self._share
        only_looks = job.command is nothing and not job.drives
        if share.heavy and (job.user_id, copy.identity.workflow) in share.heavy and not only_looks:
            await share.queue_up(job.user_id)
        if job.drives and copy.state.timers and (lateness := self._db.now() - copy.state.timers[0][0]) >= 0:
            metrics.TIMER_LATENESS.observe(lateness)
        environment = Environment(self._db.now, random.getrandbits(62) + 1, job.actor, attempt.grant_fault)
        transition, copy.condition = Transition.of(copy.state, environment), CHANGING
        try:
            while True:
                piece = share.begin()
                try:
                    outcome = job.command(transition)
                    break
                except MissingInput as missing:
                    await self._supply(transition, copy, missing)
        except Refusal:
            if not transition.has_changes and copy.state.workflow is transition.first_workflow:
                copy.condition = CLEAN
            if attempt.is_hopeful:
                attempt.is_hopeful = False
            elif attempt.is_checked or not await self._is_stale(job, attempt):
                raise
            return None
        attempt.is_fenced = bool(transition.fences)
        if (has_changes := transition.has_changes) or job.drives:
            interpreter = Interpreter(transition)
            piece = await self._advance(interpreter, transition, copy, job, piece)
            if has_changes or transition.has_changes:
                due = interpreter.settle()
                if copy.state.rest:
                    self._check_enough(job, copy)
                view = await self._commit(job, attempt, copy, transition, due, piece)
                return (outcome, view) if view else None
        share.end(job.user_id, copy.identity.workflow, piece)
        # A reply that writes nothing has no commit to vouch for it.
        copy.condition = CLEAN
        if not attempt.is_checked and await self._is_stale(job, attempt):
            return None
        await self._check_fence(job, bool(transition.fences))
        if copy.state.rest:
            self._check_enough(job, copy)
        view = await self._view(transition, copy, job.options)
        if view.grants:
            await self._granter.store(job.id, job.user_id, view.grants)
        return outcome, view

    def _check_enough(self, job: Job[Any], copy: CachedExecution) -> None:
        focus = job.focus()
        assert focus
        check_enough(copy.state, focus, self._db.now())

    async def _supply(self, transition: Transition, copy: CachedExecution, missing: MissingInput) -> None:
        transition.environment.answers[missing.question] = await self._find(copy, missing.question)

    async def _view(self, transition: Transition, copy: CachedExecution, options: ViewOptions) -> View:
        while True:
            try:
                return look(transition, copy.identity, options, self._granter)
            except MissingInput as missing:
                await self._supply(transition, copy, missing)

    async def _prepare(self, job: Job[Any], attempt: _Attempt) -> CachedExecution:
        copy = attempt.copy
        if copy and copy.condition is CLEAN and (copy.nonce == job.known_nonce or copy.current_at > attempt.began):
            attempt.is_checked = True
        is_doubtful = not copy or copy.condition is not CLEAN or (job.reads and not attempt.is_checked)
        if (is_doubtful or (copy and copy.state.rest)) and job.create is None:
            await self._is_stale(job, attempt)
        # After the state, so that a request that has just been carried out is never refused for its own effect.
        if job.request and not attempt.is_hopeful:
            await self._check_request(job)
        if job.create:
            attempt.copy, attempt.is_checked = await job.create(attempt.is_hopeful), True
        assert attempt.copy
        if job.locate_project:
            attempt.project_revision = await job.locate_project(attempt.copy.identity)
        return attempt.copy

    async def _is_stale(self, job: Job[Any], attempt: _Attempt) -> bool:
        copy, attempt.copy = attempt.copy, None  # A copy that fails to catch up must not go back in the cache.
        focus = None if attempt.needs_whole else job.focus()
        attempt.copy, attempt.is_checked = await self._cache.current(job.id, job.user_id, copy, focus), True
        return attempt.copy is not copy

    async def _advance(
        self, interpreter: Interpreter, transition: Transition, copy: CachedExecution, job: Job[Any], piece: Piece
    ) -> Piece:
        """Runs one slice, and gives its last piece."""
        clock, worked = self._db.now, 0.0
        while True:
            try:
                if not interpreter.advance(clock() + BURST_SECONDS):
                    return piece
                worked += length(piece)
                runs_on = _NOTES in transition.environment.answers or transition.node_visits <= _FEW_NODES
                longest = _LONG_SLICE_SECONDS if runs_on else SLICE_SECONDS
                if worked > longest or len(transition.events.encode()) > _SLICE_BYTES:
                    return piece
                self._share.end(job.user_id, copy.identity.workflow, piece)
                await self._share.queue_up(job.user_id, has_begun=True)
            except MissingInput as missing:
                if isinstance(missing.question, Container):  # Its effect would outlast a refused commit.
                    await self._check_fence(job, bool(transition.fences))
                    await self._check_request(job)
                await self._supply(transition, copy, missing)
            piece = self._share.begin()

    async def _commit(
        self,
        job: Job[Any],
        attempt: _Attempt,
        copy: CachedExecution,
        transition: Transition,
        due: float | None,
        piece: Piece,
    ) -> View | None:
        """None if it must be tried again, with a failure to store the grants as the error of their nodes."""
        state, head = copy.state, copy.state.head
        view = await self._view(transition, copy, job.options)
        changes, notebook = storage.save(transition), transition.environment.answers.get(_NOTES)
        write = Write(
            copy.identity,
            copy.nonce,
            transition.environment.nonce,
            state.workflow.version_id,
            view.status,
            due if due is None else max(due, self._db.now() + TAKEOVER_SECONDS),
            head.note,
            len(state.frames) > 1,
            changes,
            sum(map(AWAITED_BITS.__getitem__, state.waiting)),
            head.failure.name.encode() if head.failure else None,
            job.actor or None,
            view.grants,
            job.request,
            notebook if notebook and notebook.changed else None,
            attempt.project_revision,
            due,
            transition.node_visits,
            head.priority,
            transition.fences,
            view.claimed_step,
            () if changes.is_plain else transition.limit_keys(),
            attempt.is_hopeful,
            transition.closed,
            transition.spent(),
            transition.stops,
        )
        if job.bid:
            write.bid, write.handed, view.write = job.bid, _for_bid(job.bid, changes), write
        # After a migration the state has another version than its revision, so it cannot catch up.
        if state.workflow is transition.first_workflow:
            copy.condition, copy.unsaved_frames, copy.unsaved_pages = UNSAVED, changes.frames, changes.pages
        self._share.end(job.user_id, copy.identity.workflow, piece)
        sent = monotonic()
        try:
            await self._committer.commit(write)
        except StatementFailed as failure:
            log.error("commit failed", execution_id=view.id, cause=failure.cause)
            if not view.grants:
                raise
            attempt.grant_fault = failure.cause
            return None
        copy.sequence, copy.nonce, copy.current_at = changes.sequence, write.nonce, sent
        copy.condition, copy.unsaved_frames, copy.unsaved_pages = CLEAN, (), ()
        return view

    def _announce(self, writes: Sequence[Write]) -> None:
        metrics.COMMITS.inc(len(writes))
        metrics.NODES.inc(sum(write.node_visits for write in writes))
        for write in writes:
            if write.stops:
                it = write.identity
                log.info("execution stopped", execution_id=str(it.id), workflow=it.workflow, status=str(write.status))
            self._committed(write)


def _for_bid(bid: Bid, changes: storage.Changes) -> list[str]:
    """The first tasks that a commit opens which the bid has room for. A limited one must wait to be admitted."""
    tasks = ((id, it) for id, it in changes.opened_waits.items() if it.arguments and id not in changes.frozen_waits)
    return [id for id, it in tasks if it.queue in bid.pool.queues and it.terms and not it.terms.limit_key][: bid.count]
