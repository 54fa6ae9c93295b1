"""Executions, steps and events as protobuf."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import groupby
from operator import attrgetter
from typing import Protocol, TypeVar

from google.protobuf.timestamp_pb2 import Timestamp

from waypost.engine.debugger import NOTICES
from waypost.engine.state import Status
from waypost.engine.waits import TRAITS, Awaited, WaitKind
from waypost.runtime.events import Event
from waypost.runtime.views import StepView, View
from waypost.store.commits import Identity
from waypost.store.executions import ExecutionRow
from waypost.store.leases import LogLine
from waypost.v1 import execution_pb2 as pb

_STATUSES = {status: pb.ExecutionStatus.Value(f"EXECUTION_STATUS_{status.name}") for status in Status}
KINDS = {
    kind: pb.StepKind.Value(f"STEP_KIND_{kind.name}") for kind in WaitKind if TRAITS[kind].awaits is not Awaited.TIMER
}
_AWAITED = {awaited: pb.Awaited.Value(f"AWAITED_{awaited.name}") for awaited in Awaited}


class _HasExecution(Protocol):
    @property
    def execution(self) -> pb.Execution: ...


_Reply = TypeVar("_Reply", bound=_HasExecution)


def timestamp(moment: datetime | float | None) -> Timestamp | None:
    if not moment:
        return None
    micros = round((moment.timestamp() if isinstance(moment, datetime) else moment) * 1e6)
    return Timestamp(seconds=micros // 1_000_000, nanos=micros % 1_000_000 * 1000)


def with_execution(view: View, reply: _Reply) -> _Reply:
    fill_execution(reply.execution, view)
    return reply


def fill_execution(message: pb.Execution, view: View) -> None:
    """Fills the message in place, because building a new one would copy every step's text again."""
    message.id, message.status, message.sequence = view.id, _STATUSES[view.status], view.sequence
    message.workflow_version, message.total_steps = view.version, view.total_steps
    _fill_identity(message, view.identity)
    for step in view.steps:
        fill_step(message.steps.add(), step)
    for node_id, text in view.notifications:
        message.notifications.add(node_id=node_id, message=text)
    if view.warnings or view.note or view.next_page_token or view.branch_idle:
        message.warnings.extend(view.warnings)
        message.note, message.next_page_token, message.branch_idle = view.note, view.next_page_token, view.branch_idle
    if view.title:
        message.title = view.title
    if view.priority:
        message.priority = view.priority
    if view.awaited_signals:
        message.awaited_signals.extend(view.awaited_signals)
    if view.closing:
        message.closing_as = _STATUSES[view.closing]
    if view.awaited_stages:
        message.awaited_stages.extend(view.awaited_stages)
    if view.meters:
        message.result_json, message.artifacts_json = view.result, view.artifacts
        message.result_omitted, message.meters_json = view.result_omitted, view.meters
    if failure := view.failure:
        error = message.error
        error.name, error.message, error.node_id = failure.name, failure.message, failure.node
        error.session_id = view.id + failure.session


def listed(found: tuple[View, ExecutionRow]) -> pb.Execution:
    view, summary = found
    message = pb.Execution(create_time=timestamp(summary.created), update_time=timestamp(summary.updated))
    fill_execution(message, view)
    for it in view.waiting:
        since = timestamp(it.since or summary.updated)  # Format 1 did not store when a wait opened.
        message.waiting.add(awaited=_AWAITED[it.awaited], node_id=it.node, since=since, count=it.count)
    return message


def lease_events(log: Sequence[LogLine]) -> list[pb.LeaseEvent]:
    return [
        pb.LeaseEvent(
            kind=pb.LeaseEventKind.Value(f"LEASE_EVENT_KIND_{it.event.upper()}"),
            time=timestamp(it.at),
            holder=it.holder,
        )
        for it in log
    ]


def events(batch: Sequence[Event]) -> Iterator[pb.Event]:
    for commit, together in groupby(batch, attrgetter("commit")):
        id, time = str(commit.execution_id), timestamp(commit.time)
        for it in together:
            yield pb.Event(
                sequence=it.sequence,
                type=it.type,
                session_id=id + it.origin.path,
                node_id=it.node_id,
                payload_json=it.payload,
                execution_id=id,
                branch=it.origin.branch,
                call_id=it.origin.call,
                depth=it.origin.depth,
                time=time,
                notice=it.type in NOTICES,
                cursor=it.cursor,
                actor=commit.actor,
            )


def _fill_identity(message: pb.Execution, identity: Identity) -> None:
    message.workflow = identity.workflow
    if identity.labels:
        message.labels.update(identity.labels)
    if identity.key:
        message.key = identity.key
    if identity.traceparent:
        message.traceparent = identity.traceparent
    if identity.project_id:
        message.project_id = str(identity.project_id)


def fill_step(message: pb.Step, step: StepView) -> None:
    shown = step.shown
    message.id, message.node_id, message.session_id = step.id, step.node_id, step.session_id
    message.kind = KINDS[step.kind]
    if step.branch or step.reminder:
        message.branch, message.reminder = step.branch, step.reminder
    message.directive, message.completion_condition = step.directive, shown.completion_condition
    message.input_schema_json = shown.input_schema
    for node_id, hint in step.teleports.items():
        message.teleports.add(node_id=node_id, hint=hint)
    for name, it in step.attachments.items():
        message.attachments.add(name=name, description=it.description, optional=it.optional)
    if shown.destination:
        message.command = step.command
        message.delivery.CopyFrom(pb.Delivery(url=step.url, destination=shown.destination, paths=shown.paths))
    if step.queue:
        message.queue = step.queue
    if step.deadline:
        message.deadline.FromMicroseconds(int(step.deadline * 1e6))
