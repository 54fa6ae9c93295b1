"""Starting, answering, watching and debugging executions."""

import asyncio
import math
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Mapping
from contextlib import aclosing, suppress
from datetime import datetime
from os import PathLike
from time import monotonic
from typing import Any

import msgspec
from grpc.aio import UnaryUnaryMultiCallable

from waypost.client.errors import AnswerRejected, InvalidRequest, NotAllowed, NotFound, Unavailable
from waypost.client.file_sets import FileSets, attachment_id
from waypost.client.models import (
    Awaited,
    DebugAction,
    DebugResponse,
    Delivery,
    Event,
    Execution,
    File,
    Json,
    Position,
    Status,
    Step,
    UploadResponse,
    Violation,
)
from waypost.client.tracing import current_context
from waypost.client.transport import Request, Transport
from waypost.client.unpacking import Fetched
from waypost.client.wire import new_request_id, read, read_pages, to_enum, to_json, to_time
from waypost.v1 import execution_pb2, file_pb2, materialize_pb2
from waypost.v1 import session_pb2 as pb
from waypost.v1.materialize_pb2_grpc import MaterializeServiceStub
from waypost.v1.session_pb2_grpc import SessionServiceStub

_LOOK_SECONDS = 1.0


class WhileRunning(float):
    """A number of seconds for `wait`, which also ends once nothing runs that could bring a step."""


