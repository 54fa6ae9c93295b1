"""The review loop when every step lands on the other of two replicas, beside LangGraph."""

from collections.abc import AsyncIterator
from functools import partial

from benchmarks import workflows
from benchmarks.peers import langgraph
from benchmarks.results import Row
from benchmarks.servers import Bench
from benchmarks.service import reviewer
from benchmarks.timing import race, several


async def measure(bench: Bench) -> AsyncIterator[Row]:
    one = await bench.serve()
    waypost = partial(reviewer, await one.put(workflows.review_loop()), one, await bench.serve(replica_of=one))
    sides = (waypost, await langgraph.reviewers(bench))
    for count, target in ((1, None), (32, 3)):
        ours, theirs = await race(*[await several(count, side) for side in sides], seconds=bench.seconds)
        work = f"Alternating replicas, {count} at once"
        yield Row(work, "steps/s", ours.rate, "LangGraph", theirs.rate, at_least=target)
