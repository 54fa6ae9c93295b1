"""The keys of the caller's user."""

from collections.abc import AsyncIterator, Iterable

from waypost.client.models import CreateKeyResponse, Key, Role
from waypost.client.transport import Transport
from waypost.client.wire import new_request_id, read, read_pages, to_enum
from waypost.v1 import key_pb2 as pb
from waypost.v1.key_pb2_grpc import KeyServiceStub


class Keys:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._stub = KeyServiceStub(transport.channel)

    async def create(
        self,
        role: Role = "agent",
        *,
        name: str = "",
        execution_id: str = "",
        branch: str = "",
        ttl_seconds: int = 0,
        queues: Iterable[str] = (),
        workflows: Iterable[str] = (),
    ) -> CreateKeyResponse:
        """With an `execution_id`, the key can follow that execution, or only its `branch`, and do nothing else.

        `queues` and `workflows` narrow the key to those. A worker key's queues are its stages.
        """
        if isinstance(queues, str) or isinstance(workflows, str):
            raise TypeError("queues and workflows are lists of names")
        request = pb.CreateKeyRequest(
            name=name,
            role=to_enum("role", role),
            execution_id=execution_id,
            branch=branch,
            ttl_seconds=ttl_seconds,
            queues=queues,
            workflows=workflows,
            request_id=new_request_id(),
        )
        return read(CreateKeyResponse, await self._transport.call(self._stub.CreateKey, request))

    def list(self) -> AsyncIterator[Key]:
        return read_pages(Key, self._transport.pages(self._stub.ListKeys, pb.ListKeysRequest()), "keys")

    async def revoke(self, key_id: str) -> Key:
        return read(Key, (await self._transport.call(self._stub.RevokeKey, pb.RevokeKeyRequest(key_id=key_id))).key)
