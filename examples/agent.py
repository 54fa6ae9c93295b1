"""An agent's whole loop. Run `waypost put examples/review.json` first, with WAYPOST_KEY set."""

import asyncio

from waypost.client import Client


async def think(step):
    """Stands for your model, which would read the directive and answer in the shape of `step.input_schema`."""
    print(step.directive)
    return {"approved": step.directive.startswith("Round 2")}


async def main():
    async with Client() as client:
        execution = await client.start("review", {"change": "the login fix"}, wait=True)
        while execution.steps:
            step = execution.steps[0]
            execution = await client.step(execution.id, step.id, await think(step), wait=True)
        print(execution.status, execution.result)


asyncio.run(main())
