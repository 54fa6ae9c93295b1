"""Serves a materialize step's files, as an archive or into an agent's context. Both routes check the same grant."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import AbstractContextManager, aclosing, asynccontextmanager
from functools import partial
from operator import attrgetter
from uuid import UUID

from cachetools import LRUCache
from msgspec import Struct

from waypost.engine.delivered import MAX_DELIVERIES, deliveries_before
from waypost.engine.environment import MissingInput, Notes
from waypost.engine.frames import Frame
from waypost.engine.graph import Graph, NoteReader, RenderedStep, Workflow, in_branch
from waypost.engine.waits import TRAITS, Wait, WaitKind, opening_sequence
from waypost.errors import NextAction, Reason, Refusal
from waypost.languages.faults import Fault
from waypost.languages.templates import Scope
from waypost.languages.values import MIB
from waypost.materialize.archive import build_archive, entry_size, header, padding
from waypost.materialize.command import command
from waypost.materialize.files import MAX_CONTEXT_BYTES, MAX_TOTAL_BYTES, File, required_notes, with_own_paths
from waypost.materialize.paths import check_paths
from waypost.materialize.placements import manifest_reader
from waypost.materialize.stored import StoredFile
from waypost.nodes.materialize import Materialize
from waypost.runtime import blobs, notes
from waypost.runtime.cache import CachedExecution
from waypost.runtime.concurrency import BatchWindow
from waypost.runtime.earlier_deliveries import Delivery, EarlierDeliveries
from waypost.runtime.executor import Executor
from waypost.runtime.granting import Granter, token_execution, token_hash
from waypost.runtime.keys import Caller, own_id
from waypost.runtime.processor import ProcessorShare
from waypost.runtime.uploaded import held_manifests
from waypost.runtime.workflows import Workflows
from waypost.store import grants
from waypost.store.connections import Batcher
from waypost.store.database import Database
from waypost.store.grants import LiveGrant

_RECENT_BYTES = 24 * MIB
_STORED_FILE_BYTES = 300
"""About what the description of one takes in memory."""
_MESSAGE_BYTES, _MESSAGE_PIECES = MIB // 2, 300


class Archive(Struct):
    rendered: list[bytes]
    stored: Sequence[StoredFile]
    """These follow the rendered files, and are read as they are sent."""
    end: bytes
    size: int
    version_id: int
    """That its rendered files came from."""

    @property
    def weight(self) -> int:
        """What it takes in memory."""
        return sum(map(len, self.rendered)) + sum(_STORED_FILE_BYTES + len(file.path) for file in self.stored)


class Redelivery(Struct):
    step_id: str
    text: RenderedStep
    url: str
    command: str


class Deliveries:
    def __init__(
        self,
        db: Database,
        executor: Executor,
        workflows: Workflows,
        notes: notes.Notes,
        earlier: EarlierDeliveries,
        granter: Granter,
        share: ProcessorShare,
    ) -> None:
        self._db, self._executor, self._workflows, self._notes = db, executor, workflows, notes
        self._earlier, self._granter = earlier, granter
        self._checks, self._marks = Batcher(db, grants.by_token), Batcher(db, grants.mark_served)
        self._window, self._share = BatchWindow(), share
        self._recent: LRUCache[tuple[object, ...], Archive] = LRUCache(_RECENT_BYTES, attrgetter("weight"))
        """Archives that depend only on their step and a version. Downloads of one URL share the rendered bytes."""

    @asynccontextmanager
    async def archive(self, token: str, room: Callable[[int], AbstractContextManager[None]]) -> AsyncIterator[Archive]:
        """`room` holds space for so many bytes, or refuses: then the files were not served."""
        if (id := token_execution(token)) is None:
            raise _invalid_token()
        try:
            if company := self._window.join(id):
                await company
            grant = await self._checks.submit((id, token_hash(token)))
            if not grant or not (delivery := await self._open_delivery(id, grant)):
                raise _invalid_token()
            archive = await self._pack(id, grant, delivery)
            with room(archive.weight + (blobs.STREAM_BYTES if archive.stored else 0)):
                await self._mark(id, grant, archive.version_id)
                yield archive
        finally:
            self._window.leave()

    async def stream(self, archive: Archive) -> AsyncGenerator[bytes, None]:
        """The archive's bytes, in pieces of at most 2 MiB."""
        for chunk in filter(None, archive.rendered):
            yield chunk
        if not archive.stored:
            return
        pieces, size = list[bytes](), 0
        async with aclosing(blobs.stream(self._db, archive.stored)) as chunks:
            async for file, offset, data in chunks:
                before = b"" if offset else header(file.path, file.size, file.executable)
                after = padding(file.size) if offset + len(data) == file.size else b""
                pieces += filter(None, (before, data, after))
                size += len(before) + len(data) + len(after)
                if size >= _MESSAGE_BYTES or len(pieces) >= _MESSAGE_PIECES:
                    yield b"".join(pieces)
                    pieces, size = [], 0
        yield b"".join([*pieces, archive.end])

    async def _pack(self, id: UUID, grant: LiveGrant, delivery: Delivery) -> Archive:
        key = (id, grant.step_id, grant.step_revision, grant.delivery, grant.current_version_id)
        if (archive := self._recent.get(key)) is None:
            files, version_id, used_notes = await self._render(id, grant, delivery)
            stored = [file for file in files if isinstance(file, StoredFile)]
            stored_bytes = sum(entry_size(file.path, file.size) for file in stored)
            rendered, end = build_archive([file for file in files if isinstance(file, File)], stored_bytes)
            archive = Archive(rendered, stored, end, sum(map(len, rendered)) + stored_bytes + len(end), version_id)
            if not used_notes and archive.weight <= _RECENT_BYTES:
                self._recent[key] = archive
        return archive

    async def files(
        self, caller: Caller, execution_id: str, step_id: str, earlier: str, peek: bool = False
    ) -> list[File | StoredFile]:
        """Text comes with its content. A file that is not text is only named."""
        try:
            id = own_id(caller, execution_id)
            async with self._executor.reading(id, caller.user_id, step_id=step_id) as copy:
                found = _choose_step(caller, step_id, copy)
        except Refusal as refusal:
            if refusal.reason not in (Reason.EXECUTION_NOT_FOUND, Reason.INVALID_REQUEST):
                raise
            found = None
        is_step_id = not earlier or opening_sequence(earlier)
        grant = await grants.newest(self._db, id, found, earlier) if found and is_step_id else None
        delivery = await self._open_delivery(id, grant) if grant else None
        if not (grant and delivery):
            raise Refusal(Reason.DELIVERY_REFUSED, "there are no files to deliver", NextAction.FIND_MATERIALIZE_STEP)
        files, version_id, _ = await self._render(id, grant, delivery)
        if (size := sum(map(_context_bytes, files))) > MAX_CONTEXT_BYTES:
            raise Refusal(
                Reason.TOO_LARGE_FOR_CONTEXT,
                f"the files have {size} bytes, and delivery into context is limited to 256 KiB; run the step's command",
            )
        texts = await blobs.read_whole(self._db, [it for it in files if isinstance(it, StoredFile) and it.is_text])
        if not peek:
            await self._mark(id, grant, version_id)
        return [
            File(it.path, texts[it.digest], it.executable) if isinstance(it, StoredFile) and it.is_text else it
            for it in files
        ]

    async def redeliver(self, caller: Caller, execution_id: str, step_id: str) -> list[Redelivery]:
        id, again, issued = own_id(caller, execution_id), [], []
        async with self._executor.reading(id, caller.user_id, step_id=step_id) as copy:
            frame = copy.state.waits.get(step_id)
            wait = self._open_step(frame)
            if not (frame and wait and in_branch(frame.place.origin.branch, caller.branch)):
                raise Refusal(Reason.STEP_NOT_OPEN, "no such step is open", NextAction.LIST_OPEN_STEPS)
            if len(step_ids := deliveries_before(copy.state, frame)) > MAX_DELIVERIES:
                problem = f"more than {MAX_DELIVERIES} different deliveries came before this step"
                raise Refusal(Reason.TOO_LARGE, problem)
            for earlier, (node, place, variables, quoted) in (await self._earlier.find(copy, step_ids)).items():
                text = node.render(place, variables, quoted.get)
                grant, url = self._granter.grant(id, wait, place.graph.workflow, earlier)
                issued += [grant] if grant else []
                again.append(Redelivery(earlier, text, url, command(text.destination, url)))
        if issued:
            await self._granter.store(id, caller.user_id, issued)
        return again

    async def close(self) -> None:
        await self._checks.close()
        await self._marks.close()

    def _open_step(self, frame: Frame | None) -> Wait | None:
        wait = frame.wait if frame and not frame.frozen_at else None
        return wait if wait and TRAITS[wait.kind].is_step and not 0 < wait.due <= self._db.now() else None

    async def _open_delivery(self, id: UUID, grant: LiveGrant) -> Delivery | None:
        """The materialize step whose files a grant gives, if the step that it was issued for is still open."""
        async with self._executor.reading(id, grant.user_id, grant.nonce, grant.step_id) as copy:
            wait = self._open_step(frame := copy.state.waits.get(grant.step_id))
            if not frame or not wait or wait.revision != grant.step_revision:
                return None
            if grant.delivery:
                return (await self._earlier.find(copy, [grant.delivery]))[grant.delivery]
            assert isinstance(frame.node, Materialize)
            return Delivery(frame.node, frame.place, frame.variables.copy(), wait.notes)

    async def _render(
        self, id: UUID, grant: LiveGrant, delivery: Delivery
    ) -> tuple[list[File | StoredFile], int, bool]:
        """The files, the version that those with `from` came from, and whether any quotes a note."""
        current = await self._workflows.compiled(grant.current_version_id or delivery.place.graph.version_id)
        graph, node = _counterpart(current, delivery)

        async def render(note: NoteReader) -> list[File | StoredFile]:
            own = _scope(delivery, delivery.place.graph, required_notes(note))
            newer = own if node is delivery.node else _scope(delivery, graph, required_notes(note))
            files = await self._share.run(grant.user_id, current.name, partial(_templated, delivery, own, node, newer))
            if not (placements := delivery.node.placements).entries:
                return list(files)
            read = manifest_reader(await held_manifests(self._db, id, placements.referred_sets(own)))
            room = MAX_TOTAL_BYTES - sum(len(file.content) for file in files)
            placed = await self._share.run(grant.user_id, current.name, partial(placements.files, own, read, room))
            try:
                check_paths([file.path for file in (*files, *placed)])
            except Fault:  # An edit has put a file where the execution's own version has one of these.
                files = delivery.node.files.render(own)
            return [*files, *placed]

        try:
            try:
                return await render(_ask_for_notes), graph.version_id, False
            except MissingInput:
                return await render((await self._notes.notebook(grant.user_id)).text), graph.version_id, True
        except Fault as fault:
            raise Refusal(
                Reason.ARCHIVE_FAILED, f"Materialize archive could not be generated: {fault.message}"
            ) from None

    async def _mark(self, id: UUID, grant: LiveGrant, version_id: int) -> None:
        if not grant.served and not grant.delivery:
            await self._marks.submit((id, grant.step_id, version_id))


