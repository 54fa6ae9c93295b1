"""The review loop on Temporal's development server, as workflow updates, with the worker in the caller's process."""

import socket
import uuid
from collections.abc import Awaitable, Callable

from temporalio import workflow
from temporalio.client import Client
from temporalio.worker import Worker

from benchmarks.peers.answers import is_done
from benchmarks.servers import Bench
from benchmarks.timing import Action, expect
from benchmarks.workflows import ANSWER, Document, instruction

_QUEUE = "review"


@workflow.defn(sandboxed=False)
class Review:
    def __init__(self) -> None:
        self._round, self._done = 0, False

    @workflow.run
    async def run(self) -> None:
        await workflow.wait_condition(lambda: self._done)

    @workflow.update
    def answer(self, answer: Document) -> str:
        self._done = is_done(answer)
        self._round += 1
        return instruction(self._round)


async def reviewers(bench: Bench) -> Callable[[], Awaitable[Action]]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    command = ["temporal", "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", port]
    await bench.launch([*command, "--db-filename", str(bench.folder / "temporal.db")], rf"Server: +\S+:({port})")
    client = await Client.connect(f"127.0.0.1:{port}")
    await bench.enter_async_context(Worker(client, task_queue=_QUEUE, workflows=[Review]))

    async def reviewer() -> Action:
        run, rounds = await client.start_workflow(Review.run, id=uuid.uuid4().hex, task_queue=_QUEUE), 0

        async def step() -> None:
            nonlocal rounds
            rounds += 1
            expect(await run.execute_update(Review.answer, ANSWER), instruction(rounds))

        return step

    return reviewer
