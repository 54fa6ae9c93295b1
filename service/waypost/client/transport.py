"""One channel to a server: TLS, the key, deadlines, retries, pages and streams that reconnect."""

import asyncio
import logging
import random
import re
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import Any, TypeAlias, TypeVar

import grpc
from grpc.aio import (
    AioRpcError,
    Metadata,
    StreamStreamCall,
    StreamStreamMultiCallable,
    StreamUnaryMultiCallable,
    UnaryStreamMultiCallable,
    UnaryUnaryMultiCallable,
)

from waypost.client.errors import LOST_STATUS, InvalidRequest, NotAllowed, Unavailable, translate
from waypost.client.loopback import is_loopback

Request = TypeVar("Request")
Response = TypeVar("Response")
Progress: TypeAlias = Callable[[int, int], None]
"""Is told how many bytes of a transfer have passed, and how many it has."""

HOLD_SECONDS = 30.0

_TLS_SCHEME = "tls://"
_AROUND_HOST = re.compile(r"^(?:tls://)?(?:dns:/*|ipv[46]:)?|,.*")
"""What gRPC's own forms of an address, such as dns:///HOST:PORT and ipv4:A:1,B:2, have around their first host."""
_MAX_MESSAGE_BYTES = 20 << 20
"""As on the server, this is above every stated limit, so that the server's error can name the one that was passed."""
_FIRST_ATTEMPT_SECONDS = 10.0
_MAX_CONNECT_SECONDS = 20.0
_MAX_PAGE_SIZE = 200
_LOG_SECONDS = 10.0
_FAILURES_TO_WARN = 8
"""That is after about three seconds. Python shows a warning even where logging is not set up."""
_NOT_CONNECTED = (grpc.ChannelConnectivity.CONNECTING, grpc.ChannelConnectivity.TRANSIENT_FAILURE)
_OPTIONS = (
    ("grpc.max_receive_message_length", _MAX_MESSAGE_BYTES),
    ("grpc.max_send_message_length", _MAX_MESSAGE_BYTES),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # A shared subchannel would hand a new client the backoff of an old one.
    ("grpc.use_local_subchannel_pool", 1),
    # Finds a dead peer under a quiet stream, no more often than any gRPC server tolerates.
    ("grpc.keepalive_time_ms", 330_000),
    ("grpc.http2.max_pings_without_data", 0),
)

log = logging.getLogger("waypost.client")


def open_channel(
    address: str, ca_file: str | Path | None, credentials: grpc.ChannelCredentials | None, connect_timeout: float | None
) -> grpc.aio.Channel:
    if address.lower().startswith(("http://", "https://")):
        advice = f"drop {address.partition('//')[0]}// from {address}: write HOST:PORT, or tls://HOST:PORT"
        raise InvalidRequest("INVALID_ADDRESS", advice)
    # Despite its name, this is how long gRPC holds calls for a host that neither answers nor refuses.
    seconds = min(connect_timeout or _MAX_CONNECT_SECONDS, _MAX_CONNECT_SECONDS)
    options = (
        *_OPTIONS,
        ("grpc.min_reconnect_backoff_ms", int(seconds * 1000)),
        ("grpc.enable_http_proxy", int(not is_loopback(_AROUND_HOST.sub("", address)))),
    )
    if credentials is None and (ca_file or address.startswith(_TLS_SCHEME)):
        credentials = grpc.ssl_channel_credentials(_authority(ca_file) if ca_file else None)
    if credentials is None:
        return grpc.aio.insecure_channel(address, options)
    return grpc.aio.secure_channel(address.removeprefix(_TLS_SCHEME), credentials, options)


def _authority(ca_file: str | Path) -> bytes:
    """gRPC would take an empty file to mean the public authorities, and a damaged one for an outage."""
    try:
        pem = Path(ca_file).read_bytes()
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem.decode("ascii", errors="ignore"))
    except (OSError, ValueError) as error:
        raise InvalidRequest("INVALID_CA_FILE", f"{ca_file} is not a readable PEM certificate: {error}") from None
    return pem


