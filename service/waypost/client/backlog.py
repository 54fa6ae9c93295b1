"""What is open across executions: locks, queued steps, and the length of each queue."""

from collections.abc import AsyncIterator, Mapping

from waypost.client.models import OpenStep, Queue, StepKind
from waypost.client.transport import Transport
from waypost.client.wire import read, read_pages, to_enum
from waypost.v1 import queue_pb2 as pb
from waypost.v1.session_pb2_grpc import SessionServiceStub


class Backlog:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._stub = SessionServiceStub(transport.channel)

    def steps(
        self,
        *,
        kind: StepKind | None = None,
        queue: str = "",
        workflow: str = "",
        labels: Mapping[str, str] | None = None,
    ) -> AsyncIterator[OpenStep]:
        """Every open lock, and every open step that has a queue, oldest first."""
        request = pb.ListOpenStepsRequest(
            kind=to_enum("step_kind", kind), queue=queue, workflow=workflow, labels=labels
        )
        return read_pages(OpenStep, self._transport.pages(self._stub.ListOpenSteps, request), "steps")

    async def queues(self) -> list[Queue]:
        """The queues that are not empty, by name, and then the stages that have tasks."""
        response = await self._transport.call(self._stub.ListQueues, pb.ListQueuesRequest())
        return [read(Queue, queue) for queue in response.queues]
