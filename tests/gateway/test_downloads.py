"""The gateway, between real curl and a small gRPC server that plays the service."""

import asyncio
import ipaddress
import json
import logging
import random
import socket
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import grpc
import pytest
from structlog.testing import capture_logs

from tests.support.certificates import issue_certificates
from tests.support.relay import service_relay
from tests.support.waiting import eventually
from waypost.hosting.tls import own_service, remote_service
from waypost.settings import Settings
from waypost.v1.materialize_pb2 import StreamArchiveResponse
from waypost.v1.materialize_pb2_grpc import MaterializeServiceServicer, add_MaterializeServiceServicer_to_server
from waypost_gateway.connections import Limits
from waypost_gateway.downloads import Gateway, running_gateway
from waypost_gateway.upstream import Upstream

MIB = 1 << 20
BYTES = random.Random(1).randbytes(10 * MIB)


class Archives(MaterializeServiceServicer):
    """A token is a script: `SIZE`, `SIZE.SENT`, `SIZE.SENT.ENDING`, or just an ending: a status code or `hang`."""

    def __init__(self):
        self.tokens = []
        self.open_calls = 0

    async def StreamArchive(self, request, context):
        self.tokens.append(request.token)
        words = request.token.split(".")
        sizes = [int(word) for word in words if word.isdigit()] or [0]
        self.open_calls += 1
        try:
            for start in range(0, sizes[-1], MIB):
                chunk = BYTES[start : min(start + MIB, sizes[-1])]
                await context.write(StreamArchiveResponse(chunk=chunk, size=0 if start else sizes[0]))
            if words[-1] == "hang":
                await asyncio.Event().wait()
            if not words[-1].isdigit():
                code = grpc.StatusCode.__members__.get(words[-1], grpc.StatusCode.UNAUTHENTICATED)
                await context.abort(code, f"private detail about {request.token}")
        finally:
            self.open_calls -= 1


@asynccontextmanager
async def service(port=0, certificates=None):
    server, archives = grpc.aio.server(), Archives()
    add_MaterializeServiceServicer_to_server(archives, server)
    if certificates:
        pair = (certificates.key.read_bytes(), certificates.cert.read_bytes())
        archives.port = server.add_secure_port(f"127.0.0.1:{port}", grpc.ssl_server_credentials([pair]))
    else:
        archives.port = server.add_insecure_port(f"127.0.0.1:{port}")
    archives.address = f"127.0.0.1:{archives.port}"
    await server.start()
    try:
        yield archives
    finally:
        await server.stop(None)


@dataclass
class Reply:
    exit: int
    status: int
    headers: dict
    body: bytes


@dataclass
class Client:
    port: int

    async def get(self, token, *options):
        return await self.curl(f"/materialize/{token}", *options)

    async def curl(self, path, *options):
        url = f"http://127.0.0.1:{self.port}{path}"
        command = ("curl", "-si", "--noproxy", "*", "--path-as-is", "-m", "30", *options, url)
        process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
        head, _, body = (await process.communicate())[0].partition(b"\r\n\r\n")
        first, *lines = head.decode().split("\r\n")
        return Reply(process.returncode, int(first[9:12] or 0), dict(line.split(": ", 1) for line in lines), body)

    @asynccontextmanager
    async def raw(self, data=b""):
        """A connection that has sent `data`, and reads only when asked to."""
        loop = asyncio.get_running_loop()
        with socket.socket() as connection:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16384)
            connection.setblocking(False)
            await loop.sock_connect(connection, ("127.0.0.1", self.port))
            await loop.sock_sendall(connection, data)
            yield connection


def request(token):
    return f"GET /materialize/{token} HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n".encode()


async def read(connection):
    return await asyncio.wait_for(asyncio.get_running_loop().sock_recv(connection, MIB), 30)


async def read_all(connection):
    received = bytearray()
    with suppress(ConnectionResetError):
        while data := await read(connection):
            received += data
    return bytes(received)


@asynccontextmanager
async def gateway(upstream, **limits):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        async with running_gateway(listener, upstream, Limits(**limits)):
            yield Client(listener.getsockname()[1])


@pytest.fixture
async def archives():
    async with service() as archives:
        yield archives


@pytest.fixture
async def client(archives):
    async with gateway(Upstream(archives.address)) as client:
        yield client


