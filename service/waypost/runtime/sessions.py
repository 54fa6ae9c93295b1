"""The calls that start, read, resume and cancel an execution."""

from itertools import count
from uuid import UUID

from cachetools import LRUCache
from msgspec import Struct, structs

from waypost.engine import budget, commands, storage, versions
from waypost.engine.environment import Environment
from waypost.engine.state import State, Status, StepKey
from waypost.engine.transition import Transition
from waypost.errors import Reason, Refusal
from waypost.languages.faults import Fault
from waypost.languages.values import MAX_INT, encode, to_text
from waypost.materialize.stored import reference
from waypost.runtime.cache import CachedExecution, ExecutionCache
from waypost.runtime.executor import Executor, Job
from waypost.runtime.inputs import (
    Paging,
    new_id,
    read_id,
    read_labels,
    read_name,
    read_object,
    read_request,
    read_text,
    read_token,
)
from waypost.runtime.keys import Caller, Role, no_execution, own_id
from waypost.runtime.progress import Awaiting, Progress
from waypost.runtime.projects import ProjectLocator, Projects
from waypost.runtime.uploaded import find_upload
from waypost.runtime.views import Position, View, ended, listed, options_for, redacted
from waypost.runtime.workflows import Workflows
from waypost.store import executions, listing
from waypost.store.commits import Identity
from waypost.store.database import LAST_ID, Database
from waypost.store.executions import ExecutionRow
from waypost.store.requests import outcome_of
from waypost.telemetry.observer import Telemetry

MAX_START_FILES = 32


class Start(Struct):
    """The fields of the call."""

    workflow: str
    input_json: str = ""
    request_id: str = ""
    project_id: str = ""
    labels: dict[str, str] = {}
    debug: bool = False
    files: dict[str, str] = {}
    priority: int = 0
    key: str = ""
    traceparent: str = ""


