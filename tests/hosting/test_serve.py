"""`waypost serve` as a real process: its ports, signals and workers."""

import asyncio
import json
import os
import signal
import socket
import sys

import pytest

from tests.support.certificates import issue_certificates
from tests.support.connections import connected
from tests.support.servers import WAYPOST, ServerProcess, free_ports, start_server
from tests.support.users import User
from tests.support.waiting import eventually
from tests.support.web import http_get, http_status


async def gateway_reaches_service(url):
    return await http_status(f"{url}/materialize/unknown") == 401


def is_free(port):
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True


def worker_pids(server):
    return [json.loads(line)["pid"] for line in server.log.splitlines() if '"worker started"' in line]


def database_runs(server):
    return (server.settings.data_dir / "postgres/data/postmaster.pid").exists()


async def failure(server):
    server.launch()
    try:
        assert await server.wait() == 1
        assert "Traceback" not in server.log
        assert ".cc:" not in server.log, "gRPC's own log is off"
        return server.log
    finally:
        await server.close()


async def test_a_key_outlives_kill_9_and_both_stop_signals_exit_0():
    async with ServerProcess() as server:
        assert "waypost keys create" in server.log
        assert "another `waypost serve`" in await failure(ServerProcess(data_dir=server.settings.data_dir))
        key = await server.create_key_by_command("ada")
        await server.kill()
        await server.start()
        async with User(server, key) as user:
            assert len((await user("Key.ListKeys")).keys) == 1
        assert await server.stop() == 0
        assert not database_runs(server)

        await server.start()
        os.killpg(server.process.pid, signal.SIGINT)
        assert await server.wait() == 0
        assert not database_runs(server)
        assert "Traceback" not in server.log


async def test_sigterm_while_the_database_starts_leaves_nothing_running():
    server = ServerProcess()
    server.launch()
    try:
        await eventually((server.settings.data_dir / "postgres.log").exists)
        assert await server.stop() == 0
        assert not database_runs(server)
        await server.start()
    finally:
        await server.close()


@pytest.mark.parametrize(
    ("setting", "workers"),
    [("grpc_port", 1), ("http_port", 1), ("metrics_port", 1), ("grpc_port", 2), ("http_port", 2)],
)
async def test_a_busy_port_is_an_error_even_if_its_holder_would_share_it(postgres, setting, workers):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as holder:
        port = holder.getsockname()[1]
        server = ServerProcess(await postgres.create_database(), workers=workers, **{setting: port})
        assert str(port) in await failure(server)


async def test_a_worker_that_cannot_start_fails_the_whole_server(postgres):
    missing = (await postgres.create_database()).replace("/test_", "/missing_")
    assert "database" in await failure(ServerProcess(missing, workers=2))


async def test_workers_are_replaced_share_their_metrics_and_die_with_their_parent(postgres):
    grpc_port, http_port, metrics_port = ports = free_ports(3)
    settings = {"workers": 2, "grpc_port": grpc_port, "http_port": http_port, "metrics_port": metrics_port}
    async with ServerProcess(await postgres.create_database(), **settings) as server:
        for pid in worker_pids(server):
            os.kill(pid, signal.SIGKILL)
        await eventually(lambda: len(worker_pids(server)) == 4)
        async with User(server, await server.create_key_by_command("ada")) as user:
            assert len((await user("Key.ListKeys")).keys) == 1
        assert await gateway_reaches_service(server.http_url)
        for _ in range(8):
            assert "ListKeys" in (await http_get(f"http://127.0.0.1:{metrics_port}/metrics"))[1]
        await server.kill()
        await eventually(lambda: all(map(is_free, ports)))

        await server.start()
        assert await server.stop() == 0
        assert all(map(is_free, ports))


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's scheduler")
async def test_only_grpcs_poller_is_a_batch_thread(postgres):
    async with ServerProcess(await postgres.create_database()) as server:
        threads = map(int, os.listdir(f"/proc/{server.process.pid}/task"))
        [poller] = [it for it in threads if os.sched_getscheduler(it) == os.SCHED_BATCH]
        assert poller != server.process.pid


async def test_health_and_metrics_have_a_port_of_their_own(server):
    async with start_server(server.database_url, metrics_port=0) as own:
        url = f"http://127.0.0.1:{own.settings.metrics_port}"
        assert await http_get(f"{url}/healthz") == (200, "ok\n")
        assert "python_info" in (await http_get(f"{url}/metrics"))[1]
        assert await http_status(f"{own.http_url}/metrics") == 404


async def test_the_gateway_works_when_grpc_has_tls(server, tmp_path):
    made = issue_certificates(tmp_path, "waypost.example")
    async with start_server(server.database_url, tls_cert=made.cert, tls_key=made.key) as own:
        assert await gateway_reaches_service(own.http_url)


async def test_a_server_in_this_process_can_use_the_embedded_database():
    async with start_server(None) as own:
        assert database_runs(own)
        assert await gateway_reaches_service(own.http_url)


async def test_the_embedded_database_has_room_for_the_pool():
    async with start_server(None, pool_size=400) as own, connected(own.database_url) as db:
        assert int(await db.fetchval("show max_connections")) > 400


async def test_a_gateway_runs_apart(server):
    [port] = free_ports(1)
    env = os.environ | {"WAYPOST_SERVICE_ADDRESS": server.grpc_address, "WAYPOST_HTTP_PORT": str(port)}
    process = await asyncio.create_subprocess_exec(WAYPOST, "gateway", env=env, stdout=asyncio.subprocess.PIPE)
    try:
        assert b"is listening" in await process.stdout.readline()
        assert await gateway_reaches_service(f"http://127.0.0.1:{port}")
    finally:
        process.terminate()
        await process.communicate()
    assert process.returncode == 0
