"""The review loop, beside DBOS and, if its program is on PATH, Temporal."""

import shutil
import sys
from collections.abc import AsyncIterator
from functools import partial

from benchmarks import workflows
from benchmarks.peers import dbos, temporal
from benchmarks.results import Row
from benchmarks.servers import Bench
from benchmarks.service import reviewer
from benchmarks.timing import race, several


async def measure(bench: Bench) -> AsyncIterator[Row]:
    service = await bench.serve()
    waypost = partial(reviewer, await service.put(workflows.review_loop()), service)
    peers = {"DBOS": await dbos.reviewers(bench)}
    if shutil.which("temporal"):
        peers["Temporal"] = await temporal.reviewers(bench)
    else:
        print("Temporal is left out: there is no `temporal` on PATH.", file=sys.stderr)
    for count in (1, 32):
        sides = [await several(count, side) for side in (waypost, *peers.values())]
        ours, *others = await race(*sides, seconds=bench.seconds)
        for name, theirs in zip(peers, others, strict=True):
            yield Row(f"Review loop, {count} at once", "steps/s", ours.rate, name, theirs.rate)
