"""Starts and stops one replica of the service."""

import asyncio
import os
import sys
import threading
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2_grpc

from waypost.definition.policy import parse_ceiling
from waypost.languages.faults import SourceError
from waypost.languages.values import MIB
from waypost.rpc import (
    files,
    history,
    keys,
    materialize,
    notes,
    projects,
    queues,
    schedules,
    sessions,
    tasks,
    workflows,
)
from waypost.rpc.admission import Admission
from waypost.rpc.guard import CallGuard
from waypost.runtime.assembly import Runtime, opened
from waypost.runtime.projects import Projects
from waypost.settings import Settings, StartupError, address
from waypost.store.database import Database

# gRPC asks each service in this order for a call's handler, so the busiest come first.
SERVICES = [sessions.handlers | history.handlers | queues.handlers]
SERVICES += [it.handlers for it in (tasks, materialize, files, keys, notes, projects, schedules, workflows)]
LIVENESS = "liveness"
"""The name in the health service that does not depend on Postgres."""
_DRAIN_SECONDS = 10
_OPTIONS = [
    # This is above the largest valid request, so that a request just past a limit gets an error that names it.
    ("grpc.max_receive_message_length", 20 * MIB),
    # Bandwidth probing widens HTTP/2's flow-control window, so a request could fill memory before it is admitted.
    ("grpc.http2.bdp_probe", 0),
    # Nothing reads gRPC's own statistics of calls.
    ("grpc.enable_channelz", 0),
    # Long polls and streams are often silent, so clients ping, and so does the server to find dead ones.
    ("grpc.keepalive_time_ms", 60_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
]


class Readiness:
    """Says, through the standard health service, whether this replica should be sent calls."""

    def __init__(self, db: Database, names: list[str]) -> None:
        self._db, self._names, self._is_withdrawn = db, names, False
        self.checks = health.aio.HealthServicer()

    def is_ready(self) -> bool:
        return self._db.healthy and not self._is_withdrawn

    async def withdraw(self) -> None:
        """Calls are still served."""
        self._is_withdrawn = True
        await self._tell()

    async def keep_telling(self) -> None:
        await self.checks.set(LIVENESS, health_pb2.HealthCheckResponse.SERVING)
        told = None
        while True:
            if self.is_ready() != told:
                told = await self._tell()
            await asyncio.sleep(0.2)

    async def _tell(self) -> bool:
        reply, is_ready = health_pb2.HealthCheckResponse, self.is_ready()
        for name in self._names:
            await self.checks.set(name, reply.SERVING if is_ready else reply.NOT_SERVING)
        return is_ready


@dataclass(frozen=True)
class Service:
    port: int
    runtime: Runtime
    readiness: Readiness

    @property
    def healthy(self) -> bool:
        return self.runtime.db.healthy


@asynccontextmanager
async def running_service(
    settings: Settings, database_url: str, archive_url: str, *, reuse_port: bool = False
) -> AsyncIterator[Service]:
    """`archive_url` is what a token is appended to. Raises StartupError."""
    try:
        ceiling = parse_ceiling(settings.ceiling)
    except SourceError as problem:
        raise StartupError(f"WAYPOST_CEILING: {problem}") from None
    async with AsyncExitStack() as stack:
        db = Database(
            database_url, pool_size=settings.pool_size, pooler=settings.pooler, needs_fsync=not settings.allow_fsync_off
        )
        await stack.enter_async_context(opened(db))
        try:
            folders = Projects(db, settings.projects_base, settings.projects_root, settings.data_dir)
        except ValueError as problem:
            raise StartupError(str(problem)) from None
        runtime = Runtime(db, folders, ceiling, archive_url, settings)
        stack.push_async_callback(runtime.close)

        most = 2 * (settings.max_calls + settings.max_waiting_calls) + 1000
        limits = [(f"grpc.server.max_pending_requests{hard}", most) for hard in ("", "_hard_limit")]
        server = new_server([*_OPTIONS, *limits, ("grpc.so_reuseport", int(reuse_port))])
        guard = CallGuard(runtime, Admission(settings.max_calls, settings.max_waiting_calls))
        server.add_generic_rpc_handlers(list(map(guard.guard, SERVICES)))
        services = [it.service.full_name for it in SERVICES]
        readiness = Readiness(db, ["", *services])
        reflecting = reflection.aio.ReflectionServicer([*services, health.SERVICE_NAME, reflection.SERVICE_NAME])
        health_pb2_grpc.add_HealthServicer_to_server(readiness.checks, _generic_only(server))
        reflection_pb2_grpc.add_ServerReflectionServicer_to_server(  # type: ignore[no-untyped-call]
            reflecting, _generic_only(server)
        )
        port = _listen(server, settings)
        await server.start()
        reporter = asyncio.create_task(readiness.keep_telling())
        try:
            yield Service(port, runtime, readiness)
        finally:
            reporter.cancel()
            await readiness.withdraw()
            await asyncio.gather(server.stop(_DRAIN_SECONDS), runtime.drain())


def new_server(options: Sequence[tuple[str, int]] = ()) -> grpc.aio.Server:
    """gRPC starts a thread that passes each event to the loop. Linux would let it interrupt the loop for every one,
    four times a call, which costs a busy server an eighth of its rate. As a batch thread it waits its turn."""
    others = threading.enumerate()
    server = grpc.aio.server(options=options)
    if sys.platform == "linux":
        for poller in set(threading.enumerate()).difference(others):
            with suppress(OSError):  # A sandbox may forbid it.
                os.sched_setscheduler(poller.native_id or 0, os.SCHED_BATCH, os.sched_param(0))
    return server


def _generic_only(server: grpc.aio.Server) -> Any:
    """Generated code adds each method as a generic one, and also registers it. For every call that it accepts, gRPC
    goes through all the registered methods, so this stand-in for the server registers none."""
    return SimpleNamespace(
        add_generic_rpc_handlers=server.add_generic_rpc_handlers, add_registered_method_handlers=lambda *_: None
    )


def _listen(server: grpc.aio.Server, settings: Settings) -> int:
    where = address(settings.host, settings.grpc_port)
    try:
        if settings.tls_key and settings.tls_cert:
            pair = (settings.tls_key.read_bytes(), settings.tls_cert.read_bytes())
            return server.add_secure_port(where, grpc.ssl_server_credentials([pair]))
        return server.add_insecure_port(where)
    except (RuntimeError, OSError):
        raise StartupError(
            f"cannot listen for gRPC on {where}: is the port busy? WAYPOST_GRPC_PORT sets another"
        ) from None
