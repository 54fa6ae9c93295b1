"""The main features through every interface, on a small and a large workflow."""

import json
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks import workflows
from benchmarks.interfaces import connect
from benchmarks.results import INTERFACE_NAMES, Timings
from benchmarks.servers import Bench
from benchmarks.service import Service
from benchmarks.timing import LONG_ROUNDS, WrongResult, medians, timed
from benchmarks.workflows import KIB, Delivery, Document, Pipeline


@dataclass(frozen=True)
class _Feature:
    name: str
    method: str
    prepare: Callable[[], Awaitable[tuple[object, ...]]]
    """Makes the method's arguments, untimed."""
    shows: str
    """What a right reply holds, on every interface."""


async def measure(bench: Bench) -> AsyncIterator[Timings]:
    service = await bench.serve()
    interfaces = dict(zip(INTERFACE_NAMES, await connect(bench, service), strict=True))
    small = await _features(bench.folder, service, workflows.review_loop, Delivery(3, 2 * KIB), workflows.chain(9))
    large = await _features(bench.folder, service, workflows.handbook, Delivery(100, 2 * KIB), workflows.chain(999))
    for pair in zip(small, large, strict=True):
        for size, feature in zip(("small", "large"), pair, strict=True):
            calls = {
                name: getattr(each, feature.method)
                for name, each in interfaces.items()
                if hasattr(each, feature.method)
            }
            sides = (partial(_round, feature, call, bench.seconds / 100) for call in calls.values())
            yield Timings(feature.name, size, dict(zip(calls, await medians(*sides, rounds=LONG_ROUNDS), strict=True)))


async def _round(feature: _Feature, call: Callable[..., Awaitable[object]], seconds: float) -> float:
    waits: list[float] = []
    while sum(waits) < seconds * 1000:
        took, reply = await timed(call(*await feature.prepare()))
        if feature.shows not in str(reply):
            raise WrongResult(f"{call.__qualname__} did not show {feature.shows!r}: {str(reply)[:500]}")
        waits.append(took)
    return median(waits)


async def _features(
    folder: Path, service: Service, make_flow: Callable[[], Document], delivery: Delivery, pipeline: Pipeline
) -> list[_Feature]:
    flow, files, chain = [await service.put(each) for each in (make_flow(), delivery.definition(), pipeline.definition)]

    async def new_file() -> tuple[Path]:
        file = folder / f"flow-{uuid.uuid4().hex}.json"
        file.write_text(json.dumps(make_flow()))
        return (file,)

    async def given(*arguments: object) -> tuple[object, ...]:
        return arguments

    async def started(workflow: str, input_json: str = "") -> tuple[object]:
        return (await service.start(workflow, input_json),)

    ended = partial(started, chain, json.dumps(pipeline.input))
    return [
        _Feature("Validate", "validate", new_file, "is valid"),
        _Feature("Store", "put", new_file, "flow-"),
        _Feature("Start", "start", partial(given, flow, {}), "Round 0."),
        _Feature("Read the step", "current", partial(started, flow), "Round 0."),
        _Feature("Answer a step", "step", partial(started, flow), "Round 1."),
        _Feature("Get a step's files", "files", partial(started, files), list(delivery.files(""))[-1]),
        _Feature("Run a chain", "start", partial(given, chain, pipeline.input), f"{pipeline.artifacts['n']}}}"),
        _Feature("Read its events", "watch", ended, "session_completed"),
    ]
