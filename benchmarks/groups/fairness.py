"""Small steps while another execution runs 500,000 automatic nodes."""

import asyncio
from collections.abc import AsyncIterator

from benchmarks import workflows
from benchmarks.results import Row
from benchmarks.servers import Bench
from benchmarks.service import reviewer, runner
from benchmarks.timing import LONG_ROUNDS, Speed, alternate, drive, overall


async def measure(bench: Bench) -> AsyncIterator[Row]:
    service = await bench.serve()
    step = await reviewer(await service.put(workflows.review_loop()), service)
    long_run = await runner(service, workflows.loop(250_000))

    async def steps_meanwhile() -> Speed:
        running = asyncio.ensure_future(long_run())
        speed = await drive([step], lambda: not running.done())
        await running
        return speed

    [rounds] = await alternate(steps_meanwhile, rounds=LONG_ROUNDS)
    speed, work = overall(rounds), "Steps during 500,000 automatic nodes"
    yield Row(f"{work}, p99", "ms", speed.p99, "limit", 50, at_most=1)
    # The caller sends nothing during a stall, so a long one is a single sample and may not reach the p99.
    yield Row(f"{work}, slowest", "ms", max(speed.waits), "median", speed.median)
