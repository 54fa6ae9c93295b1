"""For tests of the clients: the command line as a subprocess, a link that can break, and small workflows."""

import asyncio
import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tests.support.servers import WAYPOST

ROOT = Path(__file__).parents[2]
REVIEW = ROOT / "examples/review.json"
DEMO = ROOT / "service/waypost/cli/demo.json"


@dataclass(frozen=True)
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


async def run(*command, env=None, cwd=None, stdin="", code=0):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
    process = await asyncio.create_subprocess_exec(*command, env=os.environ | (env or {}), cwd=cwd, **pipes)
    try:
        out, err = await asyncio.wait_for(process.communicate(stdin.encode()), 120)
    finally:
        if process.returncode is None:
            process.terminate()
            await process.wait()
    ran = Ran(process.returncode, out.decode(), err.decode())
    assert ran.code == code, ran
    return ran


def environment(user):
    return {"WAYPOST_ADDRESS": user.server.grpc_address, "WAYPOST_KEY": user.key}


def command_line(user):
    return lambda *arguments, **options: run(WAYPOST, *arguments, env=environment(user), **options)


class Link:
    """A TCP relay to a server. It can cut its connections, refuse new ones, and lose a reply."""

    def __init__(self, target):
        self._target = target.rsplit(":", 1)
        self._writers, self._relays = set(), set()
        self.down = False
        self.lose_reply_with = None
        self.lost = 0

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._relay, "127.0.0.1", 0)
        self.address = f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.down = True
        self.cut()
        await asyncio.gather(*self._relays)

    def cut(self):
        while self._writers:
            self._writers.pop().transport.abort()

    async def _relay(self, reader, writer):
        self._relays.add(asyncio.current_task())
        far_reader, far_writer = await asyncio.open_connection(*self._target)
        self._writers |= {writer, far_writer}
        if self.down:
            self.cut()
        await asyncio.gather(self._copy(reader, far_writer, False), self._copy(far_reader, writer, True))

    async def _copy(self, reader, writer, is_reply):
        with suppress(ConnectionError):
            while data := await reader.read(65536):
                if is_reply and self.lose_reply_with and self.lose_reply_with in data:
                    self.lose_reply_with, self.lost = None, self.lost + 1
                    self.cut()
                    break
                writer.write(data)
        writer.transport.abort()


def chain(*nodes, artifacts=(), **document):
    """The nodes one after another, and then a terminal."""
    ids = [node["id"] for node in nodes] + ["done"]
    linked = [node | _edge(node, after) for node, after in zip(nodes, ids[1:], strict=True)]
    done = {"id": "done", "type": "terminal", "result": {"status": "done"}, "artifacts": list(artifacts)}
    return {"entry": ids[0], "nodes": [*linked, done], **document}


def _edge(node, target):
    return {"connections": {"unlocked": target}} if node["type"] == "lock" else {"next": target}


def ask(id, directive="Answer.", **fields):
    return {"id": id, "type": "agent-directive", "directive": directive, **fields}


def stage(id, name, outputs=None, **constants):
    return {"id": id, "type": "stage", "stage": name, "arguments": {"const": constants}, "outputs": outputs or {}}


def notify(id, message):
    return {"id": id, "type": "user-notification", "message": message}


def delivering(destination):
    files = [{"path": "rules.md", "from": "rules"}, {"path": "plans/.keep", "content": ""}]
    return chain(
        {"id": "deliver", "type": "materialize", "basePath": str(destination), "files": files},
        variableRegistry={"rules": {"type": "string", "description": "The rules", "default": "Будь добр.\n"}},
    )
