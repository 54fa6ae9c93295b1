"""TaskService."""

from collections.abc import AsyncIterator, Mapping

from msgspec import UNSET, structs

from waypost.languages.faults import SourceError, shorten
from waypost.languages.values import KIB, MIB
from waypost.rpc import messages
from waypost.rpc.calls import OWNERS, WORKERS, Call, Handlers
from waypost.rpc.queues import one_name
from waypost.runtime.inputs import read_id
from waypost.runtime.tasks import LeasedTask
from waypost.runtime.work import Receipt, Request, Result
from waypost.stages.contract import Argument, Contract
from waypost.stages.registered import Limits, RegisteredStage, check_charges, with_defaults
from waypost.store.labels import from_pairs
from waypost.store.leases import read_log
from waypost.store.waits import Filter
from waypost.v1 import task_pb2 as pb

_MESSAGE_BYTES = 2 * MIB
"""With one more task of the largest size, a message stays within a default client's 4 MiB."""
handlers = Handlers(pb.DESCRIPTOR.services_by_name["TaskService"])

_CHARGES_LOOKED_AT = 100
_STATES: dict[str | None, pb.TaskState.ValueType] = {
    "parked": pb.TASK_STATE_LIMITED,
    "ready": pb.TASK_STATE_READY,
    "leased": pb.TASK_STATE_LEASED,
    "deferred": pb.TASK_STATE_DEFERRED,
    "spent": pb.TASK_STATE_FAILING,
}


def _registered(it: pb.Stage) -> RegisteredStage:
    arguments = {name: Argument(given.type or "any", given.required) for name, given in sorted(it.arguments.items())}
    outputs = {name: kind or "any" for name, kind in sorted(it.outputs.items())}
    contract = Contract(it.name, arguments, outputs, open_arguments=not arguments)
    reserve = dict(sorted(it.reserve.items()))
    limits = Limits(it.concurrency, it.concurrency_key, it.max_wait_seconds)
    leases = (it.lease_seconds, it.max_deliveries, UNSET if limits == Limits() else limits)
    return with_defaults(RegisteredStage(contract, it.description, it.timeout_seconds, reserve, *leases))


def _stage(stage: RegisteredStage) -> pb.Stage:
    contract = stage.contract
    return pb.Stage(
        name=contract.name,
        description=stage.description,
        arguments={
            name: pb.StageArgument(type=it.kind, required=it.required) for name, it in contract.arguments.items()
        },
        outputs=contract.outputs,
        timeout_seconds=stage.timeout_seconds,
        reserve=stage.reserve,
        lease_seconds=stage.lease_seconds,
        max_deliveries=stage.max_deliveries,
        **structs.asdict(stage.limits or Limits()),
    )


def _valid_charges(charges: Mapping[str, float]) -> tuple[dict[str, float], str]:
    """The charges that can be counted, and what is wrong with the first that cannot."""
    valid: dict[str, float] = {}
    problem = ""
    for meter in sorted(charges)[:_CHARGES_LOOKED_AT]:
        try:
            check_charges(valid | {meter: charges[meter]})
        except SourceError as error:
            problem = problem or str(error)
        else:
            valid[meter] = charges[meter]
    return valid, problem


@handlers.serve("RegisterStage", OWNERS)
async def register_stage(call: Call, it: pb.RegisterStageRequest) -> pb.RegisterStageResponse:
    stage = _registered(it.stage)
    await call.runtime.tasks.register(call.caller, stage)
    return pb.RegisterStageResponse(stage=_stage(stage))


@handlers.serve("ListStages", OWNERS)
async def list_stages(call: Call, it: pb.ListStagesRequest) -> pb.ListStagesResponse:
    found, token = await call.runtime.tasks.stages(call.caller, it.page_size, it.page_token)
    return pb.ListStagesResponse(stages=map(_stage, found), next_page_token=token)


@handlers.serve("DeleteStage", OWNERS)
async def delete_stage(call: Call, it: pb.DeleteStageRequest) -> pb.DeleteStageResponse:
    await call.runtime.tasks.delete_stage(call.caller, it.name)
    return pb.DeleteStageResponse()


@handlers.serve("PollTask", WORKERS)
async def poll_task(call: Call, it: pb.PollTaskRequest) -> pb.PollTaskResponse:
    leased = await call.runtime.tasks.poll(call.caller, it.stages, call.patience())
    reply = pb.PollTaskResponse()
    if leased:
        _fill_task(call, reply.task, leased)
    return reply