def authorization(key: str) -> tuple[tuple[str, str], ...]:
    key = key.strip()
    if not (key.isascii() and key.isprintable()):
        raise NotAllowed("INVALID_KEY", "the key holds a character that no key has; copy it again")
    return (("authorization", f"Bearer {key}"),) if key else ()


class Transport:
    """Every request that passes through here must be safe to repeat, by its nature or because it carries an id."""

    def __init__(
        self,
        channel: grpc.aio.Channel,
        address: str,
        metadata: tuple[tuple[str, str], ...],
        timeout: float,
        connect_timeout: float,
        progress: Progress | None = None,
    ) -> None:
        self.channel = channel
        self.progress = progress or (lambda done, total: None)
        self._address = address
        self._metadata = metadata
        self._timeout = timeout
        self._connect_timeout = connect_timeout
        self._reached = False
        self._quiet_until: dict[int, float] = {}

    def call(
        self,
        method: "UnaryUnaryMultiCallable[Request, Response]",
        request: Request,
        timeout: float | None = None,
        metadata: tuple[tuple[str, str], ...] = (),
    ) -> Awaitable[Response]:
        return self._retry(
            lambda seconds: method(request, timeout=seconds, metadata=self._metadata + metadata), timeout
        )

    def hold(self, method: "UnaryUnaryMultiCallable[Request, Response]", request: Request) -> Awaitable[Response]:
        """A long poll, which the server answers shortly before its deadline at the latest."""
        return self._retry(
            lambda _: method(request, timeout=HOLD_SECONDS, metadata=self._metadata), HOLD_SECONDS + self._timeout
        )

    def collect(
        self, method: "UnaryStreamMultiCallable[Request, Response]", request: Request
    ) -> Awaitable[list[Response]]:
        """A finite stream, read again from its start if it breaks."""

        async def attempt(seconds: float) -> list[Response]:
            return [message async for message in method(request, timeout=seconds, metadata=self._metadata)]

        return self._retry(attempt, None)

    async def pages(self, method: "UnaryUnaryMultiCallable[Any, Response]", request: Any) -> AsyncIterator[Response]:
        request.page_size = _MAX_PAGE_SIZE
        while True:
            page: Any = await self.call(method, request)
            yield page
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token

    async def stream(
        self, method: "UnaryStreamMultiCallable[Request, Response]", request: Request
    ) -> AsyncGenerator[Response]:
        """Opens the stream again whenever it breaks. The caller moves the cursor in `request` as it reads."""
        started, failures = monotonic(), 0
        while True:
            call = method(request, metadata=self._metadata)
            messages = aiter(call)
            try:
                while (message := await _cancellable(anext(messages, None))) is not None:
                    self._reached, failures = True, 0
                    yield message
                return
            except AioRpcError as error:
                await self._pause(error, failures, started, float("inf"))
                failures += 1
            finally:
                call.cancel()

    async def transfer(self, attempt: Callable[[], Awaitable[Response]]) -> Response:
        """Repeats a `send` or a `receive`. It may take any time, so the deadline counts from its first failure."""
        started, failures, deadline = monotonic(), 0, float("inf")
        while True:
            began = monotonic()
            try:
                response = await attempt()
            except AioRpcError as error:
                if monotonic() - began > 2 * self._timeout:  # It ran for longer than a stall lasts, so it had worked.
                    failures, deadline = 0, float("inf")
                deadline = min(deadline, monotonic() + self._timeout)
                await self._pause(error, failures, started, deadline)
                failures += 1
            else:
                self._reached = True
                return response

    async def send(
        self,
        method: "StreamUnaryMultiCallable[Request, Response]",
        next_request: Callable[[], Awaitable[Request | None]],
    ) -> Response:
        """One attempt to stream requests, until `next_request` gives None."""
        call = method(metadata=self._metadata)
        try:
            while not call.done() and (request := await next_request()) is not None:
                await self._unless_stalled(written(call.write(request)))
                self._reached = self._reached or not call.done()
            await self._unless_stalled(written(call.done_writing()))
            return await self._unless_stalled(call)
        finally:
            call.cancel()

    async def receive(
        self, method: "UnaryStreamMultiCallable[Request, Response]", request: Request
    ) -> AsyncGenerator[Response]:
        """One attempt to read a finite stream."""
        call = method(request, metadata=self._metadata)
        messages = aiter(call)
        try:
            while (message := await self._unless_stalled(anext(messages, None))) is not None:
                self._reached = True
                yield message
        finally:
            call.cancel()

    def open(self, method: "StreamStreamMultiCallable[Request, Response]") -> "StreamStreamCall[Request, Response]":
        """One attempt at a stream both ways. Read it with `messages`."""
        return method(metadata=self._metadata)

    async def messages(self, call: "StreamStreamCall[Request, Response]", silence: float) -> AsyncGenerator[Response]:
        """Until the stream ends. It counts as broken after so many seconds without a message."""
        try:
            async with asyncio.timeout(silence) as limit:
                async for message in call:
                    self._reached = True
                    limit.reschedule(asyncio.get_running_loop().time() + silence)
                    yield message
        except TimeoutError:
            raise _stalled() from None

    async def _unless_stalled(self, operation: Awaitable[Response]) -> Response:
        try:
            async with asyncio.timeout(self._timeout):
                return await _cancellable(operation)
        except TimeoutError:
            raise _stalled() from None

    async def _retry(self, attempt: Callable[[float], Awaitable[Response]], timeout: float | None) -> Response:
        started, failures = monotonic(), 0
        deadline = started + (timeout or self._timeout)
        allowance = _FIRST_ATTEMPT_SECONDS
        while True:
            try:
                response = await _cancellable(attempt(min(allowance, deadline - monotonic())))
            except AioRpcError as error:
                await self._pause(error, failures, started, deadline)
                failures += 1
                if error.code() is grpc.StatusCode.DEADLINE_EXCEEDED:
                    allowance *= 2  # The call may just be slow.
            else:
                self._reached = True
                return response

    async def _pause(self, error: AioRpcError, failures: int, started: float, deadline: float) -> None:
        """Waits before the next attempt, or raises if there is to be none."""
        failure = translate(error, self._address)
        # A wait that was connected and then broke has reached the server, though no message had come yet.
        if failure.reason != "UNAVAILABLE" or self.channel.get_state() not in _NOT_CONNECTED:
            self._reached = True
        if not self._reached:
            deadline = min(deadline, started + self._connect_timeout)
        pause = min(0.025 * 2 ** min(failures, 6), 1.0) * random.uniform(0.5, 1)
        if not isinstance(failure, Unavailable) or monotonic() + pause >= deadline:
            raise failure from None
        level = logging.WARNING if failures >= _FAILURES_TO_WARN else logging.INFO
        may_be_refusal = failures < _FAILURES_TO_WARN and error.details() == LOST_STATUS
        if not may_be_refusal and monotonic() >= self._quiet_until.get(level, 0):
            self._quiet_until[level] = monotonic() + _LOG_SECONDS
            log.log(level, "trying again after %d failed attempts: %s", failures + 1, failure)
        await asyncio.sleep(pause)


def _stalled() -> AioRpcError:
    return AioRpcError(grpc.StatusCode.DEADLINE_EXCEEDED, Metadata(), Metadata(), "it stalled")


async def written(writing: Awaitable[None]) -> None:
    """A write to a call that has ended fails without the cause, which awaiting the call then gives."""
    with suppress(asyncio.InvalidStateError, grpc.aio.BaseError, AioRpcError):
        await writing


async def _cancellable(call: Awaitable[Response]) -> Response:
    """Awaits a gRPC call in a task of its own, so that a cancelled caller gets its own CancelledError.

    gRPC swallows that error and raises a fresh one, which a cancel scope of anyio does not recognise and lets escape.
    """
    task = asyncio.ensure_future(call)
    try:
        return await asyncio.shield(task)
    finally:
        task.cancel()
