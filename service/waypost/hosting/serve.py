"""Puts a server together: the database, the service, the gateway and the metrics port."""

import asyncio
import shlex
import socket
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, AsyncExitStack, ExitStack, asynccontextmanager
from dataclasses import dataclass
from urllib.parse import urlsplit

import structlog

from waypost.hosting.cluster import embedded_database
from waypost.hosting.lifetime import run_until_stopped, unwinding_on_signals
from waypost.hosting.logs import configure_logs
from waypost.hosting.monitoring import running_monitor
from waypost.hosting.ports import listen, local_address, port_of
from waypost.hosting.retention import running_retention
from waypost.hosting.tls import check_certificate, own_service, remote_service
from waypost.hosting.workers import claim_ports, running_workers
from waypost.rpc.server import Service, running_service
from waypost.settings import Settings, StartupError, address, is_loopback
from waypost.telemetry.gauges import Gauges
from waypost_gateway.downloads import ROUTE, Gateway, running_gateway

log = structlog.get_logger()

# Each process needs database connections beyond its pool: its dedicated ones, and some for an operator's commands.
_UNPOOLED = 10


@dataclass(frozen=True)
class Server:
    # In these settings, a port that was given as 0 is the one that was bound.
    settings: Settings
    database_url: str
    service: Service

    @property
    def grpc_address(self) -> str:
        return local_address(self.settings.host, self.settings.grpc_port)

    @property
    def http_url(self) -> str:
        return _gateway_url(self.settings)


def serve(settings: Settings) -> None:
    """Serves until SIGTERM or SIGINT, then drains."""
    check_public_url(settings)
    configure_logs(settings)
    with unwinding_on_signals(), ExitStack() as stack:
        database_url = settings.database_url or stack.enter_context(_own_database(settings))
        run_until_stopped(_announced(settings, database_url))


def serve_gateway(settings: Settings) -> None:
    """Serves the gateway alone, for the service at `settings.service_address`."""
    configure_logs(settings)
    with unwinding_on_signals():
        run_until_stopped(_gateway_apart(settings))


@asynccontextmanager
async def running(settings: Settings, *, reuse_port: bool = False) -> AsyncIterator[Server]:
    """A whole server in this process, for the length of the block."""
    check_certificate(settings)
    async with AsyncExitStack() as stack:
        database_url = settings.database_url or await stack.enter_async_context(_embedded(settings))
        http: socket.socket | None = None
        service: Service | None = None
        gauges: Gauges | None = None
        if settings.gateway:
            http = stack.enter_context(listen(settings.http_host, settings.http_port, "http", reuse_port=reuse_port))
            settings = settings.model_copy(update={"http_port": port_of(http)})
        if settings.metrics_port is not None:
            metrics = listen(settings.http_host, settings.metrics_port, "metrics", reuse_port=reuse_port)
            settings = settings.model_copy(update={"metrics_port": port_of(stack.enter_context(metrics))})
            # Entered first, so that liveness is answered during a long migration, and until the drain is over.
            await stack.enter_async_context(
                running_monitor(metrics, lambda: service is not None and service.readiness.is_ready(), lambda: gauges)
            )

        archive_url = (settings.public_url or _gateway_url(settings)) + ROUTE
        service = await stack.enter_async_context(
            running_service(settings, database_url, archive_url, reuse_port=reuse_port)
        )
        if settings.metrics_port is not None:
            gauges = Gauges(service.runtime.db, service.runtime.caches)
            stack.push_async_callback(gauges.close)
        server = Server(settings.model_copy(update={"grpc_port": service.port}), database_url, service)
        # Entered last, so that downloads finish while the service still answers.
        if http:
            await stack.enter_async_context(running_gateway(http, own_service(settings, server.grpc_address)))
        yield server
        await service.readiness.withdraw()
        await _linger(settings)