def _invalid_token() -> Refusal:
    return Refusal(Reason.INVALID_TOKEN, "Invalid or expired materialize token")


def _choose_step(caller: Caller, step_id: str, copy: CachedExecution) -> str | None:
    state = copy.state
    if step_id:
        frame = state.waits.get(step_id)
        return step_id if frame and in_branch(frame.place.origin.branch, caller.branch) else None
    waits = (state.frames[id].wait for _, id in state.open_steps(caller.branch))
    ids = [wait.id for wait in waits if wait and wait.kind is WaitKind.MATERIALIZE]
    ids = [id for id in ids if caller.steps is None or id in caller.steps]
    if len(ids) > 1:
        raise Refusal(Reason.STEP_ID_REQUIRED, f"{len(ids)} materialize steps are open; say which with step_id")
    return ids[0] if ids else None


def _templated(delivery: Delivery, own: Scope, node: Materialize, scope: Scope) -> list[File]:
    """The files with `from` or `content`: those of the current version's node, and the own version's that it lacks."""
    if node is delivery.node:
        return node.files.render(own)
    try:
        files = node.files.render(scope)
    except Fault:
        if not scope.undefined:
            raise
        return delivery.node.files.render(own)  # The edit's bodies need a value that this execution never had.
    return with_own_paths(files, delivery.node.files, own)


