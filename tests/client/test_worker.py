"""The Worker: results, failures, leases and shutdown."""

import asyncio
import sys
from contextlib import asynccontextmanager

import grpc
import pytest

from tests.support.clients import ROOT, run
from tests.support.flows import pipeline, stage, terminal
from tests.support.nginx import behind_nginx
from tests.support.waiting import eventually
from waypost.client import Client, NotAllowed, RetryAfter, Stage, Worker
from waypost.client.errors import LOST_STATUS
from waypost.client.tasks import Tasks
from waypost.client.work import WorkStream
from waypost.rpc import calls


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


async def test_a_task_that_is_put_off_spends_no_attempt_delivery_or_reservation(client):
    await client.stages.register(Stage("job", max_deliveries=1, reserve={"tokens": "60"}))
    await client.workflows.put("flow", pipeline(stage("work", "job"), terminal()))
    seen, times = [], []

    async def job(task):
        seen.append((task.key, task.workflow, task.labels, task.attempt))
        times.append(asyncio.get_running_loop().time())
        if len(seen) < 4:
            raise RetryAfter(0.2)

    async with working(client, job):
        execution = await client.start("flow", labels={"team": "web"}, wait=True)
    assert (execution.status, execution.meters["tokens"]) == ("completed", 60)
    assert seen == [(seen[0][0], "flow", {"team": "web"}, 1)] * 4
    assert times[-1] - times[0] >= 0.6


@pytest.mark.parametrize("seconds", [-1, float("nan"), 1e12, "soon", None])
async def test_a_pause_that_is_refused_fails_the_task(client, flow, seconds):
    async def job(task):
        raise RetryAfter(seconds)

    async with working(client, job):
        error = (await client.start(flow, wait=20)).error
    assert (error.name, "cannot be put off" in error.message) == ("StageOutputError", True)


class Unreadable(dict):
    def items(self):
        raise LookupError("the cursor is closed")


class UnprintableError(Exception):
    def __str__(self):
        raise LookupError("no text")


async def outcome_of_one_run(client, flow, result, charges=()):
    """The execution after a function has charged 5 tokens and `charges`, and has returned or raised `result`."""
    deliveries = []

    async def job(task):
        deliveries.append(task.delivery)
        task.charge("tokens", 5)
        for meter in charges:
            task.charge(meter, 1)
        if isinstance(result, Exception):
            raise result
        return result

    async with working(client, job):
        execution = await client.start(flow, wait=True)
    assert deliveries == [1]
    return await client.get(execution.id)


