"""Answering every step of a wide parallel map, against a narrow one."""

import json
from collections.abc import AsyncIterator
from functools import partial

from benchmarks import workflows
from benchmarks.results import Row
from benchmarks.servers import Bench
from benchmarks.service import expect_artifacts
from benchmarks.timing import LONG_ROUNDS, medians, timed


async def measure(bench: Bench) -> AsyncIterator[Row]:
    service = await bench.serve()
    workflow = await service.put(workflows.fan_out(1).definition)

    async def answer_all(items: int) -> float:
        pipeline, total = workflows.fan_out(items), 0.0
        execution = await service.start(workflow, json.dumps(pipeline.input))
        for _ in range(items):
            took, execution = await timed(service.answer(execution))
            total += took
        expect_artifacts(execution, pipeline.artifacts)
        return total

    wide, narrow = await medians(partial(answer_all, 1000), partial(answer_all, 100), rounds=LONG_ROUNDS)
    yield Row("Answering a parallel map of 1,000", "ms", wide, "map of 100", narrow, at_most=15)