@handlers.serve("Work", WORKERS)
async def work(call: Call, first: pb.WorkRequest) -> AsyncIterator[pb.WorkResponse]:
    async def requests() -> AsyncIterator[Request]:
        request: pb.WorkRequest | None = first
        while request is not None:
            yield request.room, [Result(it.lease, it.outputs_json, dict(it.charges)) for it in request.results]
            try:
                request = await call.next_request_if_any(pb.WorkRequest)
            except TimeoutError:  # A worker that was held up opens another stream, where a refusal would end it.
                return

    stream = call.runtime.work(call.caller, first.stages, requests())
    try:
        async for leased, receipts in stream.news():
            reply, size = pb.WorkResponse(), 0
            items: list[Receipt | LeasedTask] = [*receipts, *leased]
            for item in items:
                if size > _MESSAGE_BYTES:
                    yield reply
                    reply, size = pb.WorkResponse(), 0
                if isinstance(item, LeasedTask):
                    _fill_task(call, task := reply.tasks.add(), item)
                    size += task.ByteSize()
                elif refusal := item.refusal:
                    reply.receipts.add(
                        lease=item.lease, reason=refusal.reason.name, message=shorten(refusal.message, 800)
                    )
                    size += 4 * KIB
                else:
                    reply.receipts.add(lease=item.lease, replayed=item.replayed)
                    size += KIB // 4
            yield reply
    finally:
        await stream.close()


def _fill_task(call: Call, message: pb.Task, leased: LeasedTask) -> None:
    lease, task = leased.lease, leased.task
    message.execution_id = execution_id = str(task.execution_id)
    message.key = key = f"{execution_id}.{lease.task_id}"
    message.lease, message.stage, message.node_id = f"{key}.{lease.token}", task.queue, leased.node_id
    message.arguments_json, message.delivery, message.attempt = leased.arguments, task.delivery, task.attempt
    message.lease_seconds, message.timeout_seconds = task.lease_seconds, task.timeout_seconds
    message.workflow = task.workflow
    if task.traceparent:
        message.traceparent = call.runtime.telemetry.of_task(task.traceparent, task.execution_id, task.id)
    if task.labels:
        message.labels.update(from_pairs(task.labels))


@handlers.serve("Heartbeat", WORKERS)
async def heartbeat(call: Call, it: pb.HeartbeatRequest) -> pb.HeartbeatResponse:
    reason = await call.runtime.tasks.heartbeat(call.caller, it.lease)
    return pb.HeartbeatResponse(cancelled=reason is not None, reason=reason or "")


@handlers.serve("CompleteTask", WORKERS)
async def complete_task(call: Call, it: pb.CompleteTaskRequest) -> pb.CompleteTaskResponse:
    replayed = await call.runtime.tasks.complete(call.caller, it.lease, it.outputs_json, dict(it.charges))
    return pb.CompleteTaskResponse(replayed=replayed)


@handlers.serve("FailTask", WORKERS)
async def fail_task(call: Call, it: pb.FailTaskRequest) -> pb.FailTaskResponse:
    # A worker whose failure is refused has nothing left to report, and its task would be run again.
    charges, problem = _valid_charges(it.charges)
    message = it.message if problem in it.message else f"{it.message} (a charge was left out: {problem})".lstrip()
    replayed = await call.runtime.tasks.fail(call.caller, it.lease, it.error_name, message, charges)
    return pb.FailTaskResponse(replayed=replayed)


@handlers.serve("DeferTask", WORKERS)
async def defer_task(call: Call, it: pb.DeferTaskRequest) -> pb.DeferTaskResponse:
    await call.runtime.tasks.defer(call.caller, it.lease, it.retry_after_seconds)
    return pb.DeferTaskResponse()


@handlers.serve("ListTasks", OWNERS)
async def list_tasks(call: Call, it: pb.ListTasksRequest) -> pb.ListTasksResponse:
    id = read_id("execution_id", it.execution_id) if it.execution_id else None
    wanted = Filter(True, "", one_name("stage", it.stage), one_name("workflow", it.workflow), execution_id=id)
    rows, token = await call.runtime.queues.page(call.caller, wanted, it.page_size, it.page_token)
    reply = pb.ListTasksResponse(next_page_token=token)
    for row in rows:
        reply.tasks.add(
            key=f"{row.execution_id}.{row.id}",
            execution_id=str(row.execution_id),
            stage=row.queue,
            node_id=row.node_id.decode(),
            workflow=row.workflow,
            state=pb.TASK_STATE_FROZEN if row.frozen else _STATES[row.state],
            held_by=row.holder,
            attempt=row.attempt,
            priority=row.priority,
            open_time=messages.timestamp(row.opened_at),
            deliveries=messages.lease_events(read_log(row.log)),
        )
    return reply
