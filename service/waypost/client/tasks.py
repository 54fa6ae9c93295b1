"""Registered stages, and the calls that work their tasks."""

from collections.abc import AsyncIterator, Callable, Iterable
from os import PathLike

import msgspec

from waypost.client.file_sets import FileSets, attachment_id
from waypost.client.models import HeartbeatResponse, Json, OpenTask, Stage, Task, UploadResponse
from waypost.client.transport import Transport
from waypost.client.unpacking import Fetched
from waypost.client.wire import read, read_pages, to_json
from waypost.client.work import WorkStream
from waypost.v1 import file_pb2
from waypost.v1 import task_pb2 as pb
from waypost.v1.task_pb2_grpc import TaskServiceStub


class Stages:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._stub = TaskServiceStub(transport.channel)

    async def register(self, stage: Stage) -> Stage:
        """Do this before putting a workflow that names the stage."""
        request = pb.RegisterStageRequest(stage=pb.Stage(**msgspec.to_builtins(stage)))
        return read(Stage, (await self._transport.call(self._stub.RegisterStage, request)).stage)

    def list(self) -> AsyncIterator[Stage]:
        return read_pages(Stage, self._transport.pages(self._stub.ListStages, pb.ListStagesRequest()), "stages")

    async def delete(self, name: str) -> None:
        await self._transport.call(self._stub.DeleteStage, pb.DeleteStageRequest(name=name))


class Tasks:
    """A Worker does all this for you, but `list`."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._stub = TaskServiceStub(transport.channel)
        self._file_sets = FileSets(transport)

    async def poll(self, stages: Iterable[str]) -> Task | None:
        """None if no task came within about half a minute."""
        response = await self._transport.hold(self._stub.PollTask, pb.PollTaskRequest(stages=stages))
        return read(Task, response.task) if response.HasField("task") else None

    def stream(self, stages: Iterable[str], concurrency: int, begin: Callable[[Task], None]) -> WorkStream:
        return WorkStream(self._transport, stages, concurrency, begin)

    async def heartbeat(self, task: Task, timeout: float | None = None) -> HeartbeatResponse:
        request = pb.HeartbeatRequest(lease=task.lease)
        return read(HeartbeatResponse, await self._transport.call(self._stub.Heartbeat, request, timeout))

    async def download(self, task: Task, reference: Json, into: str | PathLike[str]) -> Fetched:
        """Writes files that the task's arguments refer to into a folder, and overwrites nothing."""
        request = file_pb2.DownloadRequest(lease=task.lease, attachment=attachment_id(reference))
        return await self._file_sets.download(request, into)

    async def attach(self, task: Task, name: str, path: str | PathLike[str]) -> UploadResponse:
        """Uploads a file or a folder that the task's node asks for. It takes effect when the task completes."""
        return await self._file_sets.upload(path, file_pb2.UploadRequest(lease=task.lease, name=name))

    async def complete(self, task: Task, outputs: Json = None) -> None:
        request = pb.CompleteTaskRequest(
            lease=task.lease, outputs_json=to_json({} if outputs is None else outputs), charges=task.charges
        )
        await self._transport.call(self._stub.CompleteTask, request)

    async def fail(self, task: Task, error_name: str, message: str = "") -> None:
        request = pb.FailTaskRequest(lease=task.lease, error_name=error_name, message=message, charges=task.charges)
        await self._transport.call(self._stub.FailTask, request)

    async def defer(self, task: Task, seconds: float) -> None:
        """Gives the task back, to be delivered again after `seconds`. It spends no attempt, and reports no charge."""
        request = pb.DeferTaskRequest(lease=task.lease, retry_after_seconds=float(seconds))
        await self._transport.call(self._stub.DeferTask, request)

    def list(self, *, stage: str = "", workflow: str = "", execution_id: str = "") -> AsyncIterator[OpenTask]:
        """The open tasks, oldest first, with their deliveries."""
        request = pb.ListTasksRequest(stage=stage, workflow=workflow, execution_id=execution_id)
        return read_pages(OpenTask, self._transport.pages(self._stub.ListTasks, request), "tasks")
