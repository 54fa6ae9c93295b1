"""The faults. Each returns once what it broke runs again."""

import asyncio
import signal
from dataclasses import dataclass

from tests.support.cluster import Cluster
from tests.support.relay import Relay
from tests.support.servers import ServerProcess


@dataclass(frozen=True)
class Target:
    """One replica, and what it stands between."""

    front: Relay
    server: ServerProcess
    back: Relay
    cluster: Cluster


async def _kill_replica(target, dice):
    await target.server.kill()
    await target.server.start()


async def _kill_postgres(target, dice):
    async with target.cluster.down(signal.SIGKILL):
        await asyncio.sleep(dice.uniform(0, 0.5))


async def _stop_postgres(target, dice):
    async with target.cluster.down(signal.SIGQUIT):
        await asyncio.sleep(dice.uniform(0, 0.5))


async def _cut_clients(target, dice):
    target.front.cut()


async def _cut_database(target, dice):
    target.back.cut()


async def _lose_replies(target, dice):
    await target.front.lose_replies(dice.uniform(0.05, 0.3))


async def _lose_commit(target, dice):
    await target.back.lose_commit()


FAULTS = {
    "replica killed": _kill_replica,
    "Postgres killed": _kill_postgres,
    "Postgres stopped at once": _stop_postgres,
    "clients cut off": _cut_clients,
    "database connections cut": _cut_database,
    "replies to clients lost": _lose_replies,
    "reply to a commit lost": _lose_commit,
}


def schedule(dice, count):
    """Names of faults. Every kind comes once before any comes again."""
    rounds = -(-count // len(FAULTS))
    return [name for _ in range(rounds) for name in dice.sample(list(FAULTS), len(FAULTS))][:count]
