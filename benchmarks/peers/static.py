"""aiohttp, serving fixed bytes from memory. Run as a module, it is the server."""

import socket
import sys
from pathlib import Path

import uvloop
from aiohttp import web

from benchmarks.servers import Bench


async def url_of(bench: Bench, body: bytes) -> str:
    file = bench.folder / "static"
    file.write_bytes(body)
    _, port = await bench.launch([sys.executable, "-m", __name__, str(file)], r"port (\d+)\n")
    return f"http://127.0.0.1:{port}/"


def _serve(body: bytes) -> None:
    async def send(_: web.Request) -> web.Response:
        return web.Response(body=body)

    app = web.Application()
    app.router.add_get("/", send)
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"port {listener.getsockname()[1]}", flush=True)
    web.run_app(app, sock=listener, access_log=None, loop=uvloop.new_event_loop())


if __name__ == "__main__":
    _serve(Path(sys.argv[1]).read_bytes())
