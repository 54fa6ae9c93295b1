"""Fixtures that every test may use: one real Postgres a run, two replicas on one database, and fresh users."""

import asyncio
import gc
import os
import signal
from contextlib import nullcontext

import hypothesis
import pytest

from tests.support.connections import connected, through_pgbouncer
from tests.support.postgres import Postgres
from tests.support.servers import start_server
from tests.support.users import new_user
from waypost.hosting.cluster import embedded_database
from waypost.hosting.logs import configure_logs
from waypost.settings import Settings

# Every run tries the same examples, and none fails for being slow.
hypothesis.settings.register_profile(
    "waypost", derandomize=True, database=None, deadline=None, suppress_health_check=[hypothesis.HealthCheck.too_slow]
)
hypothesis.settings.load_profile("waypost")


def pytest_addoption(parser):
    parser.addoption("--pooler", action="store_true", help="run `server` and `replica` through PgBouncer")


def pytest_configure(config):
    forget_settings()
    # A shell starts a background job with SIGINT ignored, and the commands that tests interrupt would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if config.getoption("--pooler"):
        os.environ["WAYPOST_POOLER"] = "true"


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Modules and tests last as long as the run, so the garbage collector need never walk them."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000, 20, 20)
        gc.enable()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Tests log lone surrogates on purpose, and a report must be text to pass from one process to another."""
    report = yield
    report.sections = [(title, text.encode(errors="backslashreplace").decode()) for title, text in report.sections]
    return report


def forget_settings():
    """A developer's own settings must never lead a test to real data."""
    for name in [name for name in os.environ if name.startswith(("WAYPOST_", "OTEL_"))]:
        del os.environ[name]
    configure_logs(Settings())


@pytest.fixture(autouse=True)
def long_slices(request, monkeypatch):
    """A slice of work is cut by the clock, and a busy machine must not turn a reply's next step into RUNNING.

    It holds for servers in this process. A test of long runs sets a short slice itself.
    """
    if {"postgres", "cluster"} & set(request.fixturenames):
        monkeypatch.setattr("waypost.runtime.executor.SLICE_SECONDS", 5)


@pytest.fixture(autouse=True)
def short_lived_databases(request):
    """A test's own databases end with it. Kept, they would come to gigabytes that Postgres must flush when it stops."""
    if "postgres" not in request.fixturenames:
        yield
        return
    postgres = request.getfixturevalue("postgres")
    shared = len(postgres.databases)
    yield
    if len(postgres.databases) > shared:
        # `asyncio.run` would unset the event loop that all tests share.
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            runner.run(postgres.drop_databases(keep=shared))


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    with embedded_database(tmp_path_factory.mktemp("postgres")) as url:
        yield Postgres(url)


@pytest.fixture(scope="session")
async def server(postgres, tmp_path_factory, pytestconfig):
    base = tmp_path_factory.mktemp("projects")
    route = through_pgbouncer if pytestconfig.getoption("--pooler") else nullcontext
    async with route(await postgres.create_database()) as url, start_server(url, projects_base=str(base)) as server:
        yield server


@pytest.fixture(scope="session")
async def replica(server):
    shared = {"projects_base": server.settings.projects_base, "managed_root": server.settings.projects_root}
    async with start_server(server.database_url, **shared) as replica:
        yield replica


@pytest.fixture
async def user(server):
    async with await new_user(server) as user:
        yield user


@pytest.fixture
async def other_user(server):
    async with await new_user(server) as user:
        yield user


@pytest.fixture
async def db(server):
    async with connected(server.database_url) as connection:
        yield connection
