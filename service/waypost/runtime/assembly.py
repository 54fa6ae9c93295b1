"""Puts one replica's runtime together."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

from waypost.engine import environment
from waypost.engine.policy import Policy
from waypost.engine.rewinding import Recall
from waypost.errors import Refusal
from waypost.languages.values import MIB
from waypost.runtime.answers import Answers
from waypost.runtime.archives import Archives
from waypost.runtime.cache import CachedExecution, ExecutionCache
from waypost.runtime.deliveries import Deliveries
from waypost.runtime.earlier_deliveries import EarlierDeliveries
from waypost.runtime.events import Events
from waypost.runtime.executor import Executor
from waypost.runtime.files import Files
from waypost.runtime.granting import Granter
from waypost.runtime.history import History
from waypost.runtime.keys import Caller, Keys
from waypost.runtime.notes import Notes
from waypost.runtime.offers import Offers
from waypost.runtime.processor import ProcessorShare
from waypost.runtime.progress import Progress
from waypost.runtime.projects import Projects
from waypost.runtime.queues import Queues
from waypost.runtime.redoing import Redoing
from waypost.runtime.scheduler import Scheduler
from waypost.runtime.schedules import Schedules
from waypost.runtime.sessions import Sessions
from waypost.runtime.signals import Signals
from waypost.runtime.tails import Tails
from waypost.runtime.tasks import Tasks
from waypost.runtime.uploaded import attached_to, held_manifests
from waypost.runtime.waiting import WaitingRoom
from waypost.runtime.work import Request, Work
from waypost.runtime.workflows import Workflows
from waypost.settings import Settings, StartupError
from waypost.store import grants, health, schema, signals
from waypost.store.commits import Write
from waypost.store.connections import DedicatedConnection
from waypost.store.database import Database, Unreachable
from waypost.store.leases import Spent
from waypost.telemetry.observer import Telemetry


class Runtime:
    def __init__(self, db: Database, projects: Projects, ceiling: Policy, archive_url: str, settings: Settings) -> None:
        self.db, self.projects, granter = db, projects, Granter(db, archive_url)
        self.telemetry = Telemetry(db.now, has_metrics=settings.metrics_port is not None)
        urgent = DedicatedConnection(db)  # For keys and heartbeats.
        self.keys, self.notes = Keys(db, urgent), Notes(db)
        self.workflows = Workflows(db, ceiling, settings.workflow_cache_mib * MIB)
        self._cache = ExecutionCache(db, self.workflows, ceiling, settings.cache_mib * MIB)
        share = ProcessorShare()
        self.executor = Executor(db, self._cache, granter, share, self._find, self._committed)
        self._room = room = WaitingRoom(self.keys)
        self._progress, self._tails = Progress(db, self.executor, room), Tails(db, room)
        self._offers = Offers(db, self.keys, room, urgent)
        self.sessions = Sessions(
            db, self.executor, self._cache, self.workflows, projects, self._progress, self.telemetry
        )
        self._archives = Archives(db, self.workflows)
        self.history = History(db, self.executor, self._archives)
        earlier = EarlierDeliveries(db, self._archives, self.workflows)
        self.redoing = Redoing(db, self.executor, self._cache, self._archives, self.workflows, projects, earlier)
        self.files = Files(db, self.executor, self.workflows, settings.file_quota_mib * MIB)
        self.events = Events(db, self.keys, self._progress.commits, self._tails)
        self.deliveries = Deliveries(db, self.executor, self.workflows, self.notes, earlier, granter, share)
        self.tasks = Tasks(db, self.executor, self._offers)
        self.answers, self.queues = Answers(db, self.executor), Queues(db, self.executor, self._offers)
        self.signals, self.schedules = Signals(db, self.executor), Schedules(db, self.sessions)
        self._scheduler = Scheduler(db, self.executor, self._offers, self._give_up, self.schedules.start_due)

    def caches(self) -> dict[str, tuple[float, float]]:
        """The bytes that each cache holds, and may hold."""
        return {"executions": self._cache.usage(), "workflows": self.workflows.cache.usage()}

    def work(self, caller: Caller, stages: Sequence[str], requests: AsyncIterator[Request]) -> Work:
        return Work(self.tasks, self._offers, caller, stages, requests)

    async def drain(self) -> None:
        """Send away the calls that wait, and leave due work to other replicas."""
        self._offers.draining.set()
        self._room.close()
        await self._scheduler.close()

    async def close(self) -> None:
        await self.drain()
        self._progress.close()
        self._tails.close()
        await self.executor.close()
        await self.deliveries.close()
        await self.files.close()
        await self._offers.close()
        await self._cache.close()
        await self.keys.close()
        await self.telemetry.close()

    async def _find(self, copy: CachedExecution, question: environment.Question[Any]) -> Any:
        identity = copy.identity
        match question:
            case environment.Notes():
                return await self.notes.notebook(identity.user_id)
            case environment.Callee(name):
                return await self.workflows.callee(identity.user_id, name)
            case environment.Served(step_id):
                return await grants.was_served(self.db, identity.id, step_id)
            case environment.OldestSignal(name, after):
                return await signals.oldest(self.db, identity.id, name, after)
            case Recall(wait_id):
                return await self._archives.recall(copy, wait_id)
            case environment.Uploaded(wait_id):
                return await attached_to(self.db, identity.id, wait_id)
            case environment.Manifests(set_ids, accepted):
                return await held_manifests(self.db, identity.id, set_ids, accepted)
            case environment.Container(image):
                assert identity.project_id
                return await self.projects.provide(identity.user_id, identity.project_id, image)

    def _committed(self, write: Write) -> None:
        identity = write.identity
        self._scheduler.plan(identity.id, identity.user_id, write.own_due)
        if self._room.is_occupied:
            self._progress.committed(write)
            self._tails.activity.raise_to(identity.user_id, 1)
        if write.changes.opened_waits or write.limit_keys:
            self._offers.committed(write)
        if self.telemetry.observers:
            self.telemetry.committed(write)

    async def _give_up(self, spent: Spent) -> None:
        await (self.tasks.give_up(spent) if spent.is_task else self.queues.give_up(spent))


@asynccontextmanager
async def opened(db: Database) -> AsyncIterator[Database]:
    """Migrated and connected. Raises StartupError."""
    try:
        try:
            await schema.prepare(db)
            await db.open()
            await health.check(db, db)
        except Unreachable as problem:
            raise StartupError(f"cannot use the database: {problem.cause}") from None
        except (schema.Unusable, Refusal) as problem:
            raise StartupError(str(problem)) from None
        yield db
    finally:
        await db.close()
