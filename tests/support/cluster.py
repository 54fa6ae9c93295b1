"""An embedded cluster of a test's own, which may be crashed."""

import asyncio
import fcntl
import os
import signal
import tempfile
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import asyncpg

from tests.support.connections import connected
from tests.support.waiting import eventually
from waypost.hosting.cluster import embedded_database


@dataclass(frozen=True)
class Cluster:
    url: str
    folder: Path

    @asynccontextmanager
    async def down(self, how=signal.SIGKILL):
        """SIGKILL ends every process of it, and SIGQUIT is an immediate stop. Both lose what is only in memory."""
        pids = [int((self.folder / "postgres/data/postmaster.pid").read_text().split()[0])]
        if how == signal.SIGKILL:
            async with connected(self.url) as db:
                pids += await db.fetchval("select array_agg(pid) from pg_stat_activity where pid <> pg_backend_pid()")
        # The cluster's owner starts it again as soon as it can take this lock.
        with (self.folder / "start.lock").open("a") as lock:
            await asyncio.to_thread(fcntl.flock, lock, fcntl.LOCK_EX)
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(pid, how)
            await eventually(self._refuses)
            yield
        await eventually(self._answers, timeout=120)

    async def _answers(self):
        with suppress(OSError, asyncpg.PostgresError, asyncpg.InterfaceError):
            async with connected(self.url):
                return True
        return False

    async def _refuses(self):
        return not await self._answers()


@contextmanager
def own_cluster():
    with tempfile.TemporaryDirectory(prefix="waypost-test-") as folder, embedded_database(Path(folder)) as url:
        yield Cluster(url, Path(folder))
