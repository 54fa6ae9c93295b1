"""A workflow's files for a model: into its context, and again on another machine."""

from contextlib import suppress
from functools import partial

from waypost.cli.mcp.calls import Calls, Mistake
from waypost.cli.mcp.parts import Parts
from waypost.cli.output import compact, counted
from waypost.client import Client, Conflict, Step
from waypost.client.models import File
from waypost.nodes.moira.tools import substitutes


async def into_context(client: Client, parts: Parts, calls: Calls, step_id: str, earlier: str) -> list[str]:
    """One block a file. The step's own files count as served only once the model has had every part."""
    id = calls.execution_id
    if earlier:
        step_id = step_id or await _first_step(client, calls)
        await client.redeliver(id, step_id)  # The grant of the last reply may have expired.
    elif calls.branch:
        step_id = step_id or await _first_step(client, calls, "materialize")
    files = await client.files(id, step_id, earlier_step_id=earlier, peek=True)
    blocks = list(map(_block, files))
    if instead := substitutes("\n".join(blocks)):
        blocks.append("\n".join(instead))
    if parts.fits(blocks):
        if not earlier:
            await client.files(id, step_id)
        return blocks
    if earlier:
        return parts.first([*blocks, f"\nNext: carry on with the open step. To see it, call {calls.current}"])
    step_id = step_id or await _first_step(client, calls, "materialize")
    closing = f"\nNext: those are all the files. Call {calls.step(step_id, '')}"
    return parts.first([*blocks, closing], partial(_mark_served, client, calls, step_id))


async def again(client: Client, calls: Calls, step_id: str) -> str:
    step_id = step_id or await _first_step(client, calls)
    deliveries = [_delivery(it, calls, step_id) for it in await client.redeliver(calls.execution_id, step_id)]
    opening = "Run these commands unchanged and in order, within five minutes. Do not share their URLs."
    closing = f"Next: carry on with the open step. To see it, call {calls.current}"
    return "\n\n".join((opening if deliveries else "Nothing was delivered before this step.", *deliveries, closing))


async def _mark_served(client: Client, calls: Calls, step_id: str) -> None:
    # Reading may take longer than a grant lasts, and listing the step issues a new one.
    if await client.open_step(calls.execution_id, step_id, branch=calls.branch):
        with suppress(Conflict):  # An edit has spoiled the files, and the step's refusal will lead to that error.
            await client.files(calls.execution_id, step_id)


async def _first_step(client: Client, calls: Calls, kind: str = "") -> str:
    """The one that `current_step` shows, where a lock comes last, or else the first of a kind."""
    lock = ""
    async for step in client.open_steps(calls.execution_id, branch=calls.branch):
        if step.kind == "lock":
            lock = lock or step.id
        elif kind in ("", step.kind):
            return step.id
    if lock and not kind:
        return lock
    raise Mistake(f"files are delivered only for an open step.\n\nNext: to see where you stand, call {calls.current}")


def _block(file: File) -> str:
    if file.binary:
        return f"{file.path} is a binary file of {counted(file.size, 'byte')}, which only the command can deliver."
    return f"{file.path}\n\n{file.content}"


def _delivery(earlier: Step, calls: Calls, step_id: str) -> str:
    assert earlier.delivery
    fallback = calls.session("materialize", stepId=step_id, earlierStepId=earlier.id)
    heading = f"Into {compact(earlier.delivery.destination)}: {', '.join(map(compact, earlier.delivery.paths))}"
    return f"{heading}\n{earlier.command}\nOnly if you cannot run it, call {fallback}"
