"""Runs the command of `waypost agent`, and leaves no process of its group behind."""

import asyncio
import os
import signal
import sys
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from waypost.cli import agent_launcher
from waypost.client import TryFailed

_STOP_SECONDS = 5.0
# An answer has at most 1 MiB, and it is the last thing that is printed.
_KEPT_BYTES = 2 << 20
# It reads the id of a process group, and kills that group once its input closes.
_GUARD = 'read -r group || exit; read -r _; kill -s KILL -- "-$group"'
_LAUNCH = (sys.executable, "-I", "-S", agent_launcher.__file__)


async def run_command(arguments: Sequence[str], folder: Path, environment: Mapping[str, str], prompt: str) -> str:
    """The end of what it printed. Raises TryFailed unless it exits with 0."""
    # Files in place of pipes, which a command need not read and a child that it leaves would hold open.
    with tempfile.NamedTemporaryFile() as given, tempfile.TemporaryFile() as printed:
        given.write(prompt.encode())
        given.flush()
        launch = (*_LAUNCH, given.name, *arguments)
        async with _guard() as guard:
            try:
                process = await asyncio.create_subprocess_exec(
                    *launch, stdin=guard, stdout=printed, cwd=folder, env=environment, start_new_session=True
                )
            except OSError as error:
                raise TryFailed(f"the command could not be started: {error}") from None
            try:
                code = await process.wait()
            finally:
                await _stop_group(process)
        if code:
            raise TryFailed(f"the command exited with {code}" if code > 0 else f"signal {-code} ended the command")
        printed.seek(max(printed.seek(0, os.SEEK_END) - _KEPT_BYTES, 0))
        return printed.read().decode("utf-8-sig", errors="replace")


async def _stop_group(process: asyncio.subprocess.Process) -> None:
    try:
        _signal_group(process, signal.SIGTERM)
        with suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), _STOP_SECONDS)
    finally:
        _signal_group(process, signal.SIGKILL)
    await process.wait()


def _signal_group(process: asyncio.subprocess.Process, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):  # macOS gives the second for a group of only zombies.
        os.killpg(process.pid, number)


@asynccontextmanager
async def _guard() -> AsyncIterator[int]:
    """A pipe to a small process that outlives this one, so that even SIGKILL of the agent stops the command."""
    theirs, ours = os.pipe()
    try:
        process = await asyncio.create_subprocess_exec(
            "/bin/sh", "-c", _GUARD, stdin=theirs, stderr=asyncio.subprocess.DEVNULL, env={}, start_new_session=True
        )
        try:
            yield ours
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()
    finally:
        os.close(theirs)
        os.close(ours)
