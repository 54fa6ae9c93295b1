"""Database URLs as providers hand them out, against a real Postgres with TLS and a password."""

import asyncio
import shutil
import socket
import sys
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
import uvloop

from tests.support.certificates import issue_certificates
from tests.support.cluster import own_cluster
from tests.support.connections import connected, through_pgbouncer
from tests.support.flows import pipeline, terminal
from tests.support.relay import database_relay
from tests.support.servers import free_ports, start_server
from tests.support.users import new_user, status
from tests.support.waiting import eventually
from waypost.hosting.cluster import _OPTIONS
from waypost.settings import StartupError
from waypost.store.database import Database, Unreachable
from waypost.store.urls import Connector

PASSWORD = "hunter2@[x]"
IS_ENCRYPTED = "select ssl from pg_stat_ssl where pid = pg_backend_pid()"


@dataclass(frozen=True)
class Provider:
    port: int
    root: Path

    def url(self, parameters="", hosts=None):
        hosts = hosts or f"localhost:{self.port}"
        return f"postgresql://app:{PASSWORD}@{hosts}/app?connect_timeout=60&{parameters}".rstrip("&")


@pytest.fixture(scope="module")
async def provider(tmp_path_factory):
    made, [port] = issue_certificates(tmp_path_factory.mktemp("tls")), free_ports(1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(_OPTIONS, "listen_addresses", "127.0.0.1")
        patch.setitem(_OPTIONS, "port", str(port))
        with own_cluster() as cluster:
            patch.undo()
            data = cluster.folder / "postgres/data"
            for source, name in ((made.cert, "server.crt"), (made.key, "server.key")):
                shutil.copy(source, data / name)
                shutil.chown(data / name, data.owner())
                (data / name).chmod(0o600)
            (data / "pg_hba.conf").write_text("local all all trust\nhost all app 127.0.0.1/32 scram-sha-256\n")
            async with connected(cluster.url) as db:
                await db.execute(f"create role app login password '{PASSWORD}'")
                await db.execute("create database app owner app")
                await db.execute("alter system set ssl = on")
                await db.execute("select pg_reload_conf()")

            async def has_tls():
                async with connected(cluster.url) as db:
                    return await db.fetchval("show ssl") == "on"

            await eventually(has_tls)
            yield Provider(port, made.root)


@pytest.fixture
def trusted(provider, monkeypatch):
    """Makes the provider's authority one of the machine's."""
    monkeypatch.setenv("SSL_CERT_FILE", str(provider.root))


@pytest.fixture
def silent():
    """A host that takes connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"127.0.0.1:{listener.getsockname()[1]}"


@asynccontextmanager
async def opened(url):
    connection = await Connector(url).connect()
    try:
        yield connection
    finally:
        await connection.close()


async def ask(url, query):
    async with opened(url) as connection:
        return await connection.fetchval(query)


async def refusal(url):
    with pytest.raises(StartupError) as raised:
        async with start_server(url):
            pass
    assert "hunter2" not in str(raised.value)
    return str(raised.value)


async def test_a_server_runs_on_a_url_with_all_that_providers_add(provider, trusted):
    url = provider.url(
        "sslmode=verify-full&sslrootcert=system&channel_binding=prefer&gssencmode=disable&keepalives=1"
        "&keepalives_idle=30&keepalives_interval=10&keepalives_count=5&tcp_user_timeout=60000&sslsni=1"
        "&sslcompression=0&target_session_attrs=read-write&load_balance_hosts=random&supa=base-pooler.x"
    )
    async with start_server(url) as server, await new_user(server) as user:
        assert status(await user.start(await user.put(pipeline(terminal())))) == "completed"


@pytest.mark.parametrize(
    ("parameters", "query", "expected"),
    [
        ("sslmode=disable", IS_ENCRYPTED, False),
        ("sslmode=allow&ssl=true", IS_ENCRYPTED, True),
        ("sslmode=allow&requiressl=1", IS_ENCRYPTED, True),
        ("sslrootcert=system", IS_ENCRYPTED, True),
        ("sslrootcert=system&ssl_max_protocol_version=TLSv1.2", IS_ENCRYPTED.replace("ssl ", "version ", 1), "TLSv1.2"),
        ("fallback_application_name=b", "show application_name", "b"),
        ("application_name=a&fallback_application_name=b", "show application_name", "a"),
        ("options=-c%20work_mem%3D5MB", "show work_mem", "5MB"),
        ("search_path=mine", "show search_path", "mine"),
        ("client_encoding=LATIN1", "select chr(1078)", "ж"),
    ],
)
async def test_a_parameter_has_its_effect(provider, trusted, parameters, query, expected):
    assert await ask(provider.url(parameters), query) == expected


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's socket options")
@pytest.mark.parametrize("mode", ["disable", "require"])
def test_keepalives_are_set_on_the_socket_in_the_servers_own_loop(provider, mode):
    async def options(parameters):
        async with opened(provider.url(f"sslmode={mode}&{parameters}")) as connection:
            wire = connection._transport.get_extra_info("socket")
            names = (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT, socket.TCP_USER_TIMEOUT)
            is_on = wire.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
            return is_on and [wire.getsockopt(socket.IPPROTO_TCP, name) for name in names]

    loop = uvloop.new_event_loop()
    try:
        given = "keepalives_idle=31&keepalives_interval=11&keepalives_count=4&tcp_user_timeout=9000"
        assert loop.run_until_complete(options(given)) == [31, 11, 4, 9000]
        assert not loop.run_until_complete(options("keepalives=0"))
    finally:
        loop.close()


@pytest.mark.parametrize("mode", ["prefer", "require", "verify-full"])
async def test_the_systems_authorities_vouch_for_the_signature_and_the_name(provider, monkeypatch, mode):
    parameters = f"sslrootcert=system&sslmode={mode}"
    assert "certificate verify failed" in await refusal(provider.url(parameters))
    monkeypatch.setenv("SSL_CERT_FILE", str(provider.root))
    assert "mismatch" in await refusal(provider.url(parameters, f"127.0.0.1:{provider.port}"))


async def test_an_authority_may_be_a_file(provider):
    assert await ask(provider.url(f"sslmode=verify-full&sslrootcert={provider.root}"), IS_ENCRYPTED)


@pytest.mark.parametrize(
    "parameters",
    [
        "channel_binding=require&sslmode=require",
        "channel_binding=requir",
        "gssencmode=require",
        "require_auth=scram-sha-256",
        "requirepeer=postgres",
        "sslcertmode=require",
        "sslcrldir=/crls",
        "sslsni=0",
        "hostaddr=127.0.0.1",
        "sslrootcert=system&sslmode=disable",
        "sslrootcert=/no/such/file&sslmode=verify-full",
        "ssl_min_protocol_version=9&sslrootcert=system",
        "ssl=yes",
        "connect_timeout=5s",
        "keepalives_idle=x",
    ],
)
async def test_what_cannot_be_given_is_refused_by_name(provider, parameters):
    assert parameters.partition("=")[0] in await refusal(provider.url(parameters))


async def test_libpqs_variables_count_unless_the_url_overrides_them_or_names_a_socket(provider, postgres, monkeypatch):
    monkeypatch.setenv("PGCHANNELBINDING", "require")
    assert "PGCHANNELBINDING=require" in await refusal(provider.url())
    assert await ask(provider.url("channel_binding=disable"), "select true")
    assert await ask(postgres.url, "select true")


async def test_a_service_file_is_held_to_the_same_rules(provider, tmp_path, monkeypatch):
    (file := tmp_path / "services").write_text("[strict]\nchannel_binding=require\n[plain]\nchannel_binding=prefer\n")
    monkeypatch.setenv("PGSERVICEFILE", str(file))
    assert "channel_binding=require" in await refusal(provider.url("service=strict"))
    assert await ask(provider.url("service=plain"), "select true")
    monkeypatch.setenv("PGGSSENCMODE", "require")
    assert "PGGSSENCMODE=require" in await refusal(provider.url("service=plain"))


@pytest.mark.parametrize("password", ["hunter2/x", "hunter2?x", "hunter2#x", "1/hunter2", "1?hunter2"])
async def test_a_password_that_breaks_the_url_is_explained_and_not_shown(provider, password):
    assert "%2F" in await refusal(provider.url().replace(PASSWORD, password))


async def test_connect_timeout_ends_the_wait_for_a_silent_host(provider, silent):
    assert "no answer within 1 seconds" in await refusal(provider.url("connect_timeout=1", silent))


@pytest.mark.parametrize("in_parameters", [False, True])
async def test_a_silent_first_host_is_passed_over(provider, silent, in_parameters):
    url = provider.url("connect_timeout=0", f"{silent},localhost:{provider.port}")
    if in_parameters:
        ports = f"{silent.partition(':')[2]},{provider.port}"
        url = f"postgresql://app:{PASSWORD}@/app?connect_timeout=0&host=127.0.0.1,localhost&port={ports}"
    async with start_server(url) as server, await new_user(server) as user:
        assert status(await user.start(await user.put(pipeline(terminal())))) == "completed"


async def test_each_hosts_failure_is_given(provider):
    [closed] = free_ports(1)
    url = provider.url(hosts=f"127.0.0.1:{closed},localhost:{provider.port}").replace(PASSWORD, "wrong")
    assert "host 2: password authentication failed" in (said := await refusal(url))
    assert "host 1: " in said


def sockets_of(url):
    return parse_qs(urlsplit(url).query)["host"][0]


async def test_a_read_only_host_is_passed_over(postgres):
    with own_cluster() as standby:
        async with connected(standby.url) as db:
            await db.execute("alter database postgres set default_transaction_read_only = on")
        url = standby.url.replace(sockets_of(standby.url), f"{sockets_of(standby.url)},{sockets_of(postgres.url)}")
        assert await ask(f"{url}&connect_timeout=60", "show transaction_read_only") == "off"


async def test_a_move_to_another_host_frees_the_calls_that_hang_on_the_silent_one(postgres, monkeypatch):
    async with AsyncExitStack() as stack:
        relay = await stack.enter_async_context(database_relay(postgres.url))
        hosts = f"{sockets_of(relay.url)},{sockets_of(postgres.url)}"
        db = Database(postgres.url.replace(sockets_of(postgres.url), hosts) + "&connect_timeout=0", patient=True)
        await db.open()
        stack.push_async_callback(db.close)
        with monkeypatch.context() as patch:
            patch.setattr("waypost.store.urls._HEAD_START_SECONDS", 60)
            await db.fetch("select")
        async with relay.silent():
            hanging = asyncio.create_task(db.fetch("select"))
            (await db.connect()).terminate()
            with pytest.raises(Unreachable):
                await hanging
            assert await db.fetch("select 1")


async def test_a_url_may_say_that_it_leads_to_a_pooler(postgres):
    async with (
        through_pgbouncer(await postgres.create_database()) as url,
        start_server(f"{url}&pgbouncer=true&connect_timeout=60") as server,
        await new_user(server) as user,
    ):
        assert status(await user.start(await user.put(pipeline(terminal())))) == "completed"
