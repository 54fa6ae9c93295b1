"""Automatic nodes and subpipeline calls, beside StageFlow."""

from collections.abc import AsyncIterator

from benchmarks import workflows
from benchmarks.peers import stageflow
from benchmarks.results import Row
from benchmarks.servers import Bench
from benchmarks.service import runner
from benchmarks.timing import LONG_ROUNDS, medians


async def measure(bench: Bench) -> AsyncIterator[Row]:
    service = await bench.serve()
    for work, pipeline, target, rounds in (
        ("Chain of 1,000 nodes", workflows.chain(999), 5, 9),
        ("Loop, 10,000 times", workflows.loop(10_000), 5, LONG_ROUNDS),
        ("Sequential map of 1,000", workflows.mapping(1000, "sequential"), 5, 9),
        ("Parallel map of 1,000", workflows.mapping(1000, "parallel"), 5, 9),
        ("1,000 subpipeline calls", workflows.calls(1000), 50, LONG_ROUNDS),
    ):
        times = await medians(await runner(service, pipeline), stageflow.runner(pipeline), rounds=rounds)
        ours, theirs = (pipeline.nodes / took * 1000 for took in times)
        yield Row(work, "nodes/s", ours, "StageFlow", theirs, at_least=target)
