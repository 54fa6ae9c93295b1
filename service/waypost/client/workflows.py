"""Stored workflows."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from waypost.client.errors import InvalidRequest
from waypost.client.file_sets import FileSets
from waypost.client.models import Issue, Json, PutWorkflowResponse, ValidateWorkflowResponse, Workflow
from waypost.client.transport import Transport
from waypost.client.unpacking import Fetched, write_new
from waypost.client.wire import new_request_id, read, read_pages, to_json
from waypost.v1 import file_pb2
from waypost.v1 import workflow_pb2 as pb
from waypost.v1.workflow_pb2_grpc import WorkflowServiceStub

if TYPE_CHECKING:
    from waypost.documents import Definition


class InvalidWorkflow(InvalidRequest):
    """The workflow at a path was not stored. Each of the `issues` has its file, line and column."""

    def __init__(self, issues: Sequence[Issue]) -> None:
        causes = [issue for issue in issues if issue.severity == "error"] or issues
        super().__init__("INVALID_WORKFLOW", "\n".join(map(str, causes)))
        self.args = (issues,)
        self.issues = issues


class Workflows:
    """A definition is the `Path` of a file or a folder, a dict, or JSON text. A policy is a dict or JSON text."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._stub = WorkflowServiceStub(transport.channel)
        self._file_sets = FileSets(transport)

    async def put(
        self, name: str | PathLike[str], definition: Json = None, policy: Json = None, *, strict: bool = False
    ) -> PutWorkflowResponse:
        """A path by itself is stored under the name that `waypost put` gives it.

        With no policy, the previous version's stays. With `strict`, a warning refuses it too.
        """
        if isinstance(name, PathLike):
            if definition is not None:
                raise TypeError("give a path by itself, or a name and then a definition")
            loaded = await _load(name)
            return await self.put_loaded(loaded.name, loaded, policy, strict=strict)
        if isinstance(definition, PathLike):
            return await self.put_loaded(name, await _load(definition), policy, strict=strict)
        return await self._put(definition, policy, name=name, strict=strict)

    async def put_loaded(
        self,
        name: str,
        definition: Definition,
        policy: Json = None,
        *,
        strict: bool = False,
        skipped_callers: Sequence[str] = (),
    ) -> PutWorkflowResponse:
        """Store what `waypost.documents` has read. The `skipped_callers` are about to be put, and are not checked."""
        upload_id = await self._upload(definition)
        fields = {"name": name, "upload_id": upload_id, "strict": strict, "skipped_callers": skipped_callers}
        refusal = []
        try:
            if not (strict and definition.warnings):
                stored = await self._put(definition.text, policy, **fields)
                stored.issues = _located(stored.issues, definition)
                return stored
        except InvalidRequest as error:
            if error.reason != "INVALID_WORKFLOW":
                raise
            refusal = [Issue(message=error.message)]
        checked = await self._validate(definition.text, policy, **fields)
        raise InvalidWorkflow(_located(refusal if checked.valid else checked.issues, definition))

    async def validate(
        self, definition: Json, policy: Json = None, *, name: str = "", strict: bool = False
    ) -> ValidateWorkflowResponse:
        """With the `name` that it is to have, it is checked as `put` would check it, also against stored callers."""
        if not isinstance(definition, PathLike):
            return await self._validate(definition, policy, name=name, strict=strict)
        try:
            loaded = await _load(definition)
        except InvalidWorkflow as error:
            return ValidateWorkflowResponse(False, list(error.issues))
        checked = await self._validate(loaded.text, policy, name=name, upload_id=await self._upload(loaded))
        issues = _located(checked.issues, loaded)
        return ValidateWorkflowResponse(checked.valid and not (strict and issues), issues)

    async def get(self, name: str, version: int = 0) -> Workflow:
        request = pb.GetWorkflowRequest(name=name, version=version)
        return read(Workflow, (await self._transport.call(self._stub.GetWorkflow, request)).workflow)

    async def describe(self, name: str, version: int = 0) -> Workflow:
        """The description and the `input_schema`, without the text. An agent's key may ask for these."""
        request = pb.DescribeWorkflowRequest(name=name, version=version)
        return read(Workflow, (await self._transport.call(self._stub.DescribeWorkflow, request)).workflow)

    async def export(self, name: str, into: str | PathLike[str], version: int = 0) -> Fetched:
        """Writes the files that a version was put with, or else its definition as JSON. It overwrites nothing."""
        request = pb.GetWorkflowRequest(name=name, version=version)
        stored = (await self._transport.call(self._stub.GetWorkflow, request)).workflow
        written = await self._file_sets.download(file_pb2.DownloadRequest(workflow=name, version=stored.version), into)
        # Another client may have put only the sources, and not the file that the definition came from.
        if not any("/" not in path and path.lower().endswith((".json", ".yaml", ".yml")) for path in written.paths):
            file = f"{name}.json" if "/" not in name and len(name.encode()) <= 250 else "workflow.json"
            await asyncio.to_thread(write_new, Path(into), file, stored.definition_json.encode())
            written.paths.append(file)
        return written

    async def changed_files(self, name: str, old: int, new: int) -> dict[str, Literal["added", "removed", "changed"]]:
        """By path, what became of each file whose bytes or executable bit differ between two versions."""
        requests = (file_pb2.DownloadRequest(workflow=name, version=version) for version in (old, new))
        before, after = [await self._file_sets.fingerprints(request) for request in requests]
        return {
            path: "added" if path not in before else "removed" if path not in after else "changed"
            for path in sorted(before | after)
            if before.get(path) != after.get(path)
        }

    def list(self) -> AsyncIterator[Workflow]:
        pages = self._transport.pages(self._stub.ListWorkflows, pb.ListWorkflowsRequest())
        return read_pages(Workflow, pages, "workflows")

    def versions(self, name: str) -> AsyncIterator[Workflow]:
        """Newest first, without their text, and with the number of live executions that follow each."""
        request = pb.ListWorkflowVersionsRequest(name=name)
        return read_pages(Workflow, self._transport.pages(self._stub.ListWorkflowVersions, request), "workflows")

    async def delete(self, name: str) -> None:
        await self._transport.call(self._stub.DeleteWorkflow, pb.DeleteWorkflowRequest(name=name))

    async def _upload(self, definition: Definition) -> str:
        return await self._file_sets.upload_changed(definition.files) if definition.files else ""

    async def _put(self, definition: Json, policy: Json, **fields: Any) -> PutWorkflowResponse:
        request = pb.PutWorkflowRequest(
            definition_json=_text(definition), policy_json=_text(policy), request_id=new_request_id(), **fields
        )
        return read(PutWorkflowResponse, await self._transport.call(self._stub.PutWorkflow, request))

    async def _validate(self, definition: Json, policy: Json, **fields: Any) -> ValidateWorkflowResponse:
        request = pb.ValidateWorkflowRequest(definition_json=_text(definition), policy_json=_text(policy), **fields)
        return read(ValidateWorkflowResponse, await self._transport.call(self._stub.ValidateWorkflow, request))


def _text(document: Json) -> str:
    return document if isinstance(document, str) else to_json(document)


async def _load(path: PathLike[str]) -> Definition:
    from waypost import documents  # Slow to import, and most programs store no workflow.

    try:
        return await asyncio.to_thread(documents.load_path, Path(path))
    except documents.DocumentError as error:
        raise InvalidWorkflow([Issue(message=error.message, **error.position._asdict())]) from None


def _located(issues: Sequence[Issue], definition: Definition) -> list[Issue]:
    for issue in issues:
        issue.file, issue.line, issue.column = definition.locate(issue.node_id, issue.field, issue.message)
    own = (Issue("warning", message=message, **position._asdict()) for position, message in definition.warnings.items())
    return [*issues, *own]
