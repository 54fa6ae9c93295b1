"""An HTTP server that slow and idle clients cannot exhaust, and that never logs or echoes a request."""

import asyncio
import logging
import socket
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from http import HTTPStatus
from typing import cast

import structlog
from aiohttp import web

log = structlog.get_logger()

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]

# aiohttp's own messages quote the request line, and with it the token.
_SILENT = logging.Logger(__name__)
_SILENT.disabled = True


@dataclass(frozen=True)
class Limits:
    connections: int = 1024
    # For a client to take the last reply and send the whole head of its next request.
    idle_seconds: float = 10
    # For the service to send the first chunk, the wait for a free call included.
    service_seconds: float = 10
    # For each chunk to come from the service and be taken by the client.
    chunk_seconds: float = 30
    drain_seconds: float = 5
    # Calls that wait for their first chunk, and so have an unknown size.
    opening_calls: int = 64
    # The sum of the sizes of the large archives on their way out.
    bytes_in_flight: int = 384 << 20


def refusal(status: int, message: str, **headers: str) -> web.Response:
    return web.json_response({"error": message}, status=status, headers={"Cache-Control": "no-store", **headers})


@asynccontextmanager
async def serving_http(listener: socket.socket, handler: Handler, limits: Limits) -> AsyncIterator[None]:
    """Serves `listener` for the length of the block, and then lets open requests finish."""
    server = _Server(handler, limits)
    accepting = await asyncio.get_running_loop().create_server(server, sock=listener, backlog=limits.connections)
    try:
        yield
    finally:
        accepting.close()
        await server.drain()


class _Server(web.Server):
    def __init__(self, handler: Handler, limits: Limits) -> None:
        super().__init__(self._handle, handler_cancellation=True)
        self.limits = limits
        self._handler = handler
        self._open: set[_Connection] = set()
        # Those between requests, the longest idle first, each with the timer that will cut it.
        self._idle: dict[_Connection, asyncio.TimerHandle] = {}

    def __call__(self) -> web.RequestHandler:
        return _Connection(self)

    def admit(self, connection: "_Connection") -> None:
        self._open.add(connection)
        self._rest(connection)
        if len(self._open) > self.limits.connections:
            # The newcomer goes only if all others are busy, so idle clients cannot lock anyone out.
            self._cut(next(iter(self._idle)))

    def forget(self, connection: "_Connection") -> None:
        self._wake(connection)
        self._open.discard(connection)

    async def drain(self) -> None:
        self.pre_shutdown()
        await self.shutdown(self.limits.drain_seconds / 2)  # aiohttp waits this long twice.
        for connection in list(self._open):
            self._cut(connection)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        connection = cast(_Connection, request.protocol)
        self._wake(connection)
        try:
            return await self._handler(request)
        finally:
            if connection in self._open:
                self._rest(connection)

    def _rest(self, connection: "_Connection") -> None:
        self._idle[connection] = asyncio.get_running_loop().call_later(self.limits.idle_seconds, self._cut, connection)

    def _wake(self, connection: "_Connection") -> None:
        if timer := self._idle.pop(connection, None):
            timer.cancel()

    def _cut(self, connection: "_Connection") -> None:
        self.forget(connection)
        connection.wire.abort()


class _Connection(web.RequestHandler):
    # aiohttp drops its own reference when it closes, and a close waits for a client that may never read.
    wire: asyncio.Transport

    def __init__(self, server: _Server) -> None:
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            logger=_SILENT,
            access_log=_SILENT,
            max_headers=48,
            lingering_time=0,
            auto_decompress=False,
            read_bufsize=4096,
        )
        self._owner = server

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.wire = cast(asyncio.Transport, transport)
        # A reply then ends only when the kernel has its last byte, so that a stop does not cut it short.
        self.wire.set_write_buffer_limits(0)
        self._owner.admit(self)

    def connection_lost(self, exc: BaseException | None) -> None:
        self._owner.forget(self)
        super().connection_lost(exc)

    def handle_error(
        self, request: web.BaseRequest, status: int = 500, exc: BaseException | None = None, message: str | None = None
    ) -> web.StreamResponse:
        if exc is not None and status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            # Not the exception's text, which may quote the request.
            log.error("request failed", error=type(exc).__name__, stack="".join(traceback.format_tb(exc.__traceback__)))
        if request.writer.output_size:
            self.wire.abort()
            raise ConnectionResetError
        response = refusal(status, HTTPStatus(status).phrase)
        response.force_close()
        return response