def _context_bytes(file: File | StoredFile) -> int:
    return len(file.content) if isinstance(file, File) else len(file.path) + (file.size if file.is_text else 0)


def _counterpart(current: Workflow, delivery: Delivery) -> tuple[Graph, Materialize]:
    """The node in the workflow's current version, or the execution's own if that version has lost it."""
    own = delivery.place.graph
    if current.version_id != own.version_id:
        alike = [graph for graph in current.graphs if graph.key[0] == own.key[0]]
        for graph in sorted(alike, key=lambda graph: graph.key != own.key):
            if isinstance(node := graph.nodes.get(delivery.node.id), Materialize):
                return graph, node
    return own, delivery.node


def _scope(delivery: Delivery, graph: Graph, note: NoteReader) -> Scope:
    own = delivery.place.graph
    fragments, fallback = own.fragments, own.inherited_defaults
    if graph is not own:  # The variables are the execution's. A newer body may also use defaults that are new.
        fragments, fallback = fragments.copy(), graph.defaults | graph.inherited_defaults
        fragments.playbooks = fragments.playbooks | graph.fragments.playbooks
        for name, default in fallback.items():
            if isinstance(default, str):
                fragments.add(name, default, is_default=True)
    return Scope(delivery.variables, delivery.place.system, fragments, fallback, note, None, own.lenient)


def _ask_for_notes(key: str) -> str:
    raise MissingInput(Notes())
