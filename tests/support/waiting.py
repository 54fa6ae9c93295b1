"""Waits for something that another process or task brings about."""

import asyncio
import inspect
import time


async def eventually(probe, timeout=30):
    """Calls `probe`, which may be async, until it gives something true, and returns that."""
    deadline = time.monotonic() + timeout
    while True:
        found = probe()
        if inspect.isawaitable(found):
            found = await found
        if found:
            return found
        assert time.monotonic() < deadline, f"still not so after {timeout} s"
        await asyncio.sleep(0.02)
