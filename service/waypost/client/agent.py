"""Runs async functions as a member of a pool: a folder for each claim, deliveries, tries, renewal and release."""

import asyncio
import logging
import os
import tempfile
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any, TypeAlias, TypeVar

from waypost.client.claims import Claim
from waypost.client.client import Client
from waypost.client.consumer import Consumer, cancel_and_wait, wait_out
from waypost.client.delivery import confined, fetch_each, fetch_within
from waypost.client.errors import AnswerRejected, Conflict, NotAllowed, Unavailable, WaypostError
from waypost.client.models import Execution, Json, Step
from waypost.client.tracing import step_span
from waypost.client.unpacking import Fetched
from waypost.client.work import PAUSE_SECONDS

# A renewal also tells that the step was withdrawn, so a long lease must not make it rare.
_MAX_RENEWAL_SECONDS = 2.0
_RELEASE_SECONDS = 5.0
_REDELIVERY_PAUSE_SECONDS = 1.0
_ENDINGS = ("CLAIM_LOST", "STEP_NOT_OPEN", "EXECUTION_FAILED", "EXECUTION_ENDED")

_MAX_POLLS = 4

log = logging.getLogger("waypost.agent")


@dataclass
class Assignment:
    """One try at a step."""

    execution: Execution
    step: Step
    folder: Path
    """It holds the delivered files, and whatever earlier tries and steps of this claim left."""
    destinations: dict[str, str]
    """Each delivery's destination, with where in the folder its files are."""
    attempt: int = 1
    problems: list[str] = field(default_factory=list)
    """What was wrong with the try before this one."""
    attachments: dict[str, Path] = field(default_factory=dict)

    def attach(self, name: str, path: str | os.PathLike[str]) -> None:
        """Sends a file or a folder with the answer. A relative path begins at `folder`."""
        self.attachments[name] = self.folder / path


class TryFailed(Exception):
    """A function's expected failure. Its message alone is logged and handed back, with no traceback."""


Handler: TypeAlias = Callable[[Assignment], Coroutine[Any, Any, Json]]
H = TypeVar("H", bound=Handler)
T = TypeVar("T")


class Agent(Consumer[Assignment]):
    """Holds up to `concurrency` claims at once. With no client, it connects as the environment says.

    After `tries` failures at one step it lets the claim lapse, which counts against the node's `maxLostClaims`. When it
    stops, it gives its functions `grace_seconds` to finish, and releases its claims, which counts against nothing.
    """

    _role, _source = "agent", "queue"

    def __init__(
        self,
        client: Client | None = None,
        *,
        concurrency: int = 1,
        tries: int = 3,
        lease_seconds: float = 60.0,
        grace_seconds: float = 0.0,
    ) -> None:
        if tries < 1:
            raise ValueError("tries must be at least 1")
        if not 1 <= lease_seconds <= 86_400:
            raise ValueError("lease_seconds must be 1 to 86,400")
        super().__init__(client, concurrency, grace_seconds)
        self._tries = tries
        self._lease_seconds = lease_seconds

    def queue(self, name: str) -> Callable[[H], H]:
        """Serves a queue with an async function, which takes an Assignment and returns the answer.

        After a rejected answer or an exception it is called again, with `problems`. It is cancelled when the step is
        withdrawn or the claim is lost. Materialize steps are delivered without it.
        """
        return self._registrar(name)

    def _loops(self, client: Client) -> Iterable[Callable[[], Awaitable[None]]]:
        return [partial(self._poll, client, asyncio.Semaphore(self._concurrency))] * min(self._concurrency, _MAX_POLLS)

    async def _poll(self, client: Client, slots: asyncio.Semaphore) -> None:
        """One long poll, under a slot that passes to the claim's work."""
        await slots.acquire()
        claim = None
        try:
            if claim := await client.claims.take(self._handlers, lease_seconds=self._lease_seconds):
                self._begin(self._work(client, claim)).add_done_callback(lambda _: slots.release())
        finally:
            if not claim:
                slots.release()

    async def _work(self, client: Client, claim: Claim) -> None:
        handler = self._handlers[claim.step.queue]
        holding = _Holding(client, claim, handler, self._tries, self._lease_seconds, self._stopping)
        if await holding.run():
            return
        # The slot stays taken until the claim has lapsed, so that a broken agent cannot race through its whole queue.
        with suppress(TimeoutError):
            await asyncio.wait_for(self._stopping.wait(), self._lease_seconds)


class _GivenUp(Exception):
    """The step has had all its tries."""