class Executions:
    """`wait` holds a call until there is a step or the execution or `branch` stops, so also while it awaits a signal.

    It is True for no limit, or a number of seconds after which the execution is returned as it stands.
    """

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._sessions = SessionServiceStub(transport.channel)
        self._files = MaterializeServiceStub(transport.channel)
        self._file_sets = FileSets(transport)

    async def start(
        self,
        workflow: str,
        input: Json = None,
        *,
        key: str = "",
        files: Mapping[str, str | PathLike[str]] | None = None,
        project_id: str = "",
        labels: Mapping[str, str] | None = None,
        priority: int = 0,
        debug: bool = False,
        request_id: str = "",
        wait: bool | float = False,
    ) -> Execution:
        """`files` names files or folders of this machine, and each becomes a variable that refers to it.

        A workflow has one execution for each business `key`. A later start returns it with `existed`, whatever its
        input. Give a key, or a `request_id` of your own, to make the start safe to repeat across your own restarts too.
        """
        request = pb.StartRequest(
            workflow=workflow,
            input_json=to_json(input),
            key=key,
            project_id=project_id,
            labels=labels,
            priority=priority,
            debug=debug,
            request_id=request_id or new_request_id(),
        )
        for name, path in (files or {}).items():
            request.files[name] = (await self._file_sets.upload(path, file_pb2.UploadRequest())).upload_id
        response = await self._transport.call(self._sessions.Start, request, metadata=current_context())
        execution = await self._read(response.execution)
        execution.existed = response.existed
        return await self.settle(execution, wait=wait)

    async def current_step(self, execution_id: str, *, branch: str = "", wait: bool | float = False) -> Execution:
        """The open steps, with fresh grants. With `wait`, a branch that is idle is taken not to have begun."""
        request = pb.CurrentStepRequest(execution_id=execution_id, branch=branch)
        response = await self._transport.call(self._sessions.CurrentStep, request)
        return await self._settle(await self._read(response.execution), branch, wait, begun=False)

    async def open_steps(self, execution_id: str, *, branch: str = "") -> AsyncIterator[Step]:
        """Every open step, where an execution shows the first 16."""
        request = pb.CurrentStepRequest(execution_id=execution_id, branch=branch)
        while True:
            page = (await self._transport.call(self._sessions.CurrentStep, request)).execution
            for step in page.steps:
                yield read(Step, step)
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token

    async def open_step(self, execution_id: str, step_id: str, *, branch: str = "") -> Step | None:
        """That step with a fresh grant, or None if it is not open."""
        return await anext((it async for it in self.open_steps(execution_id, branch=branch) if it.id == step_id), None)

    async def step(
        self,
        execution_id: str,
        step_id: str,
        answer: Json = None,
        *,
        teleport_to: str = "",
        branch: str = "",
        wait: bool | float = False,
    ) -> Execution:
        """Answers a step. Raises AnswerRejected if the answer breaks its schema."""
        request = pb.StepRequest(
            execution_id=execution_id,
            step_id=step_id,
            input_json=to_json(answer),
            teleport_to=teleport_to,
            branch=branch,
        )
        response = await self._transport.call(self._sessions.Step, request)
        execution = await self._read(response.execution)
        if response.violations:
            raise AnswerRejected([read(Violation, each) for each in response.violations], execution)
        execution.replayed = response.replayed
        return await self.settle(execution, branch=branch, wait=wait)

    async def attach(
        self, execution_id: str, step_id: str, name: str, path: str | PathLike[str], *, claim: str = ""
    ) -> UploadResponse:
        """Uploads a file or a folder that an open step asks for. It takes effect when the step is answered.

        A step that has been claimed needs its `Claim.token`.
        """
        target = file_pb2.UploadRequest(execution_id=execution_id, step_id=step_id, name=name, claim=claim)
        return await self._file_sets.upload(path, target)

    async def approve(
        self, execution_id: str, step_id: str, *, approved: bool = True, comment: str = "", wait: bool | float = False
    ) -> Execution:
        request = pb.ApproveRequest(execution_id=execution_id, step_id=step_id, approved=approved, comment=comment)
        response = await self._transport.call(self._sessions.Approve, request)
        execution = await self._read(response.execution)
        execution.replayed = response.replayed
        with suppress(NotFound):  # An approver's key sees an execution only while it has an open lock.
            return await self.settle(execution, wait=wait)
        return execution

    async def signal(
        self,
        execution_id: str = "",
        name: str = "",
        payload: Json = None,
        *,
        workflow: str = "",
        key: str = "",
        request_id: str = "",
        wait: bool | float = False,
    ) -> Execution:
        """Sends a signal to the execution with this id, or with this `workflow` and `key`.

        Give a `request_id` of your own, such as a webhook's delivery id, if you may be handed the same event twice.
        """
        request = pb.SignalRequest(
            execution_id=execution_id,
            workflow=workflow,
            key=key,
            name=name,
            payload_json=to_json(payload),
            request_id=request_id or new_request_id(),
        )
        response = await self._transport.call(self._sessions.Signal, request)
        execution = await self._read(response.execution)
        execution.woken, execution.replayed = response.woken, response.replayed
        with suppress(NotAllowed):  # A signal key may not follow the execution.
            return await self.settle(execution, wait=wait)
        return execution

    async def resume(
        self,
        execution_id: str,
        *,
        teleport_to: str = "",
        workflow_version: int = 0,
        request_id: str = "",
        wait: bool | float = False,
    ) -> Execution:
        request = pb.ResumeRequest(
            execution_id=execution_id,
            teleport_to=teleport_to,
            workflow_version=workflow_version,
            request_id=request_id or new_request_id(),
        )
        return await self._change(self._sessions.Resume, request, wait)

    async def cancel(
        self, execution_id: str, reason: str = "", *, force: bool = False, wait: bool | float = False
    ) -> Execution:
        """An execution with clean-ups runs them before it ends, and has `closing_as` meanwhile. `force` skips them."""
        request = pb.CancelRequest(execution_id=execution_id, reason=reason, force=force)
        return await self._change(self._sessions.Cancel, request, wait)

    async def set_title(self, execution_id: str, title: str) -> Execution:
        """Names an execution that has not ended, for the people who read lists."""
        request = pb.SetTitleRequest(execution_id=execution_id, title=title, request_id=new_request_id())
        return await self._change(self._sessions.SetTitle, request)

    async def find(self, workflow: str, key: str) -> Execution:
        """The execution that was started with this business key, as `executions` lists it."""
        if not (workflow and key):  # An empty filter would match any execution.
            raise InvalidRequest("INVALID_REQUEST", "give both a workflow and a key")
        request = pb.ListExecutionsRequest(workflow=workflow, key=key)
        if found := (await self._transport.call(self._sessions.ListExecutions, request)).executions:
            return read(Execution, found[0])
        raise NotFound("EXECUTION_NOT_FOUND", f"the workflow {workflow!r} has no execution with the key {key!r}")

    async def get(self, execution_id: str) -> Execution:
        """The execution with its positions. It issues no grant."""
        request = pb.GetExecutionRequest(execution_id=execution_id)
        response = await self._transport.call(self._sessions.GetExecution, request)
        execution = await self._read(response.execution)
        execution.positions = [read(Position, each) for each in response.positions]
        return execution

    def executions(
        self,
        *,
        status: Status | None = None,
        workflow: str = "",
        labels: Mapping[str, str] | None = None,
        waits_for: Awaited | None = None,
        workflow_version: int = 0,
        error_name: str = "",
        created_after: datetime | None = None,
        created_before: datetime | None = None,
        updated_before: datetime | None = None,
    ) -> AsyncIterator[Execution]:
        """Newest first, without steps and results. A time with no zone is local."""
        request = pb.ListExecutionsRequest(
            status=to_enum("execution_status", status),
            workflow=workflow,
            labels=labels,
            waits_for=to_enum("awaited", waits_for),
            workflow_version=workflow_version,
            error_name=error_name,
            created_after=to_time(created_after),
            created_before=to_time(created_before),
            updated_before=to_time(updated_before),
        )
        return read_pages(Execution, self._transport.pages(self._sessions.ListExecutions, request), "executions")

    async def files(
        self, execution_id: str, step_id: str = "", *, earlier_step_id: str = "", peek: bool = False
    ) -> list[File]:
        """A materialize step's files as text, for a host with no disk. With `peek` they do not count as served.

        After `redeliver` for `step_id`, `earlier_step_id` names one of the steps that it gave.
        """
        request = materialize_pb2.GetFilesRequest(
            execution_id=execution_id, step_id=step_id, earlier_step_id=earlier_step_id, peek=peek
        )
        return [read(File, file) for file in (await self._transport.call(self._files.GetFiles, request)).files]

    async def redeliver(self, execution_id: str, step_id: str) -> list[Step]:
        """The materialize steps that came before an open step, oldest first, to give to `fetch`.

        Each has only its `id`, and a fresh `command` and `delivery`.
        """
        request = materialize_pb2.RedeliverRequest(execution_id=execution_id, step_id=step_id)
        reply = await self._transport.call(self._files.Redeliver, request)
        return [
            Step(id, kind="materialize", command=command, delivery=read(Delivery, delivery))
            for id, command, delivery in zip(reply.step_ids, reply.commands, reply.deliveries, strict=True)
        ]

    async def download(self, execution_id: str, reference: Json, into: str | PathLike[str]) -> Fetched:
        """Writes an attachment into a folder, and overwrites nothing. `reference` is from a result or the history."""
        request = file_pb2.DownloadRequest(execution_id=execution_id, attachment=attachment_id(reference))
        return await self._file_sets.download(request, into)

    async def watch(self, execution_id: str, *, after: int = 0, until: float = math.inf) -> AsyncGenerator[Event]:
        """Each event once and in order, across any outage, up to the sequence `until` or the end or a failure."""
        request = pb.WatchRequest(execution_id=execution_id, after=after, batched=True, keep_alive=True)
        async with aclosing(self._transport.stream(self._sessions.Watch, request)) as messages:
            async for message in messages:
                for event in message.events:
                    request.after = event.sequence
                    yield read(Event, event)
                    if event.sequence >= until:
                        return

    async def watch_all(
        self, types: Iterable[str] = (), *, cursor: str = "", from_now: bool = False
    ) -> AsyncGenerator[Event]:
        """The events of all the user's executions, without end."""
        request = pb.WatchAllRequest(types=types, cursor=cursor, from_now=from_now, batched=True)
        async with aclosing(self._transport.stream(self._sessions.WatchAll, request)) as messages:
            async for message in messages:
                request.cursor = message.cursor
                for event in message.events:
                    yield read(Event, event)

    async def debug(
        self,
        execution_id: str,
        action: DebugAction | None = None,
        *,
        count: int = 0,
        breakpoints: Iterable[str] | None = None,
        set: Json = None,
        drop: Iterable[str] = (),
        frame_id: int = 0,
        names: Iterable[str] = (),
    ) -> DebugResponse:
        """Applies the edits, then the action, and reads a frame."""
        request = pb.DebugRequest(
            execution_id=execution_id,
            action=to_enum("debug_action", action),
            count=count,
            breakpoints=None if breakpoints is None else pb.Breakpoints(node_ids=breakpoints),
            set_json=to_json(set),
            drop=drop,
            frame_id=frame_id,
            names=names,
            request_id=new_request_id(),
        )
        response = await self._transport.call(self._sessions.Debug, request)
        state = read(DebugResponse, response)
        state.execution = await self._read(response.execution)
        return state

    async def settle(self, execution: Execution, *, branch: str = "", wait: bool | float = True) -> Execution:
        """Waits as `wait` does, starting from a reply that you have. It makes no call if there is no need to wait."""
        return await self._settle(execution, branch, wait, begun=True)

    async def _change(
        self, method: "UnaryUnaryMultiCallable[Request, Any]", request: Request, wait: bool | float = False
    ) -> Execution:
        response = await self._transport.call(method, request)
        return await self.settle(await self._read(response.execution), wait=wait)

    async def _settle(self, execution: Execution, branch: str, wait: bool | float, begun: bool) -> Execution:
        is_brief, left = isinstance(wait, WhileRunning), math.inf if wait is True else wait
        until = monotonic() + left
        while left > 0 and not _is_settled(execution, begun) and not (is_brief and execution.status == "waiting"):
            begun = begun or not execution.branch_idle
            request = pb.CurrentStepRequest(
                execution_id=execution.id, branch=branch, wait=True, branch_begun=begun, while_running=is_brief
            )
            if later := await self._hold(request, left):
                begun = begun or is_brief  # The server has waited for as long as the branch could begin.
                later.notifications[:0] = execution.notifications
                later.replayed, later.existed, later.woken = execution.replayed, execution.existed, execution.woken
                execution = later
            left = until - monotonic()
        return execution

    async def _hold(self, request: pb.CurrentStepRequest, seconds: float) -> Execution | None:
        """The execution when the server replies, or else as it stands after `seconds`. None during an outage."""
        try:
            async with asyncio.timeout(None if seconds == math.inf else seconds):
                response = await self._transport.hold(self._sessions.CurrentStep, request)
        except TimeoutError:
            request.wait = False
            try:
                response = await self._transport.call(self._sessions.CurrentStep, request, _LOOK_SECONDS)
            except Unavailable:
                return None
        return await self._read(response.execution)

    async def _read(self, message: execution_pb2.Execution) -> Execution:
        execution = read(Execution, message)
        if execution.result_omitted:
            request = pb.GetResultRequest(execution_id=execution.id)
            parts = await self._transport.collect(self._sessions.GetResult, request)
            whole = msgspec.json.decode(b"".join(part.chunk for part in parts))
            execution.result, execution.artifacts = whole["result"], whole["artifacts"]
            execution.result_omitted = False
        return execution


def _is_settled(execution: Execution, begun: bool) -> bool:
    stopped = execution.status not in ("running", "waiting")
    return bool(execution.steps) or stopped or (execution.branch_idle and begun)