@pytest.mark.parametrize("size", [1, 65536, 65537, MIB, MIB + 1, 10 * MIB])
async def test_an_archive_arrives_whole_with_its_length(client, size):
    reply = await client.get(size)
    assert (reply.exit, reply.status, reply.body == BYTES[:size]) == (0, 200, True)
    expected = {"Content-Length": str(size), "Cache-Control": "no-store", "Content-Type": "application/x-tar"}
    assert expected.items() <= reply.headers.items()


@pytest.mark.parametrize(
    ("token", "status", "error"),
    [
        ("UNAUTHENTICATED", 401, "Invalid or expired materialize token"),
        ("", 401, "Invalid or expired materialize token"),
        ("%00%ff/../x/", 401, "Invalid or expired materialize token"),
        ("FAILED_PRECONDITION", 400, "Materialize archive could not be generated"),
    ],
)
async def test_a_refusal_has_its_fixed_text(client, token, status, error):
    reply = await client.get(token)
    assert (reply.status, json.loads(reply.body)) == (status, {"error": error})
    assert reply.headers["Cache-Control"] == "no-store"


@pytest.mark.parametrize("token", ["UNAVAILABLE", "RESOURCE_EXHAUSTED", "INTERNAL", "0", "10.10.UNAVAILABLE"])
async def test_any_other_failure_is_503_without_its_detail(client, token):
    reply = await client.get(token)
    assert (reply.status, reply.headers["Retry-After"]) == (503, "1")
    assert b"private" not in reply.body


async def test_only_a_get_on_the_route_reaches_the_service(client, archives):
    for options in (["-I"], ["-d", "body"], ["-X", "DELETE"], ["-X", "OPTIONS"]):
        reply = await client.get(10, *options)
        assert (reply.status, reply.headers["Allow"]) == (405, "GET")
    for path in ("/", "/materialize", "//materialize/10", "/x/materialize/10", "/metrics"):
        assert (await client.curl(path)).status == 404
    assert archives.tokens == []


@pytest.mark.parametrize(
    "script",
    [f"{3 * MIB}.{2 * MIB}.UNAVAILABLE", f"{3 * MIB}.{3 * MIB}.INTERNAL", f"{3 * MIB}.{MIB}", f"{MIB}.{2 * MIB}"],
)
async def test_a_stream_that_breaks_makes_curl_fail(client, script):
    assert (await client.get(script, "-f")).exit in (18, 52, 56)


async def test_it_is_503_while_the_service_is_down_and_recovers_by_itself():
    async with service() as first:
        upstream = Upstream(first.address)
    async with gateway(upstream) as client:

        async def recovered():
            return (await client.get(10)).status == 200

        for _ in range(2):
            assert (await client.get(10)).status == 503
            async with service(first.port):
                await eventually(recovered)


async def test_a_service_that_falls_silent_is_given_up(server):
    async with service_relay(server) as relay, Upstream(relay.grpc_address).connect() as channel:
        await channel.channel_ready()
        async with relay.silent():
            await asyncio.wait_for(channel.wait_for_state_change(grpc.ChannelConnectivity.READY), 30)
            assert not Gateway(channel, Limits()).reaches_service()


async def test_a_service_that_hangs_is_503_and_its_call_is_cancelled(archives):
    async with gateway(Upstream(archives.address), service_seconds=0.2) as client:
        assert (await client.get("hang")).status == 503
        await eventually(lambda: archives.open_calls == 0)


async def test_a_client_that_leaves_cancels_its_call(client, archives):
    async with client.raw(request(f"{3 * MIB}.{MIB}.hang")) as connection:
        await read(connection)
    await eventually(lambda: archives.open_calls == 0, timeout=10)


async def test_the_token_is_in_no_log_line_and_no_error(client, caplog, capfd, monkeypatch):
    caplog.set_level(logging.DEBUG)
    token = "SeCrEt"
    requests = [
        request(token),
        request(f"{token}\x01 x"),
        request(token + "é"),
        request(token * 2000),
        request(token).replace(b"/materialize", b"/wrong"),
        request(token).replace(b"HTTP/1.1", b"HTTP/9"),
        request(token).replace(b"Host: x", f"Bad {token}".encode()),
        request(token).replace(b"GET", token.encode()),
    ]

    async def fail(_gateway, _request, token):
        raise RuntimeError(token)

    async def send(data):
        async with client.raw(data) as connection:
            return await read_all(connection)

    with capture_logs() as logs:
        replies = [await send(data) for data in requests]
        assert all(reply[9:10] == b"4" for reply in replies), replies
        monkeypatch.setattr(Gateway, "_download", fail)
        replies.append(await send(request(token)))
    assert replies[-1][9:12] == b"500"
    assert {"download", "request failed"} <= {line["event"] for line in logs}
    assert token not in repr([logs, caplog.text, capfd.readouterr(), replies])


