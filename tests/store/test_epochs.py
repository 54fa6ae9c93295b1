"""A cursor of WatchAll across restarts and restores, under a replica that keeps running."""

import asyncio
import shutil
import subprocess
from contextlib import asynccontextmanager
from datetime import timedelta

import pytest

from tests.runtime.test_watch_all import nodes, take, tell, watching
from tests.support.cluster import own_cluster
from tests.support.servers import start_server
from tests.support.users import Refused, new_user, outcome
from tests.support.waiting import eventually
from waypost.hosting.admin import prune_ended
from waypost.hosting.binaries import find_postgres


@pytest.fixture(scope="module")
def cluster():
    with own_cluster() as cluster:
        yield cluster


@pytest.fixture
async def user(cluster):
    async with start_server(cluster.url) as server, await new_user(server) as user:
        yield user


@asynccontextmanager
async def noticed(user):
    db = user.server.service.runtime.db
    epoch = db.epoch
    yield
    await eventually(lambda: db.epoch != epoch and db.healthy)


async def last_cursor(user, count):
    with watching(user) as stream:
        return (await take(stream, count))[-1].cursor


async def run(*command):
    await asyncio.to_thread(subprocess.run, command, check=True)


@asynccontextmanager
async def undone_by_a_dump(cluster, user, folder):
    await run(find_postgres() / "pg_dump", "--format=custom", f"--file={folder}/dump", cluster.url)
    yield
    async with noticed(user):
        options = ("--clean", "--if-exists", "--single-transaction", f"--dbname={cluster.url}")
        await run("env", "PGOPTIONS=-c deadlock_timeout=10s", find_postgres() / "pg_restore", *options, folder / "dump")


@asynccontextmanager
async def undone_by_a_copy(cluster, user, folder):
    """The cluster keeps its identity and its timeline, and its transaction ids go back."""
    data = cluster.folder / "postgres/data"
    async with noticed(user), cluster.down():
        await run("cp", "-a", data, folder / "copy")
    yield
    async with noticed(user), cluster.down():
        await asyncio.to_thread(shutil.rmtree, data)
        await run("cp", "-a", folder / "copy", data)


@pytest.mark.parametrize("undone", [undone_by_a_dump, undone_by_a_copy])
async def test_after_a_restore_a_cursor_of_the_lost_history_is_refused_and_an_older_one_goes_on(
    cluster, user, tmp_path, undone
):
    await tell(user, "kept")
    older = await last_cursor(user, 1)
    async with undone(cluster, user, tmp_path):
        for number in range(4):
            await tell(user, f"lost{number}")
        lost = await last_cursor(user, 5)
    new = [f"new{number}" for number in range(10)]
    for id in new:
        await tell(user, id)
    assert (await user.refusal("Session.WatchAll", cursor=lost)).reason == "INVALID_PAGE_TOKEN"
    with watching(user, cursor=older) as stream:
        assert nodes(await take(stream, 10)) == new


async def test_an_open_stream_ends_when_its_history_is_lost(cluster, user, tmp_path):
    with watching(user) as stream:
        async with undone_by_a_dump(cluster, user, tmp_path):
            await tell(user, "lost")
            await take(stream, 1)
        with pytest.raises(Exception) as ended:
            await take(stream, 1)
    assert Refused.of(ended.value).reason in ("INVALID_PAGE_TOKEN", "DATABASE_UNAVAILABLE")


async def test_a_cursor_outlives_a_restart_even_if_its_events_were_pruned(cluster, user):
    await tell(user, "pruned")
    with watching(user, from_now=True) as stream:
        cursors = [(await stream.read()).cursor, await last_cursor(user, 1)]
    assert await prune_ended(cluster.url, timedelta(0))
    async with noticed(user), cluster.down():
        pass
    await tell(user, "next")
    for cursor in cursors:
        assert not isinstance(await outcome(user.stream("Session.WatchAll", cursor=cursor)), Refused)
        with watching(user, cursor=cursor) as stream:
            assert nodes(await take(stream, 1)) == ["next"]
