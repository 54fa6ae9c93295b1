"""Automatic nodes and subpipeline calls, beside StageFlow."""

from collections.abc import AsyncIterator

from benchmarks import workflows
from benchmarks.peers import stageflow
from benchmarks.results import Row
from benchmarks.servers import Bench
from benchmarks.service import runner
from benchmarks.timing import LONG_ROUNDS, medians

_SHORT_ROUNDS = 41
"""Of work that takes a few milliseconds: enough that a disturbance of half a second does not decide the median."""


async def measure(bench: Bench) -> AsyncIterator[Row]:
    service = await bench.serve()
    for work, pipeline, target, rounds in (
        ("Chain of 1,000 nodes", workflows.chain(999), 5, _SHORT_ROUNDS),
        ("Loop, 10,000 times", workflows.loop(10_000), 5, LONG_ROUNDS),
        ("Sequential map of 1,000", workflows.mapping(1000, "sequential"), 5, _SHORT_ROUNDS),
        ("Parallel map of 1,000", workflows.mapping(1000, "parallel"), 5, _SHORT_ROUNDS),
        ("1,000 subpipeline calls", workflows.calls(1000), 50, LONG_ROUNDS),
    ):
        times = await medians(await runner(service, pipeline), stageflow.runner(pipeline), rounds=rounds)
        ours, theirs = (pipeline.nodes / took * 1000 for took in times)
        yield Row(work, "nodes/s", ours, "StageFlow", theirs, at_least=target)
