"""Calls that wait for news. Such a call is a future and a timer, and does nothing until its own news comes."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Hashable, Iterable, Mapping
from contextlib import suppress
from typing import Generic, TypeAlias, TypeVar

from waypost.errors import Reason, Refusal
from waypost.runtime.keys import TRUST_SECONDS, Caller, Keys, invalid_key

_Key = TypeVar("_Key", bound=Hashable)
_Want = TypeVar("_Want")
News: TypeAlias = asyncio.Future[bool | Refusal]
"""True if it has come, False if the time ran out, or why the call may wait no longer."""
Waiters: TypeAlias = dict[_Key, dict[News, _Want]]
"""For each key, the calls that wait for it, each with what it wants."""
_Poll: TypeAlias = Callable[[Mapping[_Key, int]], Awaitable[Iterable[tuple[_Key, int] | tuple[_Key, int, int]]]]
"""It is given the lowest mark of each key, and gives the arguments for each call of `raise_to`."""
_POLL_SECONDS, _POLL_SECONDS_A_KEY = 0.05, 0.00004
"""How soon a waiting call hears of another replica's commit. It is half a second when 10,000 wait for different keys,
which keeps their poll to a few percent of a processor."""


def tell(news: News, outcome: bool | Refusal = True) -> None:
    if not news.done():
        news.set_result(outcome)


class WaitingRoom:
    """Holds all the waiting calls, and sends away those whose keys are revoked or expire meanwhile."""

    def __init__(self, keys: Keys) -> None:
        self._keys, self._loop = keys, asyncio.get_running_loop()
        self._by_secret: Waiters[str, None] = {}
        self._checker = self._loop.create_task(self._check_keys())

    @property
    def is_occupied(self) -> bool:
        return bool(self._by_secret)

    async def hold(
        self, caller: Caller | None, waiters: Waiters[_Key, _Want], keys: Collection[_Key], want: _Want, seconds: float
    ) -> bool:
        """The call stands in `waiters` until it is told. False if the time ran out. The server's own waits have no
        caller."""
        if self._checker.cancelling():
            raise Refusal(Reason.SHUTTING_DOWN, "this server is stopping; repeat the call")
        news: News = self._loop.create_future()
        secret, timer = caller.secret if caller else "", self._loop.call_later(seconds, tell, news, False)
        _enter(self._by_secret, [secret], news, None)
        _enter(waiters, keys, news, want)
        try:
            outcome = await news
        finally:
            timer.cancel()
            _leave(self._by_secret, [secret], news)
            _leave(waiters, keys, news)
        if isinstance(outcome, Refusal):
            raise Refusal(outcome.reason, outcome.message)
        if caller:
            await self._keys.authenticate(secret)
        return outcome

    def close(self) -> None:
        self._checker.cancel()
        self._send_away(self._by_secret, True)  # They look once more, and are refused if they must wait again.

    async def _check_keys(self) -> None:
        while True:
            await asyncio.sleep(TRUST_SECONDS)
            if secrets := list(filter(None, self._by_secret)):
                try:
                    self._send_away(await self._keys.dead(secrets), invalid_key())
                except Refusal as refusal:
                    self._send_away(secrets, refusal)

    def _send_away(self, secrets: Collection[str], outcome: bool | Refusal) -> None:
        for secret in secrets:
            for news in self._by_secret.get(secret, ()):
                tell(news, outcome)


def _enter(waiters: Waiters[_Key, _Want], keys: Collection[_Key], news: News, want: _Want) -> None:
    for key in keys:
        waiters.setdefault(key, {})[news] = want


def _leave(waiters: Waiters[_Key, _Want], keys: Collection[_Key], news: News) -> None:
    for key in keys:
        del waiters[key][news]
        if not waiters[key]:
            del waiters[key]


class Notifier(Generic[_Key]):
    """Calls that wait for a key's level to pass a mark. This replica's commits wake them at once. For other
    replicas' there is one `poll` for all of them, and none while nobody waits."""

    def __init__(self, room: WaitingRoom, poll: _Poll[_Key] | None = None) -> None:
        self._room, self._poll = room, poll
        self.waiting: Waiters[_Key, int] = {}
        self._poller: asyncio.Task[None] | None = None

    def wait(self, caller: Caller | None, keys: Collection[_Key], mark: int, seconds: float) -> Awaitable[bool]:
        """False if the time ran out."""
        if self._poll and self._poller is None:
            self._poller = asyncio.create_task(self._keep_polling(self._poll))
        return self._room.hold(caller, self.waiting, keys, mark, seconds)

    def raise_to(self, key: _Key, level: int, most: int = -1) -> None:
        """Wake those whose mark is below the level: all, or the first `most`."""
        if key in self.waiting:
            for news, mark in self.waiting[key].items():
                if not most:
                    return
                if mark < level and not news.done():
                    news.set_result(True)
                    most -= 1

    def close(self) -> None:
        if self._poller:
            self._poller.cancel()

    async def _keep_polling(self, poll: _Poll[_Key]) -> None:
        try:
            while True:
                await asyncio.sleep(_POLL_SECONDS + _POLL_SECONDS_A_KEY * len(self.waiting))
                if not self.waiting:
                    return
                with suppress(Refusal):  # The check of their keys meets the same fault, and tells them.
                    for found in await poll({key: min(marks.values()) for key, marks in self.waiting.items()}):
                        self.raise_to(*found)
        finally:
            self._poller = None
