"""A workflow of realistic size: the cost of a step in it, and of storing it."""

import json
from collections.abc import AsyncIterator

from benchmarks import workflows
from benchmarks.results import Row
from benchmarks.servers import Bench
from benchmarks.service import reviewer
from benchmarks.timing import medians, race, timed


async def measure(bench: Bench) -> AsyncIterator[Row]:
    service = await bench.serve()
    sides = [
        [await reviewer(await service.put(flow), service)] for flow in (workflows.handbook(), workflows.review_loop())
    ]
    large, small = await race(*sides, seconds=bench.seconds)
    yield Row("Step in a workflow of 251 nodes", "ms", large.median, "review loop", small.median, at_most=1.5)

    async def store() -> float:
        return (await timed(service.put(json.dumps(workflows.handbook()))))[0]

    [stored] = await medians(store)
    yield Row("Storing that workflow", "ms", stored, "1,000 of its steps", 1000 * large.median, at_most=0.1)
