"""Where to begin the search for a queue's next row.

A row that is taken leaves a dead entry at the head of the queue's index. Postgres skips those for free, unless an old
snapshot, such as a dump's, may still need them: each search then visits every row that was taken since the dump began.
While that lasts, a search begins where the last one ended, for each priority. Rows can become ready behind that point,
as when a lease is lost, so every few seconds one search begins at the head again.
"""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import pairwise
from typing import NamedTuple

from cachetools import TTLCache
from msgspec import Struct

from waypost.store.database import LONG_AGO, Database

_FIRST_RANK, _LAST_RANK = -(1 << 32), 1 << 32
_WHOLE_SECONDS = 3
_COMMIT_SECONDS = 0.02
"""About the longest from a row's opening to its commit."""
_MAX_PRIORITIES = 16


class QueueKey(NamedTuple):
    user_id: int
    is_task: bool
    name: str
    workflow: str
    """Empty for the rows of any workflow."""


class Range(NamedTuple):
    """The rows from a rank and a time, up to the next rank. A rank is minus a priority."""

    rank: int
    since: datetime
    next_rank: int


_WHOLE = (Range(_FIRST_RANK, LONG_AGO, _LAST_RANK),)


class _Head(Struct):
    since: dict[int, datetime] = {}
    searched_whole: float = 0


class Heads:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._heads = TTLCache[QueueKey, _Head](10_000, 20 * _WHOLE_SECONDS)

    def needs_whole_search(self, key: QueueKey) -> bool:
        head = self._db.has_old_snapshot and self._heads.get(key)
        return bool(head and self._db.now() > head.searched_whole + _WHOLE_SECONDS)

    def ranges(self, key: QueueKey) -> Iterable[Range]:
        head = self._db.has_old_snapshot and self._heads.get(key)
        return _ranges(head) if head and not self.needs_whole_search(key) else _WHOLE

    def searched(self, key: QueueKey, began: float, taken: Iterable[tuple[int, datetime]], is_drained: bool) -> None:
        """`taken` has the rank and the opening time of each row that the search took from the queue."""
        head = self._heads.get(key) or _Head()
        if began > head.searched_whole + _WHOLE_SECONDS:
            head.searched_whole = began
        recently = datetime.fromtimestamp(began - _COMMIT_SECONDS, UTC)
        for rank, opened_at in sorted(taken):
            if rank in head.since or len(head.since) < _MAX_PRIORITIES:
                head.since[rank] = min(opened_at, recently)
        if is_drained:
            head.since = dict.fromkeys((*head.since, 0), recently)
        self._heads[key] = head

    def forget(self, key: QueueKey) -> None:
        """A row has become ready that may have opened long ago."""
        self._heads.pop(key, None)


def _ranges(head: _Head) -> Iterator[Range]:
    for rank, next_rank in pairwise((_FIRST_RANK, *sorted(head.since), _LAST_RANK)):
        yield Range(rank, head.since.get(rank, LONG_AGO), next_rank)
