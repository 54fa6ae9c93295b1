"""Reading an execution's past, and changing its course."""

from collections.abc import AsyncIterator, Iterable, Mapping

from waypost.client.executions import Executions
from waypost.client.models import Execution, GetHistoryResponse, GetVariablesResponse, HistoryEntry
from waypost.client.wire import new_request_id, read
from waypost.v1 import history_pb2 as pb


class History(Executions):
    """A `step_id` is that of any entry of the history. A `workflow_version` of 0 keeps the execution's own."""

    async def history(self, execution_id: str, *, branch: str = "") -> AsyncIterator[HistoryEntry]:
        """Every step, lock and task, oldest first."""
        async for page in self.history_pages(execution_id, branch=branch):
            for entry in page.entries:
                yield entry

    async def history_pages(self, execution_id: str, *, branch: str = "") -> AsyncIterator[GetHistoryResponse]:
        """Pages also have the rewinds, and the first has the input."""
        request = pb.GetHistoryRequest(execution_id=execution_id, branch=branch)
        async for page in self._transport.pages(self._sessions.GetHistory, request):
            yield read(GetHistoryResponse, page)

    async def history_page(
        self, execution_id: str, *, branch: str = "", page_size: int = 0, page_token: str = ""
    ) -> GetHistoryResponse:
        request = pb.GetHistoryRequest(
            execution_id=execution_id, branch=branch, page_size=page_size, page_token=page_token
        )
        return read(GetHistoryResponse, await self._transport.call(self._sessions.GetHistory, request))

    async def variables(
        self, execution_id: str, *, step_id: str = "", frame_id: int = 0, names: Iterable[str] = ()
    ) -> GetVariablesResponse:
        """Those that a step saw, or those of a live frame. By default the root's: now, or at the end."""
        request = pb.GetVariablesRequest(execution_id=execution_id, step_id=step_id, frame_id=frame_id, names=names)
        return read(GetVariablesResponse, await self._transport.call(self._sessions.GetVariables, request))

    async def rewind(
        self,
        execution_id: str,
        step_id: str,
        *,
        workflow_version: int = 0,
        request_id: str = "",
        wait: bool | float = False,
    ) -> Execution:
        """Opens the step again under a new id, and undoes what followed it."""
        request = pb.RewindRequest(
            execution_id=execution_id,
            step_id=step_id,
            workflow_version=workflow_version,
            request_id=request_id or new_request_id(),
        )
        return await self._change(self._sessions.Rewind, request, wait)

    async def fork(
        self,
        execution_id: str,
        step_id: str,
        *,
        workflow_version: int = 0,
        labels: Mapping[str, str] | None = None,
        request_id: str = "",
        wait: bool | float = False,
    ) -> Execution:
        """A new execution that stands at the step. The source is untouched."""
        request = pb.ForkRequest(
            execution_id=execution_id,
            step_id=step_id,
            workflow_version=workflow_version,
            labels=labels,
            request_id=request_id or new_request_id(),
        )
        return await self._change(self._sessions.Fork, request, wait)

    async def migrate(self, execution_id: str, workflow_version: int, *, request_id: str = "") -> Execution:
        """Moves the execution to another version, newer or older. It issues no grant."""
        request = pb.MigrateExecutionRequest(
            execution_id=execution_id, workflow_version=workflow_version, request_id=request_id or new_request_id()
        )
        return await self._change(self._sessions.MigrateExecution, request)

    async def delete(self, execution_id: str, *, request_id: str = "") -> None:
        """Removes an execution that has ended or failed, for good."""
        request = pb.DeleteExecutionRequest(execution_id=execution_id, request_id=request_id or new_request_id())
        await self._transport.call(self._sessions.DeleteExecution, request)
