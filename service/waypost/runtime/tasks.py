"""Registered stages, and the tasks that workers take under a lease."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple
from uuid import UUID

import msgspec

from waypost.engine import commands
from waypost.engine.transition import Transition
from waypost.engine.waits import Fence, TaskResult, WaitKind
from waypost.errors import Reason, Refusal
from waypost.languages.faults import SourceError, shorten
from waypost.runtime.executor import Executor, Job
from waypost.runtime.inputs import Paging, digest, read_name, read_object
from waypost.runtime.keys import Caller
from waypost.runtime.offers import Offers
from waypost.runtime.scopes import own_lease
from waypost.stages.registered import MAX_SECONDS, NAME, RegisteredStage, check_charges
from waypost.store import executions, history, leases, waits, workflows
from waypost.store.commits import Write
from waypost.store.database import Database, Id, Unreachable
from waypost.store.labels import to_pairs
from waypost.store.leases import Bid, Leased, Spent

_MAX_STAGES = 1000
_decode_body = msgspec.json.Decoder(tuple[str, msgspec.Raw]).decode


class Lease(NamedTuple):
    execution_id: UUID
    task_id: str
    token: str

    @property
    def key(self) -> str:
        return f"{self.execution_id}.{self.task_id}"

    def __str__(self) -> str:
        return f"{self.key}.{self.token}"

    @classmethod
    def read(cls, text: str) -> "Lease":
        with suppress(ValueError):
            execution_id, task_id, token = read_name("lease", text).split(".")
            if task_id and token:
                return cls(Id(execution_id), task_id, token)
        raise Refusal(Reason.INVALID_REQUEST, "lease must be as it came with the task")


class LeasedTask(NamedTuple):
    """A task as one worker gets it."""

    lease: Lease
    task: Leased
    node_id: str
    arguments: str

    @classmethod
    def of(cls, task: Leased, token: str) -> "LeasedTask":
        node_id, arguments = _decode_body(task.body)
        return cls(Lease(task.execution_id, task.id, token), task, node_id, bytes(arguments).decode())


class Report(NamedTuple):
    """A worker's result, checked."""

    text: str
    """Its lease as the worker wrote it."""
    lease: Lease
    result: TaskResult
    digest: bytes
    size: int = 0

    @classmethod
    def read(cls, caller: Caller, text: str, outputs_json: str, charges: dict[str, float]) -> "Report":
        result = TaskResult(read_object("outputs_json", outputs_json), charges, None, False)
        return cls.of(caller, text, result, len(outputs_json))

    @classmethod
    def of(cls, caller: Caller, text: str, result: TaskResult, size: int = 0) -> "Report":
        lease = Lease.read(own_lease(caller, text) if caller.is_narrowed else text)
        try:
            check_charges(result.charges)
        except SourceError as problem:
            raise Refusal(Reason.INVALID_REQUEST, f"charges: {problem}") from None
        return cls(text, lease, result, digest(caller.user_id, lease.token, result), size)


def read_stages(stages: Sequence[str]) -> Sequence[str]:
    if not 1 <= len(stages) <= 100 or not all(NAME.fullmatch(stage) for stage in stages):
        raise Refusal(Reason.INVALID_REQUEST, "stages must hold 1 to 100 names of registered stages")
    return stages


