"""`waypost fetch`: brings the files of materialize steps to this machine."""

from functools import partial
from pathlib import Path

import click

from waypost import client as api
from waypost.cli.advice import branch_option, report, step_target
from waypost.cli.choosing import answering, choose
from waypost.cli.connection import remote
from waypost.cli.inputs import PATH
from waypost.cli.narration import narrate_files
from waypost.cli.options import execution_argument, follow_branch_option, wait_option
from waypost.cli.output import Reply, WrongUsage, one_line
from waypost.cli.progress import progress_line
from waypost.client import Client, Fetched, Step
from waypost.client.delivery import fetch_each

_fetch = partial(api.fetch, progress=progress_line)


@click.command()
@execution_argument
@click.option("--step", "step_id", default="", help="The step's id. By default the only one that is open and fits.")
@follow_branch_option
@click.option("--into", type=PATH, help="Unpack here instead of in the step's destination.")
@click.option("--again", is_flag=True, help="Get all that was delivered before the open step, as on a new machine.")
@click.option("--answer", is_flag=True, help="Then answer the step, and show the next.")
@wait_option
@remote
async def fetch(
    client: Client, execution: str, step_id: str, branch: str, into: Path | None, again: bool, answer: bool, wait: float
) -> Reply:
    """Download a materialize step's files, with no curl or tar.

    It writes nothing unless all arrived, and never writes through a symbolic link. Without --answer, the step stays
    open.
    """
    if again and answer:
        raise WrongUsage("--again brings the files of steps that are closed, so it takes no --answer")
    kinds = ("agent", "materialize", "lock") if again else ("materialize",)
    chosen = await choose(client, execution, branch, kinds, step_id)
    if again:
        async with answering(client, execution, chosen.id, branch):
            earlier = await _fetch_again(client, execution, chosen.id, into)
        told = "\n".join(narrate_files("Fetched", it) for it in earlier) or "Nothing was delivered before this step."
        return Reply(earlier, told + "\n" + one_line(f"Next: waypost current {execution}{branch_option(branch)}"))
    fetched = await _fetch(chosen, into)
    told = narrate_files("Fetched", fetched)
    if not answer:
        advice = one_line(f"Next: waypost step {step_target(execution, chosen.id)}{branch_option(branch)}")
        return Reply(fetched, f"{told}\n{advice}")
    async with answering(client, execution, chosen.id, branch):
        answered = await client.step(execution, chosen.id, branch=branch, wait=wait)
    reply = await report(client, answered, branch)
    return Reply(answered, f"{told}\n\n{reply.text}", reply.code)


async def _fetch_again(client: Client, execution_id: str, step_id: str, into: Path | None) -> list[Fetched]:
    async def list_steps() -> list[Step]:
        steps = await client.redeliver(execution_id, step_id)
        if into and len({step.delivery.destination for step in steps if step.delivery}) > 1:
            raise WrongUsage("the deliveries have several destinations, which --into would mix; leave it out")
        return steps

    return await fetch_each(list_steps, lambda step: _fetch(step, into))
