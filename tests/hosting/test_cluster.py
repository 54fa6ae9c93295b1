"""The embedded database, with real Postgres processes."""

import asyncio
import os
import pwd
import signal
import stat
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import asyncpg
import pytest

from tests.support.waiting import eventually
from waypost.hosting import binaries
from waypost.hosting.cluster import embedded_database
from waypost.settings import StartupError

HOLD = """
import os, pathlib, sys
from waypost.hosting.cluster import embedded_database
if sys.argv[2:]:
    os.setgid(int(sys.argv[3])), os.setuid(int(sys.argv[2]))
with embedded_database(pathlib.Path(sys.argv[1])) as url:
    print(url, flush=True)
    sys.stdin.read()
"""


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    """A long, awkward path, under a folder that only its owner may enter."""
    private = tmp_path_factory.mktemp("private")
    private.chmod(0o700)
    return private / ('it\'s a "long" path, ü ' * 6) / "data"


async def query(url, sql):
    connection = await asyncpg.connect(url)
    try:
        return await connection.fetchval(sql)
    finally:
        await connection.close()


async def answers(url):
    try:
        return await query(url, "SELECT true")
    except (OSError, asyncpg.PostgresError):
        return False


def postmaster(data_dir):
    return int((data_dir / "postgres/data/postmaster.pid").read_text().split()[0])


def sockets(url):
    return Path(parse_qs(urlsplit(url).query)["host"][0])


def hold(*arguments):
    """Another process that owns the cluster until its input closes."""
    command = [sys.executable, "-c", HOLD, *map(str, arguments)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


async def test_the_cluster_is_private_durable_and_gone_after_the_block(data_dir, monkeypatch):
    monkeypatch.setenv("PGPORT", "1")
    with embedded_database(data_dir) as url:
        names = ("fsync", "synchronous_commit", "listen_addresses", "server_encoding")
        assert [await query(url, f"SHOW {name}") for name in names] == ["on", "on", "", "UTF8"]
        assert await query(url, "SELECT 'B' < 'a'")
        assert stat.S_IMODE(sockets(url).stat().st_mode) == 0o700
    assert not await answers(url)
    assert not sockets(url).exists()
    assert stat.S_IMODE(data_dir.parents[1].stat().st_mode) == 0o700


async def test_a_second_owner_is_refused_and_harms_nothing(data_dir):
    with embedded_database(data_dir) as url:
        with pytest.raises(StartupError, match="another `waypost serve`"), embedded_database(data_dir):
            pass
        assert await answers(url)


async def test_a_borrower_leaves_the_cluster_as_it_found_it(data_dir):
    with embedded_database(data_dir) as url:
        with embedded_database(data_dir, own=False) as borrowed:
            assert borrowed == url
        assert await answers(url)
    with embedded_database(data_dir, own=False) as url:
        assert await answers(url)
    assert not await answers(url)


async def test_borrowers_that_come_at_once_all_get_in(data_dir):
    def borrow():
        with embedded_database(data_dir, own=False) as url:
            return asyncio.run(answers(url))

    assert await asyncio.gather(*(asyncio.to_thread(borrow) for _ in range(3))) == [True] * 3


async def test_a_killed_postgres_comes_back_at_the_same_url(data_dir):
    with embedded_database(data_dir) as url:
        await query(url, "CREATE TABLE survivor AS SELECT 7 AS n")
        killed = postmaster(data_dir)
        os.kill(killed, signal.SIGKILL)
        await eventually(lambda: answers(url))
        assert postmaster(data_dir) != killed
        assert await query(url, "SELECT n FROM survivor") == 7


@pytest.mark.parametrize("postgres_too", [False, True])
async def test_the_next_start_recovers_from_a_killed_owner(data_dir, postgres_too):
    with hold(data_dir) as owner:
        old = owner.stdout.readline().strip()
        await query(old, f"CREATE TABLE kept_{postgres_too} AS SELECT 7 AS n")
        owner.kill()
    if postgres_too:
        os.kill(postmaster(data_dir), signal.SIGKILL)
    with embedded_database(data_dir) as url:
        assert await query(url, f"SELECT n FROM kept_{postgres_too}") == 7
    assert not sockets(old).exists()


async def test_a_stale_pid_that_another_process_now_has_is_neither_obeyed_nor_signalled(data_dir):
    pid_file = data_dir / "postgres/data/postmaster.pid"
    with embedded_database(data_dir):
        lines = pid_file.read_text().splitlines(keepends=True)
    with hold(data_dir.with_name("bystander")) as bystander:
        other = bystander.stdout.readline().strip()
        pid = postmaster(data_dir.with_name("bystander"))
        pid_file.write_text("".join([f"{pid}\n", *lines[1:]]))
        with embedded_database(data_dir) as url:
            assert await answers(url)
        assert await answers(other)
        assert postmaster(data_dir.with_name("bystander")) == pid


@pytest.mark.skipif(os.geteuid() != 0, reason="every other test here already runs as an ordinary user")
async def test_it_runs_as_an_ordinary_user_and_root_can_borrow_it():
    nobody = pwd.getpwnam("nobody")
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        os.chown(home, nobody.pw_uid, nobody.pw_gid)
        data_dir = Path(home, "my data")
        with hold(data_dir, nobody.pw_uid, nobody.pw_gid) as owner, closing(owner.stdin):
            assert await answers(owner.stdout.readline().strip())
        assert owner.returncode == 0
        with embedded_database(data_dir, own=False) as url:
            assert await answers(url)
        assert (data_dir / "postgres").owner() == "nobody"


def test_missing_programs_give_the_install_command(tmp_path, monkeypatch):
    monkeypatch.setattr(binaries, "_candidates", lambda: [tmp_path])
    with pytest.raises(StartupError, match=r"(?s)14 or newer.* install .*postgresql"), embedded_database(tmp_path):
        pass


def test_a_pg_config_that_prints_nothing_does_not_mean_the_current_folder(tmp_path, monkeypatch):
    (tmp_path / "pg_config").write_text("#!/bin/sh\nexit 1\n")
    (tmp_path / "pg_config").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert all(folder.is_absolute() for folder in binaries._candidates())


def test_a_cluster_of_another_version_names_the_version(tmp_path):
    (tmp_path / "postgres/data").mkdir(parents=True)
    (tmp_path / "postgres/data/PG_VERSION").write_text("99\n")
    with pytest.raises(StartupError, match="Postgres 99"), embedded_database(tmp_path):
        pass


def test_a_data_folder_that_cannot_be_made_is_a_clear_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StartupError, match="cannot start"), embedded_database(tmp_path / "file/data"):
        pass
