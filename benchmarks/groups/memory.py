"""The resident memory of `waypost serve`, idle and as waiting executions grow past its cache."""

import asyncio
import json
from collections.abc import AsyncIterator

import psutil

from benchmarks import workflows
from benchmarks.results import Row
from benchmarks.servers import Bench
from benchmarks.timing import expect, several
from benchmarks.workflows import KIB, noise

# With a variable of this size, the default cache is full at about half of the first count.
_VARIABLE = 8 * KIB
_FEW, _MANY = 5_000, 15_000


async def measure(bench: Bench) -> AsyncIterator[Row]:
    service = await bench.serve()
    workflow = await service.put(workflows.review_loop("patch"))

    async def start() -> None:
        execution = await service.start(workflow, json.dumps({"patch": noise(_VARIABLE)}))
        expect(execution.total_steps, 1)

    async def megabytes_after(starts: int) -> float:
        await several(starts, start)
        await asyncio.sleep(0.5)
        return float(psutil.Process(service.pid).memory_info().rss / 1e6)

    yield Row("Memory, idle", "MB", await megabytes_after(1), "limit", 120, at_most=1)
    few, many = await megabytes_after(_FEW - 1), await megabytes_after(_MANY - _FEW)
    yield Row(f"Memory, {_MANY:,} executions waiting", "MB", many, f"{_FEW:,} waiting", few, at_most=1.1)
