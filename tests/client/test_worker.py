"""The Worker: results, failures, leases and shutdown."""

import asyncio
import sys
from contextlib import asynccontextmanager

import pytest

from tests.support.clients import ROOT, run
from tests.support.flows import pipeline, stage, terminal
from tests.support.waiting import eventually
from waypost.client import Client, NotAllowed, Stage, Worker


@asynccontextmanager
async def working(client, handler, **options):
    worker = Worker(client, **options)
    worker.stage("job")(handler)
    running = asyncio.create_task(worker.run())
    try:
        yield worker
    finally:
        worker.stop()
        await running


@pytest.fixture
async def flow(client):
    await client.stages.register(Stage("job", lease_seconds=1))
    await client.workflows.put(
        "flow", pipeline(stage("work", "job", {"n": 21}, outputs={"out": "out"}), terminal("out"))
    )
    return "flow"


async def test_heartbeats_keep_a_long_task_and_its_outputs_and_charges_apply(client, flow):
    async def job(task):
        await asyncio.sleep(1.3)
        task.charge("tokens", 7)
        return {"out": [task.arguments["n"] * 2, task.delivery]}

    async with working(client, job):
        execution = await client.start(flow, wait=True)
    assert (execution.artifacts, execution.meters["tokens"]) == ({"out": [42, 1]}, 7)


async def test_an_exception_fails_the_task_under_the_name_of_its_class(client, flow):
    class QuotaError(Exception):
        pass

    async def job(task):
        raise QuotaError("spent \udcff")

    async with working(client, job):
        error = (await client.start(flow, wait=True)).error
    assert (error.name, error.message) == ("QuotaError", "spent \\udcff")


@pytest.mark.parametrize("outputs", [[1], {"out": object()}, {"out": float("nan")}, {"out": "x" * (2 << 20)}])
async def test_outputs_that_cannot_be_stored_fail_the_task(client, flow, outputs):
    async def job(task):
        return outputs

    async with working(client, job):
        assert (await client.start(flow, wait=True)).error.name == "StageOutputError"


async def test_cancelling_the_execution_cancels_the_function(client, flow):
    began, ended = asyncio.Event(), asyncio.Event()

    async def job(task):
        began.set()
        try:
            await asyncio.Event().wait()
        finally:
            ended.set()

    async with working(client, job):
        execution = await client.start(flow)
        await began.wait()
        await client.cancel(execution.id)
        assert await eventually(ended.is_set)


async def test_a_full_worker_takes_no_more_and_finishes_its_tasks_when_stopped(client, flow):
    taken, release = [], asyncio.Event()

    async def job(task):
        taken.append(task.execution_id)
        await release.wait()
        return {"out": 1}

    started = [await client.start(flow) for _ in range(3)]
    async with working(client, job, concurrency=2):
        await eventually(lambda: len(taken) == 2)
        asyncio.get_running_loop().call_later(0.2, release.set)
    assert sorted([(await client.get(each.id)).status for each in started]) == ["completed", "completed", "running"]


async def test_a_worker_outlasts_an_outage(client, linked, link, flow):
    async def job(task):
        link.cut()
        return {"out": task.delivery}

    link.down = True
    async with working(linked, job):
        execution = await client.start(flow, wait=0.2)
        link.down = False
        assert (await client.settle(execution)).status == "completed"


async def test_a_worker_with_a_refused_key_stops_and_says_so(server):
    async def job(task):
        return None

    async with Client(server.grpc_address, "wrong") as client:
        worker = Worker(client)
        worker.stage("job")(job)
        with pytest.raises(NotAllowed):
            await worker.run()


async def test_a_worker_program_says_what_it_serves_and_in_one_line_why_it_stopped(client):
    env = {"WAYPOST_ADDRESS": client.address, "WAYPOST_KEY": (await client.keys.create("agent")).secret}
    start, end = (await run(sys.executable, ROOT / "examples/worker/worker.py", env=env, code=1)).err.splitlines()
    assert start.endswith(f"serving count_words, publish for {client.address}")
    assert end.startswith("the worker stopped: ROLE_FORBIDS")


async def test_a_worker_logs_an_outage_at_once_and_not_for_each_poll(linked, link, caplog):
    async def job(task):
        return None

    caplog.set_level("INFO", "waypost.client")
    link.down = True
    async with working(linked, job):
        await eventually(lambda: "trying again" in caplog.text)
    assert caplog.text.count(f"no answer from {linked.address}") == 1


def test_a_blocking_function_is_refused():
    with pytest.raises(TypeError, match="async"):
        Worker().stage("job")(lambda task: None)
