"""FileService."""

from collections.abc import AsyncIterator
from contextlib import ExitStack, aclosing

from waypost.errors import Reason, Refusal
from waypost.languages.values import MIB
from waypost.rpc.calls import AGENTS, OWNERS, STEPPERS, WORKERS, Call, Handlers
from waypost.runtime import blobs
from waypost.runtime.files import Target
from waypost.runtime.keys import Role
from waypost.v1 import file_pb2 as pb

handlers = Handlers(pb.DESCRIPTOR.services_by_name["FileService"])
_MESSAGE_BYTES = MIB // 2


@handlers.serve("Upload", STEPPERS | WORKERS)
async def receive_upload(call: Call, it: pb.UploadRequest) -> pb.UploadResponse:
    target, is_large = Target(it.execution_id, it.step_id, it.lease, it.name, it.claim), False
    with ExitStack() as room:
        async with call.runtime.files.receiving(call.caller, target, it.folder) as upload:
            while True:
                for part in it.parts:
                    if part.digest and (call.caller.role is not Role.OWNER or not part.path):
                        raise Refusal(Reason.INVALID_REQUEST, "digest goes with a path, and only in an owner's upload")
                    if part.path:
                        upload.begin_file(part.path, part.executable, part.digest)
                    if data := part.data:
                        await upload.add(data)
                if it.last:
                    break
                if upload.size > MIB and not is_large:
                    room.enter_context(call.holding(blobs.STREAM_BYTES))
                    is_large = True
                it = await call.next_request(pb.UploadRequest)
    upload_id, size = "" if any(target) else str(upload.id), sum(file.size for file in upload.files)
    return pb.UploadResponse(upload_id=upload_id, file_count=len(upload.files), size=size)


@handlers.serve("FindMissing", OWNERS)
async def find_missing(call: Call, it: pb.FindMissingRequest) -> pb.FindMissingResponse:
    return pb.FindMissingResponse(digests=await call.runtime.files.missing(call.caller, it.digests))


@handlers.serve("Download", AGENTS | WORKERS)
async def download(call: Call, it: pb.DownloadRequest) -> AsyncIterator[pb.DownloadResponse]:
    if it.workflow:
        manifest = await call.runtime.files.of_workflow(call.caller, it.workflow, it.version)
    else:
        manifest = await call.runtime.files.attachment(call.caller, it.execution_id, it.lease, it.attachment)
    total = sum(file.size for file in manifest.files)
    with call.holding(min(total, blobs.STREAM_BYTES)):
        yield pb.DownloadResponse(folder=manifest.is_folder, file_count=len(manifest.files), size=total)
        reply, size = pb.DownloadResponse(), 0
        async with aclosing(blobs.stream(call.runtime.db, manifest.files)) as chunks:
            async for file, offset, data in chunks:
                part = reply.parts.add(data=data)
                if not offset:
                    part.path, part.executable, part.size = file.path, file.executable, file.size
                if (size := size + len(data) + len(file.path) + 32) >= _MESSAGE_BYTES:
                    yield reply
                    reply, size = pb.DownloadResponse(), 0
        if reply.parts:
            yield reply
