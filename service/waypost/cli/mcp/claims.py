"""The claim that an MCP server holds for its model, which cannot renew one while it works."""

import asyncio
from contextlib import suppress

from cachetools import LRUCache
from msgspec import structs

from waypost.client import Claim, Client, Conflict, Execution, WaypostError
from waypost.client.consumer import cancel_and_wait
from waypost.client.models import Json

_LEASE_SECONDS = 60.0
# Hosts kill a server a few seconds after they have asked it to stop.
_RELEASE_SECONDS = 2.0


class HeldClaim:
    """One at a time, so that a model which repeats a call does not hoard steps."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._claim: Claim | None = None
        self._keeper: asyncio.Task[None] | None = None
        self._taking = asyncio.Lock()
        self.queues: list[str] = []
        """Those that the model last asked for."""
        # A late or repeated answer must go under its claim too, for the server to refuse it or to know it.
        self._by_step: LRUCache[tuple[str, str], Claim] = LRUCache(100)

    async def take(self, queues: list[str]) -> Execution | None:
        """The execution with the step that is held already, or else with a new one if one comes in time."""
        async with self._taking:
            self.queues = queues
            if held := await self._refreshed():
                return self._remember(held)
            if not (claim := await self._client.claims.take(queues, lease_seconds=_LEASE_SECONDS)):
                return None
            self._claim, self._keeper = claim, asyncio.create_task(self._keep(claim))
            return self._remember(claim)

    async def held_in(self, execution_id: str) -> Execution | None:
        """The execution with only the step that is held, if that is in this execution."""
        held = self._claim and self._claim.execution.id == execution_id and await self._refreshed()
        return self._remember(held) if held else None

    async def covering(self, execution_id: str, step_id: str) -> Claim | None:
        """The claim that this step is or was held under."""
        if (execution_id, step_id) not in self._by_step:
            await self.held_in(execution_id)  # The claim may have passed on in a call whose reply was lost.
        return self._by_step.get((execution_id, step_id))

    async def answer(self, claim: Claim, answer: Json, teleport_to: str) -> Execution | None:
        """The execution with its next step, if the claim has passed on to that."""
        if following := await self._client.claims.step(claim, answer, teleport_to=teleport_to):
            return self._remember(following)
        if self._claim and self._claim.token == claim.token:
            await self._drop()
        return None

    async def release(self) -> bool:
        """False if nothing was held."""
        if not (claim := self._claim):
            return False
        await self._drop()
        await self._client.claims.release(claim, _RELEASE_SECONDS)
        return True

    async def close(self) -> None:
        with suppress(WaypostError):  # The claim then ends with its lease.
            await self.release()

    def _remember(self, claim: Claim) -> Execution:
        self._by_step[claim.execution.id, claim.step.id] = claim
        return structs.replace(claim.execution, steps=[claim.step], total_steps=1)

    async def _refreshed(self) -> Claim | None:
        """The claim with the step that it holds now, whose download command is fresh."""
        if not (claim := self._claim):
            return None
        with suppress(Conflict):
            step_id = await self._client.claims.renew(claim)
            if step := await self._client.open_step(claim.execution.id, step_id, branch=claim.step.branch):
                return structs.replace(claim, step=step)
        await self.release()
        return None

    async def _drop(self) -> None:
        keeper, self._claim, self._keeper = self._keeper, None, None
        if keeper:
            await cancel_and_wait(keeper)

    async def _keep(self, claim: Claim) -> None:
        while True:
            await asyncio.sleep(_LEASE_SECONDS / 4)
            try:
                await self._client.claims.renew(claim, _LEASE_SECONDS / 4)
            except Conflict:
                return
            except WaypostError:  # An outage may end before the lease does.
                continue