class Tasks:
    def __init__(self, db: Database, executor: Executor, offers: Offers) -> None:
        self._db, self._executor, self._offers = db, executor, offers

    async def register(self, caller: Caller, stage: RegisteredStage) -> None:
        try:
            stage.check()
        except SourceError as problem:
            raise Refusal(Reason.INVALID_REQUEST, f"stage: {problem}") from None
        known = await workflows.stages(self._db, caller.user_id)
        if len(known) >= _MAX_STAGES and stage.contract.name not in known:
            raise Refusal(Reason.TOO_LARGE, f"a user may register {_MAX_STAGES} stages; delete some")
        await workflows.put_stage(self._db, caller.user_id, stage)

    async def stages(self, caller: Caller, page_size: int, page_token: str) -> tuple[Sequence[RegisteredStage], str]:
        paging = Paging(page_size, page_token, "")
        found = await workflows.stages(self._db, caller.user_id, paging.after, paging.limit)
        return paging.cut(list(found.values()), lambda it: it.contract.name, lambda it: len(msgspec.json.encode(it)))

    async def delete_stage(self, caller: Caller, name: str) -> None:
        await workflows.delete_stage(self._db, caller.user_id, read_name("name", name))

    async def poll(self, caller: Caller, stages: Sequence[str], seconds: float) -> LeasedTask | None:
        taken = await self._offers.take(caller, True, read_stages(stages), None, self._db.now() + seconds)
        return LeasedTask.of(*taken) if taken else None

    async def heartbeat(self, caller: Caller, text: str) -> str | None:
        """Why the work is no longer wanted, if it is not."""
        lease = Lease.read(text)
        if await self._offers.renew(lease.execution_id, caller.user_id, lease.token, lease.task_id):
            return None
        if caller.queues or caller.workflows:  # It may be asking about a task outside its scope.
            return "the lease has ended, or the task is closed"
        if await waits.details(self._db, caller.user_id, lease.execution_id, [lease.task_id]):
            return "the lease has ended, or the task has timed out"
        summary = await executions.get(self._db, caller.user_id, lease.execution_id)
        if summary and summary.status == "cancelled":
            return "the execution was cancelled"
        return "the task is closed: its branch was cancelled, it timed out, or it has a result"

    async def defer(self, caller: Caller, text: str, seconds: float) -> None:
        lease = Lease.read(text)
        if not 0 <= seconds <= MAX_SECONDS:
            raise Refusal(Reason.INVALID_REQUEST, "retry_after_seconds must be from 0 to 30 days")
        found, key = await leases.defer(
            self._db, lease.execution_id, caller.user_id, lease.token, lease.task_id, seconds
        )
        if not found:
            raise _lease_lost()
        self._offers.admit([key] if key else [])

    async def complete(self, caller: Caller, lease: str, outputs_json: str, charges: dict[str, float]) -> bool:
        """True if this was a repeat."""
        return await self._report(caller, Report.read(caller, lease, outputs_json, charges))

    async def complete_together(
        self, caller: Caller, reports: Sequence[Report], bid: Bid
    ) -> tuple[Sequence[bool | Refusal], list[LeasedTask], bool]:
        """Results of one execution, in one commit if they all can be. Gives what `complete` would for each, the tasks
        that the commit leased to the bid, and whether it opened any."""

        async def split() -> None:
            raise _lease_lost()

        job = Job(reports[0].lease.execution_id, caller.user_id, partial(_report_all, reports), actor=caller.actor)
        job.check_fence, job.bid = split, bid
        try:
            if write := (await self._executor.run(job))[1].write:
                return [False] * len(reports), _handed(write, bid), bool(write.changes.opened_waits)
        except Unreachable as unknown:  # It may have committed, and a second try here would call that a repeat.
            return [unknown] * len(reports), [], True
        except Refusal:
            pass  # Each is tried alone, which finds the one that is at fault, or a repeat.
        outcomes: list[bool | Refusal] = []
        for report in reports:
            try:
                outcomes.append(await self._report(caller, report))
            except Refusal as refusal:
                outcomes.append(refusal)
        return outcomes, [], True

    async def fail(self, caller: Caller, lease: str, name: str, message: str, charges: dict[str, float]) -> bool:
        error = (read_name("error_name", name or "RuntimeError"), shorten(message, 1500))
        return await self._report(caller, Report.of(caller, lease, TaskResult({}, charges, error, False)))

    async def give_up(self, task: Spent) -> None:
        """Fail a task that has timed out, has had its last delivery, or has waited too long for a worker."""
        if not task.was_leased:
            result = TaskResult({}, {}, ("NoWorkerError", "no worker took the task within max_wait_seconds"), False)
        elif task.timed_out:
            result = TaskResult({}, {}, ("TimeoutError", ""), True)
        else:
            lost = f"the lease ended on all {task.losses} deliveries of the task"
            result = TaskResult({}, {}, ("WorkerLostError", lost), False)
        command = partial(_report, task.id, "", b"lapsed", result)
        await self._executor.run(Job(task.execution_id, task.user_id, command))

    async def _report(self, caller: Caller, report: Report) -> bool:
        _, lease, result, fingerprint, _ = report
        id = lease.execution_id

        async def check_fence() -> None:
            if not await leases.held(self._db, id, caller.user_id, lease.token, lease.task_id):
                raise _lease_lost()

        command = partial(_report, lease.task_id, lease.token, fingerprint, result)
        try:
            if (
                await self._executor.run(Job(id, caller.user_id, command, actor=caller.actor, check_fence=check_fence))
            )[0]:
                return False
        except Refusal as refusal:
            if refusal.reason is Reason.INVALID_REQUEST:
                await check_fence()  # Only the holder learns what the task lacks.
            if refusal.reason not in (Reason.LEASE_LOST, Reason.EXECUTION_NOT_FOUND):
                raise
        if (earlier := await history.find(self._db, id, lease.task_id)) and earlier.entry.digest == fingerprint:
            return True
        raise _lease_lost()


def _report(task_id: str, token: str, fingerprint: bytes, result: TaskResult, transition: Transition) -> bool:
    """False if there is no such task."""
    frame = transition.state.waits.get(task_id)
    if frame is None or frame.wait is None or frame.wait.kind is not WaitKind.TASK:
        return False
    fence = Fence(frame.wait, "", token)
    transition.digests[task_id] = fingerprint
    commands.report_task(transition, frame, result)
    if token:
        transition.fences.append(fence)
    return True


def _report_all(reports: Sequence[Report], transition: Transition) -> None:
    """Uploads must be looked up, and a command can ask for that only before its first change. So a task with
    attachments is reported alone."""
    frames = {transition.state.waits.get(it.lease.task_id) for it in reports}
    is_fit = all(it and it.wait and it.wait.kind is WaitKind.TASK and not it.node.attachments for it in frames)
    if not is_fit or len(frames) < len(reports):
        raise _lease_lost()
    for it in reversed(reports):  # Each goes to the front of the ready frames.
        _report(it.lease.task_id, it.lease.token, it.digest, it.result, transition)


def _handed(write: Write, bid: Bid) -> list[LeasedTask]:
    leased, identity = [], write.identity
    labels = to_pairs(identity.labels)
    for id in write.handed if write.was_handed else ():
        it = write.changes.opened_waits[id]
        assert it.arguments and it.terms and it.terms.lease_seconds and it.terms.timeout_seconds
        terms = (1, it.terms.lease_seconds, it.terms.timeout_seconds, it.attempt)
        task = Leased(
            identity.id, id, it.queue, b"", *terms, identity.workflow, labels, write.nonce, identity.traceparent
        )
        leased.append(LeasedTask(Lease(identity.id, id, bid.token), task, it.node, bytes(it.arguments).decode()))
    return leased


def _lease_lost() -> Refusal:
    return Refusal(Reason.LEASE_LOST, "the lease has ended or the task is closed; drop the result, and poll again")
