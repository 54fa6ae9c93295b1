"""What happens around each call: admission, the key and its role, errors and metrics."""

from __future__ import annotations

import asyncio
import re
import time
from collections.abc import Iterator
from contextlib import aclosing, contextmanager, suppress
from typing import Any

import grpc
import structlog
from google.protobuf import message_factory
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message

from waypost.errors import Reason, Refusal
from waypost.languages.values import MIB
from waypost.rpc.admission import Admission
from waypost.rpc.calls import Call, Context, Entry, Handlers, parsed
from waypost.rpc.statuses import CODES, status_of
from waypost.runtime.assembly import Runtime
from waypost.runtime.concurrency import KeyedSemaphore
from waypost.runtime.keys import NAMED_ROLES, Caller, Role
from waypost.runtime.scopes import narrow, own_lease
from waypost.telemetry import metrics

log = structlog.get_logger()

_OPEN_BYTES = 512 * MIB
"""The limit on the total size of the requests being served and the large replies being sent."""
_READS_AT_ONCE = 32
_CROWDED_SECONDS = 5
_ID = re.compile(r"[0-9a-f-]{36}")
_NOBODY = Caller(0, "", Role.BOUND, None, "", None, "")


class CallGuard:
    """Admits calls, up to a limit on their number and on their total size."""

    def __init__(self, runtime: Runtime, admission: Admission) -> None:
        self._runtime, self._admission, self._bytes_left = runtime, admission, _OPEN_BYTES
        self._readers = KeyedSemaphore[str](_READS_AT_ONCE)

    @contextmanager
    def holding(self, size: int) -> Iterator[None]:
        """Counts a reply against the limit on bytes. Large replies get only half of it, so that requests still fit."""
        if size > MIB and self._bytes_left - size < _OPEN_BYTES // 2:
            raise Refusal(Reason.OVERLOADED, "the server is sending too many large replies; try again in a moment")
        self._bytes_left -= size
        try:
            yield
        finally:
            self._bytes_left += size

    def guard(self, handlers: Handlers) -> grpc.GenericRpcHandler:
        """A method of the protos that has no handler is a KeyError."""
        methods = {it.name: self._guard(it, handlers.entries[it.name]) for it in handlers.service.methods}
        return grpc.method_handlers_generic_handler(handlers.service.full_name, methods)

    def _guard(self, method: MethodDescriptor, entry: Entry) -> grpc.RpcMethodHandler[bytes, bytes]:
        roles, handler = entry
        parse = message_factory.GetMessageClass(method.input_type).FromString
        observe = metrics.CALL_SECONDS.labels(method.name).observe if self._runtime.telemetry.has_metrics else None
        own_places, may_wait = self._admission.places_of(method.name), method.name == "CurrentStep"

        async def send(call: Call, request: Message) -> None:
            with suppress(grpc.aio.InternalError, asyncio.InvalidStateError):  # The reader left during a write.
                async with aclosing(handler(call, request)) as messages:
                    async for message in messages:
                        if roles:  # Check the key before each message, so that revoking it ends the stream.
                            await self._runtime.keys.authenticate(call.caller.secret)
                        await call.context.write(message.SerializeToString())

        respond = send if method.server_streaming else handler

        async def serve(_: object, context: Context) -> Any:
            began, places, request, size = time.perf_counter(), None, None, 0
            try:
                caller = await self._identify(roles, context) if roles else _NOBODY
                places = own_places.enter(caller.user_id)
                call = Call(self._runtime, caller, context, self.holding)
                data = await self._read(call)
                size = len(data)
                self._bytes_left -= size
                request = parsed(parse, data)
                del data
                if may_wait and getattr(request, "wait", False):
                    places = self._admission.watching.enter(caller.user_id)
                    own_places.leave(caller.user_id)
                if caller.is_narrowed:
                    call.caller = await self._confine(caller, request, method.name in ("Step", "Approve"))
                reply = await respond(call, request)
                return reply and reply.SerializeToString()
            except Exception as error:
                await _abort(context, method, request, error)
            finally:
                if places:
                    places.leave(caller.user_id)
                self._bytes_left += size
                if observe:
                    observe(time.perf_counter() - began)

        # On the wire a stream of one request is the same as a request. Taken this way, it is not read into memory
        # until its key has been checked.
        if method.server_streaming:
            return grpc.stream_stream_rpc_method_handler(serve)
        return grpc.stream_unary_rpc_method_handler(serve)

    async def _confine(self, caller: Caller, request: Message, answers: bool) -> Caller:
        """Keeps a request within its key's scope, and gives the caller as it is for this call."""
        for field in ("claim", "lease"):
            if text := getattr(request, field, ""):
                setattr(request, field, own_lease(caller, text))
        if getattr(request, "branch", "") and (
            caller.role is Role.APPROVER or (caller.role is Role.POOLED and answers)
        ):
            request.ClearField("branch")  # It selects none of their steps, and would tell which branches are live.
        if execution_id := getattr(request, "execution_id", ""):
            about = (execution_id, getattr(request, "step_id", ""), getattr(request, "branch", ""))
            return await narrow(self._runtime.db, caller, *about, answers)
        return caller

    async def _read(self, call: Call) -> bytes:
        """A request's size is not known until it is read, so each key reads only so many at once."""
        key, data = call.caller.secret, None
        inside = await self._readers.enter(key)
        try:
            if inside <= _READS_AT_ONCE // 2:
                data = await call.context.read()
            else:  # Time out, or requests that never arrive could use up all of the key's concurrent reads.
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

    async def _identify(self, roles: frozenset[Role], context: Context) -> Caller:
        secret = ""
        for name, value in context.invocation_metadata() or ():
            if name == "authorization" and isinstance(value, str) and value[:7].lower() == "bearer ":
                secret = value[7:].strip()
        caller = await self._runtime.keys.authenticate(secret)
        if caller.role not in roles:
            allowed = " or ".join(sorted(roles.intersection(NAMED_ROLES)))
            own = f"role is {caller.role}" if caller.role in NAMED_ROLES else "scope is too narrow"
            raise Refusal(Reason.ROLE_FORBIDS, f"this key's {own}, and the call needs {allowed}")
        return caller


async def _abort(context: Context, method: MethodDescriptor, request: Message | None, error: Exception) -> None:
    id = getattr(request, "execution_id", "") or getattr(request, "lease", "")[:36]
    about = {"method": method.name, "execution_id": id if _ID.fullmatch(id) else ""}  # The field may hold a pasted key.
    if isinstance(error, Refusal):
        metrics.CALL_ERRORS.labels(method.name, CODES[error.reason].name).inc()
        log.debug("call refused", reason=error.reason.name, **about)
        status = status_of(error)
        await context.abort(status.code, status.details, status.trailing_metadata)
    metrics.CALL_ERRORS.labels(method.name, "INTERNAL").inc()
    log.error("call failed", exc_info=error, **about)
    await context.abort(grpc.StatusCode.INTERNAL, "Waypost has a fault here; its log says more")
