"""Heavy work takes turns, user by user, and leaves the loop to other calls in between."""

import asyncio
from functools import partial

from waypost.runtime.processor import ProcessorShare


def lasting(seconds):
    return lambda: seconds, 0


async def test_a_burst_of_heavy_work_holds_up_another_users_by_a_piece_or_two():
    share, order = ProcessorShare(), []

    async def heavy(user_id):
        if (user_id, "flow") in share.heavy:
            await share.queue_up(user_id)
        order.append(user_id)
        share.end(user_id, "flow", lasting(0.01))

    await asyncio.gather(*[heavy(1) for _ in range(50)], *[heavy(2) for _ in range(3)])
    assert len(order) == 53
    assert order[:8].count(2) == 3


async def test_the_loop_makes_passes_between_heavy_pieces_and_light_ones_go_in_groups():
    share, passes, seen = ProcessorShare(), [0], []

    async def work(seconds):
        await share.queue_up(1)
        seen.append(passes[0])
        share.end(1, "flow", lasting(seconds))

    for seconds, count in ((0.01, 5), (0, 100)):
        seen.clear()
        jobs = asyncio.gather(*[work(seconds) for _ in range(count)])
        while not jobs.done():
            await asyncio.sleep(0)
            passes[0] += 1
        assert len(seen) == count
        assert len(set(seen)) == 5 if seconds > 0 else len(set(seen)) < 10
    await asyncio.sleep(0)
    assert not share.heavy


async def test_single_pieces_that_prove_heavy_take_turns(monkeypatch):
    share, order = ProcessorShare(), []
    monkeypatch.setattr(share, "begin", lambda: lasting(0.01))
    users = [1] * 50 + [2] * 3
    await asyncio.gather(*[share.run(user, "flow", partial(order.append, user)) for user in users])
    assert len(order) == 53 and order[:8].count(2) == 3


async def test_a_caller_that_leaves_the_queue_holds_up_nobody():
    share = ProcessorShare()
    share.end(1, "flow", lasting(0.01))
    leaving, staying = (asyncio.create_task(share.queue_up(1)) for _ in range(2))
    await asyncio.sleep(0)
    leaving.cancel()
    assert await asyncio.wait_for(staying, 30) is None


async def test_a_stall_of_the_machine_makes_no_workflow_heavy():
    share = ProcessorShare()
    clock, began = share.begin()
    share.end(1, "flow", (clock, began - 1))
    assert not share.heavy
    clock, began = share.begin()
    share.end(1, "flow", (clock, began - 1))
    assert share.heavy == {(1, "flow")}, "the second time is judged by processor time"
    await share.queue_up(1)
