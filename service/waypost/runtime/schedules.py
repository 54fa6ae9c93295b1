"""The calls that manage schedules, and the starting of those that are due.

A run's business key is the schedule's name and the due time. So a time starts one execution, however many replicas
try, and whenever one of them dies.
"""

import asyncio
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import islice

from waypost.engine.state import STOPPED
from waypost.errors import Reason, Refusal
from waypost.languages.cron import Cron
from waypost.languages.faults import SourceError
from waypost.languages.values import KIB
from waypost.runtime.inputs import Paging, read_labels, read_name, read_request, read_text
from waypost.runtime.keys import Caller, Role
from waypost.runtime.sessions import Sessions, Start
from waypost.store import listing, schedules
from waypost.store.database import LAST_ID, Database, Queryable
from waypost.store.requests import once
from waypost.store.schedules import Plan, Run, Schedule

LABEL = "schedule"
_RUNS_KEPT, _TIMES_SHOWN = 20, 5
_CLAIM_SECONDS, _AT_ONCE = 5, 16
_MAX_INPUT, _MAX_SCHEDULES = 64 * KIB, 1000
_PASSING = (Reason.DATABASE_UNAVAILABLE, Reason.CONTENDED, Reason.OVERLOADED, Reason.SHUTTING_DOWN)


def next_times(schedule: Schedule) -> list[datetime]:
    if not (first := schedule.next_at):
        return []
    return [first, *islice(_cron(schedule.plan).after(first), _TIMES_SHOWN - 1)]


class Schedules:
    def __init__(self, db: Database, sessions: Sessions) -> None:
        self._db, self._sessions = db, sessions

    async def put(self, caller: Caller, name: str, plan: Plan) -> Schedule:
        read_name("name", name, 100)
        read_name("cron", plan.cron)
        read_text("input_json", plan.input_json, _MAX_INPUT)
        if (first := next(_cron(plan).after(self._now()), None)) is None:
            raise Refusal(Reason.INVALID_SCHEDULE, "the cron expression names no time that will come")
        await self._sessions.rehearse(caller, _start(name, plan, first))
        async with self._db.transaction() as db:
            old = await schedules.lock(db, caller.user_id, name)
            if not old and await schedules.count(db, caller.user_id) >= _MAX_SCHEDULES:
                raise Refusal(Reason.TOO_LARGE, f"a user may have {_MAX_SCHEDULES:,} schedules; delete some")
            # A time that is due just now stays due.
            stays = old and (old.paused or (old.plan.cron, old.plan.time_zone) == (plan.cron, plan.time_zone))
            next_at = old.next_at if old and stays else first
            return await schedules.put(db, caller.user_id, name, plan, next_at, bool(old and old.paused))

    async def pause(self, caller: Caller, name: str, paused: bool) -> Schedule:
        async with self._db.transaction() as db:
            if (old := await schedules.lock(db, caller.user_id, read_name("name", name))) is None:
                raise _no_schedule()
            if old.paused == paused:
                return old
            next_at = None if paused else next(_cron(old.plan).after(self._now()), None)
            return await schedules.put(db, caller.user_id, name, old.plan, next_at, paused)

    async def delete(self, caller: Caller, name: str, request_id: str) -> None:
        async def delete(db: Queryable) -> bytes:
            if not await schedules.delete(db, caller.user_id, read_name("name", name)):
                raise _no_schedule()
            return b""

        await once(self._db, read_request(caller.user_id, request_id, "DeleteSchedule", name), delete)

    async def page(self, caller: Caller, name: str, page_size: int, page_token: str) -> tuple[Sequence[Schedule], str]:
        paging = Paging(page_size, page_token, "")
        read_name("name", name, required=False)
        found = await schedules.page(self._db, caller.user_id, name, paging.after, paging.limit)
        return paging.cut(found, lambda it: it.name, lambda it: 4 * len(it.plan.input_json) + 64 * KIB)

    async def start_due(self) -> None:
        while self._db.healthy and (due := await schedules.claim_due(self._db, _CLAIM_SECONDS, _AT_ONCE)):
            for outcome in await asyncio.gather(*map(self._run, due), return_exceptions=True):
                if outcome:
                    raise outcome

    async def _run(self, schedule: Schedule) -> None:
        assert schedule.next_at
        due, next_at = schedule.next_at, None
        try:
            cron = _cron(schedule.plan)
            due = cron.latest(due, self._now())
            next_at = next(cron.after(due), None)
            run = await self._start(schedule, due)
        except Refusal as refusal:
            if refusal.reason in _PASSING:
                raise
            run = Run(due, "failed", message=refusal.message[:500])
        async with self._db.transaction() as db:
            if current := await schedules.lock(db, schedule.user_id, schedule.name):
                await schedules.record(db, schedule, _with_run(current.runs, run), next_at)

    async def _start(self, schedule: Schedule, due: datetime) -> Run:
        name, plan = schedule.name, schedule.plan
        start = _start(name, plan, due)
        if not plan.allow_overlap:
            # The executions say this, and not the list of runs, because a replica may die between the two.
            own = listing.Filter(labels={LABEL: name}, key_prefix=f"{name}@")
            for last in await listing.page(self._db, schedule.user_id, own, LAST_ID, 1):
                if last.identity.key != start.key and last.status not in STOPPED:
                    return Run(due, "skipped", last.identity.id, "the last run was still live")
        caller = Caller(schedule.user_id, schedule.user, Role.OWNER, None, "", None, "", f"schedule {name}")
        view, _ = await self._sessions.start(caller, start)
        return Run(due, "started", view.identity.id)

    def _now(self) -> datetime:
        return datetime.fromtimestamp(self._db.now(), UTC)


def _with_run(runs: list[Run], run: Run) -> list[Run]:
    """A replica that outlasts its claim reports a time that another has dealt with. If either started it, it ran."""
    by_time = {it.due: it for it in runs}
    if run.outcome == "started" or run.due not in by_time:
        by_time[run.due] = run
    return [by_time[due] for due in sorted(by_time, reverse=True)[:_RUNS_KEPT]]


def _cron(plan: Plan) -> Cron:
    try:
        return Cron(plan.cron, plan.time_zone)
    except SourceError as problem:
        raise Refusal(Reason.INVALID_SCHEDULE, str(problem)) from None


def _start(name: str, plan: Plan, due: datetime) -> Start:
    labels, key = read_labels(plan.labels | {LABEL: name}), f"{name}@{due:%Y-%m-%dT%H:%M:%SZ}"
    return Start(plan.workflow, plan.input_json, project_id=plan.project_id, labels=labels, key=key)


def _no_schedule() -> Refusal:
    return Refusal(Reason.SCHEDULE_NOT_FOUND, "there is no such schedule")
