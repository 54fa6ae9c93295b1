"""Stored workflows."""

from collections.abc import AsyncIterator

from waypost.client.models import Json, PutWorkflowResponse, ValidateWorkflowResponse, Workflow
from waypost.client.transport import Transport
from waypost.client.wire import new_request_id, read, to_json
from waypost.v1 import workflow_pb2 as pb
from waypost.v1.workflow_pb2_grpc import WorkflowServiceStub


class Workflows:
    """A definition or a policy is a dict, or the text of a file."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._stub = WorkflowServiceStub(transport.channel)

    async def put(self, name: str, definition: Json, policy: Json = None) -> PutWorkflowResponse:
        """With no policy, the previous version's stays."""
        request = pb.PutWorkflowRequest(
            name=name, definition_json=_text(definition), policy_json=_text(policy), request_id=new_request_id()
        )
        return read(PutWorkflowResponse, await self._transport.call(self._stub.PutWorkflow, request))

    async def validate(self, definition: Json, policy: Json = None) -> ValidateWorkflowResponse:
        request = pb.ValidateWorkflowRequest(definition_json=_text(definition), policy_json=_text(policy))
        return read(ValidateWorkflowResponse, await self._transport.call(self._stub.ValidateWorkflow, request))

    async def get(self, name: str, version: int = 0) -> Workflow:
        request = pb.GetWorkflowRequest(name=name, version=version)
        return read(Workflow, (await self._transport.call(self._stub.GetWorkflow, request)).workflow)

    async def list(self) -> AsyncIterator[Workflow]:
        async for page in self._transport.pages(self._stub.ListWorkflows, pb.ListWorkflowsRequest()):
            for workflow in page.workflows:
                yield read(Workflow, workflow)

    async def delete(self, name: str) -> None:
        await self._transport.call(self._stub.DeleteWorkflow, pb.DeleteWorkflowRequest(name=name))


def _text(document: Json) -> str:
    return document if isinstance(document, str) else to_json(document)
