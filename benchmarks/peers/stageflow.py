"""A pipeline on StageFlow, in the caller's process, with nothing stored."""

from collections.abc import Awaitable, Callable

import stageflow

from benchmarks.timing import expect, timed
from benchmarks.workflows import POLICY, Pipeline


def runner(pipeline: Pipeline) -> Callable[[], Awaitable[float]]:
    """Each call runs it once and gives the milliseconds. Parsing and validation are not timed."""
    parsed, policy = stageflow.Pipeline.from_dict(pipeline.definition), stageflow.Policy(**POLICY)

    async def run() -> float:
        session = stageflow.Session("bench", parsed, stageflow.Context(vars=pipeline.input), policy=policy)
        took, result = await timed(session.run())
        expect(result.artifacts, pipeline.artifacts)
        return took

    return run
