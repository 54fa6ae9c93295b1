"""What a running replica notices about its database, and commits that are durable whatever its settings."""

import asyncio
from contextlib import asynccontextmanager, nullcontext

import pytest

from tests.support.cluster import own_cluster
from tests.support.connections import connected, through_pgbouncer
from tests.support.flows import ask, pipeline, terminal
from tests.support.servers import start_server
from tests.support.users import new_user, status
from tests.support.waiting import eventually
from waypost.hosting.cluster import _OPTIONS
from waypost.settings import StartupError
from waypost.store.connections import DedicatedConnection
from waypost.store.database import Database, Unreachable
from waypost.store.urls import Connector


@pytest.fixture(scope="module")
def cluster():
    with pytest.MonkeyPatch.context() as patch:
        for name in ("fsync", "synchronous_commit"):  # The embedded cluster fixes them, and a provider's does not.
            patch.delitem(_OPTIONS, name)
        with own_cluster() as cluster:
            yield cluster


@asynccontextmanager
async def reloaded(cluster, **settings):
    """Changes the settings of the running cluster, as an operator would."""

    async def apply(command):
        async with connected(cluster.url) as db:
            for name, value in settings.items():
                await db.execute(command.format(name, value))
            await db.execute("select pg_reload_conf()")

    async def is_applied():
        async with connected(cluster.url) as db:
            return [await db.fetchval(f"show {name}") for name in settings] == list(settings.values())

    await apply("alter system set {} = '{}'")
    await eventually(is_applied)
    try:
        yield
    finally:
        await apply("alter system reset {}")


@pytest.mark.parametrize("route", [nullcontext, through_pgbouncer])
async def test_a_crash_loses_no_acknowledged_call_when_synchronous_commit_is_turned_off(cluster, route):
    async with (
        route(cluster.url) as url,
        start_server(url, pooler=route is through_pgbouncer) as server,
        await new_user(server) as user,
    ):
        name = await user.put(pipeline(ask(), terminal()))
        async with reloaded(cluster, synchronous_commit="off", wal_writer_delay="10s"):
            ids = [(await user.start(name)).id for _ in range(20)]
            async with cluster.down():
                pass
    async with connected(cluster.url) as db:
        assert await db.fetchval("select count(*) from executions where id = any($1)", ids) == 20


async def test_every_table_commits_durably_or_is_written_only_with_the_journal(db):
    rows = await db.fetch(
        """select relname from pg_class where relkind = 'r' and relnamespace = current_schema()::regnamespace
        and not exists (select from pg_trigger where tgrelid = pg_class.oid and tgname = 'durable')"""
    )
    with_journal = {"executions", "execution_labels", "frames", "pages", "history", "visits", "signals"}
    assert {row[0] for row in rows} == with_journal


@pytest.mark.parametrize(
    ("setting", "value", "cause"), [("fsync", "off", "fsync"), ("default_transaction_read_only", "on", "read-only")]
)
async def test_a_setting_that_breaks_the_promise_shows_in_health_for_as_long_as_it_lasts(
    cluster, setting, value, cause
):
    async with start_server(cluster.url) as server, await new_user(server) as user:
        name = await user.put(pipeline(terminal()))
        async with reloaded(cluster, **{setting: value}):
            await eventually(lambda: not server.service.healthy)
            assert (await user.refusal("Session.Start", workflow=name)).reason == "DATABASE_UNAVAILABLE"
            with pytest.raises(StartupError, match=cause):
                async with start_server(cluster.url):
                    pass
        await eventually(lambda: server.service.healthy)
        assert status(await user.start(name)) == "completed"


async def test_an_operator_may_vouch_for_a_database_without_fsync(cluster):
    async with (
        reloaded(cluster, fsync="off"),
        start_server(cluster.url, allow_fsync_off=True) as server,
        await new_user(server) as user,
    ):
        await asyncio.sleep(0.5)  # Several health checks.
        assert status(await user.start(await user.put(pipeline(terminal())))) == "completed"


@pytest.mark.parametrize("is_pooled", [True, False])
async def test_a_connection_that_is_being_made_as_the_database_goes_down_is_not_used(postgres, monkeypatch, is_pooled):
    async def overtaken(self, connect=Connector.connect, **options):
        connection = await connect(self, **options)
        db.give_up()
        return connection

    await (db := Database(postgres.url)).open()
    monkeypatch.setattr(Connector, "connect", overtaken)
    with pytest.raises(Unreachable):
        await (db if is_pooled else DedicatedConnection(db)).fetch("select 1")
    await db.close()
