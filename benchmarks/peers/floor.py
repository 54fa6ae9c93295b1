"""The floor: a gRPC call and a Postgres commit on Waypost's libraries, with no logic. Concurrent calls share a commit.

Run as a module, it is the server.
"""

import asyncio
import itertools
import sys
from collections.abc import Awaitable, Callable

import asyncpg
import grpc
import uvloop

from benchmarks.servers import Bench
from benchmarks.timing import Action, expect
from benchmarks.workflows import ANSWER_JSON, instruction

_REPLY = instruction(0).encode()
_SCHEMA = """
    create table runs (id int8 primary key, revision int8, state bytea) with (fillfactor = 50);
    create table history (id int8, revision int8, answer bytea, primary key (id, revision));
    insert into runs select generate_series(0, 19999), 0, '';
    analyze runs"""
_COMMIT = """
    with stepped as (
        update runs set revision = revision + 1, state = answer
        from unnest($1::int8[], $2::bytea[]) calls (id, answer) where runs.id = calls.id
        returning runs.id, revision, state)
    insert into history select * from stepped"""


async def reviewers(bench: Bench) -> Callable[[], Awaitable[Action]]:
    _, port = await bench.launch([sys.executable, "-m", __name__, await bench.database()], r"port (\d+)\n")
    call = (await bench.channel(f"127.0.0.1:{port}")).unary_unary("/Floor/Step")
    # Far apart, so that each row has a page to itself to be updated in.
    ids = itertools.count(0, 200)

    async def reviewer() -> Action:
        request = next(ids).to_bytes(8) + ANSWER_JSON.encode()

        async def step() -> None:
            expect(await call(request), _REPLY)

        return step

    return reviewer


async def _serve(database_url: str) -> None:
    db = await asyncpg.connect(database_url)
    await db.execute(_SCHEMA)
    pending: list[tuple[bytes, asyncio.Future[bytes]]] = []
    arrived = asyncio.Event()

    async def step(request: bytes, _: object) -> bytes:
        reply = asyncio.get_running_loop().create_future()
        pending.append((request, reply))
        arrived.set()
        return await reply

    methods = {"Step": grpc.unary_unary_rpc_method_handler(step)}
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler("Floor", methods)])
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    print(f"port {port}", flush=True)
    while await arrived.wait():
        arrived.clear()
        batch, pending = pending, []
        ids, answers = [int.from_bytes(sent[:8]) for sent, _ in batch], [sent[8:] for sent, _ in batch]
        expect(await db.execute(_COMMIT, ids, answers), f"INSERT 0 {len(batch)}")
        for _, reply in batch:
            reply.set_result(_REPLY)


if __name__ == "__main__":
    uvloop.run(_serve(sys.argv[1]))
