"""A step beside 1 MiB of variables that it does not touch, in time and in bytes of write-ahead log."""

import json
from collections.abc import AsyncIterator
from functools import partial
from statistics import median

from benchmarks import workflows
from benchmarks.results import Row
from benchmarks.servers import Bench
from benchmarks.service import Service, reviewer
from benchmarks.timing import ROUNDS, Action, alternate, drive_for
from benchmarks.workflows import MIB, noise


async def measure(bench: Bench) -> AsyncIterator[Row]:
    service = await bench.serve()
    db = await bench.connect(service.database_url)
    log_position = partial(db.fetchval, "select (pg_current_wal_insert_lsn() - '0/0')::int8")

    async def cost(step: Action) -> tuple[float, float]:
        before = await log_position()
        speed = await drive_for([step], bench.seconds / ROUNDS)
        return speed.median, (await log_position() - before) / len(speed.waits)

    counts = {"as 1 variable": 1, "as 1,000 variables": 1000}
    sides = [partial(cost, await _laden(service, count)) for count in (0, *counts.values())]
    plain, *laden = ([median(column) for column in zip(*rounds, strict=True)] for rounds in await alternate(*sides))
    for shape, (took, written) in zip(counts, laden, strict=True):
        yield Row(f"Step with 1 MiB untouched, {shape}", "ms", took, "without", plain[0], at_most=1.5)
        yield Row(f"WAL of that step, {shape}", "bytes", written, "without", plain[1], at_most=1.5)


async def _laden(service: Service, count: int) -> Action:
    # The names and punctuation count towards the 1 MiB that an input may have.
    variables = {f"v{n}": noise(MIB // count - 16) for n in range(count)}
    return await reviewer(
        await service.put(workflows.review_loop(*variables)), service, input_json=json.dumps(variables)
    )
