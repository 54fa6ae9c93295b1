"""Downloads through the gateway. The service keeps recent archives, so first and repeat downloads are timed apart."""

from collections.abc import AsyncIterator
from functools import partial

import aiohttp

from benchmarks import workflows
from benchmarks.downloads import archive_url, download, expect_archive
from benchmarks.peers import static
from benchmarks.results import Row
from benchmarks.servers import Bench
from benchmarks.service import Service, reviewer
from benchmarks.timing import (
    ROUNDS,
    Action,
    Speed,
    alternate,
    drive,
    drive_for,
    expect,
    medians,
    overall,
    several,
    timed,
)
from benchmarks.workflows import KIB, MIB, Delivery
from waypost.v1.execution_pb2 import Execution

_CALLERS = 32
_SMALL, _LARGE = Delivery(3, 2 * KIB), Delivery(10, MIB)


async def measure(bench: Bench) -> AsyncIterator[Row]:
    service = await bench.serve()
    http = await bench.enter_async_context(aiohttp.ClientSession())
    for row in await _small(bench, service, http) + await _large(bench, service, http):
        yield row


async def _small(bench: Bench, service: Service, http: aiohttp.ClientSession) -> list[Row]:
    start = partial(service.start, await service.put(_SMALL.definition()))
    seconds = bench.seconds / ROUNDS

    async def first_downloads() -> Speed:
        waiting, fetched = await several(_CALLERS + round(1500 * seconds), start), []

        async def fetch() -> None:
            execution = waiting.pop()
            fetched.append((await download(http, archive_url(execution)), execution))

        speed = await drive([fetch] * _CALLERS, lambda: waiting)
        for archive, execution in fetched:
            expect_archive(archive, _SMALL, execution)
        return speed

    async def repeater() -> Action:
        url = archive_url(execution := await start())
        expect_archive(archive := await download(http, url), _SMALL, execution)

        async def fetch() -> None:
            expect(await download(http, url), archive)

        return fetch

    async def repeat_downloads() -> Speed:
        return await drive_for(await several(_CALLERS, repeater), seconds)

    reviewers = await several(_CALLERS, partial(reviewer, await service.put(workflows.review_loop()), service))
    rounds = await alternate(first_downloads, repeat_downloads, partial(drive_for, reviewers, seconds))
    first, repeat, review = map(overall, rounds)
    return [
        Row(f"Small archive, 32 at once, {kind}", "calls/s", speed.rate, "review loop", review.rate, at_least=0.5)
        for kind, speed in (("first download", first), ("repeat", repeat))
    ]


async def _large(bench: Bench, service: Service, http: aiohttp.ClientSession) -> list[Row]:
    workflow = await service.put(_LARGE.definition())
    sample = latest = await service.start(workflow)
    static_url = await static.url_of(bench, await download(http, archive_url(sample)))

    async def fetch(url: str, execution: Execution) -> float:
        took, archive = await timed(download(http, url))
        expect_archive(archive, _LARGE, execution)
        return took

    async def first_download() -> float:
        nonlocal latest
        latest = await service.start(workflow)
        return await fetch(archive_url(latest), latest)

    first, repeat, bare = await medians(
        first_download, lambda: fetch(archive_url(latest), latest), partial(fetch, static_url, sample), rounds=11
    )
    return [
        Row(f"10 MiB archive, {kind}", "ms", took, "aiohttp", bare, at_most=3)
        for kind, took in (("first download", first), ("repeat", repeat))
    ]
