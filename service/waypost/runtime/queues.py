"""Claims on queued steps, and the lists of what is open."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple
from uuid import UUID

from msgspec import structs

from waypost.engine import commands
from waypost.errors import Reason, Refusal
from waypost.languages.values import encode
from waypost.runtime.executor import Executor, Job, nothing
from waypost.runtime.inputs import Paging, read_labels, read_name, read_token, write_token
from waypost.runtime.keys import Caller, Role
from waypost.runtime.offers import Offers
from waypost.runtime.scopes import claim_lost
from waypost.runtime.views import StepView, View, ViewOptions, redacted
from waypost.store import leases, waits
from waypost.store.database import FIRST_ID, LONG_AGO, Database, Id
from waypost.store.leases import Spent

DEFAULT_CLAIM_SECONDS, MAX_CLAIM_SECONDS = 60, 86_400


class Claim(NamedTuple):
    """It names no step, so that it stays the same when it passes on to the next one."""

    execution_id: UUID
    token: str

    def __str__(self) -> str:
        return f"{self.execution_id}.{self.token}"

    @classmethod
    def read(cls, text: str) -> "Claim":
        with suppress(ValueError):
            execution_id, token = read_name("claim", text).split(".")
            if token:
                return cls(Id(execution_id), token)
        raise Refusal(Reason.INVALID_REQUEST, "claim must be as it came with the step")


class Queues:
    def __init__(self, db: Database, executor: Executor, offers: Offers) -> None:
        self._db, self._executor, self._offers = db, executor, offers

    async def claim(
        self, caller: Caller, queues: Sequence[str], seconds: float, wait: float
    ) -> tuple[View, Claim] | None:
        """The view has just the claimed step."""
        names = [read_name("queues", name) for name in queues] or caller.queues
        if not 1 <= len(names) <= 100:
            raise Refusal(Reason.INVALID_REQUEST, "queues must hold 1 to 100 names")
        if not (seconds == 0 or 1 <= seconds <= MAX_CLAIM_SECONDS):
            raise Refusal(Reason.INVALID_REQUEST, f"lease_seconds must be 1 to {MAX_CLAIM_SECONDS:,}")
        until = self._db.now() + wait
        await self._executor.wait_for_company()
        while taken := await self._offers.take(caller, False, names, seconds or DEFAULT_CLAIM_SECONDS, until):
            leased, token = taken
            options = ViewOptions(past_locks=caller.role is Role.OWNER, step_ids=[leased.id])
            job = Job(leased.execution_id, caller.user_id, nothing, options, reads=True, known_nonce=leased.nonce)
            if (view := await self._look(job)) and view.steps:
                return redacted(caller, view), Claim(leased.execution_id, token)
            await leases.release(self._db, leased.execution_id, caller.user_id, token)  # It has just closed or frozen.
        return None

    async def renew(self, caller: Caller, text: str) -> str:
        """Gives the step that the claim holds."""
        claim = Claim.read(text)
        if step_id := await self._offers.renew(claim.execution_id, caller.user_id, claim.token):
            return step_id
        raise claim_lost()

    async def release(self, caller: Caller, text: str) -> None:
        claim = Claim.read(text)
        if queue := await leases.release(self._db, claim.execution_id, caller.user_id, claim.token):
            self._offers.reopened(queue)

    async def give_up(self, step: Spent) -> None:
        job = Job(step.execution_id, step.user_id, lambda it: commands.give_up_step(it, step.id, step.losses))
        await self._executor.run(job)

    async def open_steps(
        self, caller: Caller, wanted: waits.Filter, page_size: int, page_token: str
    ) -> tuple[Sequence[tuple[waits.Listed, StepView]], str]:
        if caller.role is Role.APPROVER and wanted.kind not in ("", "lock"):
            return [], ""
        if caller.role is Role.APPROVER:
            wanted = structs.replace(wanted, kind="lock")
        if caller.role is Role.POOLED:
            wanted = structs.replace(wanted, holder_key=caller.key_id, labels={})
        rows, token = await self.page(caller, wanted, page_size, page_token)
        ids: dict[UUID, list[str]] = {}
        for row in rows:
            ids.setdefault(row.execution_id, []).append(row.id)
        found = await asyncio.gather(*(self._steps(caller, *execution) for execution in ids.items()))
        steps = {(id, step.id): step for id, its in zip(ids, found, strict=True) for step in its}
        # A step may have closed meanwhile.
        shown = [(row, step) for row in rows if (step := steps.get((row.execution_id, row.id)))]
        fitting, cut = Paging(page_size, "", 0).cut(shown, lambda it: 0, lambda it: len(encode(it[1])) + 16_000)
        return fitting, write_token(_position(fitting[-1][0])) if cut else token

    async def page(
        self, caller: Caller, wanted: waits.Filter, page_size: int, page_token: str
    ) -> tuple[Sequence[waits.Listed], str]:
        paging, after = Paging(page_size, "", (LONG_AGO, FIRST_ID, "")), None
        read_labels(wanted.labels)
        if page_token:
            after = read_token("page_token", page_token, waits.Position)
            read_name("page_token", after[2])
        for field in ("queues", "workflows"):
            asked, own = getattr(wanted, field), getattr(caller, field)
            if asked and own and not set(asked) <= set(own):
                return [], ""
            wanted = structs.replace(wanted, **{field: asked or own})
        rows = await waits.page(self._db, caller.user_id, wanted, after or paging.after, paging.limit)
        return paging.cut(rows, _position, lambda row: 2 * len(row.log) + 16_000)

    async def backlogs(self, caller: Caller) -> list[waits.Queue]:
        return await waits.queues(self._db, caller.user_id)

    async def _steps(self, caller: Caller, execution_id: UUID, step_ids: list[str]) -> list[StepView]:
        steps: list[StepView] = []
        while step_ids:  # One view holds only so many.
            options = ViewOptions(grants=False, past_locks=caller.role is Role.OWNER, step_ids=step_ids)
            if not (view := await self._look(Job(execution_id, caller.user_id, nothing, options, reads=True))):
                break
            steps += view.steps
            step_ids = sorted(set(step_ids) - {step.id for step in view.steps}) if view.next_page_token else []
        return steps

    async def _look(self, job: Job[None]) -> View | None:
        """None if the execution has been deleted since its row was read."""
        job.step_id = ""
        try:
            return (await self._executor.run(job))[1]
        except Refusal as refusal:
            if refusal.reason is not Reason.EXECUTION_NOT_FOUND:
                raise
            return None


def _position(row: waits.Listed) -> waits.Position:
    return row.opened_at, row.execution_id, row.id
