"""The table of calls, and what happens around each: admission, the key and its role, errors and metrics."""

from __future__ import annotations

import asyncio
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import aclosing, contextmanager, suppress
from typing import Any, NamedTuple, TypeVar

import grpc
import structlog
from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import DecodeError, Message
from msgspec import Struct
from prometheus_client import Counter, Histogram

from waypost.errors import Reason, Refusal
from waypost.languages.values import MIB
from waypost.rpc.statuses import CODES, status_of
from waypost.runtime.assembly import Runtime
from waypost.runtime.keys import Caller, Role
from waypost.runtime.turns import Lanes

log = structlog.get_logger()

OWNERS = frozenset({Role.OWNER})
AGENTS = OWNERS | {Role.AGENT}
STEPPERS = AGENTS | {Role.BOUND}
WORKERS = OWNERS | {Role.WORKER}
NO_KEY: frozenset[Role] = frozenset()

_OPEN_BYTES = 512 * MIB
"""Of the requests that are being served, and the large replies that are being sent."""
_READS_AT_ONCE = 32
_CROWDED_SECONDS = 5
_ID = re.compile(r"[0-9a-f-]{36}")
_NOBODY = Caller(0, "", Role.BOUND, None, "", None, "")
_SECONDS = Histogram(
    "waypost_call_seconds", "How long calls took.", ["method"], buckets=(0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10)
)
_ERRORS = Counter("waypost_call_errors", "Calls that ended in an error.", ["method", "code"])

_Context = grpc.aio.ServicerContext[bytes, bytes]


class Call(Struct):
    runtime: Runtime
    caller: Caller
    context: Any
    door: Door

    def patience(self, most: float) -> float:
        """How long it may wait, and still reply before its deadline."""
        left: float | None = self.context.time_remaining()
        return most if left is None else min(most, left - min(left / 4, 1))


_Handler = TypeVar("_Handler", bound=Callable[[Call, Any], Awaitable[Message] | AsyncIterator[Message]])


class Entry(NamedTuple):
    roles: frozenset[Role]
    handler: Callable[[Call, Any], Any]


CALLS: dict[str, Entry] = {}


def serves(method: str, roles: frozenset[Role]) -> Callable[[_Handler], _Handler]:
    """Enter a handler for a method such as `SessionService.Step`, with the roles that may call it."""

    def enter(handler: _Handler) -> _Handler:
        CALLS[f"waypost.v1.{method}"] = Entry(roles, handler)
        return handler

    return enter


def choice(field: str, names: Any, number: int) -> str:
    """An enum field's value in lower case without its prefix; empty for the unspecified one."""
    if number not in names.values():
        raise Refusal(Reason.INVALID_REQUEST, f"{field} has the unknown value {number}")
    prefix = names.Name(0).removesuffix("UNSPECIFIED")
    name: str = names.Name(number)
    return name.removeprefix(prefix).lower() if number else ""