@pytest.mark.parametrize("sent", [b"", b"GET /materialize/10 HTTP/1.1\r\nHo", request(10).replace(b"close", b"open")])
async def test_a_silent_connection_is_closed(archives, sent):
    async with gateway(Upstream(archives.address), idle_seconds=0.1) as client, client.raw(sent) as connection:
        assert (await read_all(connection)).endswith(BYTES[:10]) == sent.endswith(b"\r\n\r\n")


async def test_idle_connections_make_room_for_a_download(archives):
    async with (
        gateway(Upstream(archives.address), connections=2, idle_seconds=600) as client,
        client.raw() as oldest,
        client.raw(),
    ):
        assert (await client.get(10)).status == 200
        assert await read_all(oldest) == b""


async def test_a_newcomer_is_turned_away_only_when_all_connections_are_busy(archives):
    async with gateway(Upstream(archives.address), connections=1) as client, client.raw(request(10 * MIB)) as busy:
        start = await read(busy)
        assert (await client.get(10)).exit != 0
        assert (start + await read_all(busy)).endswith(BYTES)


async def test_a_client_that_stops_reading_holds_a_bounded_share_for_a_bounded_time(archives):
    limits = {"bytes_in_flight": 10 * MIB, "chunk_seconds": 1.5}
    async with gateway(Upstream(archives.address), **limits) as client, client.raw(request(10 * MIB)) as stalled:
        await read(stalled)
        large, small = await asyncio.gather(client.get(MIB), client.get(10))
        assert (large.status, small.status) == (503, 200)

        async def has_room():
            return (await client.get(MIB)).status == 200

        await eventually(has_room)
        assert len(await read_all(stalled)) < 9 * MIB


async def test_downloads_past_the_limit_on_calls_wait_their_turn(archives):
    async with gateway(Upstream(archives.address), opening_calls=2) as client:
        replies = await asyncio.gather(*(client.get(size) for size in range(1, 17)))
    assert [reply.body for reply in replies] == [BYTES[:size] for size in range(1, 17)]


async def test_stopping_lets_an_open_download_finish(archives):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        async with Client(listener.getsockname()[1]).raw(request(10 * MIB)) as connection:
            async with running_gateway(listener, Upstream(archives.address)):
                start = await read(connection)
                rest = asyncio.create_task(read_all(connection))
            assert (start + await rest).endswith(BYTES)


@pytest.mark.parametrize("size", [60_000, 70_000])
async def test_stopping_waits_for_the_last_bytes_that_a_slow_client_has_not_taken(archives, size):
    async def read_late(connection):
        await asyncio.sleep(0.3)
        return await read_all(connection)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
        async with Client(listener.getsockname()[1]).raw(request(size)) as connection:
            async with running_gateway(listener, Upstream(archives.address)):
                start = await read(connection)
                rest = asyncio.create_task(read_late(connection))
            assert (start + await rest).endswith(BYTES[:size])


async def test_the_channel_ignores_proxy_variables(archives, monkeypatch):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        for name in ("grpc_proxy", "https_proxy", "http_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{refusing.getsockname()[1]}")
        for name in ("no_grpc_proxy", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        async with gateway(Upstream(archives.address)) as client:
            assert (await client.get(10)).status == 200


@pytest.mark.parametrize("name", ["waypost.example", "*.waypost.example", ipaddress.ip_address("192.0.2.1")])
async def test_a_gateway_in_the_service_trusts_its_certificate_whatever_it_names(tmp_path, name):
    made = issue_certificates(tmp_path, name)
    settings = Settings(tls_cert=made.cert, tls_key=made.key)
    async with service(certificates=made) as archives, gateway(own_service(settings, archives.address)) as client:
        assert (await client.get(10)).status == 200


async def test_a_gateway_apart_checks_the_certificate(tmp_path):
    made = issue_certificates(tmp_path, ipaddress.ip_address("127.0.0.1"))
    async with service(certificates=made) as archives:
        for settings, status in ((Settings(service_tls_root=made.root), 200), (Settings(service_tls=True), 503)):
            async with gateway(remote_service(settings, archives.address)) as client:
                assert (await client.get(10)).status == status
