"""Stores workflows, and keeps their versions compiled."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from hashlib import sha256
from uuid import UUID

from waypost.definition.calls import Interface
from waypost.definition.compiler import MAX_DEFINITION_BYTES, Compiled, compile_workflow, load
from waypost.definition.formats import differs_in_format_1, from_format_1
from waypost.definition.inputs import input_schema
from waypost.definition.issues import Issue
from waypost.definition.report import Report
from waypost.engine.graph import Workflow
from waypost.engine.policy import Policy
from waypost.engine.state import State
from waypost.errors import NextAction, Reason, Refusal
from waypost.languages.faults import Fault, SourceError, suggest
from waypost.languages.values import MIB, parse
from waypost.materialize.stored import Manifest, Sources, StoredFile
from waypost.nodes.sources import rendered_files
from waypost.runtime import blobs
from waypost.runtime.calls import CallCheck, Review, find_callee, not_found
from waypost.runtime.compiled import CompiledVersions, measure
from waypost.runtime.concurrency import BoundedThreadRunner, KeyedSemaphore
from waypost.runtime.inputs import Paging, digest, read_name, read_request
from waypost.runtime.keys import Caller
from waypost.runtime.uploaded import find_upload
from waypost.store import executions, files, workflows
from waypost.store.database import Conflict, Database, Queryable
from waypost.store.requests import once, outcome_of
from waypost.store.workflows import Text, Version
from waypost.telemetry import metrics

_NO_VERSION = (1 << 31) - 1
_QUEUED_BYTES = 64 * MIB


class Workflows:
    def __init__(self, db: Database, ceiling: Policy, capacity: int) -> None:
        self._db, self._ceiling = db, ceiling
        self.cache = CompiledVersions(capacity)
        self._loading: dict[int, asyncio.Task[Workflow]] = {}
        # Apart, so that executions never wait for an author's large file.
        self._validating, self._reloading = BoundedThreadRunner(_QUEUED_BYTES), BoundedThreadRunner(_QUEUED_BYTES)
        self._authors, self._queued = KeyedSemaphore[int](), Counter[int]()

    async def validate(self, caller: Caller, definition: str, policy: str, upload_id: str, review: Review) -> Report:
        file_set, files_digest = await self._upload(caller, upload_id)
        if review.name:
            read_name("name", review.name)
        return (await self._review(caller.user_id, definition, policy, file_set, files_digest, review))[1]

    async def put(
        self, caller: Caller, definition: str, policy: str, request_id: str, upload_id: str, review: Review
    ) -> tuple[Version, list[Issue]]:
        db, user_id, name = self._db, caller.user_id, read_name("name", review.name)
        file_set, files_digest = await self._upload(caller, upload_id)
        fields = (name, sha256(definition.encode()).digest(), policy, *files_digest)
        request = read_request(user_id, request_id, "PutWorkflow", *fields)
        while True:
            text, report = await self._review(user_id, definition, policy, file_set, files_digest, review)
            if report.workflow:
                try:
                    number = await once(
                        db, request, partial(_add, user_id, name, text, report.workflow, files_digest, not policy)
                    )
                except Conflict:
                    continue
            # A repeat gets its first outcome, even if the definition would be refused by now.
            elif request and (earlier := await outcome_of(db, request)) is not None:
                number = earlier
            else:
                raise _invalid(report)
            version = await self.find(caller, name, int(number))
            if report.workflow and version.digest == _digest(report.workflow, text, files_digest):
                measured = await self._reloading.run(partial(measure, report.workflow), 0)
                self.cache.add(measured.stored_as(name, version.number, version.id))
            return version, report.issues

    async def find(self, caller: Caller, name: str, number: int = 0) -> Version:
        version = await workflows.find(self._db, caller.user_id, read_name("workflow", name), number)
        if version is None or (caller.workflows and name not in caller.workflows):
            which = f"version {number} of {name!r}" if number else f"workflow {name!r}"
            others = [] if number else await workflows.page(self._db, caller.user_id, "", 200, caller.workflows)
            hint = suggest(name, (it.name for it in others))
            next_action = None if hint else NextAction.LIST_WORKFLOWS
            raise Refusal(Reason.WORKFLOW_NOT_FOUND, f"there is no {which}{hint}", next_action)
        return version

    async def get(self, caller: Caller, name: str, number: int) -> tuple[Version, Text]:
        return await workflows.read(self._db, (await self.find(caller, read_name("name", name), number)).id)

    async def describe(self, caller: Caller, name: str, number: int) -> tuple[Version, str]:
        """The version, and the schema of its inputs."""
        version, text = await self.get(caller, name, number)
        async with self._permit(caller.user_id, size := len(text.definition)):
            return version, await self._validating.run(partial(input_schema, text.definition), size)

    async def page(self, caller: Caller, page_size: int, page_token: str) -> tuple[Sequence[Version], str]:
        paging = Paging(page_size, page_token, "")
        return paging.cut(
            await workflows.page(self._db, caller.user_id, paging.after, paging.limit, caller.workflows),
            lambda it: it.name,
        )

    async def versions(
        self, caller: Caller, name: str, page_size: int, page_token: str
    ) -> tuple[list[tuple[Version, int]], str]:
        """Newest first, each with the number of live executions that follow it."""
        paging, user_id = Paging(page_size, page_token, _NO_VERSION), caller.user_id
        before = min(max(paging.after, 0), _NO_VERSION)
        found = await workflows.versions(self._db, user_id, read_name("name", name), before, paging.limit)
        if not found and not page_token:
            raise Refusal(Reason.WORKFLOW_NOT_FOUND, f"there is no workflow {name!r}", NextAction.LIST_WORKFLOWS)
        shown, token = paging.cut(found, lambda it: it.number)
        live = await executions.live_by_version(self._db, user_id, name)
        return [(it, live.get(it.id, 0)) for it in shown], token

    async def delete(self, caller: Caller, name: str) -> None:
        if not await workflows.hide(self._db, caller.user_id, read_name("name", name)):
            raise Refusal(Reason.WORKFLOW_NOT_FOUND, f"there is no workflow {name!r}", NextAction.LIST_WORKFLOWS)

    async def callee(self, user_id: int, name: str) -> Workflow | Fault:
        """What a `subgraph` node's `graphId` means."""
        if len(found := await find_callee(self._db, user_id, name)) == 1:
            return await self.compiled(found[0].id)
        return Fault("SubgraphError", not_found(name, [it.name for it in found]))

    async def compiled(self, version_id: int) -> Workflow:
        if (workflow := self.cache.get(version_id)) is not None:
            return workflow
        if version_id not in self._loading:
            metrics.WORKFLOW_MISSES.inc()
            self._loading[version_id] = asyncio.create_task(self._load(version_id))
        return await asyncio.shield(self._loading[version_id])

    async def add_callees(self, state: State, version_ids: Iterable[int]) -> None:
        for version_id in version_ids:
            if version_id not in state.callees:
                state.callees[version_id] = await self.compiled(version_id)

    async def _load(self, version_id: int) -> Workflow:
        try:
            version, text = await workflows.read(self._db, version_id)
            sources = await self._sources(text, self._reloading)
            try:
                workflow = await self._reloading.run(partial(_load_stored, text, sources), len(text.definition))
            except SourceError as problem:
                raise RuntimeError(
                    f"the stored version {version.number} of {version.name!r} does not compile: {problem}"
                ) from None
            return self.cache.add(workflow.stored_as(version.name, version.number, version_id))
        finally:
            del self._loading[version_id]

    @asynccontextmanager
    async def _permit(self, user_id: int, size: int) -> AsyncIterator[None]:
        """Each user has one definition at a time in the thread's queue, so that a burst holds up no other user."""
        if self._queued[user_id] >= _QUEUED_BYTES:
            raise Refusal(Reason.OVERLOADED, "you have too many definitions queued; try again in a moment")
        self._queued[user_id] += size
        try:
            await self._authors.enter(user_id)
        finally:
            self._queued -= Counter({user_id: size})
        try:
            yield
        finally:
            self._authors.leave(user_id)

    async def _review(
        self, user_id: int, definition: str, policy: str, file_set: UUID | None, digests: list[bytes], review: Review
    ) -> tuple[Text, Report]:
        previous, kept = (review.name and await workflows.latest(self._db, user_id, review.name)) or (None, "")
        text = Text(definition, policy or kept, await workflows.stages(self._db, user_id), file_set)
        async with self._permit(user_id, len(definition)):
            report = await self._compile(text)
            calls = CallCheck(self._db, user_id, review.name, report, self._validating, self._interface)
            await calls.check_callees(definition)
            is_change = report.workflow and (not previous or previous.digest != _digest(report.workflow, text, digests))
            if review.name and is_change:
                await calls.check_callers(previous, review.skipped_callers)
        if review.strict:
            report.refuse_warnings()
        return text, report

    async def _interface(self, version_id: int) -> Interface:
        _, text = await workflows.read(self._db, version_id)
        read = partial(_compile_stored, text, await self._sources(text, self._validating))
        return (await self._validating.run(read, len(text.definition))).interface

    async def _compile(self, text: Text) -> Report:
        compile = partial(compile_workflow, *text[:3], self._ceiling, await self._sources(text, self._validating))
        return await self._validating.run(compile, len(text.definition))

    async def _upload(self, caller: Caller, upload_id: str) -> tuple[UUID | None, list[bytes]]:
        """The set, and what it adds to a digest. Without one, a digest stays as format 1 made it."""
        if not upload_id:
            return None, []
        file_set, _, files_digest = await find_upload(self._db, caller.user_id, "upload_id", upload_id)
        return file_set, [files_digest]

    async def _sources(self, text: Text, runner: BoundedThreadRunner) -> Sources | None:
        if text.file_set is None:
            return None
        manifest = (await files.manifests(self._db, [text.file_set])).get(text.file_set.hex, Manifest([]))
        rendered = await runner.run(partial(_rendered_files, text.definition, manifest), len(text.definition))
        if sum(file.size for file in rendered) > MAX_DEFINITION_BYTES:
            raise Refusal(Reason.TOO_LARGE, "the files that the definition renders pass the limit of 16 MiB together")
        return Sources(manifest, await blobs.read_whole(self._db, rendered))


