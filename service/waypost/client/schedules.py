"""Schedules, which start a workflow at set times."""

from collections.abc import AsyncIterator, Mapping

from waypost.client.errors import NotFound
from waypost.client.models import Json, Schedule
from waypost.client.transport import Transport
from waypost.client.wire import new_request_id, read, read_pages, to_json
from waypost.v1 import schedule_pb2 as pb
from waypost.v1.schedule_pb2_grpc import ScheduleServiceStub


class Schedules:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._stub = ScheduleServiceStub(transport.channel)

    async def put(
        self,
        name: str,
        workflow: str,
        cron: str,
        input: Json = None,
        *,
        time_zone: str = "",
        labels: Mapping[str, str] | None = None,
        project_id: str = "",
        allow_overlap: bool = False,
    ) -> Schedule:
        """Makes a schedule, or replaces the one with this name. `time_zone` is an IANA name, and by default UTC."""
        request = pb.PutScheduleRequest(
            name=name,
            workflow=workflow,
            cron=cron,
            input_json=to_json(input),
            time_zone=time_zone,
            labels=labels,
            project_id=project_id,
            allow_overlap=allow_overlap,
        )
        return read(Schedule, (await self._transport.call(self._stub.PutSchedule, request)).schedule)

    async def get(self, name: str) -> Schedule:
        if name:  # An empty name would list them all.
            page = await self._transport.call(self._stub.ListSchedules, pb.ListSchedulesRequest(name=name))
            if page.schedules:
                return read(Schedule, page.schedules[0])
        raise NotFound("SCHEDULE_NOT_FOUND", "there is no such schedule")

    def list(self) -> AsyncIterator[Schedule]:
        pages = self._transport.pages(self._stub.ListSchedules, pb.ListSchedulesRequest())
        return read_pages(Schedule, pages, "schedules")

    async def pause(self, name: str) -> Schedule:
        request = pb.PauseScheduleRequest(name=name)
        return read(Schedule, (await self._transport.call(self._stub.PauseSchedule, request)).schedule)

    async def resume(self, name: str) -> Schedule:
        """The times that passed while it was paused do not run."""
        request = pb.ResumeScheduleRequest(name=name)
        return read(Schedule, (await self._transport.call(self._stub.ResumeSchedule, request)).schedule)

    async def delete(self, name: str) -> None:
        """The executions that it started stay."""
        request = pb.DeleteScheduleRequest(name=name, request_id=new_request_id())
        await self._transport.call(self._stub.DeleteSchedule, request)
