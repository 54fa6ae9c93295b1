"""Shares the event loop between users.

Most transitions take a few dozen microseconds, and run as they come. One that takes long marks its workflow as *heavy*,
until one does not. Heavy work queues, user by user in turn, and after each piece of it the loop is left to the other
calls until they have nothing to do. So a burst of heavy work delays another call by a few pieces, however large it is.
"""

import asyncio
from collections import OrderedDict, deque
from collections.abc import Callable
from time import monotonic, thread_time
from typing import TypeAlias, TypeVar

_Result = TypeVar("_Result")
HEAVY_SECONDS = 0.0015
_OTHERS_SHARE, _LONGEST_PAUSE = 3, 0.05
"""After a heavy piece, other calls may have so many times its time, and at most so many seconds."""
_NAP_SECONDS, _PASSES = 0.001, 3
_JUDGED_PIECES = 16
"""So many light pieces in a row end a suspicion."""
Piece: TypeAlias = tuple[Callable[[], float], float]
"""A stretch of work that keeps the loop: a clock, and when it began."""


def length(piece: Piece) -> float:
    return piece[0]() - piece[1]


class ProcessorShare:
    def __init__(self) -> None:
        self.heavy: set[tuple[int, str]] = set()
        """Users' workflows whose transitions must `queue_up`."""
        self._queues: OrderedDict[int, deque[asyncio.Future[None]]] = OrderedDict()
        self._owed, self._doubts = 0.0, 0
        self._server: asyncio.Task[None] | None = None

    def begin(self) -> Piece:
        """The wall clock blames a piece for a stall of the machine, but reading processor time invites the kernel to
        run another process. So the first only raises a suspicion, and the second judges while there is one."""
        return (thread_time, thread_time()) if self._doubts else (monotonic, monotonic())

    def end(self, user_id: int, workflow: str, piece: Piece) -> None:
        if (seconds := length(piece)) > HEAVY_SECONDS:
            self._doubts = _JUDGED_PIECES
            if piece[0] is not monotonic:
                self.heavy.add((user_id, workflow))
                self._owed += _OTHERS_SHARE * seconds
                self._start()
        elif self._doubts:
            self._doubts -= not self.heavy
            self.heavy.discard((user_id, workflow))

    async def run(self, user_id: int, workflow: str, work: Callable[[], _Result]) -> _Result:
        """For work that is a single piece."""
        if (user_id, workflow) in self.heavy:
            await self.queue_up(user_id)
        piece = self.begin()
        try:
            return work()
        finally:
            self.end(user_id, workflow, piece)

    async def queue_up(self, user_id: int, has_begun: bool = False) -> None:
        """Work that has begun goes before its user's other work, so that few transitions are half done at a time."""
        while True:
            queue, waiter = self._queues.setdefault(user_id, deque()), asyncio.get_running_loop().create_future()
            queue.insert(0 if has_begun else len(queue), waiter)
            self._start()
            await waiter
            if not self._owed:  # Or else another of its group was heavy.
                return
            has_begun = True

    def _start(self) -> None:
        self._server = self._server or asyncio.create_task(self._serve())

    async def _serve(self) -> None:
        """Lets the work go on in groups, which double for as long as none of them is heavy."""
        group = 1
        try:
            while self._owed or self._queues:
                if self._owed:
                    for _ in range(_PASSES):
                        await asyncio.sleep(0)
                    if sum(map(len, self._queues.values())) > 1:  # A lone run would lose a fifth of its speed.
                        await _until_idle(monotonic() + min(self._owed, _LONGEST_PAUSE))
                    self._owed, group = 0, 1
                if self._queues:
                    self._release(group)
                    group *= 2
                    await asyncio.sleep(0)
        finally:
            self.heavy.clear()
            self._server = None

    def _release(self, count: int) -> None:
        user_id, queue = self._queues.popitem(last=False)
        for _ in range(min(count, len(queue))):
            if not (waiter := queue.popleft()).cancelled():
                waiter.set_result(None)
        if queue:
            self._queues[user_id] = queue


async def _until_idle(limit: float) -> None:
    """gRPC hands over one event at a time, from another thread, so only a real sleep shows that it has no more."""
    while monotonic() < limit:
        began = thread_time()
        await asyncio.sleep(_NAP_SECONDS)
        if thread_time() - began < _NAP_SECONDS / 8:
            return
