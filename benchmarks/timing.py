"""Drives work, times it in alternating rounds, and checks its results."""

import asyncio
import gc
import math
import reprlib
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import median
from time import perf_counter
from typing import TypeVar

ROUNDS = 5
"""Of work that runs for a set time."""
LONG_ROUNDS = 3
"""Of work with a set size."""

Action = Callable[[], Awaitable[object]]
_Result = TypeVar("_Result")


class WrongResult(Exception):
    """The work gave a wrong result, so its time means nothing."""


def expect(found: object, wanted: object) -> None:
    if found != wanted:
        raise WrongResult(f"expected {reprlib.repr(wanted)}, but found {reprlib.repr(found)}")


@dataclass(frozen=True)
class Speed:
    rate: float
    """Actions a second."""
    waits: list[float]
    """The milliseconds of each action."""

    @property
    def median(self) -> float:
        return median(self.waits)

    @property
    def p99(self) -> float:
        return sorted(self.waits)[math.ceil(len(self.waits) * 0.99) - 1]


def overall(rounds: Sequence[Speed]) -> Speed:
    """The median round's rate, with the waits of all rounds, so that a rare stall still counts."""
    return Speed(median(each.rate for each in rounds), [wait for each in rounds for wait in each.waits])


async def timed(work: Awaitable[_Result]) -> tuple[float, _Result]:
    """The milliseconds that it took, and its result."""
    began = perf_counter()
    result = await work
    return (perf_counter() - began) * 1000, result


async def drive(callers: Sequence[Action], more: Callable[[], object]) -> Speed:
    """Each caller repeats its action, one at a time and at least once, while there is `more` to do."""
    waits = []

    async def repeat(action: Action) -> None:
        while True:
            waits.append((await timed(action()))[0])
            if not more():
                return

    took, _ = await timed(asyncio.gather(*map(repeat, callers)))
    return Speed(len(waits) / took * 1000, waits)


async def drive_for(callers: Sequence[Action], seconds: float) -> Speed:
    end = perf_counter() + seconds
    return await drive(callers, lambda: perf_counter() < end)


async def alternate(*sides: Callable[[], Awaitable[_Result]], rounds: int = ROUNDS) -> list[list[_Result]]:
    """Each side's results, from rounds taken in turn after one that warms it up."""
    for side in sides:
        await side()
    # Otherwise the collector's walks over the peers' modules would count as the server's slow replies.
    gc.collect()
    gc.freeze()
    results: list[list[_Result]] = [[] for _ in sides]
    for _ in range(rounds):
        for side, kept in zip(sides, results, strict=True):
            kept.append(await side())
    return results


async def medians(*sides: Callable[[], Awaitable[float]], rounds: int = ROUNDS) -> list[float]:
    return [median(results) for results in await alternate(*sides, rounds=rounds)]


async def race(*sides: Sequence[Action], seconds: float) -> list[Speed]:
    """The speed of each side's callers, over `seconds` in all."""
    rounds = await alternate(*(partial(drive_for, callers, seconds / ROUNDS) for callers in sides))
    return list(map(overall, rounds))


async def several(count: int, make: Callable[[], Awaitable[_Result]]) -> list[_Result]:
    """Makes `count` things, at most 32 at once."""
    turns = iter(range(count))

    async def share() -> list[_Result]:
        return [await make() for _ in turns]

    return [made for part in await asyncio.gather(*(share() for _ in range(32))) for made in part]