class Door:
    """Lets calls in, up to a number and a total size."""

    def __init__(self, runtime: Runtime, max_calls: int) -> None:
        self.runtime = runtime
        self._calls_left, self._bytes_left = max_calls, _OPEN_BYTES
        self._readers = Lanes[str](_READS_AT_ONCE)

    @contextmanager
    def holding(self, size: int) -> Iterator[None]:
        """Room for a large reply while a reader takes it. Half the room stays free for requests."""
        if size > MIB and self._bytes_left - size < _OPEN_BYTES // 2:
            raise Refusal(Reason.OVERLOADED, "the server is sending too many large replies; try again in a moment")
        self._bytes_left -= size
        try:
            yield
        finally:
            self._bytes_left += size

    def handlers(self) -> dict[str, dict[str, grpc.RpcMethodHandler[bytes, bytes]]]:
        """By service and method. A method of the protos that has no entry is a KeyError."""
        pool = descriptor_pool.Default()
        services = [pool.FindServiceByName(name) for name in sorted({method.rpartition(".")[0] for method in CALLS})]
        return {it.full_name: {method.name: self._handler(method) for method in it.methods} for it in services}

    def _handler(self, method: MethodDescriptor) -> grpc.RpcMethodHandler[bytes, bytes]:
        roles, handler = CALLS[method.full_name]
        parse = message_factory.GetMessageClass(method.input_type).FromString
        observe = _SECONDS.labels(method.name).observe

        async def send(call: Call, request: Message) -> None:
            with suppress(grpc.aio.InternalError, asyncio.InvalidStateError):  # The reader left during a write.
                async with aclosing(handler(call, request)) as messages:
                    async for message in messages:
                        if roles:  # A stream outlives its key by no more than a call would.
                            await self.runtime.keys.authenticate(call.caller.secret)
                        await call.context.write(message.SerializeToString())

        respond = send if method.server_streaming else handler

        async def serve(_: object, context: _Context) -> Any:
            began, request, size = time.perf_counter(), None, 0
            self._calls_left -= 1
            try:
                call = await self._admit(roles, context)
                data = await self._read(call)
                size = len(data)
                self._bytes_left -= size
                request = _parsed(parse, data)
                del data
                reply = await respond(call, request)
                return reply and reply.SerializeToString()
            except Exception as error:
                await _abort(context, method, request, error)
            finally:
                self._calls_left += 1
                self._bytes_left += size
                observe(time.perf_counter() - began)

        # On the wire a stream of one request is the same as a request. Taken this way, it is not read into memory
        # until its key has been checked.
        if method.server_streaming:
            return grpc.stream_stream_rpc_method_handler(serve)
        return grpc.stream_unary_rpc_method_handler(serve)

    async def _read(self, call: Call) -> bytes:
        """A request's size is not known until it is read, so each key reads only so many at once."""
        key, data = call.caller.secret, None
        inside = await self._readers.enter(key)
        try:
            if inside <= _READS_AT_ONCE // 2:
                data = await call.context.read()
            else:  # Requests that never arrive must not take all the turns.
                with suppress(TimeoutError):
                    async with asyncio.timeout(_CROWDED_SECONDS):
                        data = await call.context.read()
        finally:
            self._readers.leave(key)
        if not isinstance(data, bytes):
            if data is None:
                raise Refusal(Reason.OVERLOADED, "the request was slow to arrive among many others; try again")
            raise Refusal(Reason.INVALID_REQUEST, "the call carried no request")
        if len(data) > self._bytes_left:
            raise Refusal(Reason.OVERLOADED, "the server holds too many large requests; try again in a moment")
        return data

    async def _admit(self, roles: frozenset[Role], context: _Context) -> Call:
        if self._calls_left < 0:
            raise Refusal(Reason.OVERLOADED, "the server has too many calls open; try again in a moment")
        if not roles:
            return Call(self.runtime, _NOBODY, context, self)
        secret = ""
        for name, value in context.invocation_metadata() or ():
            if name == "authorization" and isinstance(value, str) and value[:7].lower() == "bearer ":
                secret = value[7:].strip()
        caller = await self.runtime.keys.authenticate(secret)
        if caller.role not in roles:
            allowed = " or ".join(sorted(roles - {Role.BOUND}))
            raise Refusal(Reason.ROLE_FORBIDS, f"this key's role is {caller.role}, and the call needs {allowed}")
        return Call(self.runtime, caller, context, self)


def _parsed(parse: Callable[[bytes], Message], data: bytes) -> Message:
    try:
        return parse(data)
    except DecodeError:
        raise Refusal(
            Reason.INVALID_REQUEST, "the request is not this call's message, or a string is not UTF-8"
        ) from None


async def _abort(context: _Context, method: MethodDescriptor, request: Message | None, error: Exception) -> None:
    id = getattr(request, "execution_id", "") or getattr(request, "lease", "")[:36]
    about = {"method": method.name, "execution_id": id if _ID.fullmatch(id) else ""}  # Or a pasted key would be logged.
    if isinstance(error, Refusal):
        _ERRORS.labels(method.name, CODES[error.reason].name).inc()
        log.debug("call refused", reason=error.reason.name, **about)
        status = status_of(error)
        await context.abort(status.code, status.details, status.trailing_metadata)
    _ERRORS.labels(method.name, "INTERNAL").inc()
    log.error("call failed", exc_info=error, **about)
    await context.abort(grpc.StatusCode.INTERNAL, "Waypost has a fault here; its log says more")
