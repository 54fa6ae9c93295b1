"""`fetch`: it writes a whole archive or nothing, and through no link."""

import asyncio
import io
import tarfile
import traceback

import pytest

from tests.support.flows import delivering
from waypost.client import FetchError, Step, fetch
from waypost.client.models import Delivery


def archive(*names, type=tarfile.REGTYPE):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name in names:
            member = tarfile.TarInfo(name)
            member.type, member.size = type, 4
            tar.addfile(member, io.BytesIO(b"text"))
    return buffer.getvalue()


def ok(body, length=None):
    return b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (length or len(body), body)


WHOLE = archive("a.txt", "sub/b.txt")


async def fetch_reply(reply, destination):
    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(reply)
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as gateway:
        url = f"http://127.0.0.1:{gateway.sockets[0].getsockname()[1]}/TOKEN"
        return await fetch(Step(delivery=Delivery(url, str(destination), ["a.txt", "sub/b.txt"])))


async def test_a_real_step_is_fetched_and_its_grant_dies_with_it(client, tmp_path):
    await client.workflows.put("files", delivering(tmp_path / "new folder"))
    execution = await client.start("files")
    [step] = execution.steps
    assert (await fetch(step)).paths == ["rules.md", "plans/.keep"]
    assert (tmp_path / "new folder/rules.md").read_text("utf-8") == "Будь добр.\n"
    assert (await client.step(execution.id, step.id)).status == "completed"
    with pytest.raises(FetchError, match="INVALID_TOKEN"):
        await fetch(step)


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (ok(WHOLE[:1024], len(WHOLE)), "DOWNLOAD_FAILED"),
        (b"HTTP/1.1 302 Found\r\nLocation: /TOKEN\r\n\r\n", "DOWNLOAD_FAILED"),
        (b"TOKEN is not HTTP\r\n", "DOWNLOAD_FAILED"),
        (b"", "DOWNLOAD_FAILED"),
        (b"HTTP/1.1 400 Bad Request\r\n\r\n", "ARCHIVE_FAILED"),
        (ok(WHOLE[:1024]), "BAD_ARCHIVE"),
        (ok(WHOLE[:1538]), "BAD_ARCHIVE"),
        (ok(b"<html>Sign in</html>"), "BAD_ARCHIVE"),
        (ok(archive("a.txt", "../b.txt")), "BAD_ARCHIVE"),
        (ok(archive("a.txt", type=tarfile.SYMTYPE)), "BAD_ARCHIVE"),
    ],
    ids=lambda value: value if isinstance(value, str) else len(value),
)
async def test_a_download_that_is_not_whole_and_plain_writes_nothing_and_hides_the_url(tmp_path, reply, reason):
    with pytest.raises(FetchError) as refused:
        await fetch_reply(reply, tmp_path / "out")
    assert refused.value.reason == reason
    assert "TOKEN" not in "".join(traceback.format_exception(refused.value, limit=0))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("link", ["out", "out/sub", "out/sub/b.txt"])
async def test_nothing_is_written_through_a_symbolic_link(tmp_path, link):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / link).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / link).symlink_to(tmp_path / "elsewhere")
    with pytest.raises(FetchError, match="LINK_IN_THE_WAY"):
        await fetch_reply(ok(WHOLE), tmp_path / "out")
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


async def test_a_tilde_means_home_and_an_old_file_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "x").mkdir()
    (tmp_path / "x/a.txt").write_text("an older and longer text")
    fetched = await fetch_reply(ok(archive("a.txt")), "~/x")
    assert ((tmp_path / "x/a.txt").read_text(), fetched.withdrawn) == ("text", ["sub/b.txt"])


async def test_a_folder_in_a_files_place_is_named_and_leaves_no_draft(tmp_path):
    (tmp_path / "a.txt").mkdir()
    with pytest.raises(FetchError, match=r"WRITE_FAILED.*a\.txt"):
        await fetch_reply(ok(WHOLE), tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["a.txt"]
