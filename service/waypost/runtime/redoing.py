"""The calls by which an owner changes an execution's course: rewind, fork, migrate and delete."""

from uuid import UUID

from msgspec import structs

from waypost.engine import leaving, rewinding, versions
from waypost.engine.environment import Environment
from waypost.engine.graph import Workflow
from waypost.engine.records import Beginning
from waypost.engine.state import STOPPED, State, Status
from waypost.engine.transition import Transition
from waypost.errors import NextAction, Reason, Refusal
from waypost.languages.values import encode
from waypost.materialize.stored import referred_sets
from waypost.runtime.archives import Archives
from waypost.runtime.cache import CachedExecution, ExecutionCache
from waypost.runtime.earlier_deliveries import EarlierDeliveries
from waypost.runtime.executor import Executor, Job
from waypost.runtime.inputs import new_id, read_labels, read_request
from waypost.runtime.keys import Caller, no_execution, own_id
from waypost.runtime.projects import ProjectLocator, Projects
from waypost.runtime.views import View, ViewOptions
from waypost.runtime.workflows import Workflows
from waypost.store import executions, files, history, removal
from waypost.store.database import Database, Queryable
from waypost.store.requests import once


class Redoing:
    def __init__(
        self,
        db: Database,
        executor: Executor,
        cache: ExecutionCache,
        archives: Archives,
        workflows: Workflows,
        projects: Projects,
        earlier: EarlierDeliveries,
    ) -> None:
        self._db, self._executor, self._cache, self._archives = db, executor, cache, archives
        self._workflows, self._projects, self._earlier = workflows, projects, earlier

    async def rewind(self, caller: Caller, execution_id: str, step_id: str, version: int, request_id: str) -> View:
        id, project = own_id(caller, execution_id), ProjectLocator(self._projects)
        workflow = await self._version(caller, id, version)

        def command(transition: Transition) -> None:
            state = transition.state
            _check_root(state, project)
            rewinding.rewind(transition, _given(step_id), workflow or state.workflow)

        request = read_request(caller.user_id, request_id, "Rewind", id, step_id, version)
        job = Job(id, caller.user_id, command, ViewOptions(), request, caller.actor, None, project.locate, reads=True)
        return await self._executor.run_once(job)

    async def fork(
        self, caller: Caller, execution_id: str, step_id: str, version: int, labels: dict[str, str], request_id: str
    ) -> View:
        source_id, id, project = own_id(caller, execution_id), new_id(self._db.now()), ProjectLocator(self._projects)
        origin: tuple[rewinding.Recalled, Beginning, list[str]]

        async def create(may_guess: bool) -> CachedExecution:
            nonlocal origin
            source = await self._cache.current(source_id, caller.user_id, None)  # A copy that nobody else has.
            workflow = await self._version(caller, source_id, version) or source.state.workflow
            first = await history.beginning(self._db, source_id) or Beginning()
            recalled = await self._recall_for_fork(source, _given(step_id))
            deliveries = {}
            if delivered := rewinding.deliveries_in(recalled):
                async with self._executor.reading(source_id, caller.user_id) as copy:
                    deliveries = await self._earlier.for_fork(copy, delivered)
            beginning = Beginning(first.input, caller.actor, str(source_id), step_id, deliveries)
            origin = recalled, beginning, await files.held(self._db, source_id, None)
            if not await executions.get(self._db, caller.user_id, source_id):  # A deletion has let go of its files.
                raise no_execution()
            state, old = State(str(id), caller.user, workflow, self._cache.ceiling), source.state
            state.callees, state.head.callees, state.head.frames = old.callees, old.head.callees, old.head.frames
            state.head.project_root, state.head.priority = old.head.project_root, old.head.priority
            identity = structs.replace(
                source.identity, id=id, labels=read_labels(source.identity.labels | labels), key="", traceparent=""
            )
            return CachedExecution(identity, state)

        def command(transition: Transition) -> None:
            recalled, beginning, held = origin
            _check_root(transition.state, project)
            rewinding.fork(transition, recalled, beginning)
            if held:  # It holds only the files that it refers to, so that the rest go when the source is deleted.
                frames = transition.state.frames.values()
                values = [(it.written(), it.results and it.results.values, it.attached) for it in frames]
                transition.new_files += referred_sets(encode((beginning, values))).intersection(held)

        request = read_request(caller.user_id, request_id, "Fork", source_id, step_id, version, labels)
        job = Job(id, caller.user_id, command, ViewOptions(), request, caller.actor, create, project.locate)
        return await self._executor.run_once(job)

    async def migrate(self, caller: Caller, execution_id: str, version: int, request_id: str) -> View:
        id = own_id(caller, execution_id)
        if (workflow := await self._version(caller, id, version)) is None:
            raise Refusal(Reason.INVALID_REQUEST, "workflow_version is required")

        def command(transition: Transition) -> None:
            if workflow.version_id != transition.state.workflow.version_id:
                versions.migrate(transition, workflow)
            elif request_id:  # Only a commit records the request, without which a late repeat would move it back.
                transition.emit_for_root("session_repaired", {"from": version, "to": version})

        request = read_request(caller.user_id, request_id, "MigrateExecution", id, version)
        options = ViewOptions(grants=False)
        return await self._executor.run_once(
            Job(id, caller.user_id, command, options, request, caller.actor, reads=True)
        )

    async def delete(self, caller: Caller, execution_id: str, request_id: str) -> None:
        id, owes_cleanups = own_id(caller, execution_id), False
        if (row := await executions.get(self._db, caller.user_id, id)) and row.status == Status.FAILED:
            async with self._executor.reading(id, caller.user_id) as copy:
                owes_cleanups = leaving.owes_cleanups(copy.state)

        async def delete(db: Queryable) -> bytes:
            if (status := await removal.lock(db, caller.user_id, id)) is None:
                raise no_execution()
            if status not in STOPPED:
                problem = f"the execution is {status}, and only one that has ended or failed can be deleted"
                raise Refusal(Reason.EXECUTION_NOT_ENDED, problem, NextAction.CANCEL_EXECUTION)
            if status == Status.FAILED and owes_cleanups:
                problem = "the execution failed inside a `try` whose clean-up has not run"
                raise Refusal(Reason.EXECUTION_NOT_ENDED, problem, NextAction.CANCEL_EXECUTION)
            await removal.delete(db, [id])
            await files.collect(db, caller.user_id)
            return b""

        await once(self._db, read_request(caller.user_id, request_id, "DeleteExecution", id), delete)
        self._cache.take(id, caller.user_id)

    async def _version(self, caller: Caller, id: UUID, number: int) -> Workflow | None:
        """A version of the execution's workflow; None for the number 0."""
        if not number:
            return None
        if (row := await executions.get(self._db, caller.user_id, id)) is None:
            raise no_execution()
        return await self._workflows.compiled((await self._workflows.find(caller, row.identity.workflow, number)).id)

    async def _recall_for_fork(self, source: CachedExecution, step_id: str) -> rewinding.Recalled:
        closed = None if step_id in source.state.waits else await self._archives.recall(source, step_id)
        return rewinding.recall_for_fork(Transition.of(source.state, Environment(self._db.now, 0)), step_id, closed)


def _check_root(state: State, project: ProjectLocator) -> None:
    """An ended execution does not hold its project in place, and its variables may hold paths in the old folder."""
    if state.head.project_root != project.root:
        problem = "the project has moved to another folder since the execution ended; start a new execution"
        raise Refusal(Reason.PROJECT_MOVED, problem)


def _given(step_id: str) -> str:
    if not step_id:
        raise Refusal(Reason.STEP_ID_REQUIRED, "step_id is required", NextAction.READ_HISTORY)
    return step_id
