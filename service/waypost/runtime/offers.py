"""Hands tasks and queued steps to the callers that wait for them."""

import asyncio
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import partial
from uuid import UUID

from waypost.errors import Reason, Refusal
from waypost.runtime.keys import Caller, Keys
from waypost.runtime.scopes import new_token
from waypost.runtime.waiting import Notifier, WaitingRoom
from waypost.store import leases
from waypost.store.commits import Write
from waypost.store.connections import Batcher, DedicatedConnection
from waypost.store.database import Database
from waypost.store.heads import Heads, QueueKey
from waypost.store.leases import Bid, Leased, LimitKey, Pool

_WOKEN_AT_ONCE = 128


class Offers:
    def __init__(self, db: Database, keys: Keys, room: WaitingRoom, urgent: DedicatedConnection) -> None:
        self._db, self._keys, self._heads = db, keys, Heads(db)
        self._notifier = Notifier[QueueKey](room, self._poll)
        self._bids = Batcher(db, partial(leases.take, db, self._heads))
        self._renewals = Batcher(db, leases.renew_unlocked, urgent)
        self._announced = Counter[tuple[int, str]]()
        self.draining = asyncio.Event()
        self._to_admit: set[LimitKey] = set()
        self._admitting: asyncio.Task[None] | None = None

    async def take(
        self, caller: Caller, is_task: bool, queues: Collection[str], lease_seconds: float | None, until: float
    ) -> tuple[Leased, str] | None:
        """A row and the token of its lease, or None if none came in time."""
        pool = self.pool(caller, is_task, queues)
        while True:
            if leased := await self.submit(bid := self.bid(caller, pool, lease_seconds, 1)):
                return leased[0], bid.token
            if (left := until - self._db.now()) <= 0 or not await self.wait(caller, pool, left):
                return None

    def pool(self, caller: Caller, is_task: bool, queues: Collection[str]) -> Pool:
        """A queue outside the key's is refused, since a caller would wait on it for ever."""
        if caller.queues and (outside := set(queues).difference(caller.queues)):
            problem = f"this key may not use the {'stage' if is_task else 'queue'} {min(outside)!r}"
            raise Refusal(Reason.ROLE_FORBIDS, f"{problem}; it is narrowed to {', '.join(map(repr, caller.queues))}")
        return Pool(caller.user_id, is_task, tuple(sorted(set(queues))), caller.workflows)

    def bid(self, caller: Caller, pool: Pool, lease_seconds: float | None, count: int) -> Bid:
        return Bid(pool, new_token(caller), caller.key_id, caller.actor, lease_seconds, count)

    def submit(self, bid: Bid) -> asyncio.Future[list[Leased]]:
        return self._bids.submit(bid)

    async def wait(self, caller: Caller, pool: Pool, seconds: float) -> bool:
        """Until the pool may have something. False if the time ran out."""
        return await self._notifier.wait(caller, pool.queue_keys(), 0, seconds)

    async def renew(self, execution_id: UUID, user_id: int, token: str, task_id: str = "") -> str | None:
        """The task or the step that is held. Renewals share a connection that no other work can fill."""
        held = (execution_id, user_id, token, task_id)
        return await self._renewals.submit(held) or await leases.renew(self._db, *held)

    def reopened(self, key: QueueKey, count: int = 1) -> None:
        """Rows that opened earlier have become ready."""
        self._heads.forget(key)
        self._heads.forget(key._replace(workflow=""))
        self._wake(key, count)

    def _wake(self, key: QueueKey, count: int) -> None:
        if self._notifier.waiting:
            for it in {key, key._replace(workflow="")}:
                self._notifier.raise_to(it, 1, count)

    async def _poll(self, marks: Mapping[QueueKey, int]) -> list[tuple[QueueKey, int, int]]:
        return [(key, 1, count) for key, count in await leases.offered(self._db, self._heads, marks, _WOKEN_AT_ONCE)]

    @property
    def hands_over(self) -> bool:
        """Whether a commit may lease the tasks that it opens. It must search the head of their queue for that."""
        return not self._db.has_old_snapshot

    async def check_key(self, caller: Caller) -> None:
        await self._keys.authenticate(caller.secret)

    def announced(self, pool: Pool) -> int:
        """It grows when this replica opens a task of the pool's stages, which a bid in flight may have missed."""
        return sum(self._announced[pool.user_id, name] for name in pool.queues)

    def committed(self, write: Write) -> None:
        user_id, opened = write.identity.user_id, write.changes.opened_waits
        held = {write.claimed_step, *write.handed} if write.was_handed else {write.claimed_step}
        ready: dict[tuple[bool, str], int] = {}
        for id, it in opened.items():
            if it.terms and not it.terms.limit_key and id not in held:
                key = (it.arguments is not None, it.queue)
                ready[key] = ready.get(key, 0) + 1
        for (is_task, queue), count in ready.items():
            if is_task:
                self._announced[user_id, queue] += 1
            self._wake(QueueKey(user_id, is_task, queue, write.identity.workflow), count)
        if write.limit_keys:
            self.admit([LimitKey(user_id, *it) for it in write.limit_keys])

    def admit(self, keys: Collection[LimitKey]) -> None:
        """These keys may have room for a parked task."""
        self._to_admit.update(keys)
        if self._to_admit and not self._admitting:
            self._admitting = asyncio.create_task(self._admit_all())

    async def close(self) -> None:
        if self._admitting:
            self._admitting.cancel()
        self._notifier.close()
        await self._bids.close()
        await self._renewals.close()

    async def _admit_all(self) -> None:
        try:
            while keys := list(self._to_admit):
                for key in keys:
                    self._to_admit.discard(key)
                    with suppress(Refusal):  # The scheduler finds the key again.
                        if count := await leases.admit(self._db, key):
                            self.reopened(QueueKey(key.user_id, True, key.stage, ""), count)
        finally:
            self._admitting = None
