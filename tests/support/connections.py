"""Ways to a test's database: a connection of one's own, and a real PgBouncer in transaction mode."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import asyncpg

from tests.support.waiting import eventually

# So few server connections that one client's statements land on different ones.
_PGBOUNCER = """
[databases]
* = host={sockets} port=5432
[pgbouncer]
unix_socket_dir = {folder}
listen_port = 5432
auth_type = trust
auth_file = {folder}/users
pool_mode = transaction
default_pool_size = 4
server_round_robin = 1
max_client_conn = 500
server_login_retry = 1
"""


@asynccontextmanager
async def connected(url):
    connection = await asyncpg.connect(url, statement_cache_size=0)
    try:
        yield connection
    finally:
        connection.terminate()


@asynccontextmanager
async def through_pgbouncer(url):
    """Gives a URL that leads through a new PgBouncer to the same database of an embedded cluster."""
    program = shutil.which(
        "pgbouncer", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin", f"{sys.prefix}/tools/bin"])
    )
    assert program, "PgBouncer is missing: `make test` installs it"
    [sockets] = parse_qs(urlsplit(url).query)["host"]
    # Not TMPDIR, which may be too long for a socket's path.
    with tempfile.TemporaryDirectory(prefix="waypost-pooler-", dir="/tmp") as name:
        folder = Path(name)
        process = _launch(program, folder, Path(sockets))
        try:
            await eventually(lambda: (folder / ".s.PGSQL.5432").exists() or process.poll() is not None)
            assert process.poll() is None, (folder / "log").read_text()
            yield url.replace(sockets, name)
        finally:
            process.kill()
            process.wait()


def _launch(program, folder, sockets):
    (folder / "users").write_text('"waypost" ""\n')
    (folder / "pgbouncer.ini").write_text(_PGBOUNCER.format(sockets=sockets, folder=folder))
    # It refuses to run as root, and only the cluster's account may use the cluster's socket.
    for path in (folder, *folder.iterdir()):
        shutil.chown(path, sockets.owner())
    account = ["-u", sockets.owner()] if os.geteuid() == 0 else []
    with (folder / "log").open("w") as log:
        return subprocess.Popen([program, *account, folder / "pgbouncer.ini"], stdout=log, stderr=log)