@pytest.mark.parametrize(
    ("result", "charges", "cause"),
    [
        ([1], [], "must be a JSON object"),
        ({"out": object()}, [], "type object"),
        ({"out": float("nan")}, [], "not JSON compliant"),
        ({"out": "\udcff"}, [], "surrogates"),
        ({"out": "x" * (2 << 20)}, [], "the limit is 1 MiB"),
        ({"out": Unreadable(a=1)}, [], "the cursor is closed"),
        ({"out": 1}, ["input tokens"], "'input tokens' is not a meter"),
        ({"out": 1}, ["seconds"], "'seconds' is not a meter"),
        ({"out": 1}, [f"use{n}" for n in range(16)], "16 meters"),
        (type("E" * 201, (Exception,), {})(), [], "error_name must be"),
        (UnprintableError(), [], "no text"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_result_that_is_refused_runs_once_names_the_cause_and_is_charged(client, flow, result, charges, cause):
    failed = await outcome_of_one_run(client, flow, result, charges)
    assert (failed.error.name, failed.error.message.count(cause)) == ("StageOutputError", 1), failed.error
    assert failed.meters["tokens"] == 5


@pytest.mark.parametrize(
    ("meter", "name", "cause"), [("\udcff", "StageOutputError", "surrogates"), (7, "TypeError", "is a string, not 7")]
)
async def test_a_meter_that_cannot_be_sent_fails_the_task(client, flow, meter, name, cause):
    error = (await outcome_of_one_run(client, flow, {"out": 1}, [meter])).error
    assert (error.name, cause in error.message) == (name, True), error


async def test_an_exception_keeps_its_name_and_its_valid_charges_beside_a_refused_meter(client, flow):
    failed = await outcome_of_one_run(client, flow, TimeoutError("the model is slow"), ["input tokens"])
    assert (failed.error.name, failed.meters["tokens"]) == ("TimeoutError", 5)
    assert failed.error.message.startswith("the model is slow (a charge was left out: 'input tokens' is not a meter")


async def test_a_result_that_a_proxy_refuses_runs_once(user, server, flow):
    async with behind_nginx(server) as nginx, Client(nginx.grpc_address, user.key) as client:
        error = (await outcome_of_one_run(client, flow, {"out": "x" * (2 << 20)})).error
    assert (error.name, "413" in error.message) == ("StageOutputError", True), error


async def test_a_worker_sends_more_through_a_proxy_than_one_request_may_hold(user, server, flow, caplog):
    deliveries = []

    async def job(task):
        deliveries.append(task.delivery)
        return {"out": "é" * 60_000}

    async with behind_nginx(server) as nginx, Client(nginx.grpc_address, user.key) as client, working(client, job):
        ended = await asyncio.gather(*(client.start(flow, wait=True) for _ in range(30)))
    assert ({it.status for it in ended}, deliveries, caplog.text) == ({"completed"}, [1] * 30, "")


async def test_a_finished_result_outlasts_an_outage_that_is_longer_than_a_call(user, client, link, caplog):
    await client.stages.register(Stage("job", lease_seconds=300, timeout_seconds=600))
    name = await user.put(pipeline(stage("work", "job", outputs={"out": "out"}), terminal("out")))

    async def job(task):
        link.down = True
        link.cut()
        return {"out": task.delivery}

    async with Client(link.grpc_address, user.key, timeout=0.1) as hasty, working(hasty, job):
        execution = await client.start(name)
        await eventually(lambda: "still trying to report" in caplog.text)
        link.down = False
        assert (await client.settle(execution)).artifacts == {"out": 1}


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


async def test_a_refusal_whose_status_was_lost_to_a_write_is_not_logged_as_an_outage(client, caplog, monkeypatch):
    run_once, lost = WorkStream._run_once, [LOST_STATUS] * 2

    async def losing_status(stream):
        if lost:
            raise grpc.aio.AioRpcError(grpc.StatusCode.INTERNAL, grpc.aio.Metadata(), grpc.aio.Metadata(), lost.pop())
        await run_once(stream)

    monkeypatch.setattr(WorkStream, "_run_once", losing_status)
    caplog.set_level("INFO", "waypost.client")
    async with Client(client.address, (await client.keys.create("agent")).secret) as refused:
        with pytest.raises(NotAllowed):
            await refused.tasks.stream(["job"], 1, print).run()
    assert (lost, "trying again" in caplog.text) == ([], False)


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


async def test_a_worker_that_was_silent_for_too_long_goes_on(client, flow, monkeypatch):
    async def job(task):
        return {"out": 1}

    monkeypatch.setattr(calls, "_SILENCE_SECONDS", 0.2)
    async with working(client, job):
        await asyncio.sleep(0.5)
        monkeypatch.undo()
        await asyncio.sleep(0.5)
        assert (await asyncio.wait_for(client.start(flow, wait=True), 4)).status == "completed"


async def test_a_large_result_keeps_its_slot_until_it_is_reported(client, flow, monkeypatch):
    events, complete = [], Tasks.complete

    async def job(task):
        events.append("run")
        return {"out": "x" * 100_000}

    async def slowly(*arguments):
        await asyncio.sleep(0.2)
        await complete(*arguments)
        events.append("reported")

    monkeypatch.setattr(Tasks, "complete", slowly)
    async with working(client, job, concurrency=1):
        await asyncio.gather(*(client.start(flow, wait=True) for _ in range(2)))
    assert events == ["run", "reported"] * 2
