"""Notes: texts that outlive executions."""

from collections.abc import AsyncIterator, Iterable

from waypost.client.models import Note
from waypost.client.transport import Transport
from waypost.client.wire import new_request_id, read, read_pages
from waypost.v1 import note_pb2 as pb
from waypost.v1.note_pb2_grpc import NoteServiceStub


class Notes:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._stub = NoteServiceStub(transport.channel)

    async def get(self, key: str) -> Note:
        return read(Note, (await self._transport.call(self._stub.GetNote, pb.GetNoteRequest(key=key))).note)

    def list(self, *, tag: str = "", key_contains: str = "") -> AsyncIterator[Note]:
        request = pb.ListNotesRequest(tag=tag, key_contains=key_contains)
        return read_pages(Note, self._transport.pages(self._stub.ListNotes, request), "notes")

    async def save(
        self, key: str, value: str, *, tags: Iterable[str] = (), expected_version: int | None = None
    ) -> Note:
        request = pb.SaveNoteRequest(
            key=key, value=value, tags=tags, expected_version=expected_version, request_id=new_request_id()
        )
        return read(Note, (await self._transport.call(self._stub.SaveNote, request)).note)

    async def delete(self, key: str) -> None:
        await self._transport.call(self._stub.DeleteNote, pb.DeleteNoteRequest(key=key, request_id=new_request_id()))
