"""The calls that take files in and give them out, and who may do so."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple
from uuid import UUID

from waypost.engine.graph import in_branch
from waypost.engine.waits import TRAITS
from waypost.errors import NextAction, Reason, Refusal
from waypost.languages.faults import shorten, suggest
from waypost.materialize.stored import MAX_STORED_FILES, Manifest, referred_set, referred_sets
from waypost.runtime.executor import Executor
from waypost.runtime.inputs import read_name
from waypost.runtime.keys import Caller, Role, no_execution, own_id
from waypost.runtime.queues import Claim
from waypost.runtime.scopes import claim_lost
from waypost.runtime.tasks import Lease
from waypost.runtime.uploaded import held_manifests
from waypost.runtime.uploads import Upload
from waypost.runtime.workflows import Workflows
from waypost.store import executions, files, leases, waits
from waypost.store.database import Database


class Target(NamedTuple):
    """The attachment that an upload is for: that of a step, or that of a leased task. All empty for neither."""

    execution_id: str
    step_id: str
    lease: str
    name: str
    claim: str


class Files:
    def __init__(self, db: Database, executor: Executor, workflows: Workflows, quota: int) -> None:
        self._db, self._executor, self._workflows, self._quota = db, executor, workflows, quota
        self._cleanups: set[asyncio.Task[None]] = set()

    async def missing(self, caller: Caller, digests: Sequence[bytes]) -> list[bytes]:
        if len(digests) > MAX_STORED_FILES or any(len(digest) != 32 for digest in digests):
            raise Refusal(Reason.INVALID_REQUEST, f"digests holds at most {MAX_STORED_FILES:,} values of SHA-256")
        known = await files.known(self._db, caller.user_id, digests)
        return [digest for digest in dict.fromkeys(digests) if digest not in known]

    @asynccontextmanager
    async def receiving(self, caller: Caller, target: Target, is_folder: bool) -> AsyncIterator[Upload]:
        """The upload is sealed when the block ends, and removed if it fails."""
        await self._check_target(caller, target)
        upload = Upload(self._db, caller.user_id, self._quota, await files.used_bytes(self._db, caller.user_id))
        try:
            await upload.begin()
            yield upload
            await upload.finish()
            wait = await self._check_target(caller, target)
            async with self._db.transaction() as db:
                await upload.seal(db, is_folder)
                if wait:
                    await files.attach(db, upload.id, *wait, target.name)
                    await files.collect(db, caller.user_id)
        except BaseException:
            # In a task of its own, since a call that was cut is cancelled.
            self._cleanups.add(cleanup := asyncio.create_task(self._remove(caller.user_id, upload)))
            cleanup.add_done_callback(self._cleanups.discard)
            raise

    async def attachment(self, caller: Caller, execution_id: str, lease: str, set_id: str) -> Manifest:
        """A worker may read only what its task's arguments refer to."""
        held = await self._held_lease(caller, lease) if lease or caller.role is Role.WORKER else None
        if not referred_set({"attachment": set_id}):
            raise Refusal(Reason.INVALID_REQUEST, "attachment must be the id that a reference holds under that name")
        if held:
            id = held.execution_id
            bodies = await waits.details(self._db, caller.user_id, id, [held.task_id])
            wanted = referred_sets(bodies.get(held.task_id, (b"", ""))[0]) & {set_id}
        elif await executions.get(self._db, caller.user_id, id := own_id(caller, execution_id)):
            wanted = {set_id}
        else:
            raise no_execution()
        if manifest := (await held_manifests(self._db, id, wanted)).get(set_id):
            return manifest
        raise Refusal(Reason.FILES_NOT_FOUND, "there is no such attachment here")

    async def of_workflow(self, caller: Caller, name: str, version: int) -> Manifest:
        if caller.role is not Role.OWNER:
            raise Refusal(Reason.ROLE_FORBIDS, "only an owner key may download a workflow's files")
        _, text = await self._workflows.get(caller, read_name("workflow", name), version)
        found = await files.manifests(self._db, [text.file_set] if text.file_set else [])
        return next(iter(found.values()), Manifest([]))

    async def close(self) -> None:
        await asyncio.gather(*self._cleanups)

    async def _remove(self, user_id: int, upload: Upload) -> None:
        with suppress(Refusal):  # Then the sweep removes it, when its hold expires.
            with suppress(Refusal):
                await upload.settle()
            async with self._db.transaction() as db:
                await files.release(db, upload.id)
                await files.collect(db, user_id)

    async def _check_target(self, caller: Caller, target: Target) -> tuple[UUID, str] | None:
        """The execution, and its open step or its task's lease in the form that `files.attach` takes."""
        if not any(target):
            if caller.role not in (Role.OWNER, Role.AGENT, Role.SCOPED):
                raise Refusal(Reason.ROLE_FORBIDS, "this key may upload only an attachment of its own step or task")
            return None
        if is_task := bool(target.lease) or caller.role is Role.WORKER:
            id, wait_id, token = await self._held_lease(caller, target.lease)
        else:
            id, wait_id, token = own_id(caller, target.execution_id), target.step_id, ""
        async with self._executor.reading(id, caller.user_id, step_id=wait_id) as copy:
            frame = copy.state.waits.get(wait_id)
            is_own = frame and frame.wait and TRAITS[frame.wait.kind].is_step is not is_task
            if not frame or not is_own or not in_branch(frame.place.origin.branch, caller.branch):
                raise Refusal(Reason.STEP_NOT_OPEN, "no such step is open", NextAction.READ_CURRENT_STEP)
            if target.claim:
                if await leases.held(self._db, id, caller.user_id, Claim.read(target.claim).token) != wait_id:
                    raise claim_lost()
            elif (
                caller.role is not Role.OWNER
                and frame.wait
                and frame.wait.queue
                and await leases.holder_of(self._db, id, wait_id)
            ):
                raise Refusal(Reason.STEP_CLAIMED, "the step has been claimed, so an attachment needs the claim")
            if target.name not in (asked := frame.node.attachments):
                hint = suggest(target.name, asked) or f"; it asks for {', '.join(map(repr, asked)) or 'none'}"
                raise Refusal(
                    Reason.INVALID_REQUEST, f"name: the step has no attachment {shorten(target.name)!r}{hint}"
                )
        return id, f"{wait_id}.{token}" if is_task else wait_id

    async def _held_lease(self, caller: Caller, text: str) -> Lease:
        if caller.role not in (Role.OWNER, Role.WORKER):
            raise Refusal(Reason.ROLE_FORBIDS, "only a worker or an owner key may use a lease")
        if not text:
            raise Refusal(Reason.ROLE_FORBIDS, "a worker key reaches files only through the lease of a task")
        lease = Lease.read(text)
        if not await leases.held(self._db, lease.execution_id, caller.user_id, lease.token, lease.task_id):
            raise Refusal(Reason.LEASE_LOST, "the lease has ended or the task is closed")
        return lease
