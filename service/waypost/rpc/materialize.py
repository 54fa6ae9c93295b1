"""MaterializeService."""

from collections.abc import AsyncIterator

from waypost.rpc.calls import NO_KEY, STEPPERS, Call, Handlers
from waypost.v1 import materialize_pb2 as pb

handlers = Handlers(pb.DESCRIPTOR.services_by_name["MaterializeService"])


@handlers.serve("GetFiles", STEPPERS)
async def get_files(call: Call, it: pb.GetFilesRequest) -> pb.GetFilesResponse:
    files = await call.runtime.deliveries.files(call.caller, it.execution_id, it.step_id)
    return pb.GetFilesResponse(files=[pb.File(path=file.path, content=file.content.decode()) for file in files])


@handlers.serve("StreamArchive", NO_KEY)
async def stream_archive(call: Call, it: pb.StreamArchiveRequest) -> AsyncIterator[pb.StreamArchiveResponse]:
    async with call.runtime.deliveries.archive(it.token, call.holding) as archive:
        for number, chunk in enumerate(archive.chunks):
            yield pb.StreamArchiveResponse(chunk=chunk, size=0 if number else archive.size)