class Sessions:
    def __init__(
        self,
        db: Database,
        executor: Executor,
        cache: ExecutionCache,
        workflows: Workflows,
        projects: Projects,
        progress: Progress,
        telemetry: Telemetry,
    ) -> None:
        self._db, self._executor, self._cache, self._workflows = db, executor, cache, workflows
        self._projects, self._progress, self._spans = projects, progress, telemetry.spans
        self._current = LRUCache[tuple[int, str], int](10_000)
        """The version that each user's workflow had when it was last started here."""

    async def start(self, caller: Caller, start: Start) -> tuple[View, bool]:
        """The execution, and whether its key already had it."""
        if self._spans is None:
            return await self._start_or_find(caller, start)
        with self._spans.starting(start.traceparent) as (traceparent, started):
            view, existed = await self._start_or_find(caller, structs.replace(start, traceparent=traceparent))
            started(start.workflow, view.id)
            return view, existed

    async def _start_or_find(self, caller: Caller, start: Start) -> tuple[View, bool]:
        if not start.key:
            return await self._start(caller, start), False
        if not (id := await self._with_key(caller, start)):
            try:
                return await self._start(caller, start), False
            except Refusal:  # Another call may have started it meanwhile.
                if not (id := await self._with_key(caller, start)):
                    raise
        view = await self._executor.look(id, caller.user_id, options_for(caller))
        return view, not (start.request_id and await self._made(caller, start) == id.bytes)

    async def _made(self, caller: Caller, start: Start) -> bytes | None:
        """The execution that this very request made. Its caller may have lost the reply that said so."""
        try:
            request = (await self._starting(caller, start)).request
            return await outcome_of(self._db, request) if request else None
        except Refusal as refusal:
            if refusal.reason in (Reason.DATABASE_UNAVAILABLE, Reason.CONTENDED):
                raise
            return None  # It is another request, or one that could never have started anything.

    async def rehearse(self, caller: Caller, start: Start) -> None:
        """Raise the Refusal that starting it now would, and store nothing."""
        job = await self._starting(caller, start)
        assert job.create and job.locate_project
        copy = await job.create(False)
        await job.locate_project(copy.identity)
        job.command(Transition.of(copy.state, Environment(self._db.now, 0)))

    async def _with_key(self, caller: Caller, start: Start) -> UUID | None:
        if caller.workflows and start.workflow not in caller.workflows:
            return None
        names = read_name("workflow", start.workflow), read_name("key", start.key)
        return await executions.with_key(self._db, caller.user_id, *names)

    async def _start(self, caller: Caller, start: Start) -> View:
        return await self._executor.run_once(await self._starting(caller, start))

    async def _starting(self, caller: Caller, start: Start) -> Job[None]:
        if start.debug:
            _need_owner(caller, "debug")
        if start.project_id and caller.workflows:
            raise Refusal(Reason.ROLE_FORBIDS, "a key that is narrowed to workflows may not choose a project")
        variables, uploads = read_object("input_json", start.input_json), start.files
        project = read_id("project_id", start.project_id) if start.project_id else None
        if len(uploads) > MAX_START_FILES or not uploads.keys().isdisjoint(variables):
            problem = f"files has at most {MAX_START_FILES} entries, and none with the name of a variable in input_json"
            raise Refusal(Reason.INVALID_INPUT, problem)
        found = {name: await find_upload(self._db, caller.user_id, "files", id) for name, id in uploads.items()}
        # A repeat may bring the same files in a new upload.
        same_files = {name: (it[1].is_folder, it[2]) for name, it in found.items()}
        fields = (start.workflow, variables, project, start.labels, start.debug)
        later_fields = filter(None, (same_files, start.priority, start.key))  # So that a stored digest still matches.
        request = read_request(
            caller.user_id, start.request_id, "Start", *fields, *later_fields, workflows=caller.workflows
        )
        variables |= {name: reference(set_id.hex, manifest) for name, (set_id, manifest, _) in found.items()}
        labels = read_labels(start.labels)
        id = new_id(self._db.now())
        identity = Identity(id, caller.user_id, start.workflow, labels, project, start.key, start.traceparent)
        locator, tries, name = ProjectLocator(self._projects), count(), (caller.user_id, start.workflow)
        # A project is looked up before the request is, and may be gone by the time of a repeat.
        in_scope = not caller.workflows or start.workflow in caller.workflows
        guess = self._current.get(name) if in_scope and not project else None

        async def create(may_guess: bool) -> CachedExecution:
            if next(tries) and start.key and await self._with_key(caller, start):
                raise Refusal(Reason.CONTENDED, "another call has just used this key; repeat the call unchanged")
            version_id = guess if may_guess and guess else (await self._workflows.find(caller, start.workflow)).id
            workflow = await self._workflows.compiled(version_id)
            if not (may_guess and guess):  # Only once it has loaded, or every later start would guess it and fail.
                self._current[name] = version_id
            return CachedExecution(identity, State(str(identity.id), caller.user, workflow, self._cache.ceiling))

        def begin(transition: Transition) -> None:
            transition.state.head.priority = start.priority
            transition.new_files += [set_id.hex for set_id, _, _ in found.values()]
            try:
                commands.start(transition, variables, project_root=locator.root, debug=start.debug)
            except Fault as fault:
                raise Refusal(Reason.INVALID_INPUT, fault.message) from None

        options = options_for(caller)
        job = Job(identity.id, caller.user_id, begin, options, request, caller.actor, create, locator.locate)
        job.is_hopeful = bool(guess)
        return job

    async def current(
        self,
        caller: Caller,
        execution_id: str,
        branch: str,
        page_token: str,
        wait: float,
        was_live: bool,
        while_running: bool,
    ) -> View:
        """`wait` is how many seconds it may wait. `was_live` says that the branch is known to have begun."""
        id = own_id(caller, execution_id)
        after: StepKey | None = read_token("page_token", page_token, StepKey) if page_token else None
        options, until = options_for(caller, branch, after), self._db.now() + wait
        awaiting = Awaiting(options.branch, was_live, while_running)
        while True:
            view = await self._executor.look(id, caller.user_id, options)
            left = until - self._db.now()
            if view.total_steps or awaiting.is_over(view.status, view.branch_idle, view.is_moving) or left <= 0:
                return redacted(caller, view)
            await self._progress.wait(caller, id, view.sequence, awaiting, left)

    async def resume(self, caller: Caller, execution_id: str, teleport_to: str, version: int, request_id: str) -> View:
        id, newer = own_id(caller, execution_id), None
        if version:
            _need_owner(caller, "resume on another version")
            name = (await self._row(caller, id)).identity.workflow
            newer = await self._workflows.compiled((await self._workflows.find(caller, name, version)).id)

        def command(transition: Transition) -> None:
            state = transition.state
            if state.status is not Status.FAILED:
                raise Refusal(
                    Reason.EXECUTION_NOT_FAILED, f"the execution is {state.status}, and only a failed one resumes"
                )
            if newer and newer.version < state.workflow.version:
                raise Refusal(
                    Reason.VERSION_DOES_NOT_FIT, f"the execution already follows version {state.workflow.version}"
                )
            if newer and newer.version > state.workflow.version:
                versions.migrate(transition, newer)
            commands.resume(transition, teleport_to, owner=caller.role is Role.OWNER)

        request = read_request(
            caller.user_id, request_id, "Resume", id, teleport_to, version, workflows=caller.workflows
        )
        return await self._executor.run_once(
            Job(id, caller.user_id, command, options_for(caller), request, caller.actor, reads=True)
        )

    async def cancel(self, caller: Caller, execution_id: str, reason: str, force: bool) -> View:
        read_text("reason", reason)
        if force:
            _need_owner(caller, "skip the clean-ups")

        def command(transition: Transition) -> None:
            if not transition.state.head.outcome:
                commands.cancel(transition, reason, force=force)
            elif transition.state.head.outcome is not Status.CANCELLED:
                raise ended(transition.state.status)

        return await self._executor.run_once(
            Job(own_id(caller, execution_id), caller.user_id, command, options_for(caller), actor=caller.actor)
        )

    async def set_title(self, caller: Caller, execution_id: str, title: str, request_id: str) -> View:
        id, title = own_id(caller, execution_id), read_name("title", title.strip(), 500)

        def command(transition: Transition) -> None:
            if transition.state.head.outcome:
                raise ended(transition.state.status)
            commands.set_title(transition, title)

        request = read_request(caller.user_id, request_id, "SetTitle", id, title, workflows=caller.workflows)
        options = options_for(caller, grants=False)
        return await self._executor.run_once(Job(id, caller.user_id, command, options, request, caller.actor))

    async def get(self, caller: Caller, execution_id: str) -> tuple[View, ExecutionRow, list[Position]]:
        id = own_id(caller, execution_id)

        def command(transition: Transition) -> tuple[list[Position], str, list[storage.Waiting]]:
            state = transition.state
            positions = [Position.of(state, state.frames[id]) for id in sorted(state.frames)[:100]]
            return positions, to_text(budget.report(state.head)), storage.summarize(state).waiting

        (positions, meters, waiting), view = await self._executor.run(
            Job(id, caller.user_id, command, options_for(caller, grants=False), reads=True)
        )
        return structs.replace(view, meters=meters, waiting=waiting), await self._row(caller, id), positions

    async def page(
        self, caller: Caller, wanted: listing.Filter, page_size: int, page_token: str
    ) -> tuple[list[tuple[View, ExecutionRow]], str]:
        paging = Paging(page_size, page_token, LAST_ID)
        read_name("workflow", wanted.workflow, required=False)
        read_labels(wanted.labels)
        if read_name("key", wanted.key, required=False) and not wanted.workflow:
            raise Refusal(Reason.INVALID_REQUEST, "a key belongs to one workflow, so give that too")
        found = await listing.page(
            self._db, caller.user_id, structs.replace(wanted, within=caller.workflows), paging.after, paging.limit
        )
        shown, token = paging.cut(found, lambda it: it.identity.id, _listed_bytes)
        return [(listed(it), it) for it in shown], token

    async def result(self, caller: Caller, execution_id: str) -> bytes:
        async with self._executor.reading(own_id(caller, execution_id), caller.user_id) as copy:
            head = copy.state.head
            if not head.outcome:
                raise Refusal(
                    Reason.EXECUTION_NOT_ENDED, f"the execution is {copy.state.status}, so it has no result yet"
                )
            return encode(head.ending or {"result": None, "artifacts": None})

    async def _row(self, caller: Caller, id: UUID) -> ExecutionRow:
        if (row := await executions.get(self._db, caller.user_id, id)) is None:
            raise no_execution()
        return row


def _listed_bytes(row: ExecutionRow) -> int:
    """At most what it adds to a page. A row that came without its state belongs to the next page."""
    return 9000 + 1400 * len(row.identity.labels) if row.top else MAX_INT


def _need_owner(caller: Caller, action: str) -> None:
    if caller.role is not Role.OWNER:
        raise Refusal(Reason.ROLE_FORBIDS, f"only an owner key may {action}")
