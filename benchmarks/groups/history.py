"""A late step of an execution, against an early one."""

from collections.abc import AsyncIterator
from functools import partial
from statistics import median

from benchmarks import workflows
from benchmarks.results import Row
from benchmarks.servers import Bench
from benchmarks.service import reviewer
from benchmarks.timing import ROUNDS, Action, medians, timed


async def measure(bench: Bench) -> AsyncIterator[Row]:
    service = await bench.serve()
    begin = partial(reviewer, await service.put(workflows.review_loop()), service)
    old = await begin()
    await _steps(old, 10_000)

    async def ten_steps(step: Action) -> float:
        await _steps(step, 5)
        return median(await _steps(step, 10))

    async def young() -> float:
        return await ten_steps(await begin())

    late, early = await medians(partial(ten_steps, old), young, rounds=ROUNDS + round(30 * bench.seconds))
    yield Row("Step 10,000", "ms", late, "step 10", early, at_most=1.1)


async def _steps(step: Action, count: int) -> list[float]:
    return [(await timed(step()))[0] for _ in range(count)]
