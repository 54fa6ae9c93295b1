"""A local relay between a client and its server, which can cut connections, refuse new ones and lose replies."""

import asyncio
import tempfile
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

_COMMIT = b"insert into journal"
_IDLE = b"Z\0\0\0\5I"  # Postgres ends a reply with this once no transaction is open.


class Relay:
    def __init__(self, connect):
        self.down = False
        """While it is true, each new connection is cut at once."""
        self.lose_reply_with = None
        """The next reply that holds these bytes is lost with every connection, and counted in `lost`."""
        self.lost = 0
        self._connect = connect
        self._ends = set()
        self._open = asyncio.Event()
        self._open.set()
        self._deaf = False
        self._lost_commit = None

    def cut(self):
        for end in list(self._ends):
            end.transport.abort()

    async def lose_replies(self, seconds):
        """Requests still arrive, and their replies are thrown away. Then every connection is cut."""
        self._deaf = True
        await asyncio.sleep(seconds)
        self.cut()
        self._deaf = False

    def lose_commit(self):
        """Cuts a connection that writes steps, in place of Postgres's next reply. The future says when it has."""
        self._lost_commit = asyncio.get_running_loop().create_future()
        return self._lost_commit

    @asynccontextmanager
    async def silent(self):
        """Nothing passes and nothing is closed, as when the server's machine has lost power."""
        self._open.clear()
        try:
            yield
        finally:
            self.cut()
            self._open.set()

    async def serve(self, from_client, to_client):
        try:
            if self.down:
                raise ConnectionRefusedError
            from_server, to_server = await self._connect()
        except OSError:
            to_client.transport.abort()
            return
        commits = False

        def request_passes(data):
            nonlocal commits
            commits = commits or _COMMIT in data
            return True

        def reply_passes(data):
            if commits and self._lost_commit and not self._lost_commit.done() and data.endswith(_IDLE):
                self._lost_commit.set_result(None)
                raise ConnectionAbortedError
            if self.lose_reply_with and self.lose_reply_with in data:
                self.lose_reply_with, self.lost = None, self.lost + 1
                self.cut()
                raise ConnectionAbortedError
            return not self._deaf

        await asyncio.gather(
            self._pump(from_client, to_server, request_passes), self._pump(from_server, to_client, reply_passes)
        )

    async def _pump(self, reader, writer, passes):
        self._ends.add(writer)
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                await self._open.wait()
                if passes(data) and not writer.is_closing():
                    writer.write(data)
        self._ends.discard(writer)
        writer.close()


@asynccontextmanager
async def _serving(relay, listener):
    try:
        yield relay
    finally:
        listener.close()
        relay.cut()
        await listener.wait_closed()


@asynccontextmanager
async def service_relay(server):
    """Stands in for `server` wherever only its `grpc_address` is needed."""
    relay = Relay(lambda: asyncio.open_connection("127.0.0.1", server.settings.grpc_port))
    listener = await asyncio.start_server(relay.serve, "127.0.0.1", 0)
    relay.grpc_address = f"127.0.0.1:{listener.sockets[0].getsockname()[1]}"
    async with _serving(relay, listener):
        yield relay


@asynccontextmanager
async def database_relay(url):
    """In front of an embedded cluster. The relay's `url` leads to the same database."""
    [sockets] = parse_qs(urlsplit(url).query)["host"]
    relay = Relay(lambda: asyncio.open_unix_connection(Path(sockets, ".s.PGSQL.5432")))
    # Not TMPDIR, which may be too long for a socket's path.
    with tempfile.TemporaryDirectory(prefix="waypost-relay-", dir="/tmp") as folder:
        listener = await asyncio.start_unix_server(relay.serve, Path(folder, ".s.PGSQL.5432"))
        relay.url = url.replace(sockets, folder)
        async with _serving(relay, listener):
            yield relay
