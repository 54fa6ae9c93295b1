"""The review loop on LangGraph, in the caller's process, with its Postgres checkpointer."""

import uuid
from collections.abc import Awaitable, Callable
from typing import TypedDict

from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, interrupt
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool

from benchmarks.peers.answers import is_done
from benchmarks.servers import Bench
from benchmarks.timing import Action, expect
from benchmarks.workflows import ANSWER, Document, instruction


class _State(TypedDict):
    round: int
    answer: Document


async def _review(state: _State) -> _State:
    return {"answer": interrupt(instruction(state["round"])), "round": state["round"] + 1}


async def _decide(state: _State) -> str:
    return END if is_done(state["answer"]) else "review"


async def reviewers(bench: Bench) -> Callable[[], Awaitable[Action]]:
    options = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
    pool = AsyncConnectionPool(await bench.database(), min_size=10, kwargs=options, open=False)
    saver = AsyncPostgresSaver(await bench.enter_async_context(pool))
    await saver.setup()
    builder = StateGraph(_State).add_node("review", _review).add_edge(START, "review")
    graph = builder.add_conditional_edges("review", _decide).compile(checkpointer=saver)

    async def reviewer() -> Action:
        thread, rounds = {"configurable": {"thread_id": uuid.uuid4().hex}}, 0
        await graph.ainvoke({"round": 0, "answer": {}}, thread, durability="exit")

        async def step() -> None:
            nonlocal rounds
            rounds += 1
            state = await graph.ainvoke(Command(resume=ANSWER), thread, durability="exit")
            expect(state["__interrupt__"][0].value, instruction(rounds))

        return step

    return reviewer
