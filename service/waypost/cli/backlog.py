"""Commands that show what is open across executions: locks, queues and tasks."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

import click

from waypost.cli.advice import decision_advice
from waypost.cli.connection import remote
from waypost.cli.inputs import pairs
from waypost.cli.options import first, labels_option, limit_option
from waypost.cli.output import Reply, one_line, table
from waypost.cli.transcript import lease_lines, quoted, span, who
from waypost.client import Client, OpenStep, OpenTask, Queue
from waypost.client.models import StepKind

_workflow = click.option("--workflow", default="", help="Only those of this workflow.")

_MAX_REASON_CHARACTERS = 1000


@click.command()
@click.option("--queue", default="", help="Only those in this queue.")
@click.option("--signals", is_flag=True, help="List the waits for signals instead.")
@_workflow
@labels_option
@limit_option
@remote
async def inbox(client: Client, queue: str, signals: bool, workflow: str, labels: Sequence[str], limit: int) -> Reply:
    """List the locks that wait for a person, oldest first.

    Long reasons are cut; `waypost current EXECUTION` shows them whole.
    """
    kind: StepKind = "signal" if signals else "lock"
    waits = client.backlog.steps(kind=kind, queue=queue, workflow=workflow, labels=pairs("--label", labels))
    found, more = await first(waits, limit)
    empty = f"Nothing waits for a {'signal' if signals else 'decision'}."
    return Reply(found, ("\n\n".join("\n".join(_wait(it)) for it in found) or empty) + more)


@click.command()
@click.argument("queue", default="", help="List the steps of this queue instead.")
@limit_option
@remote
async def queues(client: Client, queue: str, limit: int) -> Reply:
    """Show the backlog of each queue and stage.

    OLDEST is the age of the oldest item that nobody holds. --limit applies to the steps of one queue.
    """
    if queue:
        return await _steps(client, queue, limit)
    found = await client.backlog.queues()
    heads = ("NAME", "KIND", "WAITING", "HELD", "OLDEST", "HOLDERS")
    return Reply(found, table(heads, map(_queue, found), "No queue has a step, and no stage has a task."))


@click.command()
@click.option("--stage", default="", help="Only those of this stage.")
@_workflow
@click.option("--execution", default="", help="Only those of this execution.")
@limit_option
@remote
async def tasks(client: Client, stage: str, workflow: str, execution: str, limit: int) -> Reply:
    """List open tasks with their deliveries, oldest first."""
    found, more = await first(client.tasks.list(stage=stage, workflow=workflow, execution_id=execution), limit)
    return Reply(found, ("\n\n".join("\n".join(_task(it)) for it in found) or "No task is open.") + more)


async def _steps(client: Client, queue: str, limit: int) -> Reply:
    found, more = await first(client.backlog.steps(queue=queue), limit)
    rows = (
        (it.execution_id, it.step.id, it.workflow, it.step.node_id, it.priority, _age(it.open_time), who(it.claimed_by))
        for it in found
    )
    heads = ("EXECUTION", "STEP", "WORKFLOW", "NODE", "PRIORITY", "AGE", "CLAIMED BY")
    return Reply(found, table(heads, rows, "No step is open in that queue. For a stage, see `waypost tasks`.") + more)


def _queue(it: Queue) -> tuple[object, ...]:
    holders = ", ".join(map(who, it.holders))
    return it.name, "stage" if it.stage else "queue", it.waiting, it.held, _age(it.oldest_time), holders


def _wait(wait: OpenStep) -> Iterator[str]:
    step = wait.step
    facts = (
        f"{wait.workflow} at {step.node_id}",
        step.branch and f"branch {step.branch}",
        step.queue and f"queue {step.queue}",
        *(f"{name}={value}" for name, value in sorted(wait.labels.items())),
    )
    yield one_line(", ".join(filter(None, facts)))
    yield from quoted(">", step.directive, _MAX_REASON_CHARACTERS)
    deadline = "It has no deadline."
    if step.deadline:
        deadline = f"Its deadline is in {span(step.deadline - datetime.now(UTC))}, at {one_line(step.deadline)}."
    yield f"It has waited {_age(wait.open_time)}. {deadline}"
    yield decision_advice(wait.execution_id, step.id) if step.kind == "lock" else f"Execution {wait.execution_id}"


def _task(task: OpenTask) -> Iterator[str]:
    yield one_line(f"{task.stage} at {task.node_id} of {task.workflow}, execution {task.execution_id}")
    facts = (
        f"{task.state} by {who(task.held_by)}" if task.held_by else task.state,
        f"open for {_age(task.open_time)}",
        f"attempt {task.attempt}",
        f"priority {task.priority}",
    )
    yield one_line(f"  {', '.join(facts)}")
    yield from lease_lines(task.deliveries, "leased")


def _age(since: datetime | None) -> str:
    return span(datetime.now(UTC) - since) if since else ""