class _Holding:
    """One claim, from its first step to its last."""

    def __init__(
        self, client: Client, claim: Claim, handler: Handler, tries: int, lease_seconds: float, stopping: asyncio.Event
    ) -> None:
        self._client = client
        self._claim = claim
        self._handler = handler
        self._tries = tries
        self._lease_seconds = lease_seconds
        self._stopping = stopping
        self._destinations: dict[str, str] = {}
        self._has_earlier_files = False
        self._is_answering = False

    def __str__(self) -> str:
        step = self._claim.step
        return f"step {step.node_id!r}{step.branch and f' in {step.branch}'} of {self._claim.execution.id}"

    async def run(self) -> bool:
        """False if the claim is left to lapse."""
        job, lapses = asyncio.create_task(self._follow_in_folder()), False
        try:
            if loss := await self._keep_claim(job):
                log.warning("%s was dropped: %s", self, loss)
            elif job.cancelled():
                raise _GivenUp("the function cancelled itself")
            else:
                job.result()
        except WaypostError as error:
            log.warning("%s was dropped: %s", self, error)
        except (_GivenUp, OSError) as error:
            log.warning("%s was given up, and its claim will lapse: %s", self, error)
            lapses = True
        finally:
            try:
                await cancel_and_wait(job)  # The work must have stopped before another agent can get the step.
            finally:
                if not lapses and (job.cancelled() or job.exception() or job.result()):
                    await self._release()
        return not lapses

    async def _keep_claim(self, job: asyncio.Task[bool]) -> str:
        """Renews the claim until the job is done. If the claim is lost before that, it says why."""
        interval = min(self._lease_seconds / 4, _MAX_RENEWAL_SECONDS)
        lease_end = monotonic() + self._lease_seconds
        while not (await asyncio.wait([job], timeout=min(interval, lease_end - monotonic())))[0]:
            if (asked := monotonic()) >= lease_end:
                return "the claim could not be renewed within its lease"
            try:
                await self._client.claims.renew(self._claim, min(lease_end - asked, self._lease_seconds / 4))
                lease_end = asked + self._lease_seconds
            except Conflict:
                # The job's own answer ends the claim too, and its reply tells which it was.
                if not self._is_answering:
                    return "it was withdrawn, or the claim was lost"
            except NotAllowed:
                raise
            except WaypostError as error:
                log.warning("still trying to renew the claim on %s: %s", self, error)
        return ""

    async def _release(self) -> None:
        try:
            await self._client.claims.release(self._claim, _RELEASE_SECONDS)
        except WaypostError as error:
            log.warning("the claim on %s could not be released: %s", self, error)

    async def _follow_in_folder(self) -> bool:
        """Answers steps for as long as the claim passes on. True if it still holds one, since the agent is stopping."""
        place = await asyncio.to_thread(os.path.realpath, tempfile.gettempdir())
        folder = tempfile.TemporaryDirectory(prefix="waypost-agent-", dir=place, ignore_cleanup_errors=True)
        try:
            while not self._stopping.is_set():
                log.info("working on %s", self)
                following = await self._finish_step(Path(folder.name))
                log.info("answered %s", self)
                if following is None:
                    return False
                self._claim, self._is_answering = following, False
            return True
        finally:
            await wait_out(asyncio.ensure_future(asyncio.to_thread(folder.cleanup)))

    async def _finish_step(self, folder: Path) -> Claim | None:
        problems: list[str] = []
        for attempt in range(1, self._tries + 1):
            self._is_answering = False
            if failure := await self._deliver(folder):
                problems = []
                log.warning("try %d at %s got no files: %s", attempt, self, failure)
                await asyncio.sleep(_REDELIVERY_PAUSE_SECONDS)
                continue
            claim = self._claim
            work = Assignment(claim.execution, claim.step, folder, dict(self._destinations), attempt, problems)
            try:
                answer = await self._call(work) if claim.step.kind == "agent" else None
            except Exception as error:
                problems = [_described(error)]
                log.warning("try %d at %s failed: %s", attempt, self, error, exc_info=not isinstance(error, TryFailed))
                continue
            try:
                return await self._answer(work, answer)
            except AnswerRejected as rejection:
                problems = [": ".join(filter(None, (it.path, it.message))) for it in rejection.violations]
            except Exception as error:  # Encoding the function's own objects may raise anything.
                if _ends_claim(error):
                    raise
                problems = [_described(error)]
            log.warning("try %d at %s was rejected: %s", attempt, self, "; ".join(problems))
        raise _GivenUp(f"it has had {self._tries} tries" if self._tries > 1 else "it has had its one try")

    async def _call(self, work: Assignment) -> Json:
        with step_span(work.execution, work.step, work.attempt):
            return await self._handler(work)

    async def _deliver(self, folder: Path) -> WaypostError | None:
        """Brings the files that the step needs and the folder lacks. Gives the error if they did not come."""
        client, execution_id, step = self._client, self._claim.execution.id, self._claim.step

        async def fetch_one(delivering: Step) -> Fetched:
            fetched = await fetch_within(delivering, folder)
            if delivering.delivery:
                self._destinations[delivering.delivery.destination] = str(confined(delivering.delivery.destination))
            return fetched

        async def own() -> list[Step]:
            """With a fresh grant, since the one that came with the claim may have run out by now."""
            if fresh := await client.open_step(execution_id, step.id, branch=step.branch):
                return [fresh]
            raise Conflict("STEP_NOT_OPEN", "the step was withdrawn")

        try:
            if not self._has_earlier_files:
                await fetch_each(lambda: _through_outages(lambda: client.redeliver(execution_id, step.id)), fetch_one)
                self._has_earlier_files = True
            if step.kind == "materialize":
                await fetch_each(lambda: _through_outages(own), fetch_one)
        except WaypostError as error:
            if _ends_claim(error):
                raise
            return error
        return None

    async def _answer(self, work: Assignment, answer: Json) -> Claim | None:
        async def send() -> Claim | None:
            while work.attachments:
                name, path = next(iter(work.attachments.items()))
                await self._client.attach(work.execution.id, work.step.id, name, path, claim=self._claim.token)
                del work.attachments[name]
            self._is_answering = True
            return await self._client.claims.step(self._claim, answer)

        return await _through_outages(send)


def _ends_claim(error: Exception) -> bool:
    """Any other refusal spends a try. If it led to a release, the step could go round for ever."""
    return isinstance(error, Conflict) and error.reason in _ENDINGS


def _described(error: Exception) -> str:
    return str(error) if isinstance(error, TryFailed | WaypostError) else f"{type(error).__name__}: {error}"


async def _through_outages(call: Callable[[], Awaitable[T]]) -> T:
    """An outage spends no try. The job is cancelled if it outlasts the lease."""
    while True:
        try:
            return await call()
        except Unavailable as error:
            log.warning("still trying: %s", error)
            await asyncio.sleep(PAUSE_SECONDS)