def _rendered_files(definition: str, manifest: Manifest) -> list[StoredFile]:
    try:
        return rendered_files(parse(definition), manifest)
    except SourceError:
        return []  # Compiling it gives the issue.


def _compile_stored(text: Text, sources: Sources | None) -> Compiled:
    definition = from_format_1(text.definition) if text.format == 1 else text.definition
    return load(definition, text.policy, text.stages, sources)


def _load_stored(text: Text, sources: Sources | None) -> Workflow:
    return measure(_compile_stored(text, sources).workflow)


async def _add(
    user_id: int,
    name: str,
    text: Text,
    workflow: Workflow,
    files_digest: list[bytes],
    keeps_policy: bool,
    db: Queryable,
) -> bytes:
    """Store a new version unless the latest is the same, and give its number."""
    await workflows.claim(db, user_id, name)
    latest, policy = await workflows.latest(db, user_id, name) or (None, "")
    if keeps_policy and policy != text.policy:
        raise Conflict
    number, fingerprint = latest.number if latest else 0, _digest(workflow, text, files_digest)
    if latest is None or latest.digest != fingerprint:
        number += 1
        used = text._replace(stages=_used(workflow, text))
        await workflows.add(db, user_id, name, number, fingerprint, workflow.document_id, workflow.description, used)
    return b"%d" % number


def _used(workflow: Workflow, text: Text) -> workflows.Stages:
    return {name: stage for name, stage in text.stages.items() if name in workflow.stages}


def _digest(workflow: Workflow, text: Text, files_digest: list[bytes]) -> bytes:
    # The same text in format 1 means something else, so it must not count as the same version.
    later = [text.format] if differs_in_format_1(text.definition) else []
    return digest(workflow.digest, workflow.policy, _used(workflow, text), *files_digest, *later)


def _invalid(report: Report) -> Refusal:
    errors = [issue for issue in report.issues if issue.severity == "error"] or report.issues
    count = f" ({len(errors)} {errors[0].severity}s)" if len(errors) > 1 else ""
    problem = f"the definition was not stored{count}: {'; '.join(map(str, errors[:5]))}"
    return Refusal(Reason.INVALID_WORKFLOW, problem, NextAction.VALIDATE_WORKFLOW if count else errors[0].next_action)
