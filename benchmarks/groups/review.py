"""The review loop, beside LangGraph and the floor."""

from collections.abc import AsyncIterator
from functools import partial

from benchmarks import workflows
from benchmarks.peers import floor, langgraph
from benchmarks.results import Row
from benchmarks.servers import Bench
from benchmarks.service import reviewer
from benchmarks.timing import race, several


async def measure(bench: Bench) -> AsyncIterator[Row]:
    service = await bench.serve()
    waypost = partial(reviewer, await service.put(workflows.review_loop()), service)
    sides = (waypost, await langgraph.reviewers(bench), await floor.reviewers(bench))
    for count, over_langgraph, of_floor in ((1, 2.5, None), (32, 6, 0.65)):
        ours, theirs, bare = await race(*[await several(count, side) for side in sides], seconds=bench.seconds)
        work = f"Review loop, {count} at once"
        yield Row(work, "steps/s", ours.rate, "LangGraph", theirs.rate, at_least=over_langgraph)
        yield Row(work, "steps/s", ours.rate, "floor", bare.rate, at_least=of_floor)
    yield Row(f"{work}, p99", "ms", ours.p99, "median", ours.median, at_most=3)