def check_public_url(settings: Settings) -> None:
    """Not a rule of the settings, since `gateway`, `keys create` and `prune` give agents no address."""
    if settings.public_url or is_loopback(settings.host):
        return
    if is_loopback(urlsplit(url := _gateway_url(settings)).hostname or ""):
        raise StartupError(
            f"listening on {settings.host} needs WAYPOST_PUBLIC_URL, the URL at which agents reach the gateway; "
            f"without it, agents on other machines would be sent to {url} for their files"
        )


async def _linger(settings: Settings) -> None:
    """A load balancer goes on sending calls until it has seen that the server is not ready."""
    if settings.shutdown_delay:
        log.info("stopping", after_seconds=settings.shutdown_delay)
        await asyncio.sleep(settings.shutdown_delay)


def _own_database(settings: Settings) -> AbstractContextManager[str]:
    return embedded_database(settings.data_dir, connections=settings.workers * (settings.pool_size + _UNPOOLED))


@asynccontextmanager
async def _embedded(settings: Settings) -> AsyncIterator[str]:
    stack = ExitStack()
    starting = asyncio.ensure_future(asyncio.to_thread(stack.enter_context, _own_database(settings)))
    try:
        yield await asyncio.shield(starting)
    finally:
        # A thread cannot be cancelled: let the start finish, so that there is something to stop.
        await asyncio.wait([starting])
        await asyncio.to_thread(stack.close)


@asynccontextmanager
async def _announced(settings: Settings, database_url: str) -> AsyncIterator[None]:
    embedded_url = None if settings.database_url else database_url
    settings = settings.model_copy(update={"database_url": database_url})
    async with AsyncExitStack() as stack:
        if settings.workers == 1:
            settings = (await stack.enter_async_context(running(settings))).settings
        else:
            settings = claim_ports(settings)
            await stack.enter_async_context(running_workers(settings))
        if age := settings.retention_age:  # Here, so that it runs once for all of the server's processes.
            await stack.enter_async_context(running_retention(database_url, age))
        print(_greeting(settings, embedded_url), flush=True)
        yield


@asynccontextmanager
async def _gateway_apart(settings: Settings) -> AsyncIterator[None]:
    upstream = remote_service(settings, settings.service_address or local_address(settings.host, settings.grpc_port))
    async with AsyncExitStack() as stack:
        http = stack.enter_context(listen(settings.http_host, settings.http_port, "http"))
        offered: Gateway | None = None
        if settings.metrics_port is not None:
            metrics = stack.enter_context(listen(settings.http_host, settings.metrics_port, "metrics"))
            await stack.enter_async_context(
                running_monitor(metrics, lambda: offered is not None and offered.reaches_service())
            )
        offered = await stack.enter_async_context(running_gateway(http, upstream))
        url = f"http://{address(settings.http_host, port_of(http))}"
        print(f"The gateway is listening on {url}, for the service at {upstream.target}.", flush=True)
        yield
        offered = None
        await _linger(settings)


def _gateway_url(settings: Settings) -> str:
    if settings.public_url and not settings.gateway:
        return settings.public_url
    return f"http://{local_address(settings.http_host, settings.http_port)}"


def _greeting(settings: Settings, embedded_url: str | None) -> str:
    rows = {
        "gRPC": address(settings.host, settings.grpc_port) + (" (TLS)" if settings.tls_cert else ""),
        "Gateway": settings.gateway and f"http://{address(settings.http_host, settings.http_port)}",
        "Public URL": settings.public_url,
        "Metrics": settings.metrics_port and f"http://{address(settings.http_host, settings.metrics_port)}/metrics",
        "Data": embedded_url and settings.data_dir,
        # Another database's URL is never shown: it may hold a password.
        "Database": embedded_url,
        "Retention": settings.retention,
        "Workers": settings.workers > 1 and settings.workers,
    }
    store = f"--data-dir {shlex.quote(str(settings.data_dir))}" if embedded_url else "--database-url URL"
    return "\n".join(
        [
            "Waypost is listening.",
            *(f"  {label:<11}{value}" for label, value in rows.items() if value),
            "Next, make a key:",
            f"  export WAYPOST_KEY=$(waypost keys create --user me --name me {store})",
        ]
    )
