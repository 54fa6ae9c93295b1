"""Worker stages: a chain of them beside DBOS, and the hand-over to an idle worker against the floor."""

import asyncio
import json
from collections.abc import AsyncIterator
from time import perf_counter

from benchmarks import workflows
from benchmarks.peers import dbos, floor
from benchmarks.results import Row
from benchmarks.servers import Bench
from benchmarks.service import Service, runner
from benchmarks.timing import ROUNDS, drive_for, expect, medians, timed
from waypost.v1 import task_pb2 as pb

_STAGE, _STEPS = "increment", 100
_IDLE_SECONDS = 0.01
"""Long enough for a worker's poll to find nothing, and wait."""


async def measure(bench: Bench) -> AsyncIterator[Row]:
    service = await bench.serve()
    await service.tasks.RegisterStage(pb.RegisterStageRequest(stage=pb.Stage(name=_STAGE)), metadata=service.auth)
    # First, while DBOS has no threads in this process.
    hand_over = await _hand_over(bench, service)
    yield await _chain(bench, service)
    yield hand_over


async def _work(service: Service, tasks: int) -> float:
    """Does that many tasks, and gives the time at which the last one arrived."""
    for _ in range(tasks):
        reply = await service.tasks.PollTask(pb.PollTaskRequest(stages=[_STAGE]), metadata=service.auth)
        arrived = perf_counter()
        outputs = json.dumps({"value": json.loads(reply.task.arguments_json)["current"] + 1})
        done = pb.CompleteTaskRequest(lease=reply.task.lease, outputs_json=outputs)
        await service.tasks.CompleteTask(done, metadata=service.auth)
    return arrived


async def _chain(bench: Bench, service: Service) -> Row:
    run = await runner(service, workflows.chain(_STEPS, _STAGE))
    await dbos.launch(bench)

    async def on_waypost() -> float:
        return (await asyncio.gather(run(), _work(service, _STEPS)))[0]

    async def on_dbos() -> float:
        took, result = await timed(dbos.chain(_STEPS))
        expect(result, _STEPS)
        return took

    ours, theirs = (_STEPS / took * 1000 for took in await medians(on_waypost, on_dbos))
    return Row(f"Chain of {_STEPS} worker stages", "steps/s", ours, "DBOS", theirs)


async def _hand_over(bench: Bench, service: Service) -> Row:
    run = await runner(service, workflows.chain(1, _STAGE))
    bare_step = await (await floor.reviewers(bench))()

    async def on_waypost() -> float:
        worker = asyncio.create_task(_work(service, 1))
        await asyncio.sleep(_IDLE_SECONDS)
        sent = perf_counter()
        arrived, _ = await asyncio.gather(worker, run())
        return (arrived - sent) * 1000

    async def on_floor() -> float:
        return (await drive_for([bare_step], _IDLE_SECONDS)).median

    ours, bare = await medians(on_waypost, on_floor, rounds=ROUNDS + round(50 * bench.seconds))
    return Row("Hand-over to an idle worker", "ms", ours, "floor", bare, at_most=5)
