"""One process of `waypost serve --workers N`. `workers.py` starts it."""

import os
import signal
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from waypost.hosting.lifetime import run_until_stopped, unwinding_on_signals
from waypost.hosting.logs import configure_logs
from waypost.hosting.serve import running
from waypost.hosting.workers import READY
from waypost.settings import Settings, StartupError


def main() -> None:
    settings = Settings.model_validate_json(sys.stdin.buffer.readline())
    configure_logs(settings)
    with unwinding_on_signals():
        threading.Thread(target=_stop_with_parent, daemon=True).start()
        try:
            run_until_stopped(_reporting(settings))
        except StartupError as error:
            print(*str(error).splitlines())
            sys.exit(1)


@asynccontextmanager
async def _reporting(settings: Settings) -> AsyncIterator[None]:
    async with running(settings, reuse_port=True):
        print(READY, flush=True)
        yield


def _stop_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    main()
