"""Calls wait for company only in a crowd."""

import asyncio
from uuid import uuid4

from waypost.runtime.concurrency import BatchWindow


async def test_one_caller_that_goes_from_execution_to_execution_never_waits():
    gathering = BatchWindow()
    for _ in range(100):
        assert gathering.join(uuid4()) is None
        gathering.leave()


async def test_calls_for_one_execution_never_wait():
    gathering, id = BatchWindow(), uuid4()
    assert [gathering.join(id) for _ in range(100)] == [None] * 100


async def test_a_crowd_goes_on_in_groups_and_the_last_of_it_is_not_left_behind():
    gathering = BatchWindow()
    turns = [turn for _ in range(1001) if (turn := gathering.join(uuid4()))]
    assert len(turns) > 500 and sum(not turn.done() for turn in turns) < 16
    await asyncio.wait_for(asyncio.gather(*turns), 30)
